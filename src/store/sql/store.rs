//! The [`Store`] on SQL. Most of its calls are handed to the module that has their statements.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tonic::async_trait;

use super::backend::{Backend, unavailable};
use super::database::statement;
use super::log::SqlLog;
use super::record::TaskRecord;
use super::row::{self, Row};
use super::{
    broadcast, compaction, contexts, counters, jobs, lanes, listing, purge, queue, reports,
};
use crate::budget::{Permit, SMALL_BYTES};
use crate::error::{Error, ErrorKind, Result};
use crate::store::memory::log::MemoryLog;
use crate::store::page::Query;
use crate::store::{
    Committed, ContextKey, Job, JobKind, LISTED_STATES, Store, StoredTask, TaskCounts, Timer,
    Wakeup, Write,
};
use crate::task::{Command, Micros, Owner, SECOND, TaskId, TaskKey};

/// The metrics go without their counts of tasks rather than wait longer than this.
const COUNT_TIMEOUT: Duration = Duration::from_millis(500);

/// Reads go to the database, and writes go through the [`lanes`], which commit them in groups.
pub struct SqlStore {
    pub backend: Arc<Backend>,
    writes: mpsc::Sender<lanes::Request>,
    /// The writer and the other background work. They end with the store.
    pub(super) jobs: JoinSet<()>,
}

impl SqlStore {
    pub(super) fn start(backend: Arc<Backend>) -> Self {
        let (writes, requests) = mpsc::channel(lanes::MAX_WAITING);
        let mut jobs = JoinSet::new();
        jobs.spawn(lanes::run(backend.clone(), requests));
        jobs.spawn(compaction::run(backend.clone()));
        jobs.spawn(backend.clone().recover());
        Self {
            backend,
            writes,
            jobs,
        }
    }

    async fn submit(&self, write: &Arc<Write>) -> Result<Committed> {
        match &write.command {
            Command::Report(report) => {
                reports::submit_report(&self.backend, &self.writes, write, report).await
            }
            Command::Tick { .. } if self.must_spare_leases() => Err(unavailable()),
            _ => reports::submit(&self.writes, write).await,
        }
    }

    /// After an outage, a lease that has run out does not mean that its server was lost. So the turns
    /// get a moment to report first: each then goes on, or tells the true cause of its end.
    fn must_spare_leases(&self) -> bool {
        self.backend.lease().is_some_and(|lease| {
            let half_a_lease = Duration::from_micros(lease.unsigned_abs()) / 2;
            self.backend.health.has_failed_for(half_a_lease)
        })
    }
}

#[async_trait]
impl Store for SqlStore {
    async fn write(&self, write: &Arc<Write>) -> Result<Committed> {
        let mut committed = self.submit(write).await?;
        let task = &mut committed.task;
        // A copy of a log that has a compacted prefix would have other positions, and a large one would need a permit.
        let may_copy = !crate::task::compaction::may_exist(&task.head)
            && task.head.log_len <= SMALL_BYTES as u64;
        if task.id == write.key.id || !task.head.is_finished() || !may_copy {
            return Ok(committed);
        }
        // A duplicate has found a finished task, which any replica may purge at any moment.
        match task
            .log
            .prefix(task.head.log_len, &mut Permit::unlimited())
            .await
        {
            Ok(segments) => {
                let copy = MemoryLog::new(None);
                copy.append(0, segments.concat().into());
                task.log = copy;
                Ok(committed)
            }
            // The receipt went with the task, so the message is a new one now.
            Err(error) if error.kind == ErrorKind::TaskNotFound => self.submit(write).await,
            Err(error) => Err(error),
        }
    }

    async fn head(&self, key: &TaskKey) -> Result<StoredTask> {
        let rows = self.backend.query(TaskRecord::select(key)).await?;
        let row = rows.first().ok_or_else(|| Error::task_not_found(key.id))?;
        let log = Arc::new(SqlLog::new(self.backend.clone(), key.id));
        Ok(StoredTask {
            id: key.id,
            head: TaskRecord::read(row)?.head.into(),
            log,
        })
    }

    async fn owner_of(&self, id: TaskId) -> Result<Owner> {
        let select = statement!("SELECT id, agent, caller FROM tasks WHERE id = $1", id);
        let rows = self.backend.query(select).await?;
        let row = rows.first().ok_or_else(|| Error::task_not_found(id))?;
        Ok(row.key()?.owner)
    }

    async fn list(&self, owner: &Owner, query: &Query, permit: &mut Permit) -> Result<Bytes> {
        listing::list(&self.backend, owner, query, permit).await
    }

    async fn queued(&self, last: &Owner, limit: usize) -> Result<Vec<TaskKey>> {
        queue::next(&self.backend, last, limit).await
    }

    async fn context_memo(&self, context: ContextKey) -> Result<Option<Bytes>> {
        contexts::memo(&self.backend, context).await
    }

    async fn timers(&self, limit: usize) -> Result<Vec<Timer>> {
        let sql = "SELECT id, agent, caller, due_at FROM tasks WHERE due_at IS NOT NULL ORDER BY due_at LIMIT $1";
        let rows = self.backend.query(statement!(sql, limit as i64)).await?;
        rows.iter()
            .map(|row| {
                Ok(Timer {
                    due_at: row.get("due_at")?,
                    key: row.key()?,
                })
            })
            .collect()
    }

    async fn purge(&self, cutoff: Micros) -> Result<Option<Micros>> {
        purge::purge(&self.backend, cutoff).await
    }

    async fn erase(&self, caller: &Arc<str>) -> Result<usize> {
        purge::erase(&self.backend, caller).await
    }

    async fn jobs(&self, kind: JobKind, limit: usize) -> Result<Vec<Job>> {
        jobs::some(&self.backend, kind, limit).await
    }

    async fn finish_jobs(&self, finished: &[Job]) -> Result<()> {
        jobs::finish(&self.backend, finished).await
    }

    fn min_retention(&self) -> Micros {
        SECOND
    }

    async fn counts(&self) -> Result<TaskCounts> {
        if self.backend.health.is_down() {
            return Err(unavailable());
        }
        let queued = statement!(
            "SELECT agent, count(*) AS n, min(queued_at) AS since FROM tasks WHERE queued_at IS NOT NULL GROUP BY agent"
        );
        let read = self
            .backend
            .read(vec![statement!(counters::SELECT_BY_STATE), queued]);
        let results = timeout(COUNT_TIMEOUT, read)
            .await
            .map_err(|_| unavailable())??;
        let mut by_state = LISTED_STATES.map(|state| (state, 0));
        for row in &results[0] {
            let stored_state: i64 = row.get("state")?;
            if let Some((_, count)) = by_state
                .iter_mut()
                .find(|(state, _)| *state as i64 == stored_state)
            {
                *count = row.get::<u64>("n")? as usize;
            }
        }
        let oldest = |row: &Row| Ok((row.get("agent")?, row.get("since")?));
        Ok(TaskCounts {
            queued_since: results[1].iter().map(oldest).collect::<Result<_>>()?,
            by_state: by_state.into(),
            queued: row::column::<u64>(&results[1], "n")?.iter().sum::<u64>() as usize,
        })
    }

    async fn agents(&self) -> Result<Vec<Arc<str>>> {
        let rows = self
            .backend
            .query(statement!(counters::SELECT_AGENTS))
            .await?;
        row::column(&rows, "agent")
    }

    fn leave_uncounted(&self, agents: &[Arc<str>]) {
        *self.backend.uncounted.lock() = agents.to_vec();
    }

    async fn orphans(&self) -> Result<Vec<TaskKey>> {
        if self.backend.has_replicas() {
            return Ok(Vec::new());
        }
        let rows = self
            .backend
            .query(statement!(
                "SELECT id, agent, caller FROM tasks WHERE held = 1"
            ))
            .await?;
        rows.iter().map(Row::key).collect()
    }

    fn volatile_tasks(&self) -> Vec<TaskKey> {
        Vec::new()
    }

    fn close(&self) {
        self.backend.feeds.close();
    }

    async fn tell_replicas(&self, wakeup: Wakeup) -> Result<()> {
        let notify = self.backend.broadcast(&[broadcast::Hint::Wakeup(wakeup)]);
        if !notify.is_empty() {
            self.backend.read(notify).await?;
        }
        Ok(())
    }

    fn lease(&self) -> Option<Micros> {
        self.backend.lease()
    }
}
