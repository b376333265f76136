//! One task's log in memory. Its readers keep it alive after the table has let go of it.

use std::collections::VecDeque;
use std::mem::take;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, Weak};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tonic::async_trait;

use crate::budget::Permit;
use crate::error::{Error, ErrorKind, Result};
use crate::offload;
use crate::store::skeleton::Skeleton;
use crate::store::weak_bytes::WeakBytes;
use crate::store::{Log, ResultHold};
use crate::task::Head;
use crate::task::compaction::{self, KEPT_BYTES};
use crate::task::log::fell_behind;

#[derive(Default)]
struct Segments {
    /// The compacted prefix, which replaces the events before the position `start`.
    compacted: Bytes,
    start: u64,
    /// The segments from `start` on, each with the position where it begins.
    later: Vec<(u64, Bytes)>,
    /// The positions of the streams, some of which may have ended.
    readers: Vec<Weak<AtomicU64>>,
    /// Counts the events that the last compaction spared only because slow readers need them.
    lag: Option<Permit>,
}

impl Drop for Segments {
    fn drop(&mut self) {
        let later: usize = self.later.iter().map(|(_, bytes)| bytes.len()).sum();
        let len = self.compacted.len() + later;
        offload::discard(len, (take(&mut self.compacted), take(&mut self.later)));
    }
}

impl Segments {
    fn before(&self, position: u64) -> Vec<Bytes> {
        let later = self.later.iter().take_while(|(start, _)| *start < position);
        let later =
            later.map(|(start, bytes)| bytes.slice(..bytes.len().min((position - start) as usize)));
        let compacted = (self.start > 0).then(|| self.compacted.clone());
        compacted.into_iter().chain(later).collect()
    }

    /// The index of the segment that holds `position`.
    fn index_of(&self, position: u64) -> usize {
        self.later
            .partition_point(|(start, bytes)| start + bytes.len() as u64 <= position)
    }
}

/// Appended to only under the table's lock, and read without it.
pub struct MemoryLog {
    /// `None` once [`DetachedLogs`] has freed the events. Readers then get an error.
    segments: Mutex<Option<Segments>>,
    /// The encoded `Task`, once it has ended. A large one goes when the table drops it, and readers then fold the events.
    final_task: OnceLock<WeakBytes>,
    /// What the calls that wait for the task's end hold together.
    hold: Mutex<Weak<OnceLock<Bytes>>>,
    grown: Notify,
}

impl MemoryLog {
    pub fn new(final_task: Option<Bytes>) -> Arc<Self> {
        let final_task = final_task.map(WeakBytes::Kept).map(OnceLock::from);
        Arc::new(Self {
            segments: Mutex::new(Some(Segments::default())),
            final_task: final_task.unwrap_or_default(),
            hold: Mutex::default(),
            grown: Notify::new(),
        })
    }

    pub fn append(&self, position: u64, segment: Bytes) {
        if let Some(segments) = &mut *self.segments.lock() {
            segments.later.push((position, segment));
        }
    }

    pub fn wake_readers(&self) {
        self.grown.notify_waiters();
    }

    /// Offers the readers what the whole log folds to, for as long as the bytes that this gives back are held. The
    /// calls that wait for it hold it too.
    pub fn finish(&self, task: Bytes) -> Bytes {
        let (task, weak) = WeakBytes::share(task, DetachedLogs::SMALLEST as usize);
        self.final_task.get_or_init(|| weak);
        if let Some(hold) = self.hold.lock().upgrade() {
            hold.get_or_init(|| task.clone());
        }
        task
    }

    /// Like [`Log::prefix`], but a position within the compacted prefix gives the whole compacted prefix.
    pub fn before(&self, position: u64) -> Result<Vec<Bytes>> {
        let segments = self.segments.lock();
        Ok(segments.as_ref().ok_or_else(dropped)?.before(position))
    }

    /// The first events, which start with the first message.
    pub fn opening(&self) -> Option<Bytes> {
        let segments = self.segments.lock();
        match segments.as_ref()? {
            Segments {
                start: 0, later, ..
            } => Some(later.first()?.1.clone()),
            segments => Some(segments.compacted.clone()),
        }
    }

    /// How many bytes this keeps in memory.
    pub fn stored_bytes(&self, log_len: u64) -> u64 {
        let segments = self.segments.lock();
        let stored = |segments: &Segments| {
            segments.compacted.len() as u64 + log_len.saturating_sub(segments.start)
        };
        segments.as_ref().map_or(0, stored)
    }

    /// Compacts the log after a write that appended at `old_len`. The events that readers have yet to read are spared,
    /// unless a reader is more than `max_lag` bytes behind or `permit` has no room for them.
    pub fn compact(&self, head: &Head, old_len: u64, max_lag: u64, mut permit: Permit) {
        let (old_start, cut, events) = {
            let mut segments = self.segments.lock();
            let Some(segments) = &mut *segments else {
                return;
            };
            let newest = old_len.saturating_sub(KEPT_BYTES);
            let streams = segments.readers.iter().filter_map(Weak::upgrade);
            let streams = streams.map(|position| position.load(Relaxed));
            let webhooks = head.webhooks.iter().map(|webhook| webhook.cursor);
            let needed_from = streams
                .chain(webhooks)
                .filter(|position| position.saturating_add(max_lag) >= old_len)
                .fold(newest, u64::min);
            segments.lag = None;
            let has_room = permit.charge((newest - needed_from) as usize).is_ok();
            let needed_from = if has_room { needed_from } else { newest };
            segments.lag = Some(permit);
            match segments.later.get(segments.index_of(needed_from)) {
                Some(&(cut, _)) if cut > segments.start => {
                    (segments.start, cut, segments.before(cut))
                }
                _ => return,
            }
        };
        // Compacting takes long, so the lock is not held. The result is dropped if another compaction has finished
        // first.
        let compacted = compaction::compact(&events);
        if let Some(segments) = &mut *self.segments.lock()
            && segments.start == old_start
        {
            let dropped = segments.index_of(cut);
            // `events` still holds these, so they are not freed under the lock.
            segments.later.drain(..dropped);
            segments.compacted = compacted;
            segments.start = cut;
        }
    }

    /// What `look` finds, unless `position` is no longer stored.
    fn look_at<T>(&self, position: u64, look: impl FnOnce(&Segments) -> T) -> Result<T> {
        match &*self.segments.lock() {
            None => Err(dropped()),
            Some(segments) if position < segments.start => Err(fell_behind()),
            Some(segments) => Ok(look(segments)),
        }
    }

    /// The rest of the segment that holds `position`, if the log has reached it.
    fn at(&self, position: u64) -> Result<Option<Bytes>> {
        self.look_at(position, |segments| {
            let (start, bytes) = segments.later.get(segments.index_of(position))?;
            Some(bytes.slice((position - start) as usize..))
        })
    }
}

fn dropped() -> Error {
    ErrorKind::Exhausted.error(
        "the task has ended and this stream fell too far behind; read the result with GetTask",
    )
}

#[async_trait]
impl Log for MemoryLog {
    /// This charges nothing to the permit, because it shares a segment that is in memory already.
    async fn read(&self, position: u64, _: &mut Permit) -> Result<Bytes> {
        loop {
            let grown = self.grown.notified();
            match self.at(position)? {
                Some(segment) => return Ok(segment),
                None => grown.await,
            }
        }
    }

    /// This charges the permit, because the reader may hold the segments after a compaction has dropped them here.
    async fn prefix(&self, position: u64, permit: &mut Permit) -> Result<Vec<Bytes>> {
        let log = self.look_at(position, |segments| segments.before(position))?;
        permit
            .charge(log.iter().map(Bytes::len).sum())
            .map(|()| log)
    }

    async fn skeletons(&self, position: u64, permit: &mut Permit) -> Result<Vec<Skeleton>> {
        Skeleton::of_all(self.before(position)?, permit)
    }

    async fn compacted_to(&self) -> Result<u64> {
        self.look_at(u64::MAX, |segments| segments.start)
    }

    fn keep_from(&self, position: &Arc<AtomicU64>) {
        if let Some(Segments { readers, .. }) = &mut *self.segments.lock() {
            if readers.len() == readers.capacity() {
                readers.retain(|reader| reader.strong_count() > 0);
            }
            readers.push(Arc::downgrade(position));
        }
    }

    fn hold_result(&self) -> ResultHold {
        let mut shared = self.hold.lock();
        let hold = shared.upgrade().unwrap_or_default();
        *shared = Arc::downgrade(&hold);
        if let Some(task) = self.final_task() {
            hold.get_or_init(|| task);
        }
        hold
    }

    fn final_task(&self) -> Option<Bytes> {
        self.final_task.get()?.upgrade()
    }
}

/// The logs of archived tasks, which stay in memory only while slow readers hold them. When together they pass
/// `max_bytes`, the oldest are emptied, and their readers get an error. The newest is always spared.
pub struct DetachedLogs {
    /// Oldest first, each with its length.
    logs: VecDeque<(Weak<MemoryLog>, u64)>,
    bytes: u64,
    max_bytes: u64,
}

impl DetachedLogs {
    /// Smaller logs are not tracked. They take no more than a stream's own buffers, and the number of streams is
    /// bounded.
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
            && self.logs.len() > 1
            && let Some((oldest, bytes)) = self.logs.pop_front()
        {
            self.bytes -= bytes;
            if let Some(log) = oldest.upgrade() {
                *log.segments.lock() = None;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_result_outlasts_its_purge_only_while_a_call_holds_it() {
        let log = MemoryLog::new(None);
        let hold = log.hold_result();
        drop(log.finish(vec![0; 1 << 20].into()));
        assert_eq!(log.final_task().map(|task| task.len()), Some(1 << 20));
        drop(hold);
        assert_eq!(log.final_task(), None);
    }
}
