//! The settings that would let an agent act without its `--approvers`.

use crate::agent::acp::{self, AcpSettings, Approve};
use crate::agent::{AgentKind, AgentSettings};

/// The slash commands that are known to change no setting.
const HARMLESS_COMMANDS: [&str; 2] = ["compact", "review"];
const NEVER_ASKS: &str = "a program in `text` mode cannot ask a question, so it would run without any approval; \
    give the option to an agent that asks before it acts, such as one in `--mode jsonl` or with `--python`";

pub fn faults(agent: &AgentSettings) -> Vec<String> {
    let problems = match &agent.kind {
        _ if agent.access.approvers.is_empty() => Vec::new(),
        AgentKind::Text(_) => vec![NEVER_ASKS.to_owned()],
        AgentKind::Acp(_, settings) => of_acp(settings),
        _ => Vec::new(),
    };
    let fault = |problem| format!("`approvers` of {}: {problem}", agent.name);
    problems.into_iter().map(fault).collect()
}

fn of_acp(settings: &AcpSettings) -> Vec<String> {
    let mut problems = Vec::new();
    if settings.approve == Approve::Allow {
        problems.push(
            "`--approve allow` would allow every request without asking the approvers".to_owned(),
        );
    }
    if let Some(mode) = settings
        .mode
        .as_deref()
        .filter(|id| !acp::is_asking_mode(id))
    {
        problems.push(format!(
            "in `--acp-mode` {mode:?} the agent may act without asking, unlike in the default mode"
        ));
    }
    for command in settings.commands.iter().flatten() {
        if !HARMLESS_COMMANDS.contains(&command.as_str()) {
            problems.push(format!(
                "with {command:?} in `--allow-commands`, a caller could change the agent's settings so that it no longer asks"
            ));
        }
    }
    let with_advice = |problem| format!("{problem}; remove that setting, or remove `approvers`");
    problems.into_iter().map(with_advice).collect()
}
