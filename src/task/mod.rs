//! The task lifecycle as pure functions: it uses no tokio, reads no clock and does no I/O.
//!
//! A task is a small [`Head`] and an append-only log of events. [`apply()`] turns a head and a
//! [`Command`] into the next head and the events to append, and [`snapshot`] folds a log into the
//! `Task` that clients see.

// Each module uses only those below it.
mod apply;

mod accept;
pub mod check;
pub mod compaction;
mod report;

mod exit_code;
mod offer;
mod relay;
mod reply;
mod retry;
pub mod snapshot;
mod supersede;
mod update;
mod webhooks;

mod family;
mod transition;

pub mod artifacts;
mod context;

mod command;
mod head;
mod output;
mod reason;

pub mod log;

mod key;

#[cfg(test)]
mod lives;
#[cfg(test)]
mod properties;
#[cfg(test)]
mod retry_properties;

pub use self::apply::{Change, apply};
pub use self::command::{ClientMessage, Command, Delivery, NewWebhook, Parent, Report};
pub use self::context::{ContextChange, ContextQueue, is_same_memo};
pub use self::exit_code::exit_sentence;
pub use self::family::{MAX_CHILDREN, PARENT_KEY};
pub use self::head::{Activity, Head, Outcome, Phase, Question, RunningTurn, Stop, Webhook};
use self::key::id_text;
pub use self::key::{Owner, TaskId, TaskKey};
pub use self::offer::OFFER_TIME;
pub use self::output::{Ending, EndingKind, Output, Relay};
pub use self::retry::announced_attempt;
pub use self::transition::{EndedBy, Rules, finished_error};
pub use self::update::{Update, UpdateKind};
pub use crate::clock::{Micros, SECOND};
pub use crate::storage::{Asker, QueueEntry, Reason, Relative, RequestDetails, WebhookBody};
