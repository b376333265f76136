//! How a Rust program sets up a server.

use std::fmt;

use super::agents::RustAgent;
use super::load::load;
use super::options::{self, Level};
use super::sources::{DEFAULT_PORT, Faults, Layer, set_from_text};
use crate::agent::{Agent, AnyAgent};
use crate::server::Server;

/// Collects agents and options. It reads no flags and no variables.
#[derive(Default)]
#[must_use]
pub struct Builder {
    /// The server's options, and those for every agent.
    shared: Layer,
    agents: Vec<RustAgent>,
    /// One for each of `agents`.
    implementations: Vec<Box<dyn AnyAgent>>,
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
        self.agents.push(RustAgent {
            name: name.to_owned(),
            layer: Layer::new(),
        });
        self.implementations.push(Box::new(agent));
        self
    }

    /// Sets an option by its flag's name, such as `("cancel-grace", "2s")`.
    ///
    /// An agent's option is for the agent added last. Before the first agent, it is for all of them.
    pub fn option(mut self, name: &str, value: &str) -> Self {
        let Some(spec) = options::find(name) else {
            let names = options::OPTIONS.iter().map(|spec| spec.name);
            let hint = options::hint(options::misspelt(name, names));
            self.faults.push(format!("{name}: unknown option{hint}"));
            return self;
        };
        let layer = match self.agents.last_mut() {
            Some(agent) if spec.level == Level::Agent => &mut agent.layer,
            _ => &mut self.shared,
        };
        set_from_text(layer, spec, value, name.to_owned(), &mut self.faults);
        self
    }

    /// Checks every option, binds the address and opens the store.
    pub async fn bind(self) -> Result<Server, StartError> {
        let config =
            load(&[self.shared], &self.agents, DEFAULT_PORT, self.faults).map_err(StartError)?;
        Server::bind(config.settings, self.implementations)
            .await
            .map_err(|error| StartError(vec![error.to_string()]))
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
