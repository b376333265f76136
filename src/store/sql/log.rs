//! A task's log in the database.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};
use tonic::async_trait;

use super::backend::Backend;
use super::database::{Statement, statement};
use super::row::{self, Row};
use crate::error::{Error, ErrorKind, Result};
use crate::store::Log;
use crate::task::TaskId;

/// Covers lost hints between replicas.
const SLOW_POLL: Duration = Duration::from_secs(5);
/// A stream rides out a store that is away for this long.
const PATIENCE: Duration = Duration::from_secs(30);
const RETRY_PAUSE: Duration = Duration::from_millis(250);

/// The first segment past a position, and those that end within a mebibyte of it. If there are
/// none, a task that exists gives one row of NULLs.
const SEGMENTS_AFTER: &str = "
    SELECT end_at, events FROM tasks LEFT JOIN segments ON task_id = id AND end_at > $2 AND end_at <= 1048576 +
        (SELECT min(end_at) FROM segments WHERE task_id = $1 AND end_at > $2)
    WHERE id = $1 ORDER BY end_at";
const SEGMENTS_BEFORE: &str = "SELECT end_at, events FROM segments WHERE task_id = $1 AND end_at - length(events) < $2 ORDER BY end_at";

pub struct SqlLog {
    backend: Arc<Backend>,
    id: TaskId,
    /// Registered on the first read.
    grown: OnceLock<Arc<Notify>>,
}

impl SqlLog {
    pub fn new(backend: Arc<Backend>, id: TaskId) -> Self {
        Self {
            backend,
            id,
            grown: OnceLock::new(),
        }
    }

    /// Gives at least one row: none means that the task has been purged.
    async fn query(&self, statement: impl Fn() -> Statement) -> Result<Vec<Row>> {
        let give_up = Instant::now() + PATIENCE;
        loop {
            match self.backend.query(statement()).await {
                Ok(rows) if rows.is_empty() => return Err(Error::task_not_found(self.id)),
                Err(_) if Instant::now() < give_up && !self.backend.readers.is_closed() => {
                    sleep(RETRY_PAUSE).await
                }
                result => return result,
            }
        }
    }

    /// `None` if the log ends at `position`.
    async fn events_after(&self, position: u64) -> Result<Option<Bytes>> {
        let rows = self
            .query(|| statement!(SEGMENTS_AFTER, self.id, position as i64))
            .await?;
        let Some(end) = rows[rows.len() - 1].get::<Option<u64>>("end_at")? else {
            return Ok(None);
        };
        let events = Bytes::from(row::column::<Bytes>(&rows, "events")?.concat());
        // The first segment may start before the position.
        let wanted = (end - position) as usize;
        Ok(Some(events.slice(events.len().saturating_sub(wanted)..)))
    }
}

#[async_trait]
impl Log for SqlLog {
    async fn read(&self, position: u64) -> Result<Bytes> {
        let readers = &self.backend.readers;
        let grown = self.grown.get_or_init(|| readers.join(self.id));
        loop {
            let grown = grown.notified();
            let was_closed = readers.is_closed();
            if let Some(events) = self.events_after(position).await? {
                return Ok(events);
            }
            if was_closed {
                return Err(ErrorKind::Unavailable.error(format!(
                    "the server is shutting down; task {} is stored, so subscribe to it rather than send its message again",
                    self.id
                )));
            }
            tokio::select! {
                () = grown => {}
                () = sleep(SLOW_POLL), if self.backend.has_replicas() => {}
            }
        }
    }

    async fn prefix(&self, position: u64) -> Result<Vec<Bytes>> {
        let rows = self
            .query(|| statement!(SEGMENTS_BEFORE, self.id, position as i64))
            .await?;
        let mut segments = Vec::with_capacity(rows.len());
        for row in rows {
            let events: Bytes = row.get("events")?;
            let excess = row.get::<u64>("end_at")?.saturating_sub(position);
            segments.push(events.slice(..events.len().saturating_sub(excess as usize)));
        }
        Ok(segments)
    }

    fn final_task(&self) -> Option<Bytes> {
        None
    }
}

impl Drop for SqlLog {
    fn drop(&mut self) {
        if let Some(grown) = self.grown.take() {
            self.backend.readers.leave(self.id, grown);
        }
    }
}
