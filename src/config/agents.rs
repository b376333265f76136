//! The agents' options.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use super::isolation::Secrets;
use super::options::Key;
use super::resolver::Resolver;
use super::sources::{ConfigFile, Faults, Layer};
use super::{cards, program, security};
use crate::agent::AgentKind;
use crate::api::auth::AuthSettings;
use crate::api::card::RESERVED_NAMES;
use crate::clock;
use crate::engine::AgentSettings;
use crate::store::Limits;

const MAX_NAME_BYTES: usize = 64;
const MAX_CONTEXT_HISTORY: usize = 100;

/// The name and the options of an agent that a Rust program gave to the builder.
pub struct RustAgent {
    pub name: String,
    pub layer: Layer,
}

/// What the server's own options decide for all of its agents.
pub struct ServerContext<'a> {
    pub limits: Limits,
    pub secrets: Secrets,
    pub auth: &'a AuthSettings,
    /// True even if the credentials could not be read, so that one fault does not cause others.
    pub is_authenticated: bool,
    /// Set if anyone on a network could call, and the operator has not allowed that.
    pub exposed_on: Option<SocketAddr>,
    /// Whether the file has an agent with a command, for which a shared option may be meant.
    pub has_a_command: bool,
}

/// One agent, and where its options come from.
pub struct Declaration<'a> {
    /// Its name and where that was given. A server's only agent may have none.
    name: Option<(&'a str, &'a str)>,
    is_rust: bool,
    /// The first that has an option wins.
    layers: Vec<&'a Layer>,
}

/// The Rust agents and then those in the file, or else the one that the shared options describe.
pub fn declarations<'a>(
    layers: &'a [Layer],
    file: &'a ConfigFile,
    rust_agents: &'a [RustAgent],
    faults: &mut Faults,
) -> Vec<Declaration<'a>> {
    let shared: Vec<&Layer> = layers.iter().chain([&file.top]).collect();
    let mut agents = Vec::new();
    for agent in rust_agents {
        let layers = [&[&agent.layer], &shared[..]].concat();
        agents.push(Declaration {
            name: Some((&agent.name, &agent.name)),
            is_rust: true,
            layers,
        });
    }
    for agent in &file.agents {
        let layers = layers.iter().chain([&agent.layer, &file.top]).collect();
        agents.push(Declaration {
            name: Some((&agent.name, &agent.origin)),
            is_rust: false,
            layers,
        });
    }
    if agents.is_empty() {
        agents.push(Declaration {
            name: None,
            is_rust: false,
            layers: shared,
        });
    } else if let Some(command) = shared.iter().find_map(|layer| layer.get(&Key::Command)) {
        faults.push(format!(
            "{}: give either one command or named agents, not both",
            command.origin
        ));
    }
    agents
}

/// Adds each agent's options to `report`.
pub fn read_all(
    declarations: Vec<Declaration<'_>>,
    server: &ServerContext<'_>,
    faults: &mut Faults,
    report: &mut String,
    warnings: &mut Vec<String>,
) -> Vec<AgentSettings> {
    let mut agents: Vec<AgentSettings> = Vec::new();
    for Declaration {
        name,
        is_rust,
        layers,
    } in declarations
    {
        let mut resolver = Resolver::new(layers, faults);
        let agent = read(&mut resolver, name.map(|(name, _)| name), is_rust, server);
        if let Some((name, origin)) = name {
            let safe = safe_name(name);
            if safe != name {
                let rule = "up to 64 letters, digits, `-` and `_`, and not a route";
                resolver.fault_at(format!("{origin}: an agent's name is {rule}; use `{safe}`"));
            } else if agents.iter().any(|other| *other.name == *name) {
                resolver.fault_at(format!("{origin}: two agents have this name"));
            }
        }
        *report += &format!("\n[agents.{}]\n{}", agent.name, resolver.report());
        for warning in resolver.warnings {
            // A shared option is read once for each agent.
            if !warnings.contains(&warning) {
                warnings.push(warning);
            }
        }
        agents.push(agent);
    }
    agents
}

fn read(
    resolver: &mut Resolver<'_>,
    name: Option<&str>,
    is_rust: bool,
    server: &ServerContext<'_>,
) -> AgentSettings {
    let cancel_grace = resolver.duration(Key::CancelGrace);
    let mut may_reply = resolver.switch(Key::MayReply);
    let mut kind = if is_rust {
        AgentKind::Rust
    } else if resolver.is_given(Key::Command) {
        program::read(resolver, server.limits, &server.secrets)
    } else {
        if !server.has_a_command {
            program::refuse_options(resolver);
        }
        may_reply = true;
        resolver.show(Key::MayReply, "true");
        AgentKind::Demo
    };
    if let Some(address) = server.exposed_on
        && kind != AgentKind::Demo
    {
        let mend = "add --tokens, --jwks or --tls-client-ca, or else --allow-anonymous";
        resolver.fault(
            Key::Listen,
            format!("anyone who reaches {address} could run the agent; {mend}"),
        );
    }

    let (default_name, description) = describe(resolver, &kind);
    let given_name = resolver.text(Key::Name);
    let name = match name {
        Some(name) => name.to_owned(),
        None => safe_name(given_name.as_ref().unwrap_or(&default_name)),
    };
    let defaults = cards::Defaults {
        tenant: &name,
        given_name,
        description: &description,
    };
    let (card, extended_card) = cards::read(resolver, &defaults, server.auth);
    if extended_card.is_some() && !server.is_authenticated {
        resolver.fault(
            Key::ExtendedCard,
            "only authenticated callers may see it; add --tokens, --jwks or --tls-client-ca",
        );
    }
    let context_dir = context_dir(resolver);
    if let Some(program) = kind.program_mut() {
        program.agent = name.as_str().into();
    }
    if let Some(root) = &context_dir {
        program::guard_context_folders(resolver, &mut kind, root);
    }
    let max_running = kind
        .default_max_running()
        .unwrap_or(server.limits.max_tasks);
    // An ACP session takes one prompt at a time.
    let mut serial_contexts = resolver.switch(Key::SerialContexts);
    if matches!(kind, AgentKind::Acp(..)) {
        serial_contexts = true;
        resolver.show(Key::SerialContexts, "true");
    }
    AgentSettings {
        name: name.into(),
        kind,
        card,
        extended_card,
        access: security::access(resolver),
        max_running: resolver.count_or(Key::MaxRunning, 1, max_running),
        may_reply,
        cancel_grace,
        task_timeout: resolver
            .optional_duration(Key::TaskTimeout)
            .map(clock::micros),
        input_timeout: resolver
            .optional_duration(Key::InputTimeout)
            .map(clock::micros),
        dedupe: resolver.optional_duration(Key::Dedupe).map(clock::micros),
        retries: resolver.count(Key::Retries, 0) as u32,
        serial_contexts,
        context_history: context_history(resolver),
        context_dir,
    }
}

fn context_history(resolver: &mut Resolver<'_>) -> usize {
    let count = resolver.count(Key::ContextHistory, 0);
    if count > MAX_CONTEXT_HISTORY {
        let problem =
            format!("use at most {MAX_CONTEXT_HISTORY}; an agent can keep more with --context-dir");
        resolver.fault(Key::ContextHistory, problem);
    }
    count
}

/// The path is absolute, because an agent may run in another folder than the server.
fn context_dir(resolver: &mut Resolver<'_>) -> Option<PathBuf> {
    let text = resolver.text(Key::ContextDir)?;
    let path = resolver.path_in(Key::ContextDir, &text);
    if text.is_empty() || (path.exists() && !path.is_dir()) {
        resolver.fault(
            Key::ContextDir,
            format!("{text:?} is not a folder; name one, or a path where one can be made"),
        );
        return None;
    }
    resolver.or_fault(Key::ContextDir, std::path::absolute(path))
}

/// The name and the description of an agent that is given none.
fn describe(resolver: &mut Resolver<'_>, kind: &AgentKind) -> (String, String) {
    match kind {
        AgentKind::Rust => ("agent".to_owned(), "An A2A agent.".to_owned()),
        AgentKind::Demo => ("demo".to_owned(), cards::DEMO_DESCRIPTION.to_owned()),
        AgentKind::Text(_)
        | AgentKind::PerTurn(_)
        | AgentKind::Workers(..)
        | AgentKind::Acp(..) => {
            // The card is public, and the arguments may hold secrets.
            let program = resolver
                .items(Key::Command)
                .into_iter()
                .next()
                .unwrap_or_default();
            let name = Path::new(&program)
                .file_name()
                .unwrap_or_default()
                .to_string_lossy();
            (name.to_string(), format!("Runs {name} on each message."))
        }
    }
}

/// The nearest name that is safe as a path segment.
fn safe_name(name: &str) -> String {
    let replace = |c: char| {
        if c.is_ascii_alphanumeric() || c == '_' {
            c
        } else {
            '-'
        }
    };
    let name: String = name.chars().map(replace).take(MAX_NAME_BYTES).collect();
    if name.is_empty() || RESERVED_NAMES.contains(&name.as_str()) {
        return format!("{name}-agent");
    }
    name
}
