//! Decides when a listing has every task that existed at its start.
//!
//! Pages are in the order of the tasks' last change. So a task that changes before its page is read moves to the
//! front, which has been read already. To find such tasks, further passes read the front again.

use std::time::{Duration, SystemTime};

use super::failure::{Failure, Result};

/// A listing that has not caught up after this many passes fails.
const MAX_PASSES: usize = 8;
/// A change may be stamped this much earlier than one that was listed before it, by a slow commit or another clock.
const STAMP_SLACK: Duration = Duration::from_secs(5);

/// The first page of a pass. The server reads a page at one moment, so no task can slip out of it.
pub struct Front {
    pub newest_change: Option<SystemTime>,
    pub oldest_change: Option<SystemTime>,
    pub is_only_page: bool,
}

#[derive(Default)]
pub struct Passes {
    count: usize,
    /// The newest change when this pass began, and when the one before it did.
    began: Option<SystemTime>,
    previous_began: Option<SystemTime>,
    /// Whether this pass's front holds all that the earlier passes may have missed.
    has_caught_up: bool,
}

impl Passes {
    pub fn begin(&mut self, front: &Front) {
        self.count += 1;
        self.previous_began = std::mem::replace(&mut self.began, front.newest_change);
        let is_at_rest = self.began == self.previous_began;
        let reaches_back = front.oldest_change < self.previous_began;
        self.has_caught_up =
            front.is_only_page || (self.is_repeat() && (is_at_rest || reaches_back));
    }

    pub fn is_repeat(&self) -> bool {
        self.count > 1
    }

    /// A later pass needs only what has changed since the one before it began.
    pub fn oldest_needed(&self) -> Option<SystemTime> {
        self.previous_began?.checked_sub(STAMP_SLACK)
    }

    /// Asked at the end of a pass.
    pub fn needs_another(&self) -> Result<bool> {
        if !self.has_caught_up && self.count >= MAX_PASSES {
            return Err(Failure::Call(
                "tasks change faster than they can be listed, so some may be missing; \
                 try again, or narrow the listing with --state or --context"
                    .to_owned(),
            ));
        }
        Ok(!self.has_caught_up)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Makes a pass whose front has the changes between these seconds, with more pages after it.
    fn pass(passes: &mut Passes, oldest: u64, newest: u64) -> Option<bool> {
        let at = |seconds| Some(SystemTime::UNIX_EPOCH + Duration::from_secs(seconds));
        passes.begin(&Front {
            newest_change: at(newest),
            oldest_change: at(oldest),
            is_only_page: false,
        });
        passes.needs_another().ok()
    }

    #[test]
    fn a_listing_ends_once_one_page_holds_all_that_changed() {
        for (oldest, newest) in [(19, 30), (20, 20)] {
            let mut passes = Passes::default();
            assert_eq!(pass(&mut passes, 1, 10), Some(true));
            assert_eq!(pass(&mut passes, 11, 20), Some(true));
            assert_eq!(pass(&mut passes, oldest, newest), Some(false));
        }
    }

    #[test]
    fn a_listing_that_never_catches_up_fails() {
        let mut passes = Passes::default();
        for number in 1..MAX_PASSES as u64 {
            assert_eq!(pass(&mut passes, number * 10, number * 10 + 9), Some(true));
        }
        assert_eq!(pass(&mut passes, 1000, 1009), None);
    }
}
