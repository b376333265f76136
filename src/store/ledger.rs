//! What counts toward `--max-tasks` and `--max-unfinished-bytes` in memory: unfinished tasks, their contexts, and unsent results.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use super::limits::Usage;
use crate::budget::{SMALL_BYTES, share_of};
use crate::offload;

/// It has a lock of its own, because a call lets go of its result without the table's.
pub struct Ledger {
    max_bytes: u64,
    counts: Mutex<Counts>,
}

#[derive(Default)]
struct Counts {
    all: Usage,
    /// Has only the authenticated callers that hold something.
    by_caller: HashMap<Arc<str>, Usage>,
}

impl Ledger {
    pub fn new(max_bytes: u64) -> Arc<Self> {
        let counts = Mutex::default();
        Arc::new(Self { max_bytes, counts })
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

    /// Counts a large result until it is dropped, because no purge can free it while a call holds it.
    pub fn count_unsent(self: &Arc<Self>, caller: &Arc<str>, task: Bytes) -> Bytes {
        if task.len() <= SMALL_BYTES {
            return task;
        }
        let (ledger, caller, len) = (self.clone(), caller.clone(), task.len() as u64);
        ledger.update(&caller, |usage| usage.bytes += len);
        offload::on_drop(task, move |_| {
            ledger.update(&caller, |usage| usage.bytes -= len)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whatever_one_caller_holds_the_total_counts_at_most_its_half() {
        const MAX: u64 = 4 << 20;
        let callers = ["ann", "bob"].map(Arc::<str>::from);
        let zeros = Bytes::from(vec![0; MAX as usize]);
        for seed in 0..100 {
            let (mut random, ledger) = (fastrand::Rng::with_seed(seed), Ledger::new(MAX));
            let (mut stored, mut unsent) = ([0; 2], [vec![], vec![]]);
            for _ in 0..50 {
                let (who, len) = (random.usize(..2), random.u64(1 << 19..MAX));
                let caller = &callers[who];
                match random.u8(..4) {
                    0 => unsent[who].push(ledger.count_unsent(caller, zeros.slice(..len as usize))),
                    1 => {
                        let old = std::mem::replace(&mut stored[who], len);
                        ledger.update(caller, |usage| usage.bytes = usage.bytes + len - old);
                    }
                    _ => drop(unsent[who].pop()),
                }
                let held = [0, 1].map(|who| {
                    stored[who] + unsent[who].iter().map(Bytes::len).sum::<usize>() as u64
                });
                assert_eq!(ledger.usage(Some(caller)).bytes, held[who], "seed {seed}");
                let total = held[0].min(MAX / 2) + held[1].min(MAX / 2);
                assert_eq!(ledger.usage(None).bytes, total, "seed {seed}");
            }
            drop(unsent);
            for (caller, bytes) in callers.iter().zip(stored) {
                ledger.update(caller, |usage| usage.bytes -= bytes);
            }
            assert!(ledger.counts.lock().by_caller.is_empty(), "seed {seed}");
        }
    }
}
