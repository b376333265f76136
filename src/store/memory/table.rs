//! The task table: what the mutex guards.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use bytes::Bytes;
use prost::Message as _;

use super::index::Index;
use super::log::{DetachedLogs, MemoryLog};
use crate::error::Result;
use crate::pb::TaskState;
use crate::store::signals::Notice;
use crate::store::{Committed, Digest, LISTED, Limits, Receipt, TaskCounts, Usage, Write};
use crate::task::page::{Position, Query};
use crate::task::{self, Change, Command, Head, Micros, Owner, Rules, TaskId, TaskKey, snapshot};
use crate::wire::{self, tag};

/// What the table's own structures take for a finished task and for a receipt.
const TASK_OVERHEAD: u64 = 320;
const RECEIPT_OVERHEAD: u64 = 200;
/// A follow-up this small is taken even when the table is full, so that waiting tasks can end.
const SHORT_ANSWER_BYTES: usize = 4 << 10;
/// The most tasks that one hold of the lock purges by age.
const PURGE_BATCH: usize = 2000;

pub struct Table {
    limits: Limits,
    shelves: HashMap<Owner, OwnerTasks>,
    queue: BTreeMap<(Arc<str>, Micros, TaskId), Owner>,
    timers: BTreeMap<(Micros, TaskId), Owner>,
    receipts: HashMap<Digest, (TaskId, Receipt)>,
    unfinished: Usage,
    unfinished_by_caller: HashMap<Arc<str>, Usage>,
    finished_bytes: u64,
    lingering: DetachedLogs,
}

/// One owner's tasks.
#[derive(Default)]
struct OwnerTasks {
    /// By the id as a number, which compares faster than its bytes.
    tasks: BTreeMap<u128, Box<Slot>>,
    index: Index,
    finished_bytes: u64,
}

/// A task has `open`, `sealed` or both. Most finished tasks have only `sealed`, which is far smaller.
#[derive(Default)]
struct Slot {
    open: Option<Box<Open>>,
    sealed: Option<Sealed>,
    receipts: Vec<Digest>,
}

struct Open {
    head: Head,
    log: Arc<MemoryLog>,
}

struct Sealed {
    task: Bytes,
    /// As [`indexed_state`] gives it.
    state: TaskState,
    status_at: Micros,
}

pub struct Applied {
    pub written: Committed,
    pub log: Arc<MemoryLog>,
    pub grew: bool,
    pub notices: [Option<Notice>; 3],
}

/// What it takes to render a task after the lock is released.
pub enum Source {
    Sealed(Bytes),
    Open {
        log: Arc<MemoryLog>,
        log_len: u64,
        context_id: String,
    },
}

impl Source {
    pub fn render(self, id: TaskId, with_artifacts: bool) -> Result<Bytes> {
        match self {
            Self::Sealed(task) => Ok(task),
            Self::Open {
                log,
                log_len,
                context_id,
            } => Ok(snapshot::fold(
                id,
                &context_id,
                &log.before(log_len)?,
                with_artifacts,
            )),
        }
    }
}

/// The index run that holds a task, if any.
fn indexed_state(head: &Head) -> Option<TaskState> {
    if head.hidden {
        head.is_finished().then_some(TaskState::Unspecified)
    } else {
        Some(head.state())
    }
}

impl Sealed {
    fn context_id(&self) -> &[u8] {
        wire::field(&self.task, tag::TASK_CONTEXT_ID).unwrap_or_default()
    }

    /// Enough of a head to refuse commands and to take webhooks.
    fn reopen(&self) -> Open {
        let context_id = String::from_utf8_lossy(self.context_id()).into_owned();
        let head = Head {
            context_id,
            state: self.state.into(),
            status_at: self.status_at,
            ..Head::default()
        };
        Open {
            head,
            log: MemoryLog::new(Some(self.task.clone())),
        }
    }
}

impl Slot {
    fn source(&self) -> Option<Source> {
        match (&self.sealed, self.open.as_deref()) {
            (_, Some(Open { head, .. })) if head.hidden => None,
            (Some(sealed), _) => Some(Source::Sealed(sealed.task.clone())),
            (None, open) => open.map(|Open { head, log }| Source::Open {
                log: log.clone(),
                log_len: head.log_len,
                context_id: head.context_id.clone(),
            }),
        }
    }

    /// What this slot counts toward `--retain-bytes`.
    fn retained_bytes(&self) -> u64 {
        let Some(sealed) = &self.sealed else { return 0 };
        let open = self
            .open
            .as_ref()
            .map_or(0, |open| open.head.log_len + open.head.encoded_len() as u64);
        TASK_OVERHEAD
            + sealed.task.len() as u64
            + open
            + RECEIPT_OVERHEAD * self.receipts.len() as u64
    }
}

impl Table {
    pub fn new(limits: Limits) -> Self {
        Self {
            limits,
            shelves: HashMap::new(),
            queue: BTreeMap::new(),
            timers: BTreeMap::new(),
            receipts: HashMap::new(),
            unfinished: Usage::default(),
            unfinished_by_caller: HashMap::new(),
            finished_bytes: 0,
            lingering: DetachedLogs::new(
                (limits.retain_bytes / 4).max(limits.max_task_bytes.saturating_mul(2)),
            ),
        }
    }

    fn slot(&self, owner: &Owner, id: TaskId) -> Option<&Slot> {
        self.shelves
            .get(owner)?
            .tasks
            .get(&id.as_u128())
            .map(Box::as_ref)
    }

    pub fn apply(&mut self, write: &Write, now: Micros) -> Result<Applied> {
        let owner = &write.key.owner;
        let (id, command, receipt) = write.resolve(&self.receipts, now)?;

        let slot = self.slot(owner, id);
        let reopened = slot
            .filter(|slot| slot.open.is_none())
            .and_then(|slot| slot.sealed.as_ref())
            .map(Sealed::reopen);
        let open = reopened
            .as_ref()
            .or(slot.and_then(|slot| slot.open.as_deref()));
        let before = open.map(|open| &open.head);
        let rules = Rules {
            max_task_bytes: self.limits.max_task_bytes,
            lease: None,
        };
        let Change {
            head,
            segment,
            mark,
            ended,
        } = task::apply(id, before, command, rules, now)?;
        let usage = || {
            (
                self.unfinished,
                self.unfinished_by_caller
                    .get(&owner.caller)
                    .copied()
                    .unwrap_or_default(),
            )
        };
        if before.is_none() {
            self.limits.admit_task(usage())?;
        } else if matches!(command, Command::Send(_)) && segment.len() > SHORT_ANSWER_BYTES {
            self.limits.admit_bytes(usage())?;
        }

        let log = open.map_or_else(|| MemoryLog::new(None), |open| open.log.clone());
        let notices = Notice::all(&write.key, before, &head);
        let grew = !segment.is_empty();
        if grew {
            log.append(before.map_or(0, |head| head.log_len), segment);
        }
        if before != Some(&head) {
            self.put(
                owner,
                id,
                Open {
                    head: head.clone(),
                    log: log.clone(),
                },
                receipt,
            );
        }
        Ok(Applied {
            written: Committed {
                id,
                head,
                mark,
                log: log.clone(),
                ended,
            },
            log,
            grew,
            notices,
        })
    }

    fn put(&mut self, owner: &Owner, id: TaskId, open: Open, receipt: Option<Receipt>) {
        let shelf = self.shelves.entry(owner.clone()).or_default();
        let slot = shelf.tasks.entry(id.as_u128()).or_default();
        let old_bytes = slot.retained_bytes();
        let old = slot.open.take();
        let (before, after) = (old.as_ref().map(|open| &open.head), &open.head);

        let place = |head: &Head| {
            indexed_state(head).map(|state| {
                (
                    state,
                    Position {
                        status_at: head.status_at,
                        id,
                    },
                )
            })
        };
        if slot.sealed.is_none() && before.and_then(place) != place(after) {
            let context_id = after.context_id.as_bytes();
            if let Some((state, position)) = before.and_then(place) {
                shelf.index.remove(context_id, state, position);
            }
            if let Some((state, position)) = place(after) {
                shelf.index.insert(context_id, state, position);
            }
        }
        let in_queue = |head: &Head| head.queued_at.map(|since| (owner.agent.clone(), since, id));
        move_entry(
            &mut self.queue,
            before.and_then(in_queue),
            in_queue(after),
            owner,
        );
        let in_timers = |head: &Head| head.due_at().map(|due| (due, id));
        move_entry(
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
            slot.receipts.push(receipt.key);
            self.receipts.insert(receipt.key, (id, receipt));
        }

        slot.open = Some(Box::new(open));
        let new_bytes = slot.retained_bytes();
        shelf.finished_bytes = shelf.finished_bytes + new_bytes - old_bytes;
        self.finished_bytes = self.finished_bytes + new_bytes - old_bytes;
        self.evict();
    }

    /// Swaps a task that has just ended for its encoded form.
    pub fn seal(&mut self, key: &TaskKey, task: Bytes, log: &Arc<MemoryLog>) {
        let Some(shelf) = self.shelves.get_mut(&key.owner) else {
            return;
        };
        let Some(slot) = shelf.tasks.get_mut(&key.id.as_u128()) else {
            return;
        };
        let Some(Open { head, .. }) = slot.open.as_deref() else {
            return;
        };
        let is_forgotten_reply = head.hidden && slot.receipts.is_empty();
        slot.sealed = indexed_state(head).map(|state| Sealed {
            task,
            state,
            status_at: head.status_at,
        });
        // Webhooks still read the log, and so does the retry of a message that got a bare reply.
        if head.webhooks.is_empty() && !head.hidden {
            self.lingering.add(log, head.log_len);
            slot.open = None;
        }
        shelf.finished_bytes += slot.retained_bytes();
        self.finished_bytes += slot.retained_bytes();
        if is_forgotten_reply {
            self.remove(&key.owner, key.id);
        }
        self.evict();
    }

    /// Takes from whoever holds most, so that one caller cannot push out the results of the others.
    fn evict(&mut self) {
        while self.finished_bytes > self.limits.retain_bytes {
            let Some((owner, _)) = self
                .shelves
                .iter()
                .max_by_key(|(_, shelf)| shelf.finished_bytes)
            else {
                return;
            };
            let owner = owner.clone();
            // Free a little extra, so that the search above is rare.
            let goal = self.limits.retain_bytes - (self.limits.retain_bytes / 1024).min(256 << 10);
            if !self.remove_oldest(&owner, Micros::MAX) {
                return;
            }
            while self.finished_bytes > goal && self.remove_oldest(&owner, Micros::MAX) {}
        }
    }

    pub fn purge(&mut self, cutoff: Micros) -> Option<Micros> {
        let oldest = |shelf: &OwnerTasks| {
            shelf
                .index
                .oldest_finished()
                .map(|position| position.status_at)
        };
        let due = self
            .shelves
            .iter()
            .filter(|(_, shelf)| oldest(shelf).is_some_and(|ended| ended < cutoff));
        let mut budget = PURGE_BATCH;
        for owner in due.map(|(owner, _)| owner.clone()).collect::<Vec<_>>() {
            while budget > 0 && self.remove_oldest(&owner, cutoff) {
                budget -= 1;
            }
        }
        self.shelves.values().filter_map(oldest).min()
    }

    fn remove_oldest(&mut self, owner: &Owner, cutoff: Micros) -> bool {
        let oldest = self
            .shelves
            .get(owner)
            .and_then(|shelf| shelf.index.oldest_finished());
        oldest.is_some_and(|oldest| oldest.status_at < cutoff && self.remove(owner, oldest.id))
    }

    /// Leaves a task that has ended but is not sealed yet.
    fn remove(&mut self, owner: &Owner, id: TaskId) -> bool {
        let Some(shelf) = self.shelves.get_mut(owner) else {
            return false;
        };
        let Some(slot) = shelf.tasks.get(&id.as_u128()) else {
            return false;
        };
        let Some(sealed) = &slot.sealed else {
            return false;
        };
        shelf.index.remove(
            sealed.context_id(),
            sealed.state,
            Position {
                status_at: sealed.status_at,
                id,
            },
        );
        shelf.finished_bytes -= slot.retained_bytes();
        self.finished_bytes -= slot.retained_bytes();
        if let Some(due) = slot.open.as_ref().and_then(|open| open.head.due_at()) {
            tracing::warn!(task = %id, "purged before its webhooks got every event; raise --retain or --retain-bytes");
            self.timers.remove(&(due, id));
        }
        for receipt in &slot.receipts {
            // An expired receipt may have passed to a newer task.
            if self
                .receipts
                .get(receipt)
                .is_some_and(|(task, _)| *task == id)
            {
                self.receipts.remove(receipt);
            }
        }
        shelf.tasks.remove(&id.as_u128());
        if shelf.tasks.is_empty() {
            self.shelves.remove(owner);
        }
        true
    }

    pub fn source(&self, key: &TaskKey) -> Option<Source> {
        self.slot(&key.owner, key.id)?.source()
    }

    pub fn list(&self, owner: &Owner, query: &Query) -> (Vec<(Position, Source)>, usize) {
        let Some(shelf) = self.shelves.get(owner) else {
            return (Vec::new(), 0);
        };
        let (positions, total) = shelf.index.find(query);
        let with_source = |position: Position| {
            Some((position, shelf.tasks.get(&position.id.as_u128())?.source()?))
        };
        (
            positions.into_iter().filter_map(with_source).collect(),
            total,
        )
    }

    pub fn queued(&self, agent: &Arc<str>, limit: usize) -> Vec<TaskKey> {
        let range = (agent.clone(), Micros::MIN, TaskId::nil())
            ..=(agent.clone(), Micros::MAX, TaskId::max());
        self.queue
            .range(range)
            .take(limit)
            .map(|((_, _, id), owner)| TaskKey {
                owner: owner.clone(),
                id: *id,
            })
            .collect()
    }

    pub fn timers(&self, limit: usize) -> Vec<(Micros, TaskKey)> {
        self.timers
            .iter()
            .take(limit)
            .map(|((due, id), owner)| {
                (
                    *due,
                    TaskKey {
                        owner: owner.clone(),
                        id: *id,
                    },
                )
            })
            .collect()
    }

    pub fn counts(&self) -> TaskCounts {
        let count = |state| {
            (
                state,
                self.shelves
                    .values()
                    .map(|shelf| shelf.index.count(state))
                    .sum(),
            )
        };
        TaskCounts {
            tasks: LISTED.map(count).into(),
            queued: self.queue.len(),
        }
    }

    pub fn unfinished(&self) -> Vec<TaskKey> {
        let mut keys = Vec::new();
        for (owner, shelf) in &self.shelves {
            let unsealed = shelf.tasks.iter().filter(|(_, slot)| slot.sealed.is_none());
            keys.extend(unsealed.map(|(id, _)| TaskKey {
                owner: owner.clone(),
                id: TaskId::from_u128(*id),
            }));
        }
        keys
    }
}

fn move_entry<K: Ord>(map: &mut BTreeMap<K, Owner>, from: Option<K>, to: Option<K>, owner: &Owner) {
    if from != to {
        from.and_then(|from| map.remove(&from));
        map.extend(to.map(|to| (to, owner.clone())));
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
