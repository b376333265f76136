//! The settings that would let an agent act without its `--approvers`.

use crate::agent::acp::{self, Approve};
use crate::agent::{AgentKind, AgentSettings};

/// The slash commands that are known to change no setting.
const HARMLESS_COMMANDS: [&str; 2] = ["compact", "review"];

pub fn faults(agent: &AgentSettings) -> Vec<String> {
    let AgentKind::Acp(_, settings) = &agent.kind else {
        return Vec::new();
    };
    let mut problems = Vec::new();
    if settings.approve == Approve::Allow {
        problems.push("`--approve allow` would allow every request without them".to_owned());
    }
    if let Some(mode) = settings
        .mode
        .as_deref()
        .filter(|id| !acp::is_asking_mode(id))
    {
        problems.push(format!(
            "in `--acp-mode` {mode:?} the agent may act without asking, and by default it gets the mode that asks most"
        ));
    }
    for command in settings.commands.iter().flatten() {
        if !HARMLESS_COMMANDS.contains(&command.as_str()) {
            problems.push(format!(
                "with {command:?} in `--allow-commands`, a caller may change the agent's settings past them"
            ));
        }
    }
    problems.retain(|_| !agent.access.approvers.is_empty());
    let fault = |problem| format!("`approvers` of {}: {problem}; leave one out", agent.name);
    problems.into_iter().map(fault).collect()
}
