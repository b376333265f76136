//! Agents that are other programs.

mod child;
mod conversation;
mod files;
mod lines;
mod per_turn;
mod pipes;
mod protocol;
mod text;
mod worker;
mod workers;

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

pub use self::per_turn::PerTurn;
pub use self::text::Text;
pub use self::workers::{PoolSize, Workers};

/// A command to run, with no shell in between.
#[derive(Clone)]
pub struct Program {
    /// Resolved at start-up.
    pub path: PathBuf,
    pub args: Vec<OsString>,
    /// `None` keeps the server's.
    pub directory: Option<PathBuf>,
    pub ok_exit: Vec<i32>,
    pub may_reply: bool,
    pub cancel_grace: Duration,
    pub max_task_bytes: usize,
}
