//! Whether the database works, and for how long it has not.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::store::Signals;

/// A stream or a waiting call rides out a store that is away for this long.
pub const PATIENCE: Duration = Duration::from_secs(30);
/// An outage is over once the store has worked for this long. By then every running turn has reported.
const SETTLING: Duration = Duration::from_secs(2);

/// Keeps [`Signals::healthy`] true while the store is neither down nor full.
pub struct Health {
    signals: Arc<Signals>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The present outage, or the last one.
    outage: Option<Outage>,
    /// The disk has room only for endings and purges.
    is_full: bool,
}

#[derive(Clone, Copy)]
struct Outage {
    began: Instant,
    ended: Option<Instant>,
}

impl State {
    fn is_down(&self) -> bool {
        self.outage.is_some_and(|outage| outage.ended.is_none())
    }

    fn unsettled_outage(&self) -> Option<Outage> {
        self.outage
            .filter(|outage| outage.ended.is_none_or(|ended| ended.elapsed() < SETTLING))
    }
}

impl Health {
    pub fn new(signals: Arc<Signals>) -> Self {
        Self {
            signals,
            state: Mutex::default(),
        }
    }

    pub fn is_down(&self) -> bool {
        self.state.lock().is_down()
    }

    pub fn is_full(&self) -> bool {
        self.state.lock().is_full
    }

    /// Whether the store has been failing for longer than `time`, and may not have settled yet.
    pub fn has_failed_for(&self, time: Duration) -> bool {
        let outage = self.state.lock().unsettled_outage();
        outage.is_some_and(|outage| outage.ended.unwrap_or_else(Instant::now) - outage.began > time)
    }

    /// Whether calls must stop waiting for the store.
    pub fn is_past_patience(&self) -> bool {
        self.is_down() && self.has_failed_for(PATIENCE)
    }

    /// Logs the first failure of an outage.
    pub fn mark_down(&self, cause: &str) {
        let mut state = self.state.lock();
        if !state.is_down() {
            tracing::error!(cause, "the store is unavailable");
        }
        // A store that fails again at once was never really back.
        let began = state
            .unsettled_outage()
            .map_or_else(Instant::now, |outage| outage.began);
        state.outage = Some(Outage { began, ended: None });
        self.publish(&state);
    }

    pub fn mark_up(&self) {
        let mut state = self.state.lock();
        if let Some(outage) = &mut state.outage {
            tracing::info!("the store is back");
            outage.ended = Some(Instant::now());
        }
        self.publish(&state);
    }

    pub fn set_full(&self, is_full: bool) {
        let mut state = self.state.lock();
        match (state.is_full, is_full) {
            (false, true) => tracing::error!(
                "the store's disk is full, so it takes no new content; free some space, or shorten --retain"
            ),
            (true, false) => tracing::info!("the store's disk has room again"),
            _ => return,
        }
        state.is_full = is_full;
        self.publish(&state);
    }

    fn publish(&self, state: &State) {
        let is_healthy = !state.is_down() && !state.is_full;
        self.signals
            .healthy
            .send_if_modified(|healthy| std::mem::replace(healthy, is_healthy) != is_healthy);
    }
}
