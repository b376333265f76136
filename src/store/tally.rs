//! How a task counts in the listings and toward the limits.

use prost::Message as _;

use crate::pb::TaskState;
use crate::task::{Head, Micros};

/// How a task counted before a write, and how it counts after it.
#[derive(Clone, Copy)]
pub struct TallyChange {
    /// `None` for a new task.
    pub before: Option<Tally>,
    pub after: Tally,
}

/// What a task adds to the listings and to the counts.
#[derive(Clone, Copy, PartialEq)]
pub struct Tally {
    /// See [`Head::listed_state`].
    pub state: Option<TaskState>,
    pub status_at: Micros,
    /// Its size with its webhooks', until it has ended.
    pub unfinished_bytes: Option<u64>,
}

impl Tally {
    pub fn of(head: &Head) -> Self {
        let webhooks = head
            .webhooks
            .iter()
            .map(|one| one.config.encoded_len() as u64);
        Self {
            state: head.listed_state(),
            status_at: head.status_at,
            unfinished_bytes: (!head.is_finished()).then(|| head.size() + webhooks.sum::<u64>()),
        }
    }
}
