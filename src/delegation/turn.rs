//! What a call may do when it comes from a running turn, and how its sends differ from a client's.

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::sync::DropGuard;

use super::waits::Waits;
use crate::agent::Access;
use crate::contexts::latest_task;
use crate::digest::sha256;
use crate::engine::{Call, CheckedSend, Engine, Restriction, Scope};
use crate::error::{ErrorKind, Result};
use crate::pb::{self, TaskState};
use crate::task::{Head, MAX_CHILDREN, PARENT_KEY, Parent, TaskId, TaskKey};

/// What one turn's token stands for.
pub(super) struct Grant {
    pub key: TaskKey,
    pub lease: u64,
    pub may_call: Arc<[Callee]>,
    /// The digests of the messages whose children will outlive the turn, and which it has sent without `returnImmediately`.
    pub waits_for: Mutex<HashSet<Vec<u8>>>,
    pub waits: Arc<Waits>,
    pub scopes: Vec<String>,
    pub traceparent: Option<String>,
    pub tracestate: Option<String>,
}

/// An agent that a turn may call, with the access rules that it had when the turn began.
pub(super) struct Callee {
    pub name: Arc<str>,
    pub access: Access,
}

/// A running turn, for the length of one of its calls.
pub struct ParentTurn {
    pub(super) grant: Arc<Grant>,
    /// The head of its task, as the call began.
    pub head: Arc<Head>,
}

impl Restriction for ParentTurn {
    fn check_access(&self, agent: &str, call: &Call) -> Result<()> {
        let Some(callee) = self
            .grant
            .may_call
            .iter()
            .find(|callee| *callee.name == *agent)
        else {
            let names: Vec<_> = self
                .grant
                .may_call
                .iter()
                .map(|callee| &*callee.name)
                .collect();
            return Err(ErrorKind::Forbidden.error(format!(
                "this turn may not call {agent}; as the tenant or with --agent, name one of its --may-call: {}",
                names.join(", ")
            )));
        };
        if callee.access.agents.contains(&self.grant.key.owner.agent) {
            return Ok(());
        }
        callee.access.check(&call.caller, &call.scopes)
    }

    fn reaches(&self, task: TaskId) -> bool {
        self.head.children.iter().any(|one| one.task_id() == task)
    }
}

impl ParentTurn {
    pub fn agent(&self) -> &str {
        &self.grant.key.owner.agent
    }

    /// The turn waits for `child` until the guard is dropped, and passes its questions on. See [`Waits::begin`].
    pub fn wait_for(&self, child: TaskKey, lingers: bool) -> DropGuard {
        self.grant.waits.begin(child, lingers)
    }

    /// A turn that is being stopped may no longer send or cancel.
    pub fn require_running(&self) -> Result<()> {
        self.head.require_running(self.grant.lease)
    }

    /// Makes `send` one for a child of this turn, be that a new one or one that has asked a question.
    pub async fn claim(
        &self,
        engine: &Engine,
        scope: &Scope<'_>,
        send: &mut CheckedSend,
    ) -> Result<()> {
        self.require_running()?;
        send.is_awaited = true;
        // A receipt is for one caller, but two of its parents may use the same id. Each parent knows its own repeats.
        send.receipt = None;
        let references = &mut send.message.reference_task_ids;
        references.retain(|id| scope.key("", id).is_ok());
        if send.creates_task() {
            self.check_context(engine, scope, &send.message.context_id)
                .await?;
            // A child must be a task, so that its parent's caller can find it.
            send.stored.may_reply = false;
            let parent = Parent {
                key: self.grant.key.clone(),
                lease: self.grant.lease,
                message_digest: sha256(&send.message.message_id)[..16].into(),
                outlives: send.options.outlive_parent,
            };
            let mut waits_for = self.grant.waits_for.lock();
            if parent.outlives && send.wait.is_some() && waits_for.len() < MAX_CHILDREN {
                waits_for.insert(parent.message_digest.clone());
            }
            send.stored.parent = Some(parent.into());
        }
        Ok(())
    }

    /// A context shows its memo, its history and its folder to whoever joins it. So a child joins only one that is named
    /// for its parent's, is new, or has a sibling's as its latest task.
    async fn check_context(
        &self,
        engine: &Engine,
        scope: &Scope<'_>,
        context_id: &str,
    ) -> Result<()> {
        // `chat-10` is not named for `chat-1`.
        let suffix = context_id.strip_prefix(&self.head.context_id);
        if context_id.is_empty()
            || suffix.is_some_and(|suffix| !suffix.starts_with(char::is_alphanumeric))
        {
            return Ok(());
        }
        let latest = latest_task(engine, scope, context_id, TaskState::Unspecified).await?;
        let parents_id = pb::Value::from(self.grant.key.id.to_string());
        if latest
            .tasks
            .iter()
            .all(|task| pb::entry(&task.metadata, PARENT_KEY) == parents_id.kind.as_ref())
        {
            return Ok(());
        }
        Err(ErrorKind::Forbidden.error(
            "that context has other tasks than this turn's children; use a new one, or one whose id is the turn's own with a suffix such as `-review`",
        ))
    }
}
