//! Agents that are other programs.

mod affinity;
mod child;
mod conversation;
mod files;
mod lines;
mod os;
mod per_turn;
mod pipes;
mod protocol;
mod text;
mod worker;
mod workers;
#[cfg(test)]
mod workers_tests;

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

pub use self::per_turn::PerTurn;
pub use self::text::Text;
pub use self::workers::{PoolSize, Workers};

/// The id of the artifact that holds stdout in `text` mode.
const STDOUT_ARTIFACT: &str = "output";

/// A command to run, with no shell in between.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Program {
    /// Resolved at start-up.
    pub path: PathBuf,
    pub args: Vec<OsString>,
    /// `None` keeps the server's.
    pub directory: Option<PathBuf>,
    /// The exit codes that mean `COMPLETED`.
    pub ok_exit: Vec<i32>,
    pub may_reply: bool,
    pub cancel_grace: Duration,
    pub max_task_bytes: usize,
}
