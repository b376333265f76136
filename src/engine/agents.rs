//! The agents that a server hosts.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::RwLock;
use prometheus_client::metrics::histogram::Histogram;
use tokio_util::sync::CancellationToken;

use super::queue::AgentQueue;
use crate::agent::{AgentSettings, AnyAgent};
use crate::error::{Error, Result, excerpt};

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
    /// Whether any of the agent's turns runs here, under these settings or earlier ones.
    pub fn is_busy(&self) -> bool {
        self.queue.busy_callers() > 0
    }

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
