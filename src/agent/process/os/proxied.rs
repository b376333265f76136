//! Gives a process its session at the proxy.

use std::io;

use super::command::Command;
use crate::proxy::{AUTHORITY_VARIABLES, Session};

impl Command {
    /// `None` for an agent with no secret, which may reach everything.
    pub(super) fn add_proxy(&mut self) -> io::Result<Option<Session>> {
        let Some(network) = self.confinement.network.clone() else {
            return Ok(None);
        };
        if !network.secrets.is_empty() {
            let bundle = self.add_folder("tls")?.join("authorities.pem");
            std::fs::write(&bundle, network.trust.bundle()?)?;
            self.envs(AUTHORITY_VARIABLES.iter().map(|name| (name, &bundle)));
        }
        let session = Session::open(network, self.agent.clone())?;
        self.envs(session.variables());
        Ok(Some(session))
    }
}
