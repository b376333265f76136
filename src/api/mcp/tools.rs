//! Agents as tools: which ones a caller gets, and how they are described.

use std::borrow::Cow;
use std::fmt::Write as _;
use std::sync::Arc;

use serde_json::{Value, json};

use super::fault::{Fault, INVALID_PARAMS};
use super::files;
use crate::agent::AgentSettings;
use crate::agent::process::Program;
use crate::api::dispatch::Dispatcher;
use crate::digest::sha256;
use crate::engine::{Call, RegisteredAgent};
use crate::error::{ErrorKind, Result, excerpt};
use crate::params::Params;

/// Claude Code cuts a longer description.
const MAX_DESCRIPTION_CHARS: usize = 2000;
/// Models take tool names of up to 64 bytes, and clients put a prefix such as `mcp__a2ad__` before ours.
const MAX_NAME_BYTES: usize = 48;

/// An agent's own URL refuses a caller that may not send to it.
pub fn check_endpoint(dispatcher: &Dispatcher, call: &Call, tenant: &str) -> Result<()> {
    if tenant.is_empty() {
        return Ok(());
    }
    let agent =
        dispatcher.engine.agents.find(tenant).map_err(|_| {
            ErrorKind::MethodNotFound.error("no agent has this name; check the URL")
        })?;
    call.check_access(&agent.settings)
}

/// The tools of the agents that the caller may send to.
pub fn list(dispatcher: &Dispatcher, call: &Call, tenant: &str) -> Value {
    let reads_paths = dispatcher.reads_paths();
    let agents = dispatcher.overview.agents_for(call);
    agents
        .filter(|agent| is_offered(agent, tenant))
        .map(|agent| describe(&agent.settings, reads_paths))
        .collect()
}

fn is_offered(agent: &RegisteredAgent, tenant: &str) -> bool {
    tenant.is_empty() || *agent.settings.name == *tenant
}

/// The agent whose tool is called `name`. A removed one is found too, so that a model can still wait for its tasks.
pub fn find(
    dispatcher: &Dispatcher,
    call: &Call,
    tenant: &str,
    name: &str,
) -> Result<Arc<RegisteredAgent>, Fault> {
    let unknown = || {
        let name = excerpt(name);
        let problem = format!(
            "there is no tool {name:?} that you may use; call tools/list to see those that you may"
        );
        Fault::new(INVALID_PARAMS, problem)
    };
    let agents = &dispatcher.engine.agents;
    let by_short_name = || {
        let mut all = agents.with_removed().into_iter();
        all.find(|agent| tool_name(&agent.settings.name) == name)
    };
    let agent = agents.find(name).ok().or_else(by_short_name);
    let agent = agent
        .filter(|agent| !name.is_empty() && is_offered(agent, tenant))
        .ok_or_else(unknown)?;
    match call.check_access(&agent.settings) {
        Ok(()) => Ok(agent),
        // The client can ask its user for the scope, and call again.
        Err(error) if error.kind == ErrorKind::InsufficientScope => {
            Err(Fault::from(error).for_agent(&agent.settings.name))
        }
        Err(_) => Err(unknown()),
    }
}

/// The agent's name. A long one keeps its start, and a digest of the whole tells it from others.
fn tool_name(agent: &str) -> Cow<'_, str> {
    if agent.len() <= MAX_NAME_BYTES {
        return agent.into();
    }
    let digest = sha256(agent);
    let digest = u32::from_be_bytes(std::array::from_fn(|index| digest[index]));
    let end = format!("_{digest:08x}");
    format!("{agent:.kept$}{end}", kept = MAX_NAME_BYTES - end.len()).into()
}

fn describe(agent: &AgentSettings, reads_paths: bool) -> Value {
    let card = agent.published(agent.extended_card.as_ref().unwrap_or(&agent.card));
    let mut description = card.description.clone();
    for skill in &card.skills {
        // A card without skills gets one that only repeats it.
        if skill.description != card.description || skill.name != card.name {
            let _ = write!(description, "\n- {}: {}", skill.name, skill.description);
        }
        for example in &skill.examples {
            let _ = write!(description, "\n  Example: {example}");
        }
    }
    let takes_paths = agent.kind.program().is_some_and(Program::takes_paths);
    let advice = files::advice(takes_paths, reads_paths);
    let room = MAX_DESCRIPTION_CHARS - advice.len() - 1;
    json!({
        "name": tool_name(&agent.name),
        "title": card.name,
        "description": format!("{description:.room$}\n{advice}"),
        "inputSchema": input_schema(&agent.params, reads_paths),
    })
}

/// The agent's parameters, and the arguments that every tool has.
fn input_schema(params: &Params, reads_paths: bool) -> Value {
    let text = |description: &str| json!({"type": "string", "description": description});
    let mut schema = params.schema();
    let properties = &mut schema["properties"];
    properties["message"] = text(
        "Text for the agent. Leave it out where the other arguments say it all, or to wait for a task.",
    );
    properties["files"] = files::schema(reads_paths);
    properties["contextId"] =
        text("To go on with a conversation, the contextId of an earlier result.");
    properties["taskId"] = text(
        "Only when a result tells you to: the task to answer with `message`, or else to wait for.",
    );
    schema
}
