//! The default store: a task table behind a mutex. Folding a log takes long, so it happens outside the lock.

// Each module uses only those below it.
mod table;

mod contexts;
pub mod entry;
mod index;
pub(super) mod log;
mod queue;
mod retention;

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use tonic::async_trait;

pub use self::index::Matches;
use self::table::Table;
use super::ledger::Ledger;
use super::plan::lock_for;
use super::timeline::FinishedTimeline;
use super::{
    Committed, ContextKey, Job, JobKind, Limits, Signals, Store, StoredTask, TaskCounts, Timer,
    Write,
};
use crate::budget::{Budget, Permit, SMALL_BYTES};
use crate::error::{Error, Result};
use crate::store::page::{Page, Query};
use crate::task::{Micros, Owner, TaskId, TaskKey, snapshot};
use crate::{clock, offload};

/// The lock is held only for short, bounded work, and never across an await.
pub struct MemoryStore {
    pub table: Mutex<Table>,
    signals: Arc<Signals>,
    /// How far a reader may fall behind: `--max-task-bytes`.
    max_lag: u64,
    /// Bounds the memory of the events that are kept from compaction only because slow readers still need them.
    lags: Arc<Budget>,
    ledger: Arc<Ledger>,
}

impl MemoryStore {
    pub fn new(limits: Limits, signals: Arc<Signals>) -> Self {
        let ledger = Ledger::new(limits.max_unfinished_bytes);
        Self {
            table: Mutex::new(Table::new(limits, signals.clone(), ledger.clone())),
            ledger,
            signals,
            max_lag: limits.max_task_bytes,
            lags: Budget::new(limits.kept_for_readers() as usize, SMALL_BYTES, ""),
        }
    }
}

#[async_trait]
impl Store for MemoryStore {
    async fn write(&self, write: &Arc<Write>) -> Result<Committed> {
        let applied = offload::copy(write.bytes, || {
            let rehearsal = &mut None;
            lock_for(&self.table, write, rehearsal).apply(write, clock::now(), rehearsal)
        })?;
        if let Some(growth) = applied.growth {
            let log = growth.log;
            let head = &applied.committed.task.head;
            if growth.needs_compaction {
                let permit = self.lags.permit(&write.key.owner.caller);
                let compact = || log.compact(head, growth.old_len, self.max_lag, permit);
                offload::run(head.size() as usize, compact);
            }
            // Nothing follows a log's last event, so this write has ended the task.
            if head.is_finished() {
                let (task, timeline) = offload::run(head.size() as usize, || {
                    let events = log.before(head.log_len).unwrap_or_default();
                    let task = snapshot::fold(write.key.id, &head.context_id, &events, true);
                    (
                        log.finish(self.ledger.track(task)),
                        FinishedTimeline::of(&events, growth.stderr),
                    )
                });
                self.table.lock().archive(&write.key, task, timeline);
            }
            log.wake_readers();
        }
        for wakeup in &applied.wakeups {
            self.signals.deliver(wakeup);
        }
        Ok(applied.committed)
    }

    async fn head(&self, key: &TaskKey) -> Result<StoredTask> {
        self.table.lock().head(&key.owner, key.id)
    }

    /// The lock is taken once for each owner, so that other calls get in between.
    async fn owner_of(&self, id: TaskId) -> Result<Owner> {
        let owners = self.table.lock().owners();
        let has_it = |owner: &Owner| self.table.lock().entry(owner, id).is_some();
        let owner = owners.into_iter().find(has_it);
        owner.ok_or_else(|| Error::task_not_found(id))
    }

    async fn list(&self, owner: &Owner, query: &Query, permit: &mut Permit) -> Result<Bytes> {
        let Matches { newest, total } = self.table.lock().list(owner, query);
        let found = newest.len();
        let mut page = Page::new(query);
        for (sort_key, source) in newest {
            if page.is_full() {
                break;
            }
            let folded = source.folded_bytes(query.view.artifacts);
            permit.charge(folded)?;
            let task = source.render(sort_key.id, query.view.artifacts)?;
            page.push(sort_key, task, |bytes| permit.charge(bytes))?;
            permit.refund(folded);
        }
        Ok(page.finish(found, total))
    }

    async fn queued(&self, last: &Owner, limit: usize) -> Result<Vec<TaskKey>> {
        Ok(self.table.lock().queue.next(last, limit))
    }

    async fn context_memo(&self, context: ContextKey) -> Result<Option<Bytes>> {
        let table = self.table.lock();
        let found = table.contexts.0.get(&context);
        Ok(found.map(|context| context.memo.clone()))
    }

    async fn timers(&self, limit: usize) -> Result<Vec<Timer>> {
        Ok(self.table.lock().timers(limit))
    }

    async fn purge(&self, cutoff: Micros) -> Result<Option<Micros>> {
        Ok(self.table.lock().purge(cutoff))
    }

    async fn erase(&self, caller: &Arc<str>) -> Result<usize> {
        let (owners, mut erased) = (self.table.lock().owners(), 0);
        for owner in owners.iter().filter(|owner| owner.caller == *caller) {
            while let count @ 1.. = { self.table.lock().erase_some(owner) } {
                erased += count;
                tokio::task::yield_now().await;
            }
        }
        Ok(erased)
    }

    async fn jobs(&self, kind: JobKind, limit: usize) -> Result<Vec<Job>> {
        let table = self.table.lock();
        let of_kind = table.jobs.iter().filter(|job| job.kind == kind);
        Ok(of_kind.take(limit).cloned().collect())
    }

    async fn finish_jobs(&self, jobs: &[Job]) -> Result<()> {
        let mut table = self.table.lock();
        jobs.iter().for_each(|job| _ = table.jobs.remove(job));
        Ok(())
    }

    /// A finished task may be purged at once, because the calls that wait for it hold its log themselves.
    fn min_retention(&self) -> Micros {
        0
    }

    async fn counts(&self) -> Result<TaskCounts> {
        Ok(self.table.lock().counts())
    }

    async fn agents(&self) -> Result<Vec<Arc<str>>> {
        let owners = self.table.lock().owners().into_iter();
        Ok(Vec::from_iter(BTreeSet::from_iter(
            owners.map(|owner| owner.agent),
        )))
    }

    /// This store starts empty, so it has no tasks left from an earlier run for agents that are no longer served.
    fn leave_uncounted(&self, _: &[Arc<str>]) {}

    async fn orphans(&self) -> Result<Vec<TaskKey>> {
        Ok(Vec::new())
    }

    fn volatile_tasks(&self) -> Vec<TaskKey> {
        self.table.lock().unfinished()
    }

    /// There is nothing to do: a shutdown ends every task in this store, and each read ends with its task.
    fn close(&self) {}

    fn lease(&self) -> Option<Micros> {
        None
    }
}
