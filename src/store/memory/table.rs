//! The task table: what the mutex guards.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use bytes::Bytes;

use super::entry::{ArchivedTask, Entry, LiveTask, Source, indexed_state};
use super::index::Index;
use super::log::{DetachedLogs, MemoryLog};
use crate::error::{Error, Result};
use crate::store::limits::Usage;
use crate::store::receipt::Receipts;
use crate::store::signals::Wakeup;
use crate::store::{Committed, LISTED_STATES, Limits, Receipt, StoredTask, TaskCounts, Write};
use crate::task::outline::FinishedTimeline;
use crate::task::page::{Position, Query};
use crate::task::{self, Command, Head, Micros, Owner, Rules, TaskId, TaskKey};

/// An answer this small is taken even when the table is full, so that waiting tasks can end.
const SHORT_ANSWER_BYTES: usize = 4 << 10;
/// The most tasks that one hold of the lock purges by age.
const PURGE_BATCH: usize = 2000;

/// Every task, and the indexes over them. [`put`](Self::put) keeps the indexes in step with the heads.
pub struct Table {
    limits: Limits,
    by_owner: HashMap<Owner, OwnerTasks>,
    /// The queued tasks, by agent and then by how long they have waited.
    queue: BTreeMap<(Arc<str>, Micros, TaskId), Owner>,
    /// The tasks that have a [`Head::due_at`], soonest first.
    timers: BTreeMap<(Micros, TaskId), Owner>,
    receipts: Receipts,
    unfinished: Usage,
    /// Has only the authenticated callers that have an unfinished task.
    unfinished_by_caller: HashMap<Arc<str>, Usage>,
    /// The sum of every entry's [`Entry::retained_bytes`].
    finished_bytes: u64,
    detached_logs: DetachedLogs,
}

/// One owner's tasks.
#[derive(Default)]
struct OwnerTasks {
    /// By the id as a number, which compares faster than its bytes.
    tasks: BTreeMap<u128, Box<Entry>>,
    index: Index,
    finished_bytes: u64,
}

/// A write's result, and what is left to do once the lock is released.
pub struct Applied {
    pub committed: Committed,
    /// Set if events were appended to it.
    pub grown_log: Option<Arc<MemoryLog>>,
    pub wakeups: Vec<Wakeup>,
}

impl Table {
    pub fn new(limits: Limits) -> Self {
        let max_detached_bytes =
            (limits.retain_bytes / 4).max(limits.max_task_bytes.saturating_mul(2));
        Self {
            limits,
            by_owner: HashMap::new(),
            queue: BTreeMap::new(),
            timers: BTreeMap::new(),
            receipts: HashMap::new(),
            unfinished: Usage::default(),
            unfinished_by_caller: HashMap::new(),
            finished_bytes: 0,
            detached_logs: DetachedLogs::new(max_detached_bytes),
        }
    }

    pub fn owners(&self) -> Vec<Owner> {
        self.by_owner.keys().cloned().collect()
    }

    pub fn entry(&self, owner: &Owner, id: TaskId) -> Option<&Entry> {
        Some(self.by_owner.get(owner)?.tasks.get(&id.as_u128())?)
    }

    /// The task's head and log. An archived task gets new ones.
    fn live(&self, owner: &Owner, id: TaskId) -> Option<Cow<'_, LiveTask>> {
        let entry = self.entry(owner, id)?;
        match &entry.live {
            Some(live) => Some(Cow::Borrowed(live)),
            None => Some(Cow::Owned(entry.archived.as_ref()?.reopen())),
        }
    }

    pub fn head(&self, owner: &Owner, id: TaskId) -> Result<StoredTask> {
        let live = self
            .live(owner, id)
            .ok_or_else(|| Error::task_not_found(id))?;
        let LiveTask { head, log } = live.into_owned();
        Ok(StoredTask { id, head, log })
    }

    pub fn apply(&mut self, write: &Write, now: Micros) -> Result<Applied> {
        let TaskKey { owner, id } = &write.key;
        if let Some(receipt) = &write.receipt
            && let Some(earlier) = receipt.earlier_task(&self.receipts, now)?
        {
            let committed = Committed::unchanged(self.head(owner, earlier)?);
            return Ok(Applied {
                committed,
                grown_log: None,
                wakeups: Vec::new(),
            });
        }

        let live = self.live(owner, *id);
        let before = live.as_deref().map(|live| &live.head);
        let rules = Rules {
            max_task_bytes: self.limits.max_task_bytes,
            lease: None,
        };
        let change = task::apply(*id, before, &write.command, rules, now)?;
        if before.is_none() {
            self.limits
                .admit_task(self.unfinished, self.usage_of(owner))?;
        } else if matches!(write.command, Command::Send(_))
            && change.segment.len() > SHORT_ANSWER_BYTES
        {
            self.limits
                .admit_bytes(self.unfinished, self.usage_of(owner))?;
        }

        let log = match &live {
            Some(live) => live.log.clone(),
            None => MemoryLog::new(None),
        };
        let wakeups = Wakeup::for_change(&write.key, before, &change.head);
        let mut grown_log = None;
        if !change.segment.is_empty() {
            log.append(before.map_or(0, |head| head.log_len), change.segment);
            grown_log = Some(log.clone());
        }
        if before != Some(&change.head) {
            let after = LiveTask {
                head: change.head.clone(),
                log: log.clone(),
            };
            self.put(&write.key, after, write.receipt);
        }
        let committed = Committed {
            task: StoredTask {
                id: *id,
                head: change.head,
                log,
            },
            follow_from: change.follow_from,
            ended_by: change.ended_by,
        };
        Ok(Applied {
            committed,
            grown_log,
            wakeups,
        })
    }

    fn usage_of(&self, owner: &Owner) -> Usage {
        self.unfinished_by_caller
            .get(&owner.caller)
            .copied()
            .unwrap_or_default()
    }

    /// Replaces a task's head, and brings every index and count up to date.
    fn put(&mut self, key: &TaskKey, live: LiveTask, receipt: Option<Receipt>) {
        let (owner, id) = (&key.owner, key.id);
        let owned = self.by_owner.entry(owner.clone()).or_default();
        let entry = owned.tasks.entry(id.as_u128()).or_default();
        let old_bytes = entry.retained_bytes();
        let old = entry.live.take();
        let before = old.as_ref().map(|live| &live.head);
        let after = &live.head;

        let place = |head: &Head| {
            Some((
                indexed_state(head)?,
                Position {
                    status_at: head.status_at,
                    id,
                },
            ))
        };
        if entry.archived.is_none() && before.and_then(place) != place(after) {
            let context_id = after.context_id.as_bytes();
            if let Some((state, position)) = before.and_then(place) {
                owned.index.remove(context_id, state, position);
            }
            if let Some((state, position)) = place(after) {
                owned.index.insert(context_id, state, position);
            }
        }
        let in_queue = |head: &Head| {
            head.queued_since()
                .map(|since| (owner.agent.clone(), since, id))
        };
        move_key(
            &mut self.queue,
            before.and_then(in_queue),
            in_queue(after),
            owner,
        );
        let in_timers = |head: &Head| head.due_at().map(|due| (due, id));
        move_key(
            &mut self.timers,
            before.and_then(in_timers),
            in_timers(after),
            owner,
        );

        self.unfinished.update(before, after);
        if !owner.caller.is_empty() {
            let usage = self
                .unfinished_by_caller
                .entry(owner.caller.clone())
                .or_default();
            usage.update(before, after);
            if usage.tasks == 0 {
                self.unfinished_by_caller.remove(&owner.caller);
            }
        }
        if let Some(receipt) = receipt {
            entry.receipts.push(receipt.key);
            self.receipts.insert(receipt.key, (id, receipt));
        }

        entry.live = Some(Box::new(live));
        let new_bytes = entry.retained_bytes();
        owned.finished_bytes = owned.finished_bytes + new_bytes - old_bytes;
        self.finished_bytes = self.finished_bytes + new_bytes - old_bytes;
        self.evict();
    }

    /// Swaps a task that has just ended for its encoded form.
    pub fn archive(&mut self, key: &TaskKey, task: Bytes, timeline: FinishedTimeline) {
        let Some(owned) = self.by_owner.get_mut(&key.owner) else {
            return;
        };
        let Some(entry) = owned.tasks.get_mut(&key.id.as_u128()) else {
            return;
        };
        let Some(LiveTask { head, log }) = entry.live.as_deref() else {
            return;
        };
        let is_reply = head.is_hidden();
        entry.archived = indexed_state(head).map(|state| ArchivedTask {
            task,
            state,
            status_at: head.status_at,
            timeline,
        });
        // Webhooks still read the log, and so does the retry of a message that got a bare reply.
        if head.webhooks.is_empty() && !is_reply {
            self.detached_logs.add(log, head.log_len);
            entry.live = None;
        }
        owned.finished_bytes += entry.retained_bytes();
        self.finished_bytes += entry.retained_bytes();
        // Without a receipt, nothing can lead to a bare reply again.
        if is_reply && entry.receipts.is_empty() {
            self.remove(&key.owner, key.id);
        }
        self.evict();
    }

    /// Takes from whoever holds most, so that one caller cannot push out the results of the others.
    fn evict(&mut self) {
        // Free a little extra, so that the search for the largest owner is rare.
        let goal = self.limits.retain_bytes - (self.limits.retain_bytes / 1024).min(256 << 10);
        while self.finished_bytes > self.limits.retain_bytes {
            let Some((owner, _)) = self
                .by_owner
                .iter()
                .max_by_key(|(_, owned)| owned.finished_bytes)
            else {
                return;
            };
            let owner = owner.clone();
            let held = self.finished_bytes;
            self.remove_oldest(&owner, |table, _| table.finished_bytes > goal);
            if self.finished_bytes == held {
                return;
            }
        }
    }

    pub fn purge(&mut self, cutoff: Micros) -> Option<Micros> {
        let oldest = |owned: &OwnerTasks| Some(owned.index.oldest_finished()?.status_at);
        let due = self
            .by_owner
            .iter()
            .filter(|(_, owned)| oldest(owned).is_some_and(|ended| ended < cutoff));
        let owners: Vec<Owner> = due.map(|(owner, _)| owner.clone()).collect();
        let mut removed = 0;
        for owner in owners {
            self.remove_oldest(&owner, |_, ended_at| {
                removed += 1;
                ended_at < cutoff && removed <= PURGE_BATCH
            });
        }
        self.by_owner.values().filter_map(oldest).min()
    }

    /// Removes a batch of `owner`'s finished tasks, and gives their number.
    pub fn erase_some(&mut self, owner: &Owner) -> usize {
        let mut offered = 0;
        self.remove_oldest(owner, |_, _| {
            offered += 1;
            offered <= PURGE_BATCH
        });
        offered.min(PURGE_BATCH)
    }

    /// Removes `owner`'s finished tasks, oldest first, for as long as `should_go` says so. That is
    /// told when the next one ended.
    fn remove_oldest(&mut self, owner: &Owner, mut should_go: impl FnMut(&Self, Micros) -> bool) {
        while let Some(owned) = self.by_owner.get(owner)
            && let Some(oldest) = owned.index.oldest_finished()
            // A task that has just ended is archived in a moment, and stays until then.
            && self.entry(owner, oldest.id).is_some_and(|entry| entry.archived.is_some())
            && should_go(self, oldest.status_at)
        {
            self.remove(owner, oldest.id);
        }
    }

    /// Removes an archived task.
    fn remove(&mut self, owner: &Owner, id: TaskId) {
        let Some(owned) = self.by_owner.get_mut(owner) else {
            return;
        };
        let Some(entry) = owned.tasks.remove(&id.as_u128()) else {
            return;
        };
        if let Some(archived) = &entry.archived {
            let position = Position {
                status_at: archived.status_at,
                id,
            };
            owned
                .index
                .remove(archived.context_id(), archived.state, position);
        }
        owned.finished_bytes -= entry.retained_bytes();
        self.finished_bytes -= entry.retained_bytes();
        if owned.tasks.is_empty() {
            self.by_owner.remove(owner);
        }
        if let Some(due) = entry.live.as_ref().and_then(|live| live.head.due_at()) {
            tracing::warn!(task = %id, "purged before its webhooks got every event; raise --retain or --retain-bytes");
            self.timers.remove(&(due, id));
        }
        for receipt in &entry.receipts {
            // An expired receipt may have passed to a newer task.
            if self
                .receipts
                .get(receipt)
                .is_some_and(|(task, _)| *task == id)
            {
                self.receipts.remove(receipt);
            }
        }
    }

    pub fn source(&self, key: &TaskKey) -> Option<Source> {
        self.entry(&key.owner, key.id)?.source()
    }

    /// What [`Index::find`] gives, with each task's source.
    pub fn list(&self, owner: &Owner, query: &Query) -> (Vec<(Position, Source)>, usize) {
        let Some(owned) = self.by_owner.get(owner) else {
            return (Vec::new(), 0);
        };
        let (positions, total) = owned.index.find(query);
        let with_source = |position: Position| {
            Some((position, owned.tasks.get(&position.id.as_u128())?.source()?))
        };
        (
            positions.into_iter().filter_map(with_source).collect(),
            total,
        )
    }

    pub fn queued(&self, agent: &Arc<str>, limit: usize) -> Vec<TaskKey> {
        let first = (agent.clone(), Micros::MIN, TaskId::nil());
        let last = (agent.clone(), Micros::MAX, TaskId::max());
        let waiting = self.queue.range(first..=last).take(limit);
        waiting.map(|((_, _, id), owner)| owner.key(*id)).collect()
    }

    pub fn timers(&self, limit: usize) -> Vec<(Micros, TaskKey)> {
        let soonest = self.timers.iter().take(limit);
        soonest
            .map(|((due, id), owner)| (*due, owner.key(*id)))
            .collect()
    }

    pub fn counts(&self) -> TaskCounts {
        let count = |state| {
            self.by_owner
                .values()
                .map(|owned| owned.index.count(state))
                .sum()
        };
        TaskCounts {
            by_state: LISTED_STATES.map(|state| (state, count(state))).into(),
            queued: self.queue.len(),
        }
    }

    pub fn unfinished(&self) -> Vec<TaskKey> {
        let mut keys = Vec::new();
        for (owner, owned) in &self.by_owner {
            for (id, entry) in &owned.tasks {
                if entry.archived.is_none() {
                    keys.push(owner.key(TaskId::from_u128(*id)));
                }
            }
        }
        keys
    }
}

/// Moves a task in an index. `None` stands for not being in it.
fn move_key<K: Ord>(index: &mut BTreeMap<K, Owner>, from: Option<K>, to: Option<K>, owner: &Owner) {
    if from == to {
        return;
    }
    if let Some(from) = from {
        index.remove(&from);
    }
    if let Some(to) = to {
        index.insert(to, owner.clone());
    }
}

impl Usage {
    fn update(&mut self, before: Option<&Head>, after: &Head) {
        if let Some(head) = before.filter(|head| !head.is_finished()) {
            self.tasks -= 1;
            self.bytes -= head.log_len;
        }
        if !after.is_finished() {
            self.tasks += 1;
            self.bytes += after.log_len;
        }
    }
}
