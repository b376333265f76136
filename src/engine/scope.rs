//! Decides whose tasks a call can reach. Only an operator's calls, in the overview, go further.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::agents::RegisteredAgent;
use super::stream::Rewrite;
use crate::agent::AgentSettings;
use crate::error::{Error, Result};
use crate::task::{Owner, TaskId, TaskKey, WebhookBody};

/// What the headers of a request say, whatever its binding.
#[derive(Clone, Default)]
pub struct Call {
    /// Who has been authenticated. Empty on a server without authentication.
    pub caller: Arc<str>,
    /// What the caller's JWT grants.
    pub scopes: Vec<String>,
    pub client: Option<Arc<Client>>,
    /// Set if the credential has rules of its own, as a turn's token has.
    pub restriction: Option<Arc<dyn Restriction>>,
    /// It asks to reach every caller's tasks, which only an operator may.
    pub all_callers: bool,
    /// The version of A2A that the client named, if it did.
    pub version: Option<String>,
    /// The URIs of the extensions that the client asks for.
    pub extensions: Vec<String>,
    pub traceparent: Option<String>,
    pub tracestate: Option<String>,
    /// What a webhook that this call registers is sent.
    pub webhook_body: WebhookBody,
}

impl Call {
    /// Fails unless the call may send to the agent.
    pub fn check_access(&self, agent: &AgentSettings) -> Result<()> {
        match &self.restriction {
            Some(restriction) => restriction.check_access(&agent.name, self),
            None => agent.access.check(&self.caller, &self.scopes),
        }
    }
}

/// Takes the place of the agents' access rules for one credential, and narrows the tasks that it can name.
pub trait Restriction: Send + Sync {
    fn check_access(&self, agent: &str, call: &Call) -> Result<()>;

    fn reaches(&self, task: TaskId) -> bool;
}

/// The far end of the connection that a call came on.
pub struct Client {
    /// As the logs print it.
    pub address: String,
    /// The call under way has `a2ad.cancelOnDisconnect`. The connection then counts as gone as soon as the client stops
    /// writing to it, even if it may still be reading.
    pub wants_disconnect: AtomicBool,
}

impl Client {
    pub fn new(address: SocketAddr) -> Self {
        Self {
            address: address.to_string(),
            wants_disconnect: AtomicBool::new(false),
        }
    }
}

/// A call to one agent. Operations name tasks only through it, so each caller sees only its own.
pub struct Scope<'a> {
    pub call: &'a Call,
    pub agent: Arc<RegisteredAgent>,
    pub owner: Owner,
    /// Changes the call's responses on their way out.
    pub rewrite: Option<Arc<dyn Rewrite>>,
}

impl<'a> Scope<'a> {
    /// Fails if the caller can have no task at the agent.
    pub fn new(call: &'a Call, agent: Arc<RegisteredAgent>) -> Result<Self> {
        // Where other agents may send, a caller with no access of its own may still own the tasks that they made for it.
        if call.restriction.is_some() || agent.settings.access.agents.is_empty() {
            require_access(call, &agent)?;
        }
        let owner = Owner {
            agent: agent.settings.name.clone(),
            caller: call.caller.clone(),
        };
        Ok(Self {
            call,
            agent,
            owner,
            rewrite: None,
        })
    }

    /// Fails unless the caller may start a task at the agent, which takes more than to reach a task that it has.
    pub fn require_access(&self) -> Result<()> {
        // A turn finishes with the agents that it could call when it began.
        if self.agent.is_removed() && self.call.restriction.is_none() {
            return Err(Error::invalid(
                "tenant",
                format_args!(
                    "{:?} is no longer served; only its tasks are left",
                    self.owner.agent
                ),
            ));
        }
        require_access(self.call, &self.agent)
    }

    /// `field` is where in the request `id` came from.
    pub fn key(&self, field: &str, id: &str) -> Result<TaskKey> {
        let id = task_id(field, id)?;
        match &self.call.restriction {
            Some(restriction) if !restriction.reaches(id) => Err(Error::task_not_found(id)),
            _ => Ok(self.owner.key(id)),
        }
    }
}

fn require_access(call: &Call, agent: &RegisteredAgent) -> Result<()> {
    let settings = &agent.settings;
    call.check_access(settings).inspect_err(|cause| {
        let peer = call.client.as_ref().map(|client| &client.address);
        tracing::warn!(peer, caller = &*call.caller, agent = &*settings.name, %cause, "refused a caller");
    })
}

pub fn task_id(field: &str, id: &str) -> Result<TaskId> {
    if id.is_empty() {
        return Err(Error::invalid(field, "is missing; set it to a task's id"));
    }
    // Only the spelling that the server gave out names the task.
    let is_canonical =
        id.len() == uuid::fmt::Hyphenated::LENGTH && !id.contains(|c: char| c.is_ascii_uppercase());
    match TaskId::try_parse(id) {
        Ok(id) if is_canonical => Ok(id),
        _ => Err(Error::task_not_found(id)),
    }
}
