//! A task's log in the database, and the readers that wait for it to grow.

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};
use tonic::async_trait;

use super::database::{Row, Statement, statement};
use super::shared::Shared;
use crate::error::{Error, ErrorKind, Result};
use crate::store::Log;
use crate::task::TaskId;

/// Covers lost notices between replicas.
const SLOW_POLL: Duration = Duration::from_secs(5);
/// A stream rides out a store that is away for this long.
const PATIENCE: Duration = Duration::from_secs(30);
const RETRY_PAUSE: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Readers {
    by_task: Mutex<HashMap<TaskId, Arc<Notify>>>,
    closed: AtomicBool,
}

impl Readers {
    pub fn wake(&self, id: TaskId) {
        self.by_task
            .lock()
            .get(&id)
            .into_iter()
            .for_each(|grown| grown.notify_waiters());
    }

    pub fn wake_all(&self) {
        self.by_task
            .lock()
            .values()
            .for_each(|grown| grown.notify_waiters());
    }

    pub fn close(&self) {
        self.closed.store(true, SeqCst);
        self.wake_all();
    }
}

pub struct SqlLog {
    shared: Arc<Shared>,
    id: TaskId,
    /// Registered on the first read.
    grown: OnceLock<Arc<Notify>>,
}

impl SqlLog {
    pub fn new(shared: Arc<Shared>, id: TaskId) -> Self {
        Self {
            shared,
            id,
            grown: OnceLock::new(),
        }
    }

    /// No rows means that the task has been purged.
    async fn query(&self, statement: impl Fn() -> Statement) -> Result<Vec<Row>> {
        let give_up = Instant::now() + PATIENCE;
        loop {
            match self.shared.query(statement()).await {
                Ok(rows) if rows.is_empty() => return Err(Error::task_not_found(self.id)),
                Err(_) if Instant::now() < give_up && !self.shared.readers.closed.load(SeqCst) => {
                    sleep(RETRY_PAUSE).await
                }
                result => return result,
            }
        }
    }
}

#[async_trait]
impl Log for SqlLog {
    async fn read(&self, position: u64) -> Result<Bytes> {
        // The first segment past the position, and those that end within a mebibyte of it.
        let sql = "SELECT end_at, events FROM tasks LEFT JOIN segments ON task_id = id AND end_at > $2 AND end_at <= 1048576 +
                       (SELECT min(end_at) FROM segments WHERE task_id = $1 AND end_at > $2)
                   WHERE id = $1 ORDER BY end_at";
        let readers = &self.shared.readers;
        let grown = self
            .grown
            .get_or_init(|| readers.by_task.lock().entry(self.id).or_default().clone());
        loop {
            let (grown, is_closed) = (grown.notified(), readers.closed.load(SeqCst));
            let rows = self
                .query(|| statement!(sql, self.id, position as i64))
                .await?;
            if let Some(len) = rows
                .last()
                .and_then(|last| (last.int(0) as u64).checked_sub(position))
                .filter(|len| *len > 0)
            {
                let segments = Bytes::from(
                    rows.iter()
                        .map(|row| row.blob(1))
                        .collect::<Vec<_>>()
                        .concat(),
                );
                return Ok(segments.slice(segments.len().saturating_sub(len as usize)..));
            }
            match self.shared.replica.as_ref() {
                _ if is_closed => {
                    let mend = "subscribe to it rather than send its message again";
                    let message = format!(
                        "the server is shutting down; task {} is stored, so {mend}",
                        self.id
                    );
                    return Err(ErrorKind::Unavailable.error(message));
                }
                Some(_) => drop(timeout(SLOW_POLL, grown).await),
                None => grown.await,
            }
        }
    }

    async fn prefix(&self, position: u64) -> Result<Vec<Bytes>> {
        let sql = "SELECT end_at, events FROM segments WHERE task_id = $1 AND end_at - length(events) < $2 ORDER BY end_at";
        let rows = self
            .query(|| statement!(sql, self.id, position as i64))
            .await?;
        let cut = |row: &Row| {
            let (events, excess) = (row.blob(1), (row.int(0) as u64).saturating_sub(position));
            events.slice(..events.len().saturating_sub(excess as usize))
        };
        Ok(rows.iter().map(cut).collect())
    }

    fn sealed(&self) -> Option<Bytes> {
        None
    }
}

impl Drop for SqlLog {
    fn drop(&mut self) {
        if let Some(grown) = self.grown.take() {
            let mut by_task = self.shared.readers.by_task.lock();
            drop(grown);
            if by_task
                .get(&self.id)
                .is_some_and(|grown| Arc::strong_count(grown) == 1)
            {
                by_task.remove(&self.id);
            }
        }
    }
}
