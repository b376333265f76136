//! A child process in a process group of its own. Whoever owns it ends the whole group.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitStatus, Stdio};
use std::sync::LazyLock;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group, test_kill_process_group};
use tokio::process::Command;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::Program;
use super::pipes::{Reader, Stdin, Stdout};
use crate::agent::Turn;
use crate::task::{Ending, Reason};

/// `EX_NOPERM` in sysexits.h.
const REJECTED_EXIT: i32 = 77;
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
    killed: CancellationToken,
    /// For stdout and stderr.
    closed: [CancellationToken; 2],
    stderr: JoinHandle<String>,
}

/// How a process ended.
pub struct Exit {
    pub status: Option<ExitStatus>,
    stderr_tail: String,
}

impl Program {
    /// With no `pre_exec` and a resolved path, std uses `posix_spawn`, whose cost does not grow with the table.
    pub(super) fn command(&self) -> Command {
        let mut command = Command::new(&self.path);
        command.args(&self.args).process_group(0);
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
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
    pub(super) fn ending_for(&self, exit: &Exit) -> Ending {
        match (exit.code(), exit.stderr_tail.as_str()) {
            (Some(code), _) if self.ok_exit.contains(&code) => Ending::completed(),
            (Some(REJECTED_EXIT), "") => Ending::rejected("The agent declined the task."),
            (Some(REJECTED_EXIT), stderr) => Ending::rejected(stderr),
            _ => exit.failure(),
        }
    }
}

impl Exit {
    /// `None` if a signal ended the process.
    pub fn code(&self) -> Option<i32> {
        self.status?.code()
    }

    /// The ending for a process that exited when it should not have.
    pub fn failure(&self) -> Ending {
        let (reason, sentence) = match (self.code(), self.status.and_then(|status| status.signal()))
        {
            (Some(code), _) => (Reason::Exit, format!("The agent exited with code {code}.")),
            (_, Some(signal)) => (
                Reason::Crash,
                format!("The agent was killed by signal {signal}."),
            ),
            _ => (Reason::Crash, Reason::Crash.sentence().to_owned()),
        };
        self.explain(reason, &sentence)
    }

    /// A failure that ends with the tail of stderr.
    pub fn explain(&self, reason: Reason, sentence: &str) -> Ending {
        Ending::fault(
            reason,
            format!("{sentence}\n{}", self.stderr_tail).trim_end(),
        )
    }
}

pub fn spawn_failure(error: &std::io::Error) -> Ending {
    Ending::fault(
        Reason::Spawn,
        format!("The agent could not be started: {error}."),
    )
}

impl Child {
    /// `log` gets the process's id and each line of its stderr.
    pub fn spawn(
        mut command: Command,
        log: impl Fn(i32, &str) + Send + Sync + 'static,
    ) -> std::io::Result<(Self, Stdin, Stdout)> {
        let mut process = command.spawn()?;
        let group = process
            .id()
            .and_then(|id| Pid::from_raw(id.try_into().ok()?));
        let (Some(stdin), Some(stdout), Some(stderr)) = (
            process.stdin.take(),
            process.stdout.take(),
            process.stderr.take(),
        ) else {
            unreachable!("`Program::command` asks for all three pipes");
        };
        let (killed, closed) = (
            CancellationToken::new(),
            [(); 2].map(|()| CancellationToken::new()),
        );
        let stdin = Stdin {
            pipe: stdin,
            killed: killed.clone(),
        };
        let (stdout, stderr) = (
            Reader::new(stdout, &killed, &closed[0]),
            Reader::new(stderr, &killed, &closed[1]),
        );
        let stderr = tokio::spawn(stderr.tail(move |line| log(Pid::as_raw(group), line)));
        Ok((
            Self {
                process,
                group,
                killed,
                closed,
                stderr,
            },
            stdin,
            stdout,
        ))
    }

    pub fn id(&self) -> i32 {
        Pid::as_raw(self.group)
    }

    /// Is cancelled once nothing in the group runs any more.
    pub fn killed(&self) -> CancellationToken {
        self.killed.clone()
    }

    /// Resolves when the first process has exited, and at once from then on.
    pub async fn exited(&mut self) {
        let _ = self.process.wait().await;
    }

    /// Gives the children of a process that has exited a moment to finish writing.
    pub async fn linger(&self) {
        let _ = timeout(PIPE_LINGER, self.pipes_closed()).await;
    }

    /// Sends SIGTERM, and waits for the group to stop. A shell dies at once, while its children may still be
    /// writing their partial result; they show by holding stdout or stderr.
    pub async fn terminate(&mut self) {
        self.signal(Signal::TERM);
        self.exited().await;
        self.pipes_closed().await;
    }

    async fn pipes_closed(&self) {
        for closed in &self.closed {
            closed.cancelled().await;
        }
    }

    fn signal(&self, signal: Signal) -> bool {
        self.group
            .is_some_and(|group| kill_process_group(group, signal).is_ok())
    }

    /// Kills what is left of the group, and waits until it is gone.
    pub async fn kill(mut self) -> Exit {
        let had_members = self.signal(Signal::KILL);
        // The first process may have moved to another group.
        let _ = self.process.start_kill();
        let status = self.process.wait().await.ok();
        // Init reaps the others, and may never do so. They run no more code either way.
        let give_up = Instant::now() + PIPE_LINGER;
        while had_members
            && self
                .group
                .is_some_and(|group| test_kill_process_group(group).is_ok())
            && Instant::now() < give_up
        {
            sleep(Duration::from_millis(2)).await;
        }
        self.group = None;
        self.killed.cancel();
        Exit {
            status,
            stderr_tail: (&mut self.stderr).await.unwrap_or_default(),
        }
    }
}

impl Drop for Child {
    /// tokio reaps the first process in the background.
    fn drop(&mut self) {
        self.signal(Signal::KILL);
        self.killed.cancel();
    }
}
