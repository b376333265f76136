//! The agents' options.

use std::collections::HashSet;
use std::path::PathBuf;

use rustix::fs::{Access, access};

use super::naming::{self, safe_name};
use super::options::Key;
use super::resolver::Resolver;
use super::server_context::ServerContext;
use super::sources::{ConfigFile, Faults, Layer};
use super::{cards, homes, params, program, python, remote, security};
use crate::agent::remote::DESCRIPTION as REMOTE_DESCRIPTION;
use crate::agent::{AgentKind, AgentSettings, Naming};
use crate::clock;
use crate::rates::Rate;

const MAX_CONTEXT_HISTORY: usize = 100;

/// The name and the options of an agent that a Rust program gave to the builder.
pub struct RustAgent {
    pub name: String,
    pub layer: Layer,
}

/// One agent, and where its options come from.
pub struct Declaration<'a> {
    /// Its name and where that was given. A server's only agent may have none.
    name: Option<(&'a str, &'a str)>,
    is_rust: bool,
    /// The options that were given for this agent alone.
    own: Option<&'a Layer>,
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
            own: Some(&agent.layer),
            layers,
        });
    }
    for agent in &file.agents {
        let layers = layers.iter().chain([&agent.layer, &file.top]).collect();
        agents.push(Declaration {
            name: Some((&agent.name, &agent.origin)),
            is_rust: false,
            own: Some(&agent.layer),
            layers,
        });
    }
    if agents.is_empty() {
        if let Some(path) = &file.empty
            && !shared
                .iter()
                .any(|layer| program::named_in(layer).is_some())
        {
            faults.push(format!(
                "{} is empty; add a `command` or an [agents.NAME], or leave out --config for the demo agent",
                path.display()
            ));
        }
        agents.push(Declaration {
            name: None,
            is_rust: false,
            own: None,
            layers: shared,
        });
    } else if let Some(command) = shared.iter().find_map(|layer| program::named_in(layer)) {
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
    let (mut agents, mut names) = (Vec::new(), HashSet::new());
    for Declaration {
        name,
        is_rust,
        own,
        layers,
    } in declarations
    {
        let mut resolver = Resolver::new(layers, faults);
        let mut agent = match name {
            Some((name, _)) => read(&mut resolver, Some(name), is_rust, true, server),
            None => read_unnamed(&mut resolver, server),
        };
        if let Some(rate) = &mut agent.rate
            && own.is_some_and(|layer| resolver.comes_from(Key::Rate, layer))
        {
            rate.agent = Some(agent.name.clone());
        }
        if let Some((name, origin)) = name {
            let safe = safe_name(name);
            if safe != name {
                let rule = "up to 64 letters, digits, `-` and `_`, and not a route";
                resolver.fault_at(format!("{origin}: an agent's name is {rule}; use `{safe}`"));
            } else if !names.insert(name) {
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

/// The one agent of a server that has no `[agents.NAME]`.
fn read_unnamed(resolver: &mut Resolver<'_>, server: &ServerContext<'_>) -> AgentSettings {
    let mut agent = read(resolver, None, false, true, server);
    if !resolver.is_given(Key::Name) {
        // No release named a Python agent otherwise, and a second reading would import it again.
        let by_program = match agent.kind.is_python() {
            true => agent.clone(),
            false => read(resolver, None, false, false, server),
        };
        agent.naming = Naming::Derived {
            program_name: by_program.name,
            program_cards: Box::new((by_program.card, by_program.extended_card)),
        };
    }
    agent
}

/// With `names_script`, an interpreter's agent is named for its script.
fn read(
    resolver: &mut Resolver<'_>,
    name: Option<&str>,
    is_rust: bool,
    names_script: bool,
    server: &ServerContext<'_>,
) -> AgentSettings {
    let cancel_grace = resolver.duration(Key::CancelGrace);
    let mut may_reply = resolver.switch(Key::MayReply);
    let mut kind = if is_rust {
        AgentKind::Rust
    } else if resolver.is_given(Key::Remote) {
        if !server.has_a_command {
            program::refuse_options(resolver);
        }
        may_reply = resolver.switch_or(Key::MayReply, true);
        remote::read(resolver, server)
    } else if resolver.is_given(program::key(resolver)) {
        program::read(resolver, server)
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

    let (default_name, description) = describe(resolver, &kind, names_script);
    let given_name = resolver.text(Key::Name);
    let name = match name {
        Some(name) => name.to_owned(),
        None => safe_name(given_name.as_ref().unwrap_or(&default_name)),
    };
    let params = params::read(resolver, &kind);
    let defaults = cards::Defaults {
        params: &params,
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
    let mut retries = resolver.count(Key::Retries, 0) as u32;
    if let AgentKind::Remote(agent) = &mut kind {
        *agent = agent.named(&name);
        retries = remote::REATTACHMENTS;
        resolver.show(Key::Retries, retries);
    } else if !server.has_a_remote {
        resolver.needs(Key::RemoteHeader, Key::Remote);
    }
    if let Some(root) = &context_dir {
        program::check_context_folders(resolver, &kind, root);
    }
    let homes = homes::read(resolver, server, &kind, context_dir.as_deref());
    let max_running = kind
        .default_max_running()
        .unwrap_or(server.max_running_in_process);
    // Turns that ran side by side would miss each other's files and answers.
    let context_history = context_history(resolver);
    let is_python = kind.is_python();
    let shares_context = context_dir.is_some() || context_history > 0 || is_python;
    let mut serial_contexts = resolver.switch_or(Key::SerialContexts, shares_context);
    let is_acp = matches!(kind, AgentKind::Acp(..));
    // An ACP session takes one prompt at a time.
    if is_acp {
        serial_contexts = true;
        resolver.show(Key::SerialContexts, "true");
    }
    AgentSettings {
        name: name.into(),
        kind,
        card,
        extended_card,
        params,
        access: security::access(resolver),
        may_call: super::calls::names(resolver, Key::MayCall),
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
        retries,
        serial_contexts,
        context_history,
        naming: Naming::Given,
        answer_by_context: resolver.switch_or(Key::AnswerByContext, is_acp || is_python),
        max_running_per_caller: resolver
            .is_given(Key::MaxRunningPerCaller)
            .then(|| resolver.count(Key::MaxRunningPerCaller, 1)),
        rate: resolver.value(Key::Rate, rate).flatten(),
        homes,
        show_stderr: resolver.switch_or(Key::ShowStderr, !server.is_shared),
        context_dir,
    }
}

fn rate(text: &str) -> Result<Option<Rate>, &'static str> {
    if matches!(text, "none" | "off") {
        return Ok(None);
    }
    let parse = |(count, window): (&str, &str)| {
        let tasks = count
            .trim()
            .parse()
            .ok()
            .filter(|tasks| (1..=Rate::MAX_TASKS).contains(tasks))?;
        // `10/min` means `10/1min`.
        let window = clock::parse_duration(window.trim())
            .or_else(|| clock::parse_duration(&format!("1{}", window.trim())));
        let window = window.filter(|time| !time.is_zero() && *time <= Rate::MAX_WINDOW)?;
        Some(Rate {
            tasks,
            window,
            agent: None,
        })
    };
    let rate = text.split_once('/').and_then(parse);
    rate.map(Some)
        .ok_or("use 1 to 100000 tasks in a time of up to a year, such as 100/1h, or none")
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
    let path = resolver.or_fault(Key::ContextDir, std::path::absolute(path))?;
    let existing = path.ancestors().find(|folder| folder.exists())?;
    if let Err(cause) = access(existing, Access::WRITE_OK) {
        let problem = format!("cannot write to {}: {cause}", existing.display());
        resolver.fault(Key::ContextDir, problem);
    }
    Some(path)
}

/// The name and the description of an agent that is given none.
fn describe(resolver: &mut Resolver<'_>, kind: &AgentKind, names_script: bool) -> (String, String) {
    match kind {
        AgentKind::Rust => ("agent".to_owned(), "An A2A agent.".to_owned()),
        AgentKind::Remote(_) => ("remote".to_owned(), REMOTE_DESCRIPTION.to_owned()),
        AgentKind::Demo => ("demo".to_owned(), cards::DEMO_DESCRIPTION.to_owned()),
        AgentKind::Workers(program, _) if program.is_python => python::describe(resolver, program),
        AgentKind::Text(_)
        | AgentKind::PerTurn(_)
        | AgentKind::Workers(..)
        | AgentKind::Acp(..) => {
            let command = resolver.items(Key::Command);
            let script = naming::script_name(&command, &program::own_folder(resolver));
            let name = script.filter(|_| names_script);
            let name = name.unwrap_or_else(|| naming::program_name(&command));
            let description = format!("Runs {name} on each message.");
            (name, description)
        }
    }
}
