//! Decides whose tasks a call can reach. Only an operator's calls, in the overview, go further.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::agents::{Access, RegisteredAgent};
use super::stream::Rewrite;
use crate::error::{Error, ErrorKind, Result};

use crate::task::{Head, Owner, TaskId, TaskKey, WebhookBody};

/// What the headers of a request say, whatever its binding.
#[derive(Clone, Default)]
pub struct Call {
    /// Who has been authenticated. Empty on a server without authentication.
    pub caller: Arc<str>,
    /// What the caller's JWT grants.
    pub scopes: Vec<String>,
    pub client: Option<Arc<Client>>,
    /// Set if the call comes from a turn. It then reaches only the children of that turn's task.
    pub parent: Option<Arc<ParentTurn>>,
    /// It asks to reach every caller's tasks, which only an operator may.
    pub all_callers: bool,
    /// It stands for a call of another protocol, which needs a task's id at once and its stream, whatever the card says.
    pub is_translated: bool,
    /// The version of A2A that the client named, if it did.
    pub version: Option<String>,
    /// The URIs of the extensions that the client asks for.
    pub extensions: Vec<String>,
    pub traceparent: Option<String>,
    pub tracestate: Option<String>,

    /// What a webhook that this call registers is sent.
    pub webhook_body: WebhookBody,
}

/// A running turn that calls other agents.
pub struct ParentTurn {
    pub key: TaskKey,
    pub lease: u64,
    pub may_call: Arc<[Callee]>,
    /// As the call began.
    pub head: Arc<Head>,
}

/// An agent that a turn may call, with the access rules that it had when the turn began.
pub struct Callee {
    pub name: Arc<str>,
    pub access: Access,
}

impl ParentTurn {
    fn check_access(&self, agent: &Arc<str>, call: &Call) -> Result<()> {
        let Some(callee) = self.may_call.iter().find(|callee| callee.name == *agent) else {
            let names: Vec<_> = self.may_call.iter().map(|callee| &*callee.name).collect();
            return Err(ErrorKind::Forbidden.error(format!(
                "this turn may not call {agent}; as the tenant or with --agent, name one of its --may-call: {}",
                names.join(", ")
            )));
        };
        if callee.access.agents.contains(&self.key.owner.agent) {
            return Ok(());
        }
        callee.access.check(&call.caller, &call.scopes)
    }
}

/// The far end of the connection that a call came on.
pub struct Client {
    /// As the logs print it.
    pub address: String,
    /// The call under way has asked for a cancel if its client leaves, so even a half-close counts as that.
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
    /// For the call's responses.
    pub rewrite: Option<Arc<dyn Rewrite>>,
}

impl<'a> Scope<'a> {
    /// Fails if the caller can have no task at the agent.
    pub fn new(call: &'a Call, agent: Arc<RegisteredAgent>) -> Result<Self> {
        // Through a parent, anyone may have got one.
        if call.parent.is_some() || agent.settings.access.agents.is_empty() {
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

    /// For what goes beyond the caller's existing tasks.
    pub fn require_access(&self) -> Result<()> {
        // A turn finishes with the agents that it could call when it began.
        if self.agent.is_removed() && self.call.parent.is_none() {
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
        match &self.call.parent {
            Some(parent)
                if !parent
                    .head
                    .children
                    .iter()
                    .any(|child| child.task_id() == id) =>
            {
                Err(Error::task_not_found(id))
            }
            _ => Ok(self.owner.key(id)),
        }
    }

    pub(super) fn require_streaming(&self) -> Result<()> {
        match &self.agent.settings.card.capabilities {
            Some(capabilities) if capabilities.streaming() || self.call.is_translated => Ok(()),
            _ => Err(ErrorKind::UnsupportedOperation
                .error("this agent's card turns streaming off; use SendMessage and GetTask")),
        }
    }
}

fn require_access(call: &Call, agent: &RegisteredAgent) -> Result<()> {
    let settings = &agent.settings;
    let verdict = match &call.parent {
        Some(parent) => parent.check_access(&settings.name, call),
        None => settings.access.check(&call.caller, &call.scopes),
    };
    verdict.inspect_err(|cause| {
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
