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
    pub named_by_agents: BTreeSet<String>,
    pub host: Arc<Mutex<Host>>,
    pub served: Served,
}

/// What a reload must know of the agents that have been served.
#[derive(Default)]
pub struct Served {
    /// The present agents that have no command.
    demos: BTreeSet<Arc<str>>,
    /// All that have ever had one.
    commands: BTreeSet<Arc<str>>,
    /// The first agent answers the requests that name none.
    first_is_command: bool,
}

impl Served {
    pub fn set(&mut self, agents: &[AgentSettings]) {
        let (demos, commands): (Vec<_>, Vec<_>) = agents.iter().partition(|agent| is_demo(agent));
        self.demos = demos.iter().map(|agent| agent.name.clone()).collect();
        self.commands
            .extend(commands.iter().map(|agent| agent.name.clone()));
        self.first_is_command = !is_demo(&agents[0]);
    }

    /// An agent with no command is the demo, so a file that was cut short can still be valid, and the demo's echo would
    /// pass for a command's result. Where there are commands, a new demo must therefore be called `demo`.
    fn check(&self, agents: &[AgentSettings]) -> Result<(), Faults> {
        for (index, agent) in agents
            .iter()
            .enumerate()
            .filter(|(_, agent)| is_demo(agent))
        {
            let name = &agent.name;
            let is_meant = self.commands.is_empty()
                || self.demos.contains(name)
                || (**name == *"demo" && !self.commands.contains(name));
            if !is_meant || (index == 0 && self.first_is_command) {
                return Err(vec![format!(
                    "{name} has no command, so the demo agent would take a command's place; \
                     check that the file is complete, and restart the server if you do want the demo"
                )]);
            }
        }
        Ok(())
    }
}

fn is_demo(agent: &AgentSettings) -> bool {
    agent.kind == AgentKind::Demo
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
        let named = self.named_by_agents.clone();
        let read =
            tokio::task::spawn_blocking(move || config::reload(&layers, &at_start, &named)).await;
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
        self.named_by_agents = config.named_by_agents;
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
