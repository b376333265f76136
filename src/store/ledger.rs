//! What the memory store counts toward `--max-tasks` and `--max-unfinished-bytes`: all that no purge can free.
//!
//! That is unfinished tasks, their contexts, and the purged tasks that a call or a turn still holds.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use super::limits::Usage;
use crate::budget::{SMALL_BYTES, share_of};
use crate::offload;

/// It has locks of its own, because a call or a turn lets go of a task without the table's.
pub struct Ledger {
    max_bytes: u64,
    counts: Mutex<Counts>,
    /// The large finished tasks that are in memory, by their address. A purged one has the caller that it counts for.
    finished: Mutex<HashMap<usize, Option<Arc<str>>>>,
}

#[derive(Default)]
struct Counts {
    all: Usage,
    /// Has only the authenticated callers that hold something.
    by_caller: HashMap<Arc<str>, Usage>,
}

impl Ledger {
    pub fn new(max_bytes: u64) -> Arc<Self> {
        let (counts, finished) = Default::default();
        Arc::new(Self {
            max_bytes,
            counts,
            finished,
        })
    }

    /// One caller's, or with `None` everyone's.
    pub fn usage(&self, caller: Option<&Arc<str>>) -> Usage {
        let counts = self.counts.lock();
        let own = |caller| counts.by_caller.get(caller).copied().unwrap_or_default();
        caller.map_or(counts.all, own)
    }

    /// A caller can pass its half, because some output is never refused. The total counts only that half, so the
    /// others keep theirs.
    pub fn update(&self, caller: &Arc<str>, change: impl FnOnce(&mut Usage)) {
        let Counts { all, by_caller } = &mut *self.counts.lock();
        if caller.is_empty() {
            return change(all);
        }
        let share = share_of(self.max_bytes as usize, caller) as u64;
        let own = by_caller.entry(caller.clone()).or_default();
        let before = *own;
        change(own);
        all.tasks = all.tasks + own.tasks - before.tasks;
        all.bytes = all.bytes + own.bytes.min(share) - before.bytes.min(share);
        if own.tasks == 0 && own.bytes == 0 {
            by_caller.remove(caller);
        }
    }

    /// Gives back a task that has just ended, and from now on knows whether anyone holds it.
    pub fn track(self: &Arc<Self>, task: Bytes) -> Bytes {
        if task.len() <= SMALL_BYTES {
            return task;
        }
        self.finished.lock().insert(task.as_ptr().addr(), None);
        let ledger = self.clone();
        offload::on_drop(task, move |task| {
            let purged = ledger.finished.lock().remove(&task.as_ptr().addr());
            if let Some(Some(caller)) = purged {
                ledger.update(&caller, |usage| usage.bytes -= task.len() as u64);
            }
            offload::discard(task.len(), task);
        })
    }

    /// Drops the table's reference to a [tracked](Self::track) task, which counts for as long as anything else has one.
    pub fn purge(&self, caller: &Arc<str>, task: Bytes) {
        if let Some(counts_for) = self.finished.lock().get_mut(&task.as_ptr().addr()) {
            *counts_for = Some(caller.clone());
            self.update(caller, |usage| usage.bytes += task.len() as u64);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MAX: u64 = 2 << 20;

    #[test]
    fn only_a_purged_task_that_is_held_counts_and_the_total_has_at_most_half_from_each_caller() {
        let callers = ["ann", "bob"].map(Arc::<str>::from);
        for seed in 0..100 {
            let (mut random, ledger) = (fastrand::Rng::with_seed(seed), Ledger::new(MAX));
            let (mut stored, mut held, mut retained) = ([0; 2], [vec![], vec![]], vec![]);
            for _ in 0..30 {
                let (who, len) = (random.usize(..2), random.u64(MAX / 4..MAX));
                let caller = &callers[who];
                let task = ledger.track(vec![0; len as usize].into());
                match random.u8(..5) {
                    0 => retained.push(task),
                    1 => ledger.purge(caller, task),
                    2 => {
                        held[who].push(task.clone());
                        ledger.purge(caller, task);
                    }
                    3 => drop(held[who].pop()),
                    _ => {
                        let old = std::mem::replace(&mut stored[who], len);
                        ledger.update(caller, |usage| usage.bytes = usage.bytes + len - old);
                    }
                }
                let own = |who: usize| {
                    stored[who] + held[who].iter().map(Bytes::len).sum::<usize>() as u64
                };
                assert_eq!(ledger.usage(Some(caller)).bytes, own(who), "seed {seed}");
                let total = own(0).min(MAX / 2) + own(1).min(MAX / 2);
                assert_eq!(ledger.usage(None).bytes, total, "seed {seed}");
            }
            drop((held, retained));
            for (caller, bytes) in callers.iter().zip(stored) {
                ledger.update(caller, |usage| usage.bytes -= bytes);
            }
            assert!(ledger.counts.lock().by_caller.is_empty(), "seed {seed}");
            assert!(ledger.finished.lock().is_empty(), "seed {seed}");
        }
    }
}
