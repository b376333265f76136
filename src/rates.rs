//! `--rate`: how many tasks one caller may start on this server in a time.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::error::{ErrorKind, Result};

/// The most callers and tasks that the rates remember together, at 16 bytes a task.
const MAX_REMEMBERED: usize = 1 << 20;
/// What a caller's entry weighs, in tasks.
const CALLER_WEIGHT: usize = 16;
const PRUNE_PAUSE: Duration = Duration::from_secs(1);

/// The value of `--rate`.
#[derive(Clone, Debug, PartialEq)]
pub struct Rate {
    pub tasks: usize,
    pub window: Duration,
    /// The agent that has set it for itself. Without one it is the server's, and agents share its count.
    pub agent: Option<Arc<str>>,
}

impl Rate {
    pub const MAX_TASKS: usize = 100_000;
    pub const MAX_WINDOW: Duration = Duration::from_secs(366 * 24 * 3600);
}

/// When each caller has started its recent tasks. A reload resets no count, even if it changes the rate.
#[derive(Default)]
pub struct Rates(Mutex<Recent>);

#[derive(Default)]
struct Recent {
    counts: HashMap<CountKey, Count>,
    /// No less than what `counts` holds.
    weight: usize,
    pruned_at: Option<Instant>,
}

#[derive(PartialEq, Eq, Hash)]
struct CountKey {
    caller: Arc<str>,
    agent: Option<Arc<str>>,
}

#[derive(Default)]
struct Count {
    starts: VecDeque<Instant>,
    window: Duration,
}

impl CountKey {
    fn new(caller: &Arc<str>, rate: &Rate) -> Self {
        let (caller, agent) = (caller.clone(), rate.agent.clone());
        Self { caller, agent }
    }
}

impl Count {
    fn forget_old(&mut self, now: Instant) {
        let is_old = |start: &Instant| *start + self.window <= now;
        self.starts.drain(..self.starts.partition_point(is_old));
    }
}

impl Rates {
    /// Counts a new task.
    pub fn charge(&self, caller: &Arc<str>, rate: &Rate) -> Result<()> {
        let (recent, now) = (&mut *self.0.lock(), Instant::now());
        if recent.weight >= MAX_REMEMBERED && !recent.prune(now) {
            return Err(ErrorKind::Exhausted.error(
                "the server has had too many tasks lately to count more (--rate); try again",
            ));
        }
        let count = recent.counts.entry(CountKey::new(caller, rate));
        let count = count.or_insert_with(|| {
            recent.weight += CALLER_WEIGHT;
            Count::default()
        });
        count.window = rate.window;
        count.forget_old(now);
        if let Some(in_the_way) = count.starts.len().checked_sub(rate.tasks) {
            let wait = count.starts[in_the_way] + rate.window - now;
            let wait = Duration::from_secs(wait.as_secs() + 1);
            let [window, after] = [rate.window, wait].map(humantime::format_duration);
            let problem = format!(
                "a caller may start {} tasks in {window} (--rate); try again in {after}",
                rate.tasks
            );
            return Err(ErrorKind::Exhausted.error(problem).retry_after(wait));
        }
        count.starts.push_back(now);
        recent.weight += 1;
        Ok(())
    }

    /// For a message that was charged, and then made no task.
    pub fn refund(&self, caller: &Arc<str>, rate: &Rate) {
        if let Some(count) = self.0.lock().counts.get_mut(&CountKey::new(caller, rate)) {
            count.starts.pop_back();
        }
    }
}

impl Recent {
    /// Returns whether there is room now.
    fn prune(&mut self, now: Instant) -> bool {
        if self.pruned_at.is_none_or(|time| now - time >= PRUNE_PAUSE) {
            self.pruned_at = Some(now);
            self.counts.retain(|_, count| {
                count.forget_old(now);
                count.starts.shrink_to_fit();
                !count.starts.is_empty()
            });
            let weight = |count: &Count| CALLER_WEIGHT + count.starts.len();
            self.weight = self.counts.values().map(weight).sum();
        }
        self.weight < MAX_REMEMBERED
    }
}
