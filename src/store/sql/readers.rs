//! The readers on this server that wait for a task's log to grow.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::task::TaskId;

#[derive(Default)]
pub struct Readers {
    /// Has an entry only while a task has a reader.
    by_task: Mutex<HashMap<TaskId, Arc<Notify>>>,
    /// The server is shutting down, so no reader may wait any longer.
    closed: AtomicBool,
}

impl Readers {
    /// What is notified when the task's log grows. Give it back with [`leave`](Self::leave).
    pub fn join(&self, id: TaskId) -> Arc<Notify> {
        self.by_task.lock().entry(id).or_default().clone()
    }

    pub fn leave(&self, id: TaskId, grown: Arc<Notify>) {
        let mut by_task = self.by_task.lock();
        // One reference is the map's, and one is this reader's.
        if Arc::strong_count(&grown) == 2 {
            by_task.remove(&id);
        }
        // Under the lock, so that the next reader to leave counts right.
        drop(grown);
    }

    pub fn wake(&self, id: TaskId) {
        if let Some(grown) = self.by_task.lock().get(&id) {
            grown.notify_waiters();
        }
    }

    pub fn wake_all(&self) {
        for grown in self.by_task.lock().values() {
            grown.notify_waiters();
        }
    }

    pub fn close(&self) {
        self.closed.store(true, SeqCst);
        self.wake_all();
    }

    pub fn is_closed(&self) -> bool {
        self.closed.load(SeqCst)
    }
}
