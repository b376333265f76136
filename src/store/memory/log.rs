//! One task's log in memory. Its readers keep it alive after the table has let go of it.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock, Weak};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tonic::async_trait;

use crate::error::{Error, ErrorKind, Result};
use crate::store::Log;
use crate::task::{Head, TaskId, snapshot};

/// Each segment with the position where it starts.
type Segments = Vec<(u64, Bytes)>;

/// Appended to only under the table's lock, and read without it.
pub struct MemoryLog {
    /// `None` once the log has been taken from its readers.
    segments: Mutex<Option<Segments>>,
    /// The encoded `Task`, once it has ended.
    final_task: OnceLock<Bytes>,
    grown: Notify,
}

impl MemoryLog {
    pub fn new(final_task: Option<Bytes>) -> Arc<Self> {
        let final_task = final_task.map(OnceLock::from).unwrap_or_default();
        Arc::new(Self {
            segments: Mutex::new(Some(Vec::new())),
            final_task,
            grown: Notify::new(),
        })
    }

    pub fn append(&self, position: u64, segment: Bytes) {
        if let Some(segments) = &mut *self.segments.lock() {
            segments.push((position, segment));
        }
    }

    pub fn wake_readers(&self) {
        self.grown.notify_waiters();
    }

    /// Folds a finished task's log, once for everyone.
    pub fn fold_final_task(&self, id: TaskId, head: &Head) -> Bytes {
        let fold = || {
            snapshot::fold(
                id,
                &head.context_id,
                &self.before(head.log_len).unwrap_or_default(),
                true,
            )
        };
        self.final_task.get_or_init(fold).clone()
    }

    /// See [`Log::prefix`].
    pub fn before(&self, position: u64) -> Result<Vec<Bytes>> {
        let segments = self.segments.lock();
        let segments = segments
            .as_ref()
            .ok_or_else(dropped)?
            .iter()
            .take_while(|(start, _)| *start < position);
        Ok(segments
            .map(|(start, bytes)| bytes.slice(..bytes.len().min((position - start) as usize)))
            .collect())
    }

    /// The rest of the segment that holds `position`, if the log has reached it.
    pub fn at(&self, position: u64) -> Result<Option<Bytes>> {
        let segments = self.segments.lock();
        let segments = segments.as_ref().ok_or_else(dropped)?;
        let index =
            segments.partition_point(|(start, bytes)| start + bytes.len() as u64 <= position);
        Ok(segments
            .get(index)
            .map(|(start, bytes)| bytes.slice((position - start) as usize..)))
    }
}

fn dropped() -> Error {
    ErrorKind::Exhausted.error(
        "the task has ended and this stream fell too far behind; read the result with GetTask",
    )
}

#[async_trait]
impl Log for MemoryLog {
    async fn read(&self, position: u64) -> Result<Bytes> {
        loop {
            let grown = self.grown.notified();
            match self.at(position)? {
                Some(segment) => return Ok(segment),
                None => grown.await,
            }
        }
    }

    async fn prefix(&self, position: u64) -> Result<Vec<Bytes>> {
        self.before(position)
    }

    fn final_task(&self) -> Option<Bytes> {
        self.final_task.get().cloned()
    }
}

/// Bounds the logs that only readers keep alive, by taking the oldest from them.
pub struct DetachedLogs {
    /// Oldest first, each with its length.
    logs: VecDeque<(Weak<MemoryLog>, u64)>,
    bytes: u64,
    max_bytes: u64,
}

impl DetachedLogs {
    /// A smaller log fits in a stream's own buffers, which the limit on streams bounds.
    const SMALLEST: u64 = 64 << 10;

    pub fn new(max_bytes: u64) -> Self {
        Self {
            logs: VecDeque::new(),
            bytes: 0,
            max_bytes,
        }
    }

    pub fn add(&mut self, log: &Arc<MemoryLog>, bytes: u64) {
        if bytes < Self::SMALLEST {
            return;
        }
        self.logs.push_back((Arc::downgrade(log), bytes));
        self.bytes += bytes;
        if self.bytes > self.max_bytes {
            self.logs.retain(|(log, _)| log.strong_count() > 0);
            self.bytes = self.logs.iter().map(|(_, bytes)| bytes).sum();
        }
        while self.bytes > self.max_bytes
            && let Some((oldest, bytes)) = self.logs.pop_front()
        {
            self.bytes -= bytes;
            if let Some(log) = oldest.upgrade() {
                *log.segments.lock() = None;
            }
        }
    }
}
