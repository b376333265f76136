//! How a store wakes the engine. A wake-up says only where to look: whoever wakes reads the store.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI64, AtomicU64};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, broadcast, watch};

use super::random_id;
use crate::clock;
use crate::task::{Head, Micros, TaskId, TaskKey};

/// How many offers may wait to be heard of.
const MAX_UNHEARD: usize = 4096;

/// Says which part of the engine has something new to look at. Replicas exchange these as JSON.
#[derive(Clone, Serialize, Deserialize)]
pub enum Wakeup {
    /// The turn with this lease has been stopped or sent a message.
    Turn(u64),
    /// This agent has a task in its queue.
    Queued(String),
    /// Something is due at this time.
    Due(Micros),
    /// This server is offered this task.
    Offer(u64, TaskId),
    /// A [`Job`](super::Job) has been stored.
    Jobs,
    /// A client has news for its call with this key, and may have told another replica.
    Call(u64),
}

impl Wakeup {
    /// Who needs to know that a task went from `before` to `after`.
    pub fn for_change(key: &TaskKey, before: Option<&Head>, after: &Head) -> Vec<Self> {
        let mut wakeups = Vec::new();
        if let Some(before) = before
            && let (Some(old), Some(new)) = (before.turn(), after.turn())
            && (old.stop != new.stop || before.input_at != after.input_at)
        {
            wakeups.push(Self::Turn(new.lease));
        }
        if after.queued_since().is_some() && before.and_then(Head::queued_since).is_none() {
            wakeups.push(Self::Queued(key.owner.agent.to_string()));
        }
        if let Some(offer) = after.offer
            && before.is_none_or(|head| head.offer.is_none())
        {
            wakeups.push(Self::Offer(offer.server, key.id));
        }
        if let Some(due) = after.due_at()
            && before.and_then(Head::due_at).is_none_or(|old| due < old)
        {
            wakeups.push(Self::Due(due));
        }
        wakeups
    }
}

/// Where a store delivers its wake-ups, and where the engine waits for them.
pub struct Signals {
    /// This server's running turns, by lease.
    turns: Mutex<BTreeMap<u64, Arc<Notify>>>,
    /// This server's calls that listen for [`Wakeup::Call`].
    pub calls: Mutex<HashMap<u64, Arc<Notify>>>,
    /// By the agent's name.
    queues: Mutex<HashMap<Arc<str>, Arc<QueueSignal>>>,
    /// When the timers must next look at the store, or `Micros::MAX` for never.
    alarm: AtomicI64,
    alarm_moved: Notify,
    /// False while the store cannot be read or written.
    pub healthy: watch::Sender<bool>,
    /// Changes when there may be new jobs.
    pub jobs: watch::Sender<()>,
    /// Names this server as the one that had a context's last turn, for as long as it runs.
    pub server: u64,
    /// The tasks that are offered to this server. An offer that is missed runs out.
    pub offers: broadcast::Sender<TaskId>,
}

impl Signals {
    pub fn new() -> Self {
        Self {
            turns: Mutex::default(),
            calls: Mutex::default(),
            queues: Mutex::default(),
            alarm: AtomicI64::new(0),
            alarm_moved: Notify::new(),
            healthy: watch::Sender::new(true),
            jobs: watch::Sender::new(()),
            server: random_id(),
            offers: broadcast::Sender::new(MAX_UNHEARD),
        }
    }

    /// A wake-up for another replica's turn or agent does nothing.
    pub fn deliver(&self, wakeup: &Wakeup) {
        match wakeup {
            Wakeup::Turn(lease) => {
                if let Some(turn) = self.turns.lock().get(lease) {
                    turn.notify_one();
                }
            }
            Wakeup::Call(key) => _ = self.calls.lock().get(key).map(|call| call.notify_one()),
            Wakeup::Queued(agent) => {
                if let Some(queue_signal) = self.queues.lock().get(agent.as_str()) {
                    queue_signal.hint();
                }
            }
            Wakeup::Due(time) => self.set_alarm(*time),
            Wakeup::Jobs => self.jobs.send_replace(()),
            Wakeup::Offer(server, task) => {
                if *server == self.server {
                    // No one listens until the engine has started.
                    let _ = self.offers.send(*task);
                }
            }
        }
    }

    /// For when wake-ups may have been lost.
    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    pub fn wake_all(&self) {
        self.wake_turns();
        for queue_signal in self.queues.lock().values() {
            queue_signal.hint();
        }
        self.set_alarm(0);
        self.jobs.send_replace(());
    }

    pub fn watch_turn(&self, lease: u64, wake: Arc<Notify>) {
        self.turns.lock().insert(lease, wake);
    }

    pub fn forget_turn(&self, lease: u64) {
        self.turns.lock().remove(&lease);
    }

    pub fn wake_turns(&self) {
        for turn in self.turns.lock().values() {
            turn.notify_one();
        }
    }

    pub fn watch_queue(&self, agent: &Arc<str>) -> Arc<QueueSignal> {
        self.queues.lock().entry(agent.clone()).or_default().clone()
    }

    /// Moves the alarm forward to `time`, unless it is already earlier.
    pub fn set_alarm(&self, time: Micros) {
        if self.alarm.fetch_min(time, SeqCst) > time {
            self.alarm_moved.notify_one();
        }
    }

    /// Sleeps until the alarm, and clears it.
    pub async fn wait_for_alarm(&self) {
        loop {
            let time = self.alarm.load(SeqCst);
            if time <= clock::now() {
                self.alarm.store(Micros::MAX, SeqCst);
                return;
            }
            tokio::select! {
                () = self.alarm_moved.notified() => {}
                () = tokio::time::sleep(clock::until(time)), if time < Micros::MAX => {}
            }
        }
    }
}

/// Whether an agent's queue may hold tasks. While it may, a new task must not take a free slot
/// ahead of them.
#[derive(Default)]
pub struct QueueSignal {
    /// Counts the times that a task may have been queued.
    hints: AtomicU64,
    /// What `hints` was when the queue was last found empty.
    cleared: AtomicU64,
    hinted: Notify,
}

impl QueueSignal {
    pub fn hint(&self) {
        self.hints.fetch_add(1, SeqCst);
        self.hinted.notify_waiters();
    }

    pub fn is_clear(&self) -> bool {
        self.hints.load(SeqCst) == self.cleared.load(SeqCst)
    }

    /// Waits for a hint, and returns what to [`clear`](Self::clear) once the queue has been emptied.
    pub async fn wait(&self) -> u64 {
        loop {
            let hinted = self.hinted.notified();
            if !self.is_clear() {
                return self.hints.load(SeqCst);
            }
            hinted.await;
        }
    }

    pub fn clear(&self, hints: u64) {
        self.cleared.store(hints, SeqCst);
    }
}
