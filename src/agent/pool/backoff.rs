//! Starts processes ever more slowly while they keep failing.

use std::time::Duration;

use tokio::time::Instant;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Backoff {
    /// How many pauses there have been.
    pub pauses: u64,
    last_pause: Duration,
    until: Option<Instant>,
}

impl Backoff {
    /// Processes that fail together count as one: only a process that started after the last pause brings another.
    pub fn note_failure(&mut self, pauses_before_its_start: u64) {
        if pauses_before_its_start == self.pauses {
            self.pauses += 1;
            self.last_pause = (self.last_pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
            self.until = Some(Instant::now() + self.last_pause);
        }
    }

    pub fn reset(&mut self) {
        self.last_pause = Duration::ZERO;
    }

    /// `None` if a process may start now.
    pub fn paused_until(&self) -> Option<Instant> {
        self.until.filter(|time| *time > Instant::now())
    }
}
