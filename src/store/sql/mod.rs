//! The durable store, on SQLite or PostgreSQL.

mod backend;
mod batch;
mod broadcast;
mod contexts;
mod counters;
mod database;
mod listing;
mod log;
mod overview;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "postgres")]
mod postgres_url;
mod purge;
mod queue;
mod readers;
mod record;
mod row;
#[cfg(feature = "sqlite")]
mod sqlite;
mod writer;

use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tonic::async_trait;

use self::backend::{Backend, unavailable};
pub use self::database::SetupError;
use self::database::statement;
use self::log::SqlLog;
#[cfg(feature = "postgres")]
pub use self::postgres::open as open_postgres;
#[cfg(feature = "postgres")]
pub use self::postgres_url::{UrlError, parse as parse_postgres_url};
use self::record::TaskRecord;
use self::row::Row;
#[cfg(feature = "sqlite")]
pub use self::sqlite::open as open_sqlite;
use super::memory::log::MemoryLog;
use super::{Committed, ContextKey, LISTED_STATES, Store, StoredTask, TaskCounts, Write};
use crate::error::{Error, ErrorKind, Result};
use crate::task::page::Query;
use crate::task::{Micros, Owner, SECOND, TaskKey, snapshot};

const MAX_WAITING_WRITES: usize = 4096;

/// Reads go straight to the database, and writes go through one writer, which commits them in groups.
pub struct SqlStore {
    backend: Arc<Backend>,
    writes: mpsc::Sender<writer::Request>,
    /// The writer and the other background work. They end with the store.
    jobs: JoinSet<()>,
}

impl SqlStore {
    fn start(backend: Arc<Backend>) -> Self {
        let (writes, requests) = mpsc::channel(MAX_WAITING_WRITES);
        let mut jobs = JoinSet::new();
        jobs.spawn(writer::run(backend.clone(), requests));
        jobs.spawn(backend.clone().recover());
        Self {
            backend,
            writes,
            jobs,
        }
    }

    async fn submit(&self, write: &Arc<Write>) -> Result<Committed> {
        let (answer, answered) = oneshot::channel();
        self.writes
            .send((write.clone(), answer))
            .await
            .map_err(|_| unavailable())?;
        answered.await.map_err(|_| unavailable())?
    }
}

#[async_trait]
impl Store for SqlStore {
    async fn write(&self, write: &Arc<Write>) -> Result<Committed> {
        let mut committed = self.submit(write).await?;
        let task = &mut committed.task;
        if task.id == write.key.id || !task.head.is_finished() {
            return Ok(committed);
        }
        // A duplicate has found a finished task, which any replica may purge at any moment.
        match task.log.prefix(task.head.log_len).await {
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
            head: TaskRecord::read(row)?.head,
            log,
        })
    }

    async fn task(&self, TaskKey { owner, id }: &TaskKey) -> Result<Bytes> {
        let sql = "SELECT context_id, events FROM tasks JOIN segments ON task_id = id
                   WHERE id = $1 AND agent = $2 AND caller = $3 AND state <> 0 ORDER BY end_at";
        let rows = self
            .backend
            .query(statement!(sql, *id, &owner.agent, &owner.caller))
            .await?;
        let first = rows.first().ok_or_else(|| Error::task_not_found(id))?;
        let context_id: Arc<str> = first.get("context_id")?;
        Ok(snapshot::fold(
            *id,
            &context_id,
            &row::column(&rows, "events")?,
            true,
        ))
    }

    async fn list(&self, owner: &Owner, query: &Query) -> Result<Bytes> {
        listing::list(&self.backend, owner, query).await
    }

    async fn queued(&self, last: &Owner, limit: usize) -> Result<Vec<TaskKey>> {
        queue::next(&self.backend, last, limit).await
    }

    async fn context_memo(&self, context: ContextKey) -> Result<Option<Bytes>> {
        contexts::memo(&self.backend, context).await
    }

    async fn timers(&self, limit: usize) -> Result<Vec<(Micros, TaskKey)>> {
        let sql = "SELECT id, agent, caller, due_at FROM tasks WHERE due_at IS NOT NULL ORDER BY due_at LIMIT $1";
        let rows = self.backend.query(statement!(sql, limit as i64)).await?;
        rows.iter()
            .map(|row| Ok((row.get("due_at")?, row.key()?)))
            .collect()
    }

    async fn purge(&self, cutoff: Micros) -> Result<Option<Micros>> {
        purge::purge(&self.backend, cutoff).await
    }

    fn min_retention(&self) -> Micros {
        SECOND
    }

    async fn counts(&self) -> Result<TaskCounts> {
        let queued = statement!(
            "SELECT agent, count(*) AS n, min(queued_at) AS since FROM tasks WHERE queued_at IS NOT NULL GROUP BY agent"
        );
        let results = self
            .backend
            .read(vec![statement!(counters::SELECT_BY_STATE), queued])
            .await?;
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
        self.backend.readers.close();
    }

    fn lease(&self) -> Option<Micros> {
        self.backend.lease()
    }
}
