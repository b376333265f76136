//! What becomes of finished tasks: they are archived, and later evicted, purged or erased.

use std::cmp::Reverse;

use bytes::Bytes;

use super::Table;
use crate::offload;
use crate::store::memory::entry::{ArchivedTask, LiveTask};
use crate::store::page::SortKey;
use crate::store::signals::Wakeup;
use crate::store::timeline::FinishedTimeline;
use crate::store::{ContextKey, Job, JobKind};
use crate::task::{Micros, Owner, TaskId, TaskKey};

/// The most tasks that a purge or an erasure removes before it lets go of the table's lock.
const PURGE_BATCH: usize = 2000;

impl Table {
    /// Swaps a task that has just ended for its encoded form.
    pub fn archive(&mut self, key: &TaskKey, task: Bytes, timeline: FinishedTimeline) {
        let Some(owned) = self.by_owner.get_mut(&key.owner) else {
            return;
        };
        let Some(entry) = owned.tasks.get_mut(&Reverse(key.id.as_u128())) else {
            return;
        };
        let Some(LiveTask { head, log }) = entry.live.as_deref() else {
            return;
        };
        let is_reply = head.listed_state().is_none();
        // Only a repeat of its message can find a bare reply again, and that needs a receipt. So one without is removed
        // now, unless its context has stored data, which would go with the context's last task.
        let is_useless = is_reply
            && entry.receipts.is_empty()
            && self.contexts.find(&key.owner, &head.context_id).is_none();
        entry.archived = Some(ArchivedTask {
            task,
            state: head.listed_state().unwrap_or_default(),
            status_at: head.status_at,
            timeline,
        });
        // Webhooks still read the log, and so does the retry of a message that got a bare reply. A cancel
        // still looks for the task's descendants.
        if head.webhooks.is_empty() && head.children.is_empty() && !is_reply {
            self.detached_logs.add(log, log.stored_bytes(head.log_len));
            entry.live = None;
        }
        let bytes = entry.retained_bytes() as i64;
        owned.rank(&key.owner, bytes, &mut self.retention);
        if is_useless {
            self.remove(&key.owner, key.id);
        }
        self.evict();
    }

    /// Removes finished tasks until the rest fit in `--retain-bytes`. It takes the oldest of the owner that holds most,
    /// so that one caller cannot push out the results of the others.
    pub(super) fn evict(&mut self) {
        while self.retention.bytes > self.limits.retain_bytes
            && let Some(owner) = self.retention.largest()
            && self.remove_oldest(&owner)
        {}
    }

    pub fn purge(&mut self, cutoff: Micros) -> Option<Micros> {
        for _ in 0..PURGE_BATCH {
            let (ended_at, owner) = self.retention.oldest()?;
            if ended_at >= cutoff || !self.remove_oldest(&owner) {
                break;
            }
        }
        self.retention.oldest().map(|(ended_at, _)| ended_at)
    }

    /// Removes a batch of `owner`'s finished tasks, and gives their number.
    pub fn erase_some(&mut self, owner: &Owner) -> usize {
        (0..PURGE_BATCH)
            .take_while(|_| self.remove_oldest(owner))
            .count()
    }

    /// Removes `owner`'s oldest finished task, and returns whether it could.
    fn remove_oldest(&mut self, owner: &Owner) -> bool {
        if let Some(owned) = self.by_owner.get(owner)
            && let Some(oldest) = owned.index.oldest_finished()
            // A task that has just ended is archived in a moment, and stays until then.
            && self.entry(owner, oldest.id).is_some_and(|entry| entry.archived.is_some())
        {
            self.remove(owner, oldest.id);
            return true;
        }
        false
    }

    /// Removes an archived task.
    fn remove(&mut self, owner: &Owner, id: TaskId) {
        let Some(owned) = self.by_owner.get_mut(owner) else {
            return;
        };
        let Some(mut entry) = owned.tasks.remove(&Reverse(id.as_u128())) else {
            return;
        };
        let mut freed = entry.retained_bytes();
        if let Some(archived) = entry.archived.take() {
            let sort_key = SortKey {
                status_at: archived.status_at,
                id,
            };
            let context_id = archived.context_id();
            owned.index.remove(context_id, archived.state, sort_key);
            self.by_state[archived.state as usize] -= 1;
            let name = String::from_utf8_lossy(context_id);
            let is_in_context = |id: &u128| {
                owned.tasks[&Reverse(*id)]
                    .live
                    .as_ref()
                    .is_some_and(|live| live.head.context_id == name)
            };
            if let Some(context) = self.contexts.find(owner, &name)
                && !owned.index.has_context(context_id)
                && !owned.index.unlisted.iter().any(is_in_context)
            {
                let key = ContextKey::new(owner, &name);
                freed += context.bytes();
                if context.has_folder {
                    self.jobs.insert(Job::new(JobKind::ClearContext, key.0));
                    self.signals.deliver(&Wakeup::Jobs);
                }
                self.contexts.0.remove(&key);
            }
            self.ledger.purge(&owner.caller, archived.task);
        }
        owned.rank(owner, -(freed as i64), &mut self.retention);
        if owned.tasks.is_empty() {
            self.by_owner.remove(owner);
        }
        if let Some(due) = entry.live.as_ref().and_then(|live| live.head.due_at()) {
            tracing::warn!(task = %id, "purged before its webhooks got every event; raise --retain or --retain-bytes");
            self.timers.remove(&(due, id));
        }
        for receipt in &entry.receipts {
            // If the receipt expired and its message id was used again, it now belongs to a newer task and must stay.
            if self
                .receipts
                .get(receipt)
                .is_some_and(|(task, _)| *task == id)
            {
                self.receipts.remove(receipt);
            }
        }
        // A log that was kept with the task no longer counts with it, and slow readers may still hold it.
        if let Some(LiveTask { head, log }) = entry.live.as_deref() {
            self.detached_logs.add(log, log.stored_bytes(head.log_len));
        }
        offload::discard(freed as usize, entry);
    }
}
