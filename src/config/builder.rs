//! How a Rust program sets up a server.

use std::fmt;

use super::sources::{Faults, Layer, Setting};
use super::{Custom, options};
use crate::agent::Agent;
use crate::server::Server;

/// Collects agents and options. It reads no flags and no variables.
#[derive(Default)]
#[must_use]
pub struct Builder {
    shared: Layer,
    agents: Vec<Custom>,
    faults: Faults,
}

/// Why a server could not start: one line for each fault.
pub struct StartError(Faults);

impl Server {
    /// Starts from the defaults of `a2ad serve`.
    pub fn builder() -> Builder {
        Builder::default()
    }
}

impl Builder {
    /// Adds an agent. `name` is its tenant, and a request with no tenant goes to the first.
    pub fn agent(mut self, name: &str, agent: impl Agent) -> Self {
        self.agents.push(Custom {
            name: name.to_owned(),
            agent: Box::new(agent),
            layer: Layer::new(),
        });
        self
    }

    /// Sets an option by its flag's name, such as `("cancel-grace", "2s")`.
    ///
    /// An agent's option is for the agent added last. Before the first agent, it is for all of them.
    pub fn option(mut self, name: &str, value: &str) -> Self {
        let Some(spec) = options::find(name) else {
            let near = options::nearest(name, options::OPTIONS.iter().map(|spec| spec.name))
                .unwrap_or_default();
            self.faults
                .push(format!("{name}: unknown option; the nearest is `{near}`"));
            return self;
        };
        let own = self
            .agents
            .last_mut()
            .filter(|_| spec.scope == options::Scope::Agent);
        match Setting::from_text(spec, value, name.to_owned()) {
            Ok(setting) => drop(
                own.map_or(&mut self.shared, |agent| &mut agent.layer)
                    .insert(spec.name, setting),
            ),
            Err(fault) => self.faults.push(fault),
        }
        self
    }

    /// Checks every option, binds the address and opens the store.
    pub async fn bind(self) -> Result<Server, StartError> {
        let config = super::load(&[self.shared], self.agents, self.faults).map_err(StartError)?;
        Server::bind(config.plan)
            .await
            .map_err(|fault| StartError(vec![fault]))
    }
}

impl fmt::Display for StartError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.join("\n"))
    }
}

/// The same as `Display`, because this is what a failed `main` prints.
impl fmt::Debug for StartError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for StartError {}
