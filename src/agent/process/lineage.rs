//! What one agent's worker pools share, from one reload to the next.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use tokio::sync::{Notify, watch};

/// A worker that is busy at a reload finishes its turns beside its successor. Counting the workers of all the agent's
/// pools together keeps repeated reloads from piling them up.
#[derive(Default)]
pub struct Lineage {
    processes: AtomicUsize,
    /// Counts the reloads. A worker that started before the last one may run old code.
    pub(super) reloads: watch::Sender<u64>,
    /// There may be room for a turn now, in a worker or for a new one.
    pub(super) changed: Notify,
}

/// Counts as one of the lineage's processes until it is dropped.
pub(super) struct Member(Arc<Lineage>);

impl Lineage {
    pub fn note_reload(&self) {
        self.reloads.send_modify(|count| *count += 1);
    }

    pub(super) fn processes(&self) -> usize {
        self.processes.load(SeqCst)
    }

    pub(super) fn join(self: &Arc<Self>) -> Member {
        self.processes.fetch_add(1, SeqCst);
        Member(self.clone())
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.0.processes.fetch_sub(1, SeqCst);
        self.0.changed.notify_waiters();
    }
}
