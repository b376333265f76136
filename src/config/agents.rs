//! The agents' options.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;

use super::cards;
use super::reader::Reader;
use super::sources::{Faults, File, Layer};
use crate::agent::process::{PerTurn, PoolSize, Program, Text, Workers};
use crate::agent::{AnyAgent, Demo, PROCESS_CLEANUP};
use crate::api::auth::Auth;
use crate::api::card::RESERVED_NAMES;
use crate::clock;
use crate::engine::RegisteredAgent;
use crate::store::Limits;

const DEFAULT_MAX_PROCESSES: usize = 64;
const MAX_NAME_BYTES: usize = 64;

/// An agent written in Rust, with options of its own.
pub struct Custom {
    pub name: String,
    pub agent: Box<dyn AnyAgent>,
    pub layer: Layer,
}

/// What the agents of one server share.
pub struct Host<'a> {
    pub layers: &'a [Layer],
    pub file: &'a File,
    pub limits: Limits,
    pub auth: &'a Auth,
    pub is_authenticated: bool,
    /// Set if anyone on a network could call, and the operator has not allowed that.
    pub exposed_on: Option<SocketAddr>,
}

/// An agent, with the defaults that depend on its kind.
struct Kind {
    agent: Box<dyn AnyAgent>,
    name: String,
    description: String,
    max_running: usize,
    cleanup: Duration,
    is_demo: bool,
}

impl Host<'_> {
    pub fn agents(
        &self,
        custom: Vec<Custom>,
        faults: &mut Faults,
        report: &mut String,
    ) -> Vec<RegisteredAgent> {
        let shared: Vec<&Layer> = self.layers.iter().chain([&self.file.top]).collect();
        let is_single = custom.is_empty() && self.file.agents.is_empty();
        if let Some(command) = shared
            .iter()
            .find_map(|layer| layer.get("command"))
            .filter(|_| !is_single)
        {
            faults.push(format!(
                "{}: give either one command or named agents, not both",
                command.origin
            ));
        }

        let mut agents: Vec<RegisteredAgent> = Vec::new();
        let mut add = |name: Option<(&str, &str)>, custom, layers| {
            let mut reader = Reader::new(layers, faults);
            let hosted = self.agent(&mut reader, name.map(|(name, _)| name), custom);
            if let Some((name, origin)) = name {
                if tenant_name(name) != name {
                    let (better, rule) = (
                        tenant_name(name),
                        "up to 64 letters, digits, `-` and `_`, and not a route",
                    );
                    reader.fault_at(format!(
                        "{origin}: an agent's name is {rule}; use `{better}`"
                    ));
                } else if agents.iter().any(|other| *other.name == *name) {
                    reader.fault_at(format!("{origin}: two agents have this name"));
                }
            }
            *report += &format!("\n[agents.{}]\n{}", hosted.name, reader.report());
            agents.push(hosted);
        };
        let (rust_agents, rust_layers): (Vec<_>, Vec<_>) = custom
            .into_iter()
            .map(|one| ((one.name, one.agent), one.layer))
            .unzip();
        for ((name, agent), own) in rust_agents.into_iter().zip(&rust_layers) {
            add(
                Some((&name, &name)),
                Some(agent),
                [own].into_iter().chain(shared.clone()).collect(),
            );
        }
        for one in &self.file.agents {
            add(
                Some((&one.name, &one.origin)),
                None,
                self.layers
                    .iter()
                    .chain([&one.layer, &self.file.top])
                    .collect(),
            );
        }
        if is_single {
            add(None, None, shared);
        }
        agents
    }

    fn agent(
        &self,
        reader: &mut Reader<'_>,
        tenant: Option<&str>,
        custom: Option<Box<dyn AnyAgent>>,
    ) -> RegisteredAgent {
        let (cancel_grace, may_reply) =
            (reader.duration("cancel-grace"), reader.switch("may-reply"));
        let in_process = |agent, name: &str, description: &str, is_demo| Kind {
            agent,
            name: name.to_owned(),
            description: description.to_owned(),
            max_running: self.limits.max_tasks,
            cleanup: Duration::ZERO,
            is_demo,
        };
        let kind = match custom {
            Some(agent) => in_process(agent, "agent", "An A2A agent.", false),
            None if reader.given("command").is_some() => {
                self.process(reader, cancel_grace, may_reply)
            }
            None => {
                for name in [
                    "mode",
                    "ok-exit",
                    "workers",
                    "worker-concurrency",
                    "worker-idle",
                ] {
                    if reader.given(name).is_some() && !self.has_a_command() {
                        reader.fault(
                            name,
                            "this is for a command, and there is none; add one after `--` or as `command`",
                        );
                    }
                }
                reader.show("may-reply", "true");
                in_process(Box::new(Demo), "demo", cards::DEMO_DESCRIPTION, true)
            }
        };
        if let Some(address) = self.exposed_on.filter(|_| !kind.is_demo) {
            let mend = "add --tokens, --jwks or --tls-client-ca, or else --allow-anonymous";
            reader.fault(
                "listen",
                format!("anyone who reaches {address} could run the agent; {mend}"),
            );
        }

        let given_name = reader.text("name");
        let name = tenant.map_or_else(
            || tenant_name(given_name.as_ref().unwrap_or(&kind.name)),
            str::to_owned,
        );
        let defaults = cards::Defaults {
            tenant: &name,
            given_name,
            description: &kind.description,
        };
        let (card, extended_card) = cards::read(reader, &defaults, self.auth);
        if extended_card.is_some() && !self.is_authenticated {
            reader.fault(
                "extended-card",
                "only authenticated callers may see it; add --tokens, --jwks or --tls-client-ca",
            );
        }
        RegisteredAgent {
            name: name.into(),
            agent: kind.agent,
            card,
            extended_card,
            slots: Arc::new(Semaphore::new(reader.count_or(
                "max-running",
                1,
                kind.max_running,
            ))),
            may_reply: may_reply || kind.is_demo,
            cancel_grace,
            cleanup: kind.cleanup,
            task_timeout: reader.optional_duration("task-timeout").map(clock::micros),
            input_timeout: reader.optional_duration("input-timeout").map(clock::micros),
            dedupe: reader.optional_duration("dedupe").map(clock::micros),
        }
    }

    /// A shared option may be meant for another agent than the demo.
    fn has_a_command(&self) -> bool {
        self.file
            .agents
            .iter()
            .any(|one| one.layer.contains_key("command"))
    }

    fn process(&self, reader: &mut Reader<'_>, cancel_grace: Duration, may_reply: bool) -> Kind {
        let mut words = reader.items("command").into_iter();
        let first = words.next().unwrap_or_default();
        let directory = reader
            .given("command")
            .and_then(|setting| setting.base.clone());
        let path = find_program(&first, directory.as_deref())
            .map_err(|problem| reader.fault("command", problem));
        let program = Program {
            path: path.unwrap_or_default(),
            args: words.map(Into::into).collect(),
            directory,
            ok_exit: reader.list("ok-exit", |text| {
                text.parse::<u8>()
                    .map(i32::from)
                    .map_err(|_| "use exit codes such as 0,1")
            }),
            may_reply,
            cancel_grace,
            max_task_bytes: self.limits.max_task_bytes as usize,
        };
        let size = PoolSize {
            workers: reader.count("workers", 0),
            concurrency: reader.count("worker-concurrency", 1),
            idle: reader.duration("worker-idle"),
        };
        let is_jsonl = reader.choice("mode", ["text", "jsonl"]) == "jsonl";
        for (name, is_on) in [("workers", size.workers > 0), ("may-reply", may_reply)] {
            if is_on && !is_jsonl {
                reader.fault(name, "this needs --mode jsonl");
            }
        }
        if size.concurrency > 1 && size.workers == 0 {
            reader.fault("worker-concurrency", "this needs --workers as well");
        }

        let (agent, max_running): (Box<dyn AnyAgent>, _) = match (is_jsonl, size.workers) {
            (false, _) => (Box::new(Text(program)), DEFAULT_MAX_PROCESSES),
            (true, 0) => (Box::new(PerTurn(program)), DEFAULT_MAX_PROCESSES),
            (true, workers) => (
                Box::new(Workers::new(program, size)),
                workers * size.concurrency,
            ),
        };
        // The card is public, and the arguments may hold secrets.
        let name = Path::new(&first)
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned();
        let description = format!("Runs {name} on each message.");
        Kind {
            agent,
            name,
            description,
            max_running,
            cleanup: PROCESS_CLEANUP,
            is_demo: false,
        }
    }
}

fn find_program(name: &str, directory: Option<&Path>) -> Result<PathBuf, String> {
    let here = directory
        .map(Path::to_owned)
        .or_else(|| std::env::current_dir().ok())
        .unwrap_or_default();
    which::which_in(name, std::env::var_os("PATH"), &here).map_err(|_| match name {
        "" => "the command is empty; name a program".to_owned(),
        _ if here.join(name).is_file() && name.contains('/') => {
            format!("{name:?} is not executable; run chmod +x on it")
        }
        _ if here.join(name).is_file() => format!("{name:?} is not on the PATH; write ./{name}"),
        _ if name.contains(' ') => {
            format!("cannot find the program {name:?}; no shell splits it, so give each word apart")
        }
        _ => format!("cannot find the program {name:?}; check its name and the PATH"),
    })
}

/// A name that is safe as a path segment.
fn tenant_name(name: &str) -> String {
    let safe = name.chars().map(|c| {
        if c.is_ascii_alphanumeric() || c == '_' {
            c
        } else {
            '-'
        }
    });
    match safe.take(MAX_NAME_BYTES).collect::<String>() {
        name if name.is_empty() || RESERVED_NAMES.contains(&name.as_str()) => {
            format!("{name}-agent")
        }
        name => name,
    }
}
