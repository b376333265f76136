//! What the readers of an agent's options need to know about the server.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use super::secrets::Secrets;
use crate::api::auth::AuthSettings;
use crate::store::Limits;

/// What the server's own options decide for all of its agents.
pub struct ServerContext<'a> {
    pub limits: Limits,
    /// The default of `--max-running` for an agent that starts no process.
    pub max_running_in_process: usize,
    pub secrets: Secrets,
    pub auth: &'a AuthSettings,
    /// True even if the credentials could not be read, so that one fault does not cause others.
    pub is_authenticated: bool,
    /// It has authentication or `--allow-anonymous`, and so more users than its operator.
    pub is_shared: bool,
    /// Set if anyone on a network could call, and the operator has not allowed that.
    pub exposed_on: Option<SocketAddr>,
    /// Whether the file has an agent with a command, for which a shared option may be meant.
    pub has_a_command: bool,
    /// Likewise, whether it has a remote agent.
    pub has_a_remote: bool,
    /// The variables that the agents' own options name. On a shared server no other agent inherits them.
    pub named_by_agents: BTreeSet<String>,
}
