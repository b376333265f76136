//! What one agent's pools share, from one reload to the next.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use tokio::sync::{Notify, watch};

/// A process that is busy at a reload finishes its turns beside its successor. Counting the processes of all the
/// agent's pools together keeps repeated reloads from piling them up.
#[derive(Default)]
pub struct Lineage {
    processes: AtomicUsize,
    /// Counts the reloads. A process that started before the last one may run old code.
    pub(super) reloads: watch::Sender<u64>,
    /// There may be room for a turn now, in a process or for a new one.
    pub(super) changed: Notify,
}

impl Lineage {
    pub fn note_reload(&self) {
        self.reloads.send_modify(|count| *count += 1);
    }

    pub(super) fn processes(&self) -> usize {
        self.processes.load(SeqCst)
    }

    /// Counts one more process, unless there are `max` already.
    pub(super) fn try_add_process(&self, max: usize) -> bool {
        let add = |count| (count < max).then_some(count + 1);
        self.processes.fetch_update(SeqCst, SeqCst, add).is_ok()
    }

    pub(super) fn remove_process(&self) {
        self.processes.fetch_sub(1, SeqCst);
        self.changed.notify_waiters();
    }
}
