//! How a store wakes the engine. A wake-up carries no data: whoever wakes reads the store.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI64, AtomicU64};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, watch};

use crate::clock;
use crate::task::{Head, Micros, TaskKey};

/// Replicas exchange these as JSON.
#[derive(Clone, Serialize, Deserialize)]
pub enum Notice {
    /// The turn with this lease has been stopped or sent a message.
    Turn(u64),
    /// This agent has a task in its queue.
    Queued(String),
    /// Something is due at this time.
    Due(Micros),
}

impl Notice {
    /// Who needs to know that a task went from `before` to `after`.
    pub fn all(key: &TaskKey, before: Option<&Head>, after: &Head) -> [Option<Self>; 3] {
        let nothing = Head::default();
        let before = before.unwrap_or(&nothing);
        let turn = before.turn.as_ref().zip(after.turn.as_ref());
        let turn =
            turn.filter(|(old, new)| old.stop != new.stop || before.input_at != after.input_at);
        let queued = after.queued_at.is_some() && before.queued_at.is_none();
        let sooner = after
            .due_at()
            .filter(|due| before.due_at().is_none_or(|old| *due < old));
        [
            turn.map(|(_, turn)| Self::Turn(turn.lease)),
            queued.then(|| Self::Queued(key.owner.agent.to_string())),
            sooner.map(Self::Due),
        ]
    }
}

pub struct Signals {
    turns: Mutex<HashMap<u64, Arc<Notify>>>,
    backlogs: HashMap<Arc<str>, Backlog>,
    alarm: AtomicI64,
    alarm_moved: Notify,
    /// False while the store cannot be read or written.
    pub healthy: watch::Sender<bool>,
}

impl Signals {
    pub fn new(agents: impl Iterator<Item = Arc<str>>) -> Self {
        Self {
            turns: Mutex::default(),
            backlogs: agents.map(|agent| (agent, Backlog::default())).collect(),
            alarm: AtomicI64::new(0),
            alarm_moved: Notify::new(),
            healthy: watch::Sender::new(true),
        }
    }

    pub fn deliver(&self, notice: &Notice) {
        match notice {
            Notice::Turn(lease) => self
                .turns
                .lock()
                .get(lease)
                .into_iter()
                .for_each(|turn| turn.notify_one()),
            Notice::Queued(agent) => self
                .backlogs
                .get(agent.as_str())
                .into_iter()
                .for_each(Backlog::hint),
            Notice::Due(time) => self.set_alarm(*time),
        }
    }

    /// For when notices may have been lost.
    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    pub fn wake_all(&self) {
        self.wake_turns();
        self.backlogs.values().for_each(Backlog::hint);
        self.set_alarm(0);
    }

    pub fn watch_turn(&self, lease: u64, wake: Arc<Notify>) {
        self.turns.lock().insert(lease, wake);
    }

    pub fn forget_turn(&self, lease: u64) {
        self.turns.lock().remove(&lease);
    }

    pub fn wake_turns(&self) {
        self.turns
            .lock()
            .values()
            .for_each(|turn| turn.notify_one());
    }

    pub fn backlog(&self, agent: &str) -> &Backlog {
        &self.backlogs[agent]
    }

    /// Moves the alarm forward to `time`, unless it is already earlier.
    pub fn set_alarm(&self, time: Micros) {
        if self.alarm.fetch_min(time, SeqCst) > time {
            self.alarm_moved.notify_one();
        }
    }

    /// Sleeps until the alarm, and clears it.
    pub async fn alarm(&self) {
        loop {
            match self.alarm.load(SeqCst) {
                Micros::MAX => self.alarm_moved.notified().await,
                time if time <= clock::now() => return self.alarm.store(Micros::MAX, SeqCst),
                time => drop(
                    tokio::time::timeout(clock::until(time), self.alarm_moved.notified()).await,
                ),
            }
        }
    }
}

/// Whether an agent's queue may hold tasks. While it may, a new task must not take a free slot ahead of them.
#[derive(Default)]
pub struct Backlog {
    hints: AtomicU64,
    cleared: AtomicU64,
    hinted: Notify,
}

impl Backlog {
    pub fn hint(&self) {
        self.hints.fetch_add(1, SeqCst);
        self.hinted.notify_one();
    }

    pub fn is_clear(&self) -> bool {
        self.hints.load(SeqCst) == self.cleared.load(SeqCst)
    }

    /// Waits for a hint, and returns what to [`clear`](Self::clear) once the queue has been emptied.
    pub async fn wait(&self) -> u64 {
        while self.is_clear() {
            self.hinted.notified().await;
        }
        self.hints.load(SeqCst)
    }

    pub fn clear(&self, hints: u64) {
        self.cleared.store(hints, SeqCst);
    }
}
