//! Where questions change whose task a call reaches, or what its waiting means: for an approver, and for a parent.

use futures_util::StreamExt;
use tokio_util::sync::DropGuard;

use super::authenticated::Authenticated;
use super::dispatch::Dispatcher;
use crate::approvals;
use crate::engine::{Call, Events, Operation, Scope, TaskStream, task_id};
use crate::error::Result;
use crate::task::TaskId;

impl Dispatcher {
    /// The scope of an approver's call that reads or answers another caller's task.
    pub(super) async fn approver_scope<'a>(
        &self,
        call: &'a Call,
        operation: &Operation,
    ) -> Result<Option<Scope<'a>>> {
        let (id, is_answer) = match operation {
            _ if call.caller.is_empty() => return Ok(None),
            Operation::GetTask(request) => (&request.id, false),
            Operation::SubscribeToTask(request) => (&request.id, false),
            Operation::SendMessage(send) | Operation::SendStreamingMessage(send) => {
                match &send.message {
                    Some(message) if !message.task_id.is_empty() => (&message.task_id, true),
                    _ => return Ok(None),
                }
            }
            _ => return Ok(None),
        };
        // The usual path tells of a bad tenant or id.
        let agent = self.engine.agents.find(operation.tenant()).ok();
        let agent = agent.filter(|agent| approvals::is_approver(call, agent));
        let (Some(agent), Ok(id)) = (agent, task_id("id", id)) else {
            return Ok(None);
        };
        self.check_version(call.version.as_deref())?;
        Box::pin(approvals::scope(&self.engine, call, agent, id, is_answer)).await
    }
}

impl Authenticated {
    /// If the call is a turn's, that waits for its child `id` until the guard is dropped.
    pub(super) fn wait_for(&self, scope: &Scope<'_>, id: TaskId) -> Option<DropGuard> {
        let turn = self.turn.as_ref()?;
        Some(turn.wait_for(scope.owner.key(id), !self.binding.is_a2a()))
    }

    /// The stream as this call gets it.
    pub(super) fn deliver(&self, scope: &Scope<'_>, stream: TaskStream) -> Events {
        if !self.call.all_callers && scope.owner.caller != self.call.caller {
            return approvals::without_artifacts(stream.updates);
        }
        let wait = self.wait_for(scope, stream.source.id);
        let updates = self.chunks.adapt(stream);
        match wait {
            Some(wait) => Box::pin(updates.inspect(move |_| {
                let _held = &wait;
            })),
            None => updates,
        }
    }

    /// False if the question in `status` is only for approvers, and the call is none's.
    #[cfg(feature = "mcp")]
    pub(super) fn may_answer(&self, status: &crate::pb::TaskStatus) -> bool {
        let name = self.turn.is_none().then_some(&*self.call.caller);
        !crate::agent::labels::is_for_others(status.message.as_ref(), name)
    }
}
