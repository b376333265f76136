//! The task lifecycle as pure functions: it uses no tokio, reads no clock and does no I/O.
//!
//! A task is a small [`Head`] and an append-only log of events. [`apply`] turns a head and a
//! [`Command`] into the next head and the events to append, and [`snapshot`] folds a log into the
//! `Task` that clients see.

mod accept;
mod artifacts;

pub mod check;
mod command;
pub mod compaction;
mod context;

mod exit_code;
mod family;
mod head;
#[cfg(test)]
mod lives;
pub mod log;
mod offer;

mod output;
pub mod page;
#[cfg(test)]
mod properties;
mod reason;
mod reply;
mod report;
mod retry;
#[cfg(test)]
mod retry_properties;
pub mod snapshot;
mod supersede;
mod transition;
mod update;
mod webhooks;

use std::sync::Arc;

pub use self::command::{ClientMessage, Command, Report};
pub use self::context::{ContextChange, ContextQueue, is_same_memo};
pub use self::exit_code::exit_sentence;
pub use self::family::{MAX_CHILDREN, PARENT_KEY, Parent};
pub use self::head::{Activity, Head, Outcome, Phase, Question, RunningTurn, Stop};
pub use self::offer::OFFER_TIME;
pub use self::output::{Ending, EndingKind, Output};
pub use self::retry::announced_attempt;
pub use self::transition::{Change, EndedBy, Rules, apply, finished_error};
pub use self::update::{Update, UpdateKind};
pub use self::webhooks::{Delivery, Webhook};
pub use crate::clock::{Micros, SECOND};
pub use crate::storage::{QueueEntry, Reason, Relative, RequestDetails, WebhookBody};

pub type TaskId = uuid::Uuid;

/// Whose a task is.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Owner {
    /// The name of the agent that works on it.
    pub agent: Arc<str>,
    /// Who sent it. Empty when the server has no authentication.
    pub caller: Arc<str>,
}

/// The only way to name a task to a store, so no lookup can cross from one owner to another.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TaskKey {
    pub owner: Owner,
    pub id: TaskId,
}

impl Owner {
    /// Where a reading of the agent's queue begins, before every caller's name.
    pub fn anyone_at(agent: Arc<str>) -> Self {
        let caller = Arc::default();
        Self { agent, caller }
    }

    /// The caller for a log line, which leaves it out on a server without authentication.
    pub fn named_caller(&self) -> Option<&str> {
        Some(&*self.caller).filter(|caller| !caller.is_empty())
    }

    /// The key of this owner's task `id`.
    pub fn key(&self, id: TaskId) -> TaskKey {
        TaskKey {
            owner: self.clone(),
            id,
        }
    }
}

/// The id as clients see it, without allocating.
fn id_text(id: TaskId) -> [u8; uuid::fmt::Hyphenated::LENGTH] {
    let mut text = [0; uuid::fmt::Hyphenated::LENGTH];
    id.hyphenated().encode_lower(&mut text);
    text
}
