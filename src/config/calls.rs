//! Which agents may call which: `--may-call` and `--allow-agents`.

use std::convert::Infallible;
use std::sync::Arc;

use super::options::Key;
use super::resolver::Resolver;
use crate::agent::{AgentKind, AgentSettings};

pub fn names(resolver: &mut Resolver<'_>, key: Key) -> Vec<Arc<str>> {
    resolver.list(key, |name| Ok::<_, Infallible>(name.into()))
}

pub fn faults(agents: &[AgentSettings]) -> Vec<String> {
    let mut faults = Vec::new();
    for agent in agents {
        let name = &agent.name;
        for (key, names) in [
            (Key::MayCall, &agent.may_call),
            (Key::AllowAgents, &agent.access.agents),
        ] {
            for unknown in names
                .iter()
                .filter(|one| !agents.iter().any(|other| other.name == **one))
            {
                faults.push(format!(
                    "`{}` of {name}: this server has no agent {unknown:?}",
                    key.name()
                ));
            }
        }
        let is_acp = matches!(agent.kind, AgentKind::Acp(..));
        if is_acp && !agent.may_call.is_empty() && !cfg!(feature = "mcp") {
            faults.push(format!("`may-call` of {name}: an ACP agent calls others over MCP, and this build lacks the feature `mcp`"));
        }
        faults.extend(super::approvers::faults(agent));
    }
    // Takes away the agents that call none of the rest, or that none of the rest calls. What stays has a circle.
    let mut rest: Vec<_> = agents
        .iter()
        .filter(|one| !one.may_call.is_empty())
        .collect();
    let calls = |from: &AgentSettings, to: &AgentSettings| from.may_call.contains(&to.name);
    while let Some(end) = rest.iter().position(|one| {
        !(rest.iter().any(|other| calls(one, other)) && rest.iter().any(|other| calls(other, one)))
    }) {
        rest.remove(end);
    }
    if !rest.is_empty() {
        let names: Vec<_> = rest.iter().map(|agent| &*agent.name).collect();
        faults.push(format!(
            "`may-call` leads in a circle through {}, where parents could take the slots that their children wait for",
            names.join(", ")
        ));
    }
    faults
}
