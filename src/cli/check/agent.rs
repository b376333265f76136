//! The summary's lines on one agent: what it runs, who may call it, and which agents it may call.

use super::command;
use super::program::Process;
use super::section::{Section, list};
use super::server::names_callers;
use crate::agent::acp::Approve;
use crate::agent::{Access, AgentKind, AgentSettings};
use crate::server::Settings;

/// What the agent runs, and the calls that it takes and makes.
pub fn describe(agent: &AgentSettings, settings: &Settings) -> Section {
    let mut section = Section::default();
    match (&agent.kind, agent.kind.program()) {
        (AgentKind::Remote(remote), _) => {
            section.add("remote", &remote.target().url);
            section.add("headers", list(remote.target().headers.keys()));
        }
        (_, Some(program)) => section.add("runs", command::line(program)),
        (_, None) => section.add("runs", "the built-in demo agent"),
    }
    section.add("callers", callers(agent, settings));
    section.add("approvers", list(&agent.access.approvers));
    section.add("may call", children(agent, &settings.agents));
    section
}

/// How its processes run, and what they can do. `None` if it has none.
pub fn processes(agent: &AgentSettings, settings: &Settings) -> Option<Section> {
    let process = Process {
        agent,
        program: agent.kind.program()?,
        names_callers: names_callers(settings),
    };
    let mut section = Section::of("mode", mode(&agent.kind, process.names_callers));
    process.describe(&mut section);
    Some(section)
}

fn mode(kind: &AgentKind, names_callers: bool) -> String {
    match kind {
        AgentKind::Demo | AgentKind::Rust | AgentKind::Remote(_) => String::new(),
        AgentKind::Text(_) => "text, with a process for each task".to_owned(),
        AgentKind::PerTurn(_) => "jsonl, with a process for each turn".to_owned(),
        AgentKind::Workers(_, size) => {
            let sharing = match (kind.mixes_callers(), names_callers) {
                (true, _) => "all callers share",
                (false, true) => "serve one caller each",
                (false, false) => "serve one context each",
            };
            format!(
                "jsonl, with workers that {sharing} (at most {})",
                size.workers
            )
        }
        AgentKind::Acp(_, settings) => {
            let requests = match settings.approve {
                Approve::Ask => "become questions",
                Approve::Allow => "are all allowed",
                Approve::Deny => "are all denied",
            };
            format!("acp, with a process for each context; its permission requests {requests}")
        }
    }
}

fn callers(agent: &AgentSettings, settings: &Settings) -> String {
    let access = &agent.access;
    let is_parent = |other: &&AgentSettings| {
        access.agents.contains(&other.name) && other.may_call.contains(&agent.name)
    };
    let parents = list(
        settings
            .agents
            .iter()
            .filter(is_parent)
            .map(|one| &one.name),
    );
    match (access.is_only_for_agents(), parents.is_empty()) {
        (true, true) => {
            "no one, because no agent in its allow-agents has it in may-call".to_owned()
        }
        (true, false) => format!("only these agents: {parents}"),
        (false, true) => direct_callers(access, settings),
        (false, false) => format!(
            "{}; also anyone through these agents: {parents}",
            direct_callers(access, settings)
        ),
    }
}

fn direct_callers(access: &Access, settings: &Settings) -> String {
    let who = if !access.callers.is_empty() {
        format!("only {}", list(&access.callers))
    } else if names_callers(settings) {
        "every authenticated caller".to_owned()
    } else if settings.api.has_one_user {
        "anyone on this machine".to_owned()
    } else {
        "anyone who can reach the server".to_owned()
    };
    if access.scopes.is_empty() {
        return who;
    }
    format!(
        "{who}, with a JWT that has the scopes {}",
        list(&access.scopes)
    )
}

/// A child that does not name its parent in `--allow-agents` applies its own rules to the parent's caller.
fn children(parent: &AgentSettings, all: &[AgentSettings]) -> String {
    let children = all.iter().filter(|one| parent.may_call.contains(&one.name));
    list(children.map(|AgentSettings { name, access, .. }| {
        if access.agents.contains(&parent.name) {
            name.to_string()
        } else if access.is_only_for_agents() {
            format!(
                "{name} (which refuses, because its allow-agents lacks {})",
                parent.name
            )
        } else if access.limits_callers() {
            format!("{name} (only for those who may call it themselves)")
        } else {
            name.to_string()
        }
    }))
}
