//! Slots, and the tasks that wait for them. The store is the queue, so any replica can take any task.

use std::sync::Arc;

use futures_util::future::join_all;
use tokio::sync::OwnedSemaphorePermit;

use super::turn::{StartedTurn, persist};
use super::{Engine, RegisteredAgent};
use crate::agent::TurnChannel;
use crate::store::{Committed, Signals, Write};
use crate::task::{Command, TaskKey};

const MAX_STARTS_AT_ONCE: usize = 64;

/// The right to run one turn. It listens for its lease from before the turn is stored, so no cancel is missed.
pub struct Slot {
    pub lease: u64,
    pub link: Arc<TurnChannel>,
    signals: Arc<Signals>,
    pub permit: Option<OwnedSemaphorePermit>,
}

impl Slot {
    /// `None` if the write did not start a turn with this slot's lease.
    pub fn into_turn(self, key: &TaskKey, written: &Committed) -> Option<StartedTurn> {
        let Committed { head, log, .. } = written;
        head.turn_of(self.lease)?;
        Some(StartedTurn {
            key: key.clone(),
            log: log.clone(),
            log_len: head.log_len,
            input_at: head.input_at,
            slot: self,
        })
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.signals.forget_turn(self.lease);
    }
}

impl Engine {
    fn slot(&self, permit: OwnedSemaphorePermit) -> Slot {
        let (lease, link) = (crate::store::random_id(), Arc::<TurnChannel>::default());
        self.signals.watch_turn(lease, link.to_server.clone());
        Slot {
            lease,
            link,
            signals: self.signals.clone(),
            permit: Some(permit),
        }
    }

    /// A slot that no queued task is waiting for.
    pub(super) fn free_slot(&self, hosted: &RegisteredAgent) -> Option<Slot> {
        let permit = self
            .signals
            .backlog(&hosted.name)
            .is_clear()
            .then(|| hosted.slots.clone().try_acquire_owned());
        Some(self.slot(permit?.ok()?))
    }

    pub(super) async fn serve_queue(self: Arc<Self>, hosted: Arc<RegisteredAgent>) {
        let backlog = self.signals.backlog(&hosted.name);
        loop {
            let hints = backlog.wait().await;
            let Ok(first) = hosted.slots.clone().acquire_owned().await else {
                return;
            };
            let _counted = self.turns.token();
            if self.is_draining() {
                return;
            }
            let more = std::iter::from_fn(|| hosted.slots.clone().try_acquire_owned().ok());
            let permits: Vec<_> = [first]
                .into_iter()
                .chain(more)
                .take(MAX_STARTS_AT_ONCE)
                .collect();
            // One more than can start shows whether that empties the queue.
            let Ok(keys) =
                persist(|| self.store.queued(&hosted.name, permits.len() + 1), || ()).await
            else {
                continue;
            };
            let empties_the_queue = keys.len() <= permits.len();
            if empties_the_queue {
                backlog.clear(hints);
            }
            join_all(
                keys.into_iter()
                    .zip(permits)
                    .map(|(key, permit)| self.start_queued(&hosted, key, permit)),
            )
            .await;
        }
    }

    async fn start_queued(
        self: &Arc<Self>,
        hosted: &Arc<RegisteredAgent>,
        key: TaskKey,
        permit: OwnedSemaphorePermit,
    ) {
        let slot = self.slot(permit);
        let write = Write::new(key, Command::Start { lease: slot.lease });
        let written = persist(|| self.write(&write), || ()).await;
        if let Some(turn) = written
            .ok()
            .and_then(|written| slot.into_turn(&write.key, &written))
        {
            let (engine, hosted) = (self.clone(), hosted.clone());
            self.turns
                .spawn(async move { engine.run_turn(&hosted, turn).await });
        }
    }
}
