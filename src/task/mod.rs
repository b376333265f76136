//! The task lifecycle as pure functions: no tokio, clock or I/O.
//!
//! A task is a small [`Head`] and an append-only log of events. [`apply`] turns a head and a [`Command`] into
//! the next head and the events to append, and [`snapshot`] folds a log into the `Task` that clients see.

pub mod check;
mod command;
mod head;
mod hooks;
pub mod log;
pub mod page;
#[cfg(test)]
mod properties;
mod report;
pub mod snapshot;
mod transition;

use std::sync::Arc;

pub use command::{Command, Ending, EndingKind, Input, Output, Report, Send};
pub use head::{Head, Reason, Webhook};
pub use hooks::Delivery;
pub use transition::{Change, EndedBy, Rules, apply, finished_error};

pub type TaskId = uuid::Uuid;

/// Microseconds: since the Unix epoch for a time, or else a length of time.
pub type Micros = i64;

pub const SECOND: Micros = 1_000_000;

/// Whose a task is. The caller is empty when there is no authentication.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Owner {
    pub agent: Arc<str>,
    pub caller: Arc<str>,
}

/// The only way to name a task to a store, so no lookup can cross from one owner to another.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TaskKey {
    pub owner: Owner,
    pub id: TaskId,
}

/// Calls `use_text` with the id as clients see it, without allocating.
fn with_text<T>(id: TaskId, use_text: impl FnOnce(&str) -> T) -> T {
    use_text(id.hyphenated().encode_lower(&mut TaskId::encode_buffer()))
}
