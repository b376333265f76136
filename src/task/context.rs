//! The rules that span the tasks of one context: its memo, and the queue of a serial context.

use bytes::Bytes;

use super::{Command, Head, Phase, QueueEntry, Reason, TaskId};
use crate::error::{ErrorKind, Result};

pub const MAX_MEMO_BYTES: usize = 1 << 20;
const MAX_QUEUED: usize = 1000;

/// What a change to a task means for its context. The store keeps both or neither.
#[derive(Default)]
pub struct ContextChange {
    /// The context's new memo, as JSON text.
    pub memo: Option<Bytes>,
    /// The context has a folder, so the store must tell when its last task has gone.
    pub has_folder: bool,
    /// Whether the task now belongs in its [`ContextQueue`]. `None` if nothing has changed that matters to the queue.
    pub in_queue: Option<bool>,
    /// The queue's new [`last_replica`](ContextQueue::last_replica).
    pub last_replica: Option<u64>,
}

/// The tasks of a serial context that have a turn or want one, in the order of their messages.
///
/// Only the first may run. Whenever a [`ContextChange`] touches a queue, the store updates it and
/// applies [`next_command`](Self::next_command) to its first task, all in the same commit.
#[derive(Clone, Default, PartialEq)]
pub struct ContextQueue {
    pub tasks: Vec<TaskId>,
    /// The replica whose worker had the context's last turn.
    pub last_replica: Option<u64>,
}

impl ContextChange {
    pub fn is_empty(&self) -> bool {
        self.memo.is_none()
            && !self.has_folder
            && self.in_queue.is_none()
            && self.last_replica.is_none()
    }
}

/// Compares two memos. An empty one equals `null`, because a turn is given `null` for a memo that was never set.
pub fn is_same_memo(a: &[u8], b: &[u8]) -> bool {
    a == b || [a, b].iter().all(|memo| matches!(*memo, b"" | b"null"))
}

/// The value of [`ContextChange::in_queue`] for a task that went from `before` to `after`.
pub(super) fn queue_change(before: Option<&Head>, after: &Head) -> Option<bool> {
    let standing = |head: &Head| head.queue_entry.is_some().then(|| only_waits(head));
    (before.and_then(standing) != standing(after)).then_some(after.queue_entry.is_some())
}

/// Whether the task has a turn open that does nothing but wait for an answer.
fn only_waits(head: &Head) -> bool {
    matches!(&head.phase, Phase::Running(turn) if !turn.locked && turn.relayed.is_none())
        && head.phase.question().is_some()
}

impl ContextQueue {
    /// Where task `id` will stand in the queue once a message for it is accepted. A full queue is an error.
    pub fn entry_for(&self, id: TaskId) -> Result<QueueEntry> {
        if self.first().is_none_or(|first| first == id) {
            return Ok(QueueEntry::First);
        }
        if self.tasks.len() >= MAX_QUEUED {
            return Err(ErrorKind::Exhausted.error(format!(
                "{MAX_QUEUED} tasks wait for their turn in this context; try again when some have ended, or cancel some"
            )));
        }
        Ok(QueueEntry::Behind)
    }

    pub fn first(&self) -> Option<TaskId> {
        self.tasks.first().copied()
    }

    pub fn update(&mut self, id: TaskId, in_queue: bool) {
        if !in_queue {
            self.tasks.retain(|other| *other != id);
        } else if !self.tasks.contains(&id) {
            self.tasks.push(id);
        }
    }

    /// What the first task, whose head is `first`, must be told so that the queue moves on.
    pub fn next_command(&self, first: &Head) -> Option<Command> {
        if first.queue_entry == Some(QueueEntry::Behind) {
            Some(Command::Advance {
                last_replica: self.last_replica,
            })
        } else if self.tasks.len() > 1 && only_waits(first) {
            // The first task only waits for an answer, but its client has sent a new task instead. That answer may
            // never come, so the first task is stopped to let the queue move.
            Some(Command::Stop(Reason::Superseded))
        } else {
            None
        }
    }
}
