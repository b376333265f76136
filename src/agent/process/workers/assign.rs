//! How long a turn waits for its context's worker, and where it goes otherwise.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::SemaphorePermit;
use tokio::time::sleep;

use super::Workers;
use crate::agent::Turn;
use crate::agent::pool::{CHECK_INTERVAL, Key, Lease, Member};
use crate::agent::process::worker::Worker;

/// How long a turn that still has its slot waits for its context's worker, when another has room.
const PATIENCE: Duration = Duration::from_secs(1);

impl Workers {
    /// Waits for a place in a worker, and prefers the one that had the context's last turn. A turn that has given its
    /// slot back for that wait also gets the permit that it holds instead.
    pub(super) async fn assign(
        &self,
        key: &Key<'_>,
        turn: &Turn,
    ) -> (Lease<'_, Arc<Worker>>, Option<SemaphorePermit<'_>>) {
        self.pool.retire_outdated();
        let Some(preferred) = self.pool.preferred(key) else {
            return (self.assign_to_any(key, turn).await, None);
        };
        let mut without_slot = None;
        if !self.pool.is_open(&preferred) {
            if !turn.context().is_serial {
                // A member counts as a process while it is held, and this one may die long before the wait ends.
                drop(preferred);
                return (self.assign_to_any(key, turn).await, None);
            }
            turn.show_task();
            without_slot = self.give_slot_back(turn);
        }
        let keeps_slot = without_slot.is_none();
        let elsewhere = async {
            if keeps_slot {
                sleep(PATIENCE).await
            } else {
                pending().await
            }
            self.pool.acquire(key, turn).await
        };
        let lease = tokio::select! {
            biased;
            own = self.queue_for(preferred, key) => own,
            other = elsewhere => Some(other),
        };
        match lease {
            Some(lease) => (lease, without_slot),
            None => (self.assign_to_any(key, turn).await, without_slot),
        }
    }

    /// Frees the turn's slot for a turn that another worker can take. The workers' own places then bound the running
    /// turns, so this is not done if `--max-running` is lower than those.
    fn give_slot_back(&self, turn: &Turn) -> Option<SemaphorePermit<'_>> {
        if turn.input.max_running < self.pool.size.workers * self.pool.size.concurrency {
            return None;
        }
        let permit = self.without_slot.try_acquire().ok()?;
        turn.channel.release_slot();
        Some(permit)
    }

    /// Takes the first place that comes free. A worker with a queue gives its places to that queue, so this turn would
    /// starve if every worker always had one. Therefore it also joins the queue of a random worker.
    async fn assign_to_any(&self, key: &Key<'_>, turn: &Turn) -> Lease<'_, Arc<Worker>> {
        let in_queue = async {
            loop {
                if let Some(member) = self.pool.random_member(key) {
                    turn.show_task();
                    if let Some(lease) = self.queue_for(member, key).await {
                        return lease;
                    }
                }
                sleep(CHECK_INTERVAL).await;
            }
        };
        tokio::select! {
            biased;
            lease = self.pool.acquire(key, turn) => lease,
            lease = in_queue => lease,
        }
    }

    /// Gives up on a worker that is full of turns that wait for answers, since those may never come.
    async fn queue_for(
        &self,
        member: Arc<Member<Arc<Worker>>>,
        key: &Key<'_>,
    ) -> Option<Lease<'_, Arc<Worker>>> {
        let is_stuck = |worker: &Arc<Worker>| worker.waiting_turns() >= self.pool.size.concurrency;
        self.pool.queue_for(member, key, is_stuck).await
    }
}
