//! SIGHUP: reads the settings again, and puts their agents in the place of the running ones.

use std::collections::BTreeSet;
use std::sync::Arc;

use tokio::sync::Mutex;

use super::host;
use crate::agent::{AgentKind, AgentSettings};
use crate::config;
use crate::config::sources::{Faults, Layer};
use crate::server::Host;
use crate::signals::Hangups;

/// Where a running server's settings come from.
pub struct Reloader {
    pub layers: Vec<Layer>,
    /// See [`Config::file_top`](config::Config::file_top).
    pub at_start: Layer,
    pub host: Arc<Mutex<Host>>,
    pub served: Served,
}

/// The names of the agents that have been served, by kind.
#[derive(Default)]
pub struct Served {
    demos: BTreeSet<Arc<str>>,
    commands: BTreeSet<Arc<str>>,
    /// Also those that earlier reloads have removed.
    all_commands: BTreeSet<Arc<str>>,
    /// The first agent answers the requests that name none.
    first_is_command: bool,
}

impl Served {
    pub fn set(&mut self, agents: &[AgentSettings]) {
        (self.demos, self.commands) = (names(agents, true), names(agents, false));
        self.first_is_command = agents[0].kind != AgentKind::Demo;
        self.all_commands.extend(self.commands.iter().cloned());
    }

    /// An agent with no command is the demo, and so a file that was cut short can still be valid. But the demo's echo
    /// would pass for a command's result.
    fn check(&self, agents: &[AgentSettings]) -> Result<(), Faults> {
        let drops_a_command = !self.commands.is_subset(&names(agents, false));
        let demos = names(agents, true);
        let takes_a_place = |name: &&Arc<str>| {
            let is_new = !self.demos.contains(*name);
            (is_new && (drops_a_command || self.all_commands.contains(*name)))
                || (self.first_is_command && agents[0].name == **name)
        };
        match demos.iter().find(takes_a_place) {
            Some(name) => Err(vec![format!(
                "{name} has no command, so the demo agent would take a command's place; \
                 if the file is whole and that is meant, restart the server"
            )]),
            None => Ok(()),
        }
    }
}

fn names(agents: &[AgentSettings], of_demos: bool) -> BTreeSet<Arc<str>> {
    let is_meant = |agent: &&AgentSettings| (agent.kind == AgentKind::Demo) == of_demos;
    let meant = agents.iter().filter(is_meant);
    meant.map(|agent| agent.name.clone()).collect()
}

impl Reloader {
    /// Returns when the server's terminal is closed.
    pub async fn run(mut self, mut hangups: Hangups) {
        while hangups.next_is_reload().await {
            let outcome = self.reload().await;
            self.host.lock().await.note_outcome(outcome.is_ok());
            match outcome {
                Ok(agents) => tracing::info!(agents, "reloaded"),
                Err(faults) => tracing::error!(
                    cause = faults.join("; "),
                    "could not reload; nothing has changed"
                ),
            }
        }
    }

    /// Gives the agents' names.
    async fn reload(&mut self) -> Result<String, Faults> {
        let (layers, at_start) = (self.layers.clone(), self.at_start.clone());
        let read = tokio::task::spawn_blocking(move || config::reload(&layers, &at_start)).await;
        let (config, unapplied) = read.map_err(|error| vec![error.to_string()])??;
        let settings = config.settings;
        self.served.check(&settings.agents)?;
        host::hide_from_agents(&settings);
        let names: Vec<_> = settings
            .agents
            .iter()
            .map(|agent| agent.name.clone())
            .collect();
        let served = self
            .host
            .lock()
            .await
            .serve(settings.agents.clone(), Vec::new())
            .await;
        served.map_err(|error| vec![error.to_string()])?;
        self.served.set(&settings.agents);
        for warning in settings.warnings {
            tracing::warn!("{warning}");
        }
        if !unapplied.is_empty() {
            tracing::warn!(
                settings = unapplied.join(","),
                "these changes need a restart"
            );
        }
        Ok(names.join(","))
    }
}
