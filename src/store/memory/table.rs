//! The task table: what the mutex guards.

mod finished;

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::mem::take;
use std::sync::Arc;

use super::contexts::Contexts;
use super::entry::{Entry, LiveTask, Source};
use super::index::{Index, Matches};
use super::log::{DetachedLogs, MemoryLog};
use super::queue::Queue;
use super::retention::{Holding, Retention};
use crate::error::{Error, Result};
use crate::store::ledger::Ledger;
use crate::store::limits::Usage;
use crate::store::page::{Query, SortKey};
use crate::store::plan::{Effects, Plan, Records, Rehearsal, plan};
use crate::store::receipt::Receipts;
use crate::store::signals::Wakeup;
use crate::store::{
    Committed, Job, LISTED_STATES, Limits, Signals, StoredTask, TaskCounts, Timer, Write,
};
use crate::task::{ContextQueue, Head, Micros, Owner, TaskId, TaskKey};

/// Every task, and the indexes over them. [`put`](Self::put) keeps the indexes in step with the heads.
pub struct Table {
    limits: Limits,
    by_owner: BTreeMap<Owner, OwnerTasks>,
    pub queue: Queue,
    pub contexts: Contexts,
    pub jobs: BTreeSet<Job>,
    /// Wakes whoever does the jobs, when removing a task has left one.
    signals: Arc<Signals>,
    /// How many tasks are in each state, over all owners. The index is the state's number.
    by_state: [usize; 9],
    /// The tasks that have a [`Head::due_at`], soonest first.
    timers: BTreeMap<(Micros, TaskId), Owner>,
    receipts: Receipts,
    ledger: Arc<Ledger>,
    retention: Retention,
    detached_logs: DetachedLogs,
}

/// One owner's tasks.
#[derive(Default)]
struct OwnerTasks {
    /// By the id as a number, which compares faster than its bytes. Most lookups are for the newest, so those come first.
    tasks: BTreeMap<Reverse<u128>, Box<Entry>>,
    index: Index,
    holding: Holding,
}

impl OwnerTasks {
    /// Brings this owner's place in `retention` up to date. Call it after each change to its tasks or contexts.
    fn rank(&mut self, owner: &Owner, added_bytes: i64, retention: &mut Retention) {
        let holding = Holding {
            bytes: self.holding.bytes.saturating_add_signed(added_bytes),
            oldest: self.index.oldest_finished().map(|task| task.status_at),
        };
        retention.update(owner, self.holding, holding);
        self.holding = holding;
    }
}

/// A write's result, and what is left to do once the lock is released.
pub struct Applied {
    pub committed: Committed,
    /// Set if events were appended.
    pub growth: Option<Growth>,
    pub wakeups: Vec<Wakeup>,
}

pub struct Growth {
    pub log: Arc<MemoryLog>,
    pub old_len: u64,
    pub needs_compaction: bool,
    pub stderr: String,
}

impl Records for Table {
    fn limits(&self) -> &Limits {
        &self.limits
    }

    fn replica(&self) -> Option<u64> {
        None
    }

    fn receipts(&self) -> &Receipts {
        &self.receipts
    }

    fn relative(&self, key: &TaskKey) -> Option<Arc<Head>> {
        Some(self.live(&key.owner, key.id)?.head.clone())
    }

    fn context_queue(&self, owner: &Owner, context_id: &str) -> Cow<'_, ContextQueue> {
        let context = self.contexts.find(owner, context_id);
        context.map_or_else(Cow::default, |context| Cow::Borrowed(&context.queue))
    }

    fn context_memo(&self, owner: &Owner, context_id: &str) -> &[u8] {
        let context = self.contexts.find(owner, context_id);
        context.map_or(&[], |context| &context.memo)
    }

    fn usage(&self, caller: Option<&Arc<str>>) -> Usage {
        self.ledger.usage(caller)
    }
}

impl Table {
    pub fn new(limits: Limits, signals: Arc<Signals>, ledger: Arc<Ledger>) -> Self {
        Self {
            limits,
            by_owner: BTreeMap::new(),
            queue: Queue::default(),
            contexts: Contexts::default(),
            jobs: BTreeSet::new(),
            signals,
            by_state: [0; 9],
            timers: BTreeMap::new(),
            receipts: HashMap::new(),
            retention: Retention::new(ledger.clone()),
            ledger,
            detached_logs: DetachedLogs::new(limits.kept_in_detached_logs()),
        }
    }

    pub fn owners(&self) -> Vec<Owner> {
        self.by_owner.keys().cloned().collect()
    }

    pub fn index(&self, owner: &Owner) -> Option<&Index> {
        Some(&self.by_owner.get(owner)?.index)
    }

    pub fn entry(&self, owner: &Owner, id: TaskId) -> Option<&Entry> {
        Some(
            self.by_owner
                .get(owner)?
                .tasks
                .get(&Reverse(id.as_u128()))?,
        )
    }

    /// The task's head and log. For a task that is only archived, they are made anew from the archive.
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

    pub fn apply(
        &mut self,
        write: &Write,
        now: Micros,
        rehearsal: &mut Option<Box<Rehearsal>>,
    ) -> Result<Applied> {
        let (key, owner) = (&write.key, &write.key.owner);
        let live = self.live(owner, key.id);
        let before = live.as_deref().map(|live| &*live.head);
        let mut effects = match plan(self, write, before, now, rehearsal)? {
            Plan::Commit(effects) => effects,
            Plan::Duplicate(earlier) => {
                return Ok(Applied {
                    committed: Committed::repeat(self.head(owner, earlier)?),
                    growth: None,
                    wakeups: Vec::new(),
                });
            }
        };

        let change = &mut effects.change;
        let log = live
            .as_ref()
            .map_or_else(|| MemoryLog::new(None), |live| live.log.clone());
        let growth = (!change.segment.is_empty()).then(|| {
            let old_len = before.map_or(0, |head| head.log_len);
            log.append(old_len, take(&mut change.segment));
            Growth {
                log: log.clone(),
                old_len,
                needs_compaction: effects.needs_compaction,
                stderr: take(&mut change.stderr),
            }
        });
        let committed = Committed {
            task: StoredTask {
                id: key.id,
                head: change.head.clone(),
                log: log.clone(),
            },
            follow_from: change.follow_from,
            ended_by: change.ended_by,
            cause: take(&mut change.cause),
            is_repeat: false,
        };
        let moves_queue = change.context.in_queue.is_some();
        let mut wakeups = take(&mut effects.wakeups);
        let adoption = effects.adoption.take();
        if before != Some(&committed.task.head) {
            self.put(key, log, effects);
        }
        // The parent's readers are not woken, because its new event is no update for them.
        if let Some(adoption) = adoption {
            wakeups.extend(self.apply(&adoption, now, &mut None)?.wakeups);
        }
        // The context's queue has changed, so its first task may have to advance or stop. That records no event, so
        // there are no readers to wake, and only the wake-ups are passed on.
        if moves_queue
            && let queue = self.context_queue(owner, &committed.task.head.context_id)
            && let Some(first) = queue.first()
            && let Some(command) = queue.next_command(&self.head(owner, first)?.head)
        {
            let write = Write::new(owner.key(first), command);
            wakeups.extend(self.apply(&write, now, &mut None)?.wakeups);
        }
        Ok(Applied {
            committed,
            growth,
            wakeups,
        })
    }

    /// Replaces a task's head, and brings every index and count up to date.
    fn put(&mut self, key: &TaskKey, log: Arc<MemoryLog>, effects: Effects) {
        let Effects {
            change,
            receipt,
            tally,
            ..
        } = effects;
        let (owner, id) = (&key.owner, key.id);
        let owned = self.by_owner.entry(owner.clone()).or_default();
        let entry = owned.tasks.entry(Reverse(id.as_u128())).or_default();
        let old_bytes = entry.retained_bytes();
        let old = entry.live.take();
        let (before, after) = (old.as_ref().map(|live| &*live.head), &*change.head);

        owned
            .index
            .update(id, after.context_id.as_bytes(), tally, &mut self.by_state);
        self.jobs.extend(effects.jobs);
        self.queue.update(
            key,
            before.and_then(Head::queued_since),
            after.queued_since(),
        );
        let was_due = before.and_then(Head::due_at);
        if was_due != after.due_at() {
            if let Some(due) = was_due {
                self.timers.remove(&(due, id));
            }
            if let Some(due) = after.due_at() {
                self.timers.insert((due, id), owner.clone());
            }
        }
        let context_bytes = self.contexts.update(key, &after.context_id, change.context);

        self.ledger
            .update(&owner.caller, |usage| usage.update(tally));
        if let Some(receipt) = receipt {
            entry.receipts = [&entry.receipts[..], &[receipt.key]].concat().into();
            self.receipts.insert(receipt.key, (id, receipt));
        }

        entry.live = Some(Box::new(LiveTask {
            head: change.head,
            log,
        }));
        let entry_bytes = entry.retained_bytes() as i64 - old_bytes as i64;
        owned.rank(owner, entry_bytes + context_bytes, &mut self.retention);
        self.evict();
    }

    /// What [`Index::find`] gives, with each task's source.
    pub fn list(&self, owner: &Owner, query: &Query) -> Matches<(SortKey, Source)> {
        let Some(owned) = self.by_owner.get(owner) else {
            let newest = Vec::new();
            return Matches { newest, total: 0 };
        };
        let Matches { newest, total } = owned.index.find(query);
        let with_source = |sort_key: SortKey| {
            Some((
                sort_key,
                owned.tasks.get(&Reverse(sort_key.id.as_u128()))?.source()?,
            ))
        };
        let newest = newest.into_iter().filter_map(with_source).collect();
        Matches { newest, total }
    }

    pub fn timers(&self, limit: usize) -> Vec<Timer> {
        let soonest = self.timers.iter().take(limit);
        soonest
            .map(|(&(due_at, id), owner)| Timer {
                due_at,
                key: owner.key(id),
            })
            .collect()
    }

    pub fn counts(&self) -> TaskCounts {
        TaskCounts {
            by_state: LISTED_STATES
                .map(|state| (state, self.by_state[state as usize]))
                .into(),
            queued: self.queue.len(),
            queued_since: self.queue.oldest(),
        }
    }

    pub fn unfinished(&self) -> Vec<TaskKey> {
        let mut keys = Vec::new();
        for (owner, owned) in &self.by_owner {
            for (Reverse(id), entry) in owned.tasks.iter().rev() {
                if entry.archived.is_none() {
                    keys.push(owner.key(TaskId::from_u128(*id)));
                }
            }
        }
        keys
    }
}
