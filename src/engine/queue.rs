//! What an agent keeps through a reload: its queue, and the counts that bound its turns.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::budget::{Budget, SMALL_BYTES};
use crate::store::QueueSignal;

/// The tasks themselves wait in the store. This tells whether there may be any, and whether one may start.
pub struct AgentQueue {
    pub signal: Arc<QueueSignal>,
    /// Counts the inputs of turns that may call other agents. If they shared the server's budget, a child could wait
    /// for ever for the room that its parent holds.
    pub parents_inputs: Arc<Budget>,
    free_slots: Arc<Semaphore>,
    /// The `--max-running` that `free_slots` was last sized for.
    all_slots: AtomicUsize,
    /// A caller with no turn has no entry.
    callers: Mutex<BTreeMap<Arc<str>, CallersTurns>>,
}

#[derive(Default)]
struct CallersTurns {
    running: usize,
    /// One of the caller's tasks was held back by `--max-running-per-caller`.
    has_waited: bool,
}

/// Counts as one of a caller's running turns until it is dropped.
pub struct Place {
    queue: Arc<AgentQueue>,
    caller: Arc<str>,
}

impl AgentQueue {
    /// It has no slots until it is [resized](Self::resize).
    pub fn new(signal: Arc<QueueSignal>, max_input_bytes: usize) -> Arc<Self> {
        Arc::new(Self {
            signal,
            parents_inputs: Budget::new(max_input_bytes, SMALL_BYTES, ""),
            free_slots: Semaphore::new(0).into(),
            all_slots: AtomicUsize::new(0),
            callers: Mutex::default(),
        })
    }

    /// If more turns run than there are now slots, their slots go as they end.
    pub fn resize(&self, max_running: usize) {
        let (before, free) = (self.all_slots.swap(max_running, Relaxed), &self.free_slots);
        free.add_permits(max_running.saturating_sub(before));
        let surplus = before.saturating_sub(max_running);
        if let busy @ 1.. = surplus - free.forget_permits(surplus) {
            let freed = free.clone().acquire_many_owned(busy as u32);
            tokio::spawn(async { freed.await.map(|permits| permits.forget()) });
        }
    }

    pub fn try_slot(&self) -> Option<OwnedSemaphorePermit> {
        self.free_slots.clone().try_acquire_owned().ok()
    }

    pub async fn wait_for_slot(&self) -> OwnedSemaphorePermit {
        let permit = self.free_slots.clone().acquire_owned().await;
        permit.expect("the semaphore is never closed")
    }

    /// `None` if the caller has `limit` turns already. The queue is then looked at again when one of them ends.
    pub fn try_place(self: &Arc<Self>, caller: &Arc<str>, limit: Option<usize>) -> Option<Place> {
        let mut callers = self.callers.lock();
        let turns = callers.entry(caller.clone()).or_default();
        if limit.is_some_and(|limit| turns.running >= limit) {
            turns.has_waited = true;
            return None;
        }
        turns.running += 1;
        let (queue, caller) = (self.clone(), caller.clone());
        Some(Place { queue, caller })
    }

    /// How many callers have a turn.
    pub fn busy_callers(&self) -> usize {
        self.callers.lock().len()
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut callers = self.queue.callers.lock();
        let Some(turns) = callers.get_mut(&self.caller) else {
            return;
        };
        turns.running -= 1;
        if std::mem::take(&mut turns.has_waited) {
            self.queue.signal.hint();
        }
        if turns.running == 0 {
            callers.remove(&self.caller);
        }
    }
}
