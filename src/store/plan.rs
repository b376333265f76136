//! All that follows from one write, stated once. A store reads what [`Records`] asks for, calls [`plan`], and commits
//! the [`Effects`] atomically.

use std::borrow::Cow;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use super::jobs::{Job, JobKind};
use super::limits::{Load, Usage};
use super::receipt::Receipts;
use super::signals::Wakeup;
use super::tally::{Tally, TallyChange};
use super::{Limits, Receipt, Write};
use crate::clock;
use crate::error::Result;
use crate::task::{
    self, Change, Command, ContextQueue, Head, Micros, Owner, Rules, TaskId, TaskKey, compaction,
};

/// An answer this small is taken even when the store is full, so that waiting tasks can end.
const SHORT_ANSWER_BYTES: usize = 4 << 10;
/// A smaller write is encoded in less time than it would take to wait for the lock twice.
const REHEARSED_BYTES: usize = 64 << 10;
/// If other writes to the task keep getting in between, the transition is made under the lock after all.
const MAX_REHEARSALS: usize = 3;

/// What a write depends on beside its own task's head, as the writes before it have left it.
pub trait Records {
    fn limits(&self) -> &Limits;
    /// This server's id, if replicas share the store.
    fn replica(&self) -> Option<u64>;
    fn receipts(&self) -> &Receipts;
    /// The head of a task that the write involves, such as a new task's parent, or the child that the same message has
    /// made before.
    fn relative(&self, key: &TaskKey) -> Option<Arc<Head>>;
    fn context_queue(&self, owner: &Owner, context_id: &str) -> Cow<'_, ContextQueue>;
    fn context_memo(&self, owner: &Owner, context_id: &str) -> &[u8];
    /// Of an authenticated caller's unfinished tasks, or with `None` of everyone's.
    fn usage(&self, caller: Option<&Arc<str>>) -> Usage;
}

#[allow(
    clippy::large_enum_variant,
    reason = "it is moved once, and a box would cost every write"
)]
pub enum Plan {
    /// The message has been accepted before, by this task.
    Duplicate(TaskId),
    Commit(Effects),
}

pub struct Effects {
    /// If its `context.in_queue` is set, the store then gives that queue's first task its
    /// [`next_command`](ContextQueue::next_command), in the same commit.
    pub change: Change,
    /// Notes a new child in its parent. The store applies this in the same commit, and it cannot fail there.
    pub adoption: Option<Arc<Write>>,
    /// It goes when the task does.
    pub receipt: Option<Receipt>,
    pub jobs: Vec<Job>,
    /// To deliver after the commit.
    pub wakeups: Vec<Wakeup>,
    pub tally: TallyChange,
    pub needs_compaction: bool,
}

/// `before` is `None` if there is no such task. An error means that nothing may change.
pub fn plan(
    records: &impl Records,
    write: &Write,
    before: Option<&Head>,
    now: Micros,
    rehearsal: &mut Option<Box<Rehearsal>>,
) -> Result<Plan> {
    let Write {
        key,
        command,
        receipt,
        ..
    } = write;
    if let Some(receipt) = receipt
        && let Some(earlier) = receipt.earlier_task(records.receipts(), now)?
    {
        return Ok(Plan::Duplicate(earlier));
    }

    let mut adoption = None;
    if let Some(parent) = command.parent() {
        let (head, child) = (records.relative(&parent.key), parent.relative(key));
        if let Some(twin) = head.as_ref().and_then(|head| head.twin_of(&child))
            && records.relative(&twin.key(&key.owner)).is_some()
        {
            return Ok(Plan::Duplicate(twin.task_id()));
        }
        let (lease, child) = (parent.lease, child.into());
        let adopt = Write::new(parent.key.clone(), Command::Adopt { lease, child });
        // If the parent would refuse the child, the child must not be made.
        plan(records, &adopt, head.as_deref(), now, &mut None)?;
        adoption = Some(adopt);
    }

    let (limits, owner) = (records.limits(), &key.owner);
    let rules = rules(records, write, before)?;
    let all = records.usage(None);
    let own = match &owner.caller {
        anyone if anyone.is_empty() => Usage::default(),
        caller => records.usage(Some(caller)),
    };
    let load = Load {
        caller: &owner.caller,
        all,
        own,
    };
    let refusal = limits.refuse_output(load, before, command);
    let change = match rehearsal.take_if(|done| refusal.is_none() && done.holds_for(before, rules))
    {
        Some(done) => done.change?,
        None => {
            let command = refusal.as_ref().unwrap_or(command);
            task::apply(key.id, before, command, rules, now)?
        }
    };
    if before.is_none() {
        limits.admit_task(load)?;
    } else if matches!(command, Command::AddWebhook(..))
        || (matches!(command, Command::Send(_)) && change.segment.len() > SHORT_ANSWER_BYTES)
    {
        limits.admit_bytes(load)?;
    }

    let job = |kind| move |id: &TaskId| Job::new(kind, id.into_bytes());
    let mut jobs: Vec<Job> = change
        .to_unblock
        .iter()
        .map(job(JobKind::Unblock))
        .collect();
    let children = change.head.children_to_stop(before);
    jobs.extend(children.iter().map(job(JobKind::CheckParent)));
    jobs.extend(change.remote_to_cancel.clone().map(|remote| Job {
        detail: Some(remote),
        ..job(JobKind::CancelRemote)(&key.id)
    }));
    let mut wakeups = Wakeup::for_change(key, before, &change.head);
    wakeups.extend((!jobs.is_empty()).then_some(Wakeup::Jobs));
    Ok(Plan::Commit(Effects {
        adoption,
        receipt: *receipt,
        jobs,
        wakeups,
        tally: TallyChange {
            before: before.map(Tally::of),
            after: Tally::of(&change.head),
        },
        needs_compaction: before.is_some_and(|old| compaction::is_due(old, &change.head)),
        change,
    }))
}

fn rules(records: &impl Records, write: &Write, before: Option<&Head>) -> Result<Rules> {
    let Write { key, command, .. } = write;
    let (limits, owner) = (records.limits(), &key.owner);
    let queue = command
        .serial_context(before)
        .map(|id| records.context_queue(owner, id));
    Ok(Rules {
        max_task_bytes: limits.max_task_bytes,
        lease: records.replica().map(|_| limits.lease),
        server: records.replica().unwrap_or_default(),
        last_replica: queue.as_ref().and_then(|queue| queue.last_replica),
        queue_entry: queue.map(|queue| queue.entry_for(key.id)).transpose()?,
        has_newer_memo: before
            .zip(command.known_memo())
            .is_some_and(|(head, known)| {
                !task::is_same_memo(known, records.context_memo(owner, &head.context_id))
            }),
    })
}

/// A transition that was worked out ahead of its [`plan`]. Transitions are pure, so it holds for as long as the head
/// and the rules are the same.
pub struct Rehearsal {
    before: Option<Arc<Head>>,
    rules: Rules,
    change: Result<Change>,
}

impl Rehearsal {
    fn holds_for(&self, before: Option<&Head>, rules: Rules) -> bool {
        self.before.as_deref() == before && self.rules == rules
    }
}

/// Locks `records` for `write`. A transition encodes all of a write's content, so that of a large one is first worked
/// out without the lock, and left in `rehearsal`.
pub fn lock_for<'a, R: Records>(
    records: &'a Mutex<R>,
    write: &Write,
    rehearsal: &mut Option<Box<Rehearsal>>,
) -> MutexGuard<'a, R> {
    let mut records = records.lock();
    if write.bytes < REHEARSED_BYTES {
        return records;
    }
    for _ in 0..MAX_REHEARSALS {
        let before = records.relative(&write.key);
        let Ok(rules) = rules(&*records, write, before.as_deref()) else {
            break;
        };
        if (rehearsal.as_ref()).is_some_and(|done| done.holds_for(before.as_deref(), rules)) {
            break;
        }
        MutexGuard::unlocked(&mut records, || {
            // An outdated one is freed before the next is made.
            drop(rehearsal.take());
            let (id, now) = (write.key.id, clock::now());
            let change = task::apply(id, before.as_deref(), &write.command, rules, now);
            *rehearsal = Some(Box::new(Rehearsal {
                before,
                rules,
                change,
            }));
        });
    }
    records
}
