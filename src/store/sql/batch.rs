//! One group of writes. It is [loaded](Batch::load), applies the pure transitions to its drafts, and is
//! [finished](Batch::finish) as the statements that store them.

mod finish;
mod load;

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use bytes::Bytes;

use super::backend::Backend;
use super::broadcast::Hint;
use super::contexts::ContextChanges;
use super::counters::CounterChanges;
use super::database::{Statement, statement};
use super::log::SqlLog;
use super::record::TaskRecord;
use crate::digest::Digest;
use crate::error::{Error, Result};
use crate::store::limits::Usage;
use crate::store::plan::{Effects, Plan, Records, plan};
use crate::store::receipt::Receipts;
use crate::store::{Committed, Limits, Receipt, StoredTask, Write};
use crate::task::{Command, ContextQueue, EndedBy, Head, Micros, Owner, Reason, TaskId, TaskKey};

const EXPIRE_RECEIPT: &str = "DELETE FROM receipts WHERE digest = $1 AND until <= $2";
const ADD_RECEIPT: &str =
    "INSERT INTO receipts (digest, task_id, fingerprint, until) VALUES ($1, $2, $3, $4)";

/// What a group of writes has read, and what it has changed so far.
pub struct Batch<'a> {
    backend: &'a Arc<Backend>,
    /// A row that cannot be read fails only the writes to its own task.
    tasks: HashMap<TaskKey, Result<Draft>>,
    receipts: Receipts,
    /// Unfinished tasks by caller, as stored. The empty name counts everyone's.
    unfinished: HashMap<Arc<str>, i64>,
    counters: CounterChanges,
    contexts: ContextChanges,
    /// In the order in which every replica locks them.
    receipt_statements: BTreeMap<Digest, Vec<Statement>>,
    jobs: Vec<Statement>,
    hints: Vec<Hint>,
}

impl Records for Batch<'_> {
    fn limits(&self) -> &Limits {
        &self.backend.limits
    }

    fn replica(&self) -> Option<u64> {
        self.backend
            .has_replicas()
            .then_some(self.backend.signals.server)
    }

    fn receipts(&self) -> &Receipts {
        &self.receipts
    }

    fn relative(&self, key: &TaskKey) -> Option<Arc<Head>> {
        Some(self.draft(key).ok()??.head.clone())
    }

    fn context_queue(&self, owner: &Owner, context_id: &str) -> Cow<'_, ContextQueue> {
        Cow::Owned(self.contexts.queue(owner, context_id))
    }

    fn context_memo(&self, owner: &Owner, context_id: &str) -> &[u8] {
        self.contexts.memo(owner, context_id)
    }

    fn usage(&self, caller: Option<&Arc<str>>) -> Usage {
        let caller = caller.cloned().unwrap_or_default();
        let stored = self.unfinished.get(&caller).copied().unwrap_or_default();
        let tasks = stored + self.counters.unfinished_change(&caller);
        Usage {
            tasks: tasks.max(0) as usize,
            bytes: 0,
        }
    }
}

/// A task as this batch leaves it.
struct Draft {
    /// `None` for a new task.
    stored: Option<TaskRecord>,
    head: Arc<Head>,
    appended: Vec<Bytes>,
    stderr: String,
    needs_compaction: bool,
}

/// The events that a batch adds to one log.
pub struct Append {
    pub id: TaskId,
    pub events: Bytes,
    /// With them.
    pub log_len: u64,
    /// The events are not among the statements, and must be written as [pieces](super::pieces) first.
    pub is_in_pieces: bool,
    pub needs_compaction: bool,
}

impl Draft {
    fn new(head: Arc<Head>, stored: Option<TaskRecord>) -> Self {
        Self {
            stored,
            head,
            appended: Vec::new(),
            stderr: String::new(),
            needs_compaction: false,
        }
    }

    fn is_damaged(&self) -> bool {
        self.stored.as_ref().is_some_and(|record| record.is_damaged)
    }
}

impl Batch<'_> {
    pub fn apply(&mut self, write: &Write, now: Micros) -> Result<Committed> {
        let ended_by_damage = self.fail_if_damaged(&write.key, now)?;
        let mut committed = self.carry_out(write, now)?;
        committed.ended_by = committed.ended_by.or(ended_by_damage);
        Ok(committed)
    }

    fn draft(&self, key: &TaskKey) -> Result<Option<&Draft>> {
        self.tasks
            .get(key)
            .map(|draft| draft.as_ref().map_err(Error::clone))
            .transpose()
    }

    fn stored_task(&self, id: TaskId, head: Arc<Head>) -> StoredTask {
        StoredTask {
            id,
            head,
            log: Arc::new(SqlLog::new(self.backend.clone(), id)),
        }
    }

    /// A task whose head is lost cannot go on. Ending it takes it out of the queue and the timers.
    fn fail_if_damaged(&mut self, key: &TaskKey, now: Micros) -> Result<Option<EndedBy>> {
        if !self.draft(key)?.is_some_and(Draft::is_damaged) {
            return Ok(None);
        }
        let stopped = self.carry_out(
            &Write::new(key.clone(), Command::Stop(Reason::Damaged)),
            now,
        )?;
        let orphaned = self.carry_out(&Write::new(key.clone(), Command::Orphan), now)?;
        Ok(stopped.ended_by.or(orphaned.ended_by))
    }

    /// Notes the effects of one write in the drafts.
    fn carry_out(&mut self, write: &Write, now: Micros) -> Result<Committed> {
        let (key, owner) = (&write.key, &write.key.owner);
        let before = self.draft(key)?.map(|draft| &*draft.head);
        let effects = match plan(self, write, before, now, &mut None)? {
            Plan::Commit(effects) => effects,
            Plan::Duplicate(earlier) => {
                let draft = self.draft(&owner.key(earlier))?;
                let head = draft
                    .ok_or_else(|| Error::task_not_found(earlier))?
                    .head
                    .clone();
                return Ok(Committed::repeat(self.stored_task(earlier, head)));
            }
        };
        let Effects {
            change,
            adoption,
            receipt,
            jobs,
            wakeups,
            tally,
            needs_compaction,
        } = effects;
        let new_task = || Ok(Draft::new(change.head.clone(), None));
        if let Ok(draft) = self.tasks.entry(key.clone()).or_insert_with(new_task) {
            draft.head.clone_from(&change.head);
            draft
                .appended
                .extend(Some(change.segment).filter(|segment| !segment.is_empty()));
            draft.stderr += &change.stderr;
            draft.needs_compaction |= needs_compaction;
        }
        let context_id = &change.head.context_id;
        if let Some(before) = tally.before {
            self.counters.add(owner, context_id, before, -1);
        }
        self.counters.add(owner, context_id, tally.after, 1);
        self.contexts.note(key, context_id, change.context);
        if let Some(receipt) = receipt {
            self.add_receipt(key.id, receipt, now);
        }
        self.jobs.extend(jobs.iter().map(super::jobs::insert));
        self.hints.extend(wakeups.into_iter().map(Hint::Wakeup));
        if let Some(adoption) = adoption {
            self.carry_out(&adoption, now)?;
        }
        Ok(Committed {
            task: self.stored_task(key.id, change.head),
            follow_from: change.follow_from,
            ended_by: change.ended_by,
            cause: change.cause,
            is_repeat: false,
        })
    }

    /// Gives the first task of each queue that the writes have touched the command that it needs, if any.
    pub async fn move_queues(&mut self, now: Micros) -> Result<()> {
        self.contexts.read_queues(self.backend).await?;
        let mut is_settled = false;
        while !is_settled {
            let queues = self.contexts.moved_queues();
            let firsts: Vec<_> = queues.iter().map(|(_, _, first)| first).collect();
            self.read_tasks(firsts.into_iter()).await?;
            is_settled = true;
            for (context, queue, first) in queues {
                match self.draft(&first) {
                    Ok(Some(draft)) if draft.head.queue_entry.is_some() && !draft.is_damaged() => {
                        if let Some(command) = queue.next_command(&draft.head) {
                            self.carry_out(&Write::new(first, command), now)?;
                        }
                    }
                    // A damaged row must not hold up its context.
                    _ => {
                        self.contexts.remove_from_queue(context, first.id);
                        is_settled = false;
                    }
                }
            }
        }
        Ok(())
    }

    fn add_receipt(&mut self, id: TaskId, receipt: Receipt, now: Micros) {
        let statements = self.receipt_statements.entry(receipt.key).or_default();
        let expired = self.receipts.insert(receipt.key, (id, receipt));
        if expired.is_some() {
            statements.push(statement!(EXPIRE_RECEIPT, receipt.key.to_vec(), now));
        }
        statements.push(statement!(
            ADD_RECEIPT,
            receipt.key.to_vec(),
            id,
            receipt.fingerprint.to_vec(),
            receipt.until
        ));
    }
}
