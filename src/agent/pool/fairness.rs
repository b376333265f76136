//! Shares the workers among callers, where each serves only one.
//!
//! A caller may have all of them while no other asks. But a busy worker may never become idle, so a caller with too few
//! takes the place of one, which is retired and finishes its turns.

use std::cmp::Reverse;

use super::{Key, Partition, Pool, Role, State};

impl<P> Pool<P> {
    /// With its retired workers, a caller has at most `--workers`. That is half of [all](Self::max_processes), so it
    /// cannot shut the others out with turns that never end.
    pub(super) fn is_below_its_bound(&self, state: &State<P>, key: &Key) -> bool {
        let retired = state.retired.iter();
        let retired = retired.filter(|(partition, _)| *partition == key.partition);
        key.partition == Partition::Server
            || state.members_for(key).count() + retired.count() < self.size.workers
    }

    /// Retires an idle worker of another caller, or else the least busy one of the caller that has the most. A caller
    /// that has a worker already takes a busy one only if that makes their shares more even.
    pub(super) fn take_place_of_another(&self, state: &mut State<P>, key: &Key) {
        if self.role != Role::Worker || self.lineage.processes() >= self.max_processes() {
            return;
        }
        let share = |partition: &Partition| {
            let active = state.active.iter();
            active.filter(|one| one.partition == *partition).count()
        };
        let own = share(&key.partition);
        let others = state.active.iter();
        let others = others.filter(|one| one.partition != key.partition);
        let chosen = others
            .filter(|one| one.load() == 0 || own == 0 || share(&one.partition) > own + 1)
            .min_by_key(|one| {
                let (load, share) = (one.load(), share(&one.partition));
                (load > 0, Reverse(share), load, one.idle_since())
            });
        if let Some(member) = chosen.cloned() {
            state.retire(&member);
        }
    }
}
