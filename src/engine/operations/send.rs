//! `SendMessage` and `SendStreamingMessage`: stores a checked message, and starts its turn if a slot is free.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use tokio::sync::oneshot;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::checked_send::CheckedSend;
use crate::budget::Permit;
use crate::engine::parts::Engine;
use crate::engine::scope::Scope;
use crate::engine::stream::{Cursor, DisconnectGuard, TaskStream, Until, follow};
use crate::engine::turn::Slot;
use crate::error::{Error, ErrorKind, Result};
use crate::offload;
use crate::pb::Message;
use crate::store::{Committed, Write};
use crate::task::snapshot::View;
use crate::task::{Command, TaskId, TaskKey, check};

/// A message that has been stored. It gives the call its answer.
pub struct Accepted {
    /// The same message had been stored before, and this is the task that it went to.
    pub is_repeat: bool,
    pub cursor: Cursor,
    view: View,
    wait: Option<Until>,
    guard: DisconnectGuard,
    /// Counts among the engine's `senders`.
    waiting: Option<TaskTrackerToken>,
}

/// The task that a message is for.
struct Target {
    key: TaskKey,
    /// The older tasks that must end before it starts.
    supersedes: Vec<TaskId>,
}

/// What this server can do for the message's turn. With no slot, the task waits in the store.
#[derive(Default)]
struct Admission {
    slot: Option<Slot>,
    /// A drain waits for as long as this is held.
    _running: Option<TaskTrackerToken>,
}

/// What the future that stores a message hands back to the call.
struct Stored {
    committed: Committed,
    guard: DisconnectGuard,
}

impl Engine {
    pub async fn accept(&self, scope: &Scope<'_>, send: Box<CheckedSend>) -> Result<Accepted> {
        let waiting = self.has_replicas().then(|| self.senders.token());
        let (view, wait, receipt) = (send.view, send.wait, send.receipt);
        let cancels_on_disconnect = send.options.cancel_on_disconnect && wait.is_some();

        let Target { key, supersedes } = self.find_target(scope, &send).await?;
        let is_awaited = send.is_awaited || self.scheduler.is_awaited(&key).await?;
        let admission = self.admit(scope, is_awaited)?;
        let mut message = send.into_stored(&scope.agent.settings, self.has_replicas());
        message.supersedes = supersedes;
        message.lease = admission.slot.as_ref().map(|slot| slot.lease);
        let write = Write::with_receipt(key, Command::Send(message), receipt);
        let stored = self.store_and_run(scope, write, admission, cancels_on_disconnect);
        let Stored { committed, guard } = stored.await?;
        if is_awaited && self.runner.is_draining() {
            // The drain may have passed over a task that stands before this one in a serial context.
            scope.agent.queue.signal.hint();
        }
        Ok(Accepted {
            is_repeat: committed.is_repeat,
            cursor: Cursor::after(committed, self.recipient(scope)),
            view,
            wait,
            guard,
            waiting,
        })
    }

    /// For a send that goes to another task than the one it names: has its call follow `key` from a cursor.
    pub fn follow_for(
        &self,
        send: &mut CheckedSend,
        key: TaskKey,
    ) -> impl FnOnce(Cursor) -> Accepted + use<> {
        let (view, wait, writer) = (send.view, send.wait.take(), self.writer.clone());
        let is_armed = send.options.cancel_on_disconnect && wait.is_some();
        let waiting = self.has_replicas().then(|| self.senders.token());
        move |cursor| Accepted {
            is_repeat: false,
            guard: DisconnectGuard::new(&writer, key, is_armed),
            cursor,
            view,
            wait,
            waiting,
        }
    }

    /// A message that names a task answers it. Any other makes a new one.
    async fn find_target(&self, scope: &Scope<'_>, send: &CheckedSend) -> Result<Target> {
        let mut supersedes = Vec::new();
        if !send.creates_task() {
            let key = scope.key("message.taskId", &send.message.task_id)?;
            return Ok(Target { key, supersedes });
        }
        scope.require_access()?;
        if send.options.supersede {
            supersedes = self.superseded_by(scope, &send.message).await?;
        }
        let key = scope.owner.key(TaskId::now_v7());
        Ok(Target { key, supersedes })
    }

    /// The tasks that `message` references and that are unfinished, in its context and the caller's own.
    async fn superseded_by(&self, scope: &Scope<'_>, message: &Message) -> Result<Vec<TaskId>> {
        let references = &message.reference_task_ids;
        if message.context_id.is_empty() && !references.is_empty() {
            return Err(Error::invalid(
                "message.contextId",
                "is missing; a2ad.supersede needs the older tasks' context",
            ));
        }
        if references.len() > check::LOADED_REFERENCES {
            let problem = format_args!(
                "may hold {} ids at most with a2ad.supersede",
                check::LOADED_REFERENCES
            );
            return Err(Error::invalid("message.referenceTaskIds", problem));
        }
        let mut unfinished = Vec::new();
        for key in references.iter().filter_map(|id| scope.key("", id).ok()) {
            if let Some(task) = self.store.find(&key).await?
                && !task.head.is_finished()
                && task.head.context_id == message.context_id
            {
                unfinished.push(key.id);
            }
        }
        Ok(unfinished)
    }

    fn admit(&self, scope: &Scope<'_>, is_awaited: bool) -> Result<Admission> {
        match self.scheduler.admit(is_awaited) {
            Some(running) => Ok(Admission {
                slot: self.scheduler.free_slot(&scope.agent, &scope.owner.caller),
                _running: Some(running),
            }),
            // A draining replica queues the message for the others.
            None if self.has_replicas() => Ok(Admission::default()),
            None => Err(ErrorKind::Unavailable
                .error("the server is shutting down; send the message again, to its successor")),
        }
    }

    /// Returns once the message is stored, while its turn may run on.
    ///
    /// A call's future is dropped when its client leaves, and a task that was stored must still be run. So the write and
    /// the turn have a future of their own. It starts on this thread, and is spawned when it first has to wait.
    async fn store_and_run(
        &self,
        scope: &Scope<'_>,
        write: Arc<Write>,
        admission: Admission,
        cancels_on_disconnect: bool,
    ) -> Result<Stored> {
        let (runner, agent) = (self.runner.clone(), scope.agent.clone());
        let client = scope.call.client.clone();
        if cancels_on_disconnect && let Some(client) = &client {
            client.wants_disconnect.store(true, Relaxed);
        }
        let (answer, answered) = oneshot::channel();
        let work = async move {
            let Admission { slot, _running } = admission;
            let committed = match runner.writer.write(&write).await {
                Ok(committed) => committed,
                Err(error) => return drop(answer.send(Err(error))),
            };
            let key = write.key.owner.key(committed.task.id);
            let message = write.command.client_message();
            tracing::info!(
                task = %key.id,
                agent = &*key.owner.agent,
                caller = key.owner.named_caller(),
                answered_by = message.and_then(|message| message.answered_by.as_ref()),
                peer = client.as_ref().map(|client| &client.address),
                traceparent = message.and_then(|message| message.details.traceparent.as_ref()),
                "message {}", if committed.is_repeat { "repeated" } else { "accepted" }
            );
            let is_new_context = message.is_some_and(|message| message.creates_context);
            // The message may be large, so it is not kept for as long as the turn runs.
            offload::discard(write.bytes, write);
            let turn = slot.and_then(|slot| slot.into_turn(&key, &committed.task));
            let guard = DisconnectGuard::new(&runner.writer, key, cancels_on_disconnect);
            // If the client has left already, this drops the guard, which then cancels the task.
            let _ = answer.send(Ok(Stored { committed, guard }));

            let Some(mut turn) = turn else { return };
            turn.is_new_context = is_new_context;
            if agent.settings.kind.may_block() {
                // This wait moves the turn off the connection's thread.
                tokio::task::yield_now().await;
            }
            runner.run(&agent, turn).await;
        };
        offload::until_it_waits(work).map(tokio::spawn);
        let lost = |_| ErrorKind::Internal.error("the server failed while it stored the message");
        answered.await.map_err(lost)?
    }
}

impl Accepted {
    /// The encoded `SendMessageResponse`. A blocking send first waits until the task ends or asks a question.
    pub async fn response(mut self) -> Result<Bytes> {
        let response = self.cursor.response(self.view, self.wait).await;
        self.guard.disarm();
        response.map_err(Error::after_acceptance)
    }

    /// The task, and its updates until the turn ends. `permit` is the stream's place among `--max-streams`.
    pub async fn stream(self, permit: Permit) -> Result<TaskStream> {
        let held = (permit, self.waiting);
        let stream = follow(self.cursor, self.view, Until::TurnEnds, held, self.guard);
        stream.await.map_err(Error::after_acceptance)
    }
}
