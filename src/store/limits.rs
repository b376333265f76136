//! The bounds on what a store takes.

use crate::error::{ErrorKind, Result};
use crate::task::Micros;

/// Each field is the option of the same name.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    pub max_tasks: usize,
    pub max_tasks_per_caller: usize,
    pub max_task_bytes: u64,
    pub max_unfinished_bytes: u64,
    pub retain_bytes: u64,
    pub lease: Micros,
}

/// What unfinished tasks take up. Only the memory store counts bytes.
#[derive(Clone, Copy, Default)]
pub(super) struct Usage {
    pub tasks: usize,
    pub bytes: u64,
}

/// Each check takes everyone's usage and the caller's own, which is zero without authentication.
impl Limits {
    pub(super) fn admit_task(&self, all: Usage, own: Usage) -> Result<()> {
        if all.tasks >= self.max_tasks {
            return no_room(format!(
                "the server has {} unfinished tasks (--max-tasks)",
                all.tasks
            ));
        }
        if own.tasks >= self.max_tasks_per_caller {
            return no_room(format!(
                "you have {} unfinished tasks (--max-tasks-per-caller)",
                own.tasks
            ));
        }
        self.admit_bytes(all, own)
    }

    pub(super) fn admit_bytes(&self, all: Usage, own: Usage) -> Result<()> {
        if all.bytes >= self.max_unfinished_bytes {
            return no_room(format!(
                "unfinished tasks hold {} bytes (--max-unfinished-bytes)",
                all.bytes
            ));
        }
        if own.bytes > self.max_unfinished_bytes / 2 {
            return no_room(format!(
                "your unfinished tasks hold {} bytes (half of --max-unfinished-bytes)",
                own.bytes
            ));
        }
        Ok(())
    }
}

fn no_room(problem: String) -> Result<()> {
    Err(ErrorKind::Exhausted.error(format!(
        "{problem}; try again when some have ended, or cancel some"
    )))
}
