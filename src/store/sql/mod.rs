//! The durable store, on SQLite or PostgreSQL.

mod batch;
mod database;
mod listing;
mod log;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "postgres")]
mod postgres_url;
mod shared;
#[cfg(feature = "sqlite")]
mod sqlite;
mod tallies;
mod writer;

use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tonic::async_trait;

use self::database::{Row, statement};
#[cfg(feature = "postgres")]
pub use self::postgres::open as open_postgres;
#[cfg(feature = "postgres")]
pub use self::postgres_url::parse as postgres_config;
use self::shared::{Shared, unavailable};
#[cfg(feature = "sqlite")]
pub use self::sqlite::open as open_sqlite;
use self::tallies::Tallies;
use super::memory::log::MemoryLog;
use super::{Committed, LISTED, Store, TaskCounts, Write};
use crate::error::{Error, ErrorKind, Result};
use crate::task::page::Query;
use crate::task::{Micros, Owner, SECOND, TaskKey, snapshot};

const MAX_WAITING_WRITES: usize = 4096;
const PURGE_BATCH: i64 = 500;

pub struct Sql {
    shared: Arc<Shared>,
    writes: mpsc::Sender<writer::Request>,
    /// They end with the store.
    jobs: JoinSet<()>,
}

impl Sql {
    fn start(shared: Arc<Shared>) -> Self {
        let (writes, requests) = mpsc::channel(MAX_WAITING_WRITES);
        let mut jobs = JoinSet::new();
        jobs.spawn(writer::run(shared.clone(), requests));
        Self {
            shared,
            writes,
            jobs,
        }
        .with_job(Shared::recover)
    }

    fn with_job<F: Future<Output = ()> + Send + 'static>(
        mut self,
        job: impl FnOnce(Arc<Shared>) -> F,
    ) -> Self {
        self.jobs.spawn(job(self.shared.clone()));
        self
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
impl Store for Sql {
    async fn write(&self, write: &Arc<Write>) -> Result<Committed> {
        let written = self.submit(write).await?;
        if written.id == write.key.id || !written.head.is_finished() {
            return Ok(written);
        }
        // A retry has found a finished task, which any replica may purge at any moment.
        match written.log.prefix(written.head.log_len).await {
            Ok(segments) => {
                let copy = MemoryLog::new(None);
                copy.append(0, segments.concat().into());
                Ok(Committed {
                    log: copy,
                    ..written
                })
            }
            // The receipt went with the task, so the message is a new one now.
            Err(error) if error.kind == ErrorKind::TaskNotFound => self.submit(write).await,
            Err(error) => Err(error),
        }
    }

    async fn task(&self, TaskKey { owner, id }: &TaskKey) -> Result<Bytes> {
        let sql = "SELECT context_id, events FROM tasks JOIN segments ON task_id = id
                   WHERE id = $1 AND agent = $2 AND caller = $3 AND state <> 0 ORDER BY end_at";
        let rows = self
            .shared
            .query(statement!(sql, *id, &owner.agent, &owner.caller))
            .await?;
        let context_id = rows
            .first()
            .ok_or_else(|| Error::task_not_found(id))?
            .text(0);
        Ok(snapshot::fold(
            *id,
            &context_id,
            &rows.iter().map(|row| row.blob(1)).collect::<Vec<_>>(),
            true,
        ))
    }

    async fn list(&self, owner: &Owner, query: &Query) -> Result<Bytes> {
        listing::list(&self.shared, owner, query).await
    }

    async fn queued(&self, agent: &Arc<str>, limit: usize) -> Result<Vec<TaskKey>> {
        let sql = "SELECT id, agent, caller FROM tasks WHERE agent = $1 AND queued_at IS NOT NULL
                   ORDER BY queued_at, id LIMIT $2";
        Ok(self
            .shared
            .query(statement!(sql, agent, limit as i64))
            .await?
            .iter()
            .map(Row::key)
            .collect())
    }

    async fn timers(&self, limit: usize) -> Result<Vec<(Micros, TaskKey)>> {
        let sql = "SELECT id, agent, caller, due_at FROM tasks WHERE due_at IS NOT NULL ORDER BY due_at LIMIT $1";
        let rows = self.shared.query(statement!(sql, limit as i64)).await?;
        Ok(rows.iter().map(|row| (row.int(3), row.key())).collect())
    }

    /// A task stays until its webhooks are done with it.
    async fn purge(&self, cutoff: Micros) -> Result<Option<Micros>> {
        let sql = "SELECT id, agent, caller, state, ended_at, purges, context_id FROM tasks, upkeep
                   WHERE ended_at IS NOT NULL AND due_at IS NULL ORDER BY ended_at LIMIT $1";
        let rows = self.shared.query(statement!(sql, PURGE_BATCH)).await?;
        let (expired, kept) = rows.split_at(rows.partition_point(|row| row.int(4) < cutoff));
        let Some(oldest) = expired.first() else {
            return Ok(kept.first().map(|row| row.int(4)));
        };

        let mut statements = vec![statement!(
            "UPDATE upkeep SET purges = CASE WHEN purges = $1 THEN purges + 1 END",
            oldest.int(5)
        )];
        let mut tallies = Tallies::default();
        for row in expired {
            statements.push(statement!("DELETE FROM tasks WHERE id = $1", row.id(0)));
            tallies.add_listed(&row.key().owner, row.text(6), row.int(3), row.int(4), -1);
        }
        statements.extend(tallies.statements());
        if self.shared.commit(statements).await? {
            self.shared.reclaim().await?;
        }
        // After a conflict or a full batch, there may be more.
        Ok(Some(kept.first().unwrap_or(oldest).int(4)))
    }

    fn min_retention(&self) -> Micros {
        SECOND
    }

    async fn counts(&self) -> Result<TaskCounts> {
        let queued = statement!("SELECT count(*) FROM tasks WHERE queued_at IS NOT NULL");
        let rows = self
            .shared
            .read(vec![statement!(tallies::READ_BY_STATE), queued])
            .await?;
        let count = |state| {
            rows[0]
                .iter()
                .find(|row| row.int(0) == state as i64)
                .map_or(0, |row| row.int(1) as usize)
        };
        Ok(TaskCounts {
            tasks: LISTED.map(|state| (state, count(state))).into(),
            queued: rows[1][0].int(0) as usize,
        })
    }

    async fn orphans(&self) -> Result<Vec<TaskKey>> {
        if self.lease().is_some() {
            return Ok(Vec::new());
        }
        let rows = self
            .shared
            .query(statement!(
                "SELECT id, agent, caller FROM tasks WHERE held = 1"
            ))
            .await?;
        Ok(rows.iter().map(Row::key).collect())
    }

    fn volatile_tasks(&self) -> Vec<TaskKey> {
        Vec::new()
    }

    fn close(&self) {
        self.shared.readers.close();
    }

    fn lease(&self) -> Option<Micros> {
        self.shared.lease()
    }
}
