//! A child process in a process group of its own. Whoever owns it ends the whole group.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitStatus, Stdio};
use std::sync::LazyLock;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group, test_kill_process_group};
use tokio::io::AsyncReadExt;
use tokio::process::{ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::time::{Instant, sleep};

use super::Program;
use crate::agent::Turn;
use crate::task::{Ending, Reason};

/// `EX_NOPERM` in sysexits.h.
const REJECTED_EXIT: i32 = 77;
const STDERR_TAIL_BYTES: usize = 4096;
/// How long pipes may stay open after their process has exited: a child of its own may hold them.
pub const PIPE_LINGER: Duration = Duration::from_millis(100);

/// The server's own settings, which may hold secrets.
static HIDDEN_VARIABLES: LazyLock<Vec<OsString>> = LazyLock::new(|| {
    std::env::vars_os()
        .map(|(name, _)| name)
        .filter(|name| name.as_encoded_bytes().starts_with(b"A2AD_"))
        .collect()
});

pub struct Child {
    process: tokio::process::Child,
    /// `None` once the group is known to be gone: its number may then be reused.
    group: Option<Pid>,
}

pub struct Pipes {
    pub stdin: ChildStdin,
    pub stdout: ChildStdout,
    pub stderr: ChildStderr,
}

impl Program {
    /// With no `pre_exec` and a resolved path, std uses `posix_spawn`, whose cost does not grow with the table.
    pub(super) fn command(&self) -> Command {
        let mut command = Command::new(&self.path);
        command.args(&self.args).process_group(0);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        for name in HIDDEN_VARIABLES.iter() {
            command.env_remove(name);
        }
        if let Some(directory) = &self.directory {
            command.current_dir(directory);
        }
        command
    }

    pub(super) fn command_for(&self, turn: &Turn) -> Command {
        let mut command = self.command();
        command.env("A2A_TASK_ID", &turn.message().task_id);
        command.env("A2A_CONTEXT_ID", &turn.message().context_id);
        command.env("A2A_CALLER", turn.caller());
        command.envs(turn.traceparent().map(|value| ("TRACEPARENT", value)));
        command
    }

    /// What an exit with no final status means.
    pub(super) fn ending_for(&self, status: Option<ExitStatus>, stderr: &Tail) -> Ending {
        match status.and_then(|status| status.code()) {
            Some(code) if self.ok_exit.contains(&code) => Ending::completed(),
            Some(REJECTED_EXIT) if stderr.text().is_empty() => {
                Ending::rejected("The agent declined the task.")
            }
            Some(REJECTED_EXIT) => Ending::rejected(stderr.text()),
            _ => death(status, stderr),
        }
    }
}

/// The ending for a process that exited when it should not have.
pub fn death(status: Option<ExitStatus>, stderr: &Tail) -> Ending {
    let (reason, sentence) = match status.map(|status| (status.code(), status.signal())) {
        Some((Some(code), _)) => (Reason::Exit, format!("The agent exited with code {code}.")),
        Some((_, Some(signal))) => (Reason::Crash, format!("The agent was killed by signal {signal}.")),
        _ => (Reason::Crash, Reason::Crash.sentence().to_owned()),
    };
    Ending::fault(reason, format!("{sentence}\n{}", stderr.text()).trim_end())
}

pub fn spawn_failure(error: &std::io::Error) -> Ending {
    Ending::fault(Reason::Spawn, format!("The agent could not be started: {error}."))
}

impl Child {
    pub fn spawn(mut command: Command) -> std::io::Result<(Self, Pipes)> {
        let mut process = command.spawn()?;
        let group = process.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        let pipes = (process.stdin.take(), process.stdout.take(), process.stderr.take());
        let child = Self { process, group };
        match pipes {
            (Some(stdin), Some(stdout), Some(stderr)) => Ok((child, Pipes { stdin, stdout, stderr })),
            _ => Err(std::io::Error::other("its pipes are missing")),
        }
    }

    pub fn id(&self) -> i32 {
        Pid::as_raw(self.group)
    }

    /// Resolves when the first process has exited, and at once from then on.
    pub async fn exited(&mut self) -> Option<ExitStatus> {
        self.process.wait().await.ok()
    }

    pub fn terminate(&self) {
        self.signal(Signal::TERM);
    }

    fn signal(&self, signal: Signal) -> bool {
        self.group.is_some_and(|group| kill_process_group(group, signal).is_ok())
    }

    /// Kills what is left of the group, and waits until it is gone.
    pub async fn kill(&mut self) -> Option<ExitStatus> {
        let had_members = self.signal(Signal::KILL);
        // The first process may have moved to another group.
        let _ = self.process.start_kill();
        let status = self.exited().await;
        // Init reaps the others, and may never do so. They run no more code either way.
        let give_up = Instant::now() + PIPE_LINGER;
        while had_members
            && self.group.is_some_and(|group| test_kill_process_group(group).is_ok())
            && Instant::now() < give_up
        {
            sleep(Duration::from_millis(2)).await;
        }
        self.group = None;
        status
    }
}

impl Drop for Child {
    /// tokio reaps the first process in the background.
    fn drop(&mut self) {
        self.signal(Signal::KILL);
    }
}

/// The end of what a process wrote to stderr.
#[derive(Default)]
pub struct Tail(Vec<u8>);

impl Tail {
    /// Reads to the end, and passes each piece to `log`.
    pub async fn collect(&mut self, mut stderr: ChildStderr, log: impl Fn(&str)) {
        let mut piece = Vec::with_capacity(STDERR_TAIL_BYTES);
        while stderr.read_buf(&mut piece).await.is_ok_and(|count| count > 0) {
            String::from_utf8_lossy(&piece).lines().filter(|line| !line.is_empty()).for_each(&log);
            self.0.append(&mut piece);
            self.0.drain(..self.0.len().saturating_sub(STDERR_TAIL_BYTES));
        }
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.0).trim_start_matches(char::REPLACEMENT_CHARACTER).trim_end().to_owned()
    }
}

/// A pipe that ends when its process group has been killed, even if a process outside the group still holds it.
pub async fn read_until_killed(
    stdout: &mut ChildStdout,
    buffer: &mut Vec<u8>,
    killed: &tokio_util::sync::CancellationToken,
) -> bool {
    let quiet_after_kill = async {
        killed.cancelled().await;
        sleep(PIPE_LINGER).await;
    };
    tokio::select! {
        biased;
        read = stdout.read_buf(buffer) => read.is_ok_and(|count| count > 0),
        () = quiet_after_kill => false,
    }
}
