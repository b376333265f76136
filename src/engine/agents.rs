//! The agents that a server hosts.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::RwLock;
use prometheus_client::metrics::histogram::Histogram;
use tokio_util::sync::CancellationToken;

use super::queue::AgentQueue;
use super::rates::Rate;
use crate::agent::{AgentKind, AnyAgent};
use crate::error::{Error, ErrorKind, Result, excerpt};
use crate::pb::AgentCard;
use crate::task::Micros;

/// Where an agent's name comes from. Its tasks are stored under that name.
#[derive(Clone, Debug, PartialEq)]
pub enum Naming {
    Given,
    /// From the command, so it changes when a script is renamed.
    Derived {
        /// The name of the command's first word, which a store may know the agent by.
        program_name: Arc<str>,
        /// The public and the extended card under that name.
        program_cards: Box<(AgentCard, Option<AgentCard>)>,
    },
}

/// How one agent is hosted. A field without a comment is the option of the same name.
#[derive(Clone, Debug, PartialEq)]
pub struct AgentSettings {
    /// What requests give as their `tenant`, and the first segment of the agent's own URL.
    pub name: Arc<str>,
    pub naming: Naming,
    pub kind: AgentKind,
    /// Without the interfaces and signatures, which depend on where it is asked for.
    pub card: AgentCard,
    pub extended_card: Option<AgentCard>,
    pub access: Access,
    pub may_call: Vec<Arc<str>>,
    pub max_running: usize,
    pub max_running_per_caller: Option<usize>,
    pub rate: Option<Rate>,
    pub answer_by_context: bool,
    pub may_reply: bool,
    pub show_stderr: bool,
    pub cancel_grace: Duration,
    pub task_timeout: Option<Micros>,
    pub input_timeout: Option<Micros>,
    pub dedupe: Option<Micros>,
    pub retries: u32,
    pub serial_contexts: bool,
    pub context_history: usize,
    /// An absolute path.
    pub context_dir: Option<PathBuf>,
    pub homes: Option<Homes>,
}

/// Each caller has a HOME of its own, under `--context-dir`.
#[derive(Clone, Debug, PartialEq)]
pub struct Homes {
    /// The value of `--home`.
    pub template: Option<PathBuf>,
}

impl AgentSettings {
    /// The media types that the cards name as input, as their default or for a skill.
    pub fn input_modes(&self) -> impl Iterator<Item = &str> + Clone {
        let cards = std::iter::once(&self.card).chain(&self.extended_card);
        let modes = cards.flat_map(|card| {
            let of_skills = card.skills.iter().flat_map(|skill| &skill.input_modes);
            card.default_input_modes.iter().chain(of_skills)
        });
        modes.map(String::as_str)
    }
}

/// An agent's `--allow-callers`, `--require-scope` and `--allow-agents`. A caller must pass the first two, and an
/// empty list asks nothing.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Access {
    pub callers: Vec<String>,
    pub scopes: Vec<String>,
    /// The turns of these may send, whoever their caller is.
    pub agents: Vec<Arc<str>>,
}

impl Access {
    /// `scopes` are those that the caller's credential grants.
    pub fn check(&self, caller: &str, scopes: &[String]) -> Result<()> {
        if !self.agents.is_empty() && self.callers.is_empty() && self.scopes.is_empty() {
            let agents = self.agents.join(", ");
            return Err(ErrorKind::Forbidden
                .error(format!("only other agents may send to this one: {agents}")));
        }
        if !self.callers.is_empty() && !self.callers.iter().any(|allowed| allowed == caller) {
            return Err(ErrorKind::Forbidden.error(format!(
                "{caller:?} may not use this agent; the operator can add the name to --allow-callers"
            )));
        }
        match self.scopes.iter().find(|scope| !scopes.contains(scope)) {
            Some(missing) => Err(ErrorKind::InsufficientScope
                .error(format!("this agent needs a JWT with the scope {missing:?}"))),
            None => Ok(()),
        }
    }
}

/// An agent under one set of settings. A call or a turn keeps the one that it began with, whatever is reloaded.
pub struct RegisteredAgent {
    pub settings: AgentSettings,
    pub implementation: Box<dyn AnyAgent>,
    pub(super) queue: Arc<AgentQueue>,
    pub(super) turn_seconds: Histogram,
    /// It has left the settings, and is kept for the tasks that it has.
    pub(super) is_removed: AtomicBool,
    /// Is cancelled when it starts no more turns, because newer settings have taken over or the server is closing.
    pub(super) retired: CancellationToken,
}

impl RegisteredAgent {
    pub fn is_removed(&self) -> bool {
        self.is_removed.load(Relaxed)
    }
}

/// The agents, in the order in which they were configured, and then the removed ones.
#[derive(Default)]
pub struct Registry(RwLock<Vec<Arc<RegisteredAgent>>>);

impl Registry {
    /// Serves the agents that `make` gives. It sees the present ones, which cannot change meanwhile. Those whose names
    /// are taken over are retired, and the others are marked as removed.
    pub(super) fn replace(
        &self,
        make: impl FnOnce(&[Arc<RegisteredAgent>]) -> Vec<Arc<RegisteredAgent>>,
    ) {
        let mut all = self.0.write();
        let agents = make(&all);
        for old in std::mem::replace(&mut *all, agents) {
            if all.iter().any(|new| new.settings.name == old.settings.name) {
                old.retired.cancel();
            } else {
                old.is_removed.store(true, Relaxed);
                all.push(old);
            }
        }
    }

    /// Lets go of the removed agents that are not among those `in_use`.
    pub fn forget_removed(&self, in_use: &[Arc<str>]) {
        let is_done = |one: &mut Arc<RegisteredAgent>| {
            one.is_removed() && !in_use.contains(&one.settings.name)
        };
        for agent in self.0.write().extract_if(.., is_done) {
            agent.retired.cancel();
        }
    }

    /// Those that take new tasks.
    pub fn all(&self) -> Vec<Arc<RegisteredAgent>> {
        self.0
            .read()
            .iter()
            .filter(|agent| !agent.is_removed())
            .cloned()
            .collect()
    }

    pub fn with_removed(&self) -> Vec<Arc<RegisteredAgent>> {
        self.0.read().clone()
    }

    pub fn names(&self) -> Vec<Arc<str>> {
        self.all()
            .iter()
            .map(|agent| agent.settings.name.clone())
            .collect()
    }

    /// An empty tenant means the first agent. A removed one is found too.
    pub fn find(&self, tenant: &str) -> Result<Arc<RegisteredAgent>> {
        let is_meant =
            |agent: &&Arc<RegisteredAgent>| tenant.is_empty() || *agent.settings.name == *tenant;
        if let Some(agent) = self.0.read().iter().find(is_meant) {
            return Ok(agent.clone());
        }
        let names = self.names();
        let problem = format!(
            "{:?} is no agent here; use one of: {}",
            excerpt(tenant),
            names.join(", ")
        );
        Err(Error::invalid("tenant", problem))
    }
}
