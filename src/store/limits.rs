//! The bounds on what a store takes.

use super::tally::TallyChange;
use crate::budget::share_of;
use crate::error::{ErrorKind, Result};
use crate::task::{Command, Ending, Head, Micros, Output, Reason, Report};

/// However many tasks there are, each may hold this much.
const SMALLEST_SHARE: u64 = 64 << 10;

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
pub struct Usage {
    pub tasks: usize,
    pub bytes: u64,
}

impl Usage {
    pub(super) fn update(&mut self, TallyChange { before, after }: TallyChange) {
        if let Some(bytes) = before.and_then(|tally| tally.unfinished_bytes) {
            (self.tasks, self.bytes) = (self.tasks - 1, self.bytes - bytes);
        }
        if let Some(bytes) = after.unfinished_bytes {
            (self.tasks, self.bytes) = (self.tasks + 1, self.bytes + bytes);
        }
    }
}

/// Everyone's usage and one caller's, which is zero without authentication. These are stored counts and no permits,
/// but the caller's share follows the same rule.
#[derive(Clone, Copy)]
pub(super) struct Load<'a> {
    pub caller: &'a str,
    pub all: Usage,
    pub own: Usage,
}

impl Limits {
    /// What the memory store keeps only for slow readers of running tasks.
    pub(super) fn kept_for_readers(&self) -> u64 {
        (self.retain_bytes / 4).max(self.max_task_bytes.saturating_mul(2))
    }

    /// The bound on the logs of finished tasks that only their readers hold. A call that waits for a task's end needs
    /// no log while the task is retained. So this grows only if `--retain-bytes` has no room for two of the largest.
    pub(super) fn kept_in_detached_logs(&self) -> u64 {
        let two_tasks = self.max_task_bytes.saturating_mul(2);
        (self.retain_bytes / 4).max(two_tasks.saturating_sub(self.retain_bytes))
    }

    pub(super) fn admit_task(&self, load: Load<'_>) -> Result<()> {
        let Load { all, own, .. } = load;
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
        self.admit_bytes(load)
    }

    /// What to apply in place of a report that finds the memory store, or its caller's half, full. Its task fails, unless it is small.
    ///
    /// Making the agent wait would not do: if every running task waited, none would ever make room.
    pub(super) fn refuse_output(
        &self,
        load: Load<'_>,
        head: Option<&Head>,
        command: &Command,
    ) -> Option<Command> {
        let (Some(head), Command::Report(report)) = (head, command) else {
            return None;
        };
        let problem = self.lack_of_bytes(load)?;
        // Together the small tasks can add a quarter to the bound.
        let share =
            (self.max_unfinished_bytes / 4 / load.all.tasks.max(1) as u64).max(SMALLEST_SHARE);
        let added: usize = report.outputs.iter().map(Output::size).sum();
        let ends_task =
            matches!(report.outputs.last(), Some(Output::End(ending)) if !ending.interrupts());
        if added == 0 || ends_task || head.size() + added as u64 <= share {
            return None;
        }
        let explanation = format!(
            "The rest of this task was cut, because {problem}. Send it again later, with a new messageId."
        );
        Some(with_outputs(report, without_content(report, explanation)))
    }

    pub(super) fn admit_bytes(&self, load: Load<'_>) -> Result<()> {
        self.lack_of_bytes(load).map_or(Ok(()), no_room)
    }

    fn lack_of_bytes(&self, Load { caller, all, own }: Load<'_>) -> Option<String> {
        if all.bytes >= self.max_unfinished_bytes {
            Some(format!(
                "unfinished tasks, and purged ones that are still in use, hold {} bytes (--max-unfinished-bytes)",
                all.bytes
            ))
        } else if own.bytes as usize > share_of(self.max_unfinished_bytes as usize, caller) {
            Some(format!(
                "your unfinished tasks, and purged ones that are still in use, hold {} bytes (half of --max-unfinished-bytes)",
                own.bytes
            ))
        } else {
            None
        }
    }
}

/// The same report, with other outputs.
pub(super) fn with_outputs(report: &Report, outputs: Vec<Output>) -> Command {
    Command::Report(Report {
        outputs,
        known_memo: report.known_memo.clone(),
        ..*report
    })
}

/// Outputs that take no room and fail the task, and still do to its turn what those of `report` would.
pub(super) fn without_content(report: &Report, explanation: String) -> Vec<Output> {
    let mut kept = vec![Output::Fault(Reason::Limit, explanation)];
    for output in &report.outputs {
        match output {
            // The fault has decided how the task ends.
            Output::End(_) => kept.push(Output::End(Ending::canceled())),
            _ if output.size() == 0 => kept.push(output.clone()),
            _ => {}
        }
    }
    kept
}

fn no_room(problem: String) -> Result<()> {
    Err(ErrorKind::Exhausted.error(format!(
        "{problem}; try again when some have ended, or cancel some"
    )))
}
