//! How a cancel, or the reply to a form, reaches the call that it is about.
//!
//! In the old revisions each of those is a request of its own, which may arrive at any replica. So a call listens
//! under a key that both sides can work out, and the news travels as a [`Wakeup::Call`].

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::engine::Engine;
use crate::error::Result;
use crate::store::{Signals, Wakeup};

/// For how long after its result a call's cancel may still be on its way.
const LATE_CANCEL: Duration = Duration::from_secs(5);
const MAX_ENDED: usize = 256;

/// The keys of the latest calls that had no session, and when they ended.
static ENDED: Mutex<VecDeque<(u64, Instant)>> = Mutex::new(VecDeque::new());

/// Hears the news for one key, for as long as it lives. Listeners with the same key share their `Notify`.
pub struct Listener {
    signals: Arc<Signals>,
    key: u64,
    notify: Arc<Notify>,
}

impl Listener {
    pub fn new(engine: &Engine, key: u64) -> Self {
        let signals = engine.signals.clone();
        let notify = signals.calls.lock().entry(key).or_default().clone();
        Self {
            signals,
            key,
            notify,
        }
    }

    /// News for a key that several calls have could be meant for any of them, so none takes it.
    pub async fn heard(&self) {
        loop {
            self.notify.notified().await;
            if self.is_alone() {
                return;
            }
        }
    }

    /// Notes that a call with no session has ended, so that its late cancel is not taken for another client's.
    pub fn expect_late_cancel(&self) {
        let mut ended = ENDED.lock();
        if ended.len() == MAX_ENDED {
            ended.pop_front();
        }
        ended.push_back((self.key, Instant::now()));
    }

    /// The table holds one reference, and each listener another.
    fn is_alone(&self) -> bool {
        Arc::strong_count(&self.notify) == 2
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let mut calls = self.signals.calls.lock();
        if self.is_alone() {
            calls.remove(&self.key);
        }
        // The reference must go under the lock, or two listeners that leave together would each count the other.
        self.notify = Arc::default();
    }
}

pub async fn tell(engine: &Engine, key: u64) -> Result<()> {
    if is_heard_here(engine, key) {
        engine.signals.deliver(&Wakeup::Call(key));
        return Ok(());
    }
    engine.store.tell_replicas(Wakeup::Call(key)).await
}

/// False only if it is certain that no call listens for `key`.
pub fn may_be_heard(engine: &Engine, key: u64) -> bool {
    engine.has_replicas() || is_heard_here(engine, key)
}

/// Clients with no session cannot be told apart, so their keys collide. This is whether a cancel for `key` may be
/// meant for a call that this server does not have open: one on another replica, or one that has just ended.
pub fn may_be_for_another(engine: &Engine, key: u64) -> bool {
    let ended = ENDED.lock();
    let recent = || ended.iter().filter(|(_, at)| at.elapsed() < LATE_CANCEL);
    let has_forgotten_some = recent().count() == MAX_ENDED;
    engine.has_replicas() || has_forgotten_some || recent().any(|(other, _)| *other == key)
}

fn is_heard_here(engine: &Engine, key: u64) -> bool {
    engine.signals.calls.lock().contains_key(&key)
}
