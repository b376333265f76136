//! Where tasks live. Every store has one write path: a pure transition, then the commit, then a
//! wake-up for whoever needs to know.

// Each module uses only those below it.
mod open;

#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub mod sql;

pub mod memory;

mod ledger;
mod plan;

mod interface;
mod limits;

mod jobs;
pub mod page;
mod receipt;
mod signals;
pub mod skeleton;
mod tally;
pub mod timeline;

mod context;
mod replica;
mod weak_bytes;

#[cfg(test)]
mod contract;

pub use self::context::ContextKey;
use self::interface::take_turns;
pub use self::interface::{
    Committed, Log, READ_AHEAD_BYTES, ResultHold, Store, StoredTask, TaskCounts, Timer, Write,
};
pub use self::jobs::{Job, JobKind};
pub use self::limits::Limits;
pub use self::open::{
    AnyStore, Location, OpenError, check_postgres_url, open, postgres_secret_files,
};
use self::page::{LISTED_STATES, listed_states};
pub use self::receipt::Receipt;
pub use self::replica::{REPLICA, random_id};
pub use self::signals::{QueueSignal, Signals, Wakeup};
