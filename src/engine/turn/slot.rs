//! The right to run one turn.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::OwnedSemaphorePermit;

use crate::agent::TurnChannel;
use crate::engine::queue::Place;
use crate::store::{Log, Signals, StoredTask, random_id};
use crate::task::TaskKey;

/// One of an agent's `--max-running` slots, with the lease that its turn will hold.
///
/// The store wakes a turn by its lease. A slot registers for that before the turn is stored, so no cancel is missed.
pub struct Slot {
    pub lease: u64,
    pub channel: Arc<TurnChannel>,
    signals: Arc<Signals>,
    place: Mutex<Option<Place>>,
}

/// A turn that the store shows as running, and that this server must now run.
pub struct StartedTurn {
    pub key: TaskKey,
    pub slot: Slot,
    pub log: Arc<dyn Log>,
    /// The log's length when the turn started.
    pub log_len: u64,
    /// Where in the log the message is that the turn works on.
    pub input_at: u64,
    pub attempt: u32,
    /// The context is known to have no past, so the store need not be asked for it.
    pub is_new_context: bool,
}

impl Slot {
    pub fn new(permit: OwnedSemaphorePermit, place: Place, signals: &Arc<Signals>) -> Self {
        let lease = random_id();
        let channel = Arc::new(TurnChannel::holding(permit));
        signals.watch_turn(lease, channel.to_server.clone());
        Self {
            lease,
            channel,
            signals: signals.clone(),
            place: Some(place).into(),
        }
    }

    /// Lets another turn start.
    pub fn release(&self) {
        *self.place.lock() = None;
        self.channel.release_slot();
    }

    /// `None` if the write that gave `task` did not start a turn with this slot's lease.
    pub fn into_turn(self, key: &TaskKey, task: &StoredTask) -> Option<StartedTurn> {
        task.head.turn_of(self.lease)?;
        Some(StartedTurn {
            key: key.clone(),
            slot: self,
            log: task.log.clone(),
            log_len: task.head.log_len,
            input_at: task.head.input_at,
            attempt: task.head.attempt(),
            is_new_context: false,
        })
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.signals.forget_turn(self.lease);
        self.channel.release_slot();
    }
}
