//! A child process in a process group of its own. Whoever owns it ends the whole group.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitStatus, Stdio};
use std::sync::LazyLock;
use std::time::Duration;

use rustix::process::Signal;
use tokio::process::Command;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::Program;
use super::os::{ProcessGroup, Spawned};
use super::pipes::{OutputPipe, Stdin};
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

/// A running agent process. Dropping it kills its group.
pub struct Child {
    group: Box<dyn ProcessGroup>,
    /// Is cancelled once the group is gone. Its number may then be reused, so it gets no more signals.
    killed: CancellationToken,
    /// Are cancelled when stdout and stderr have ended.
    closed: [CancellationToken; 2],
    /// Logs stderr, and gives its tail.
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
        command.env("A2A_ATTEMPT", turn.attempt().to_string());
        command.envs(turn.context_dir().map(|path| ("A2A_CONTEXT_DIR", path)));
        command.envs(turn.traceparent().map(|value| ("TRACEPARENT", value)));
        command.envs(turn.tracestate().map(|value| ("TRACESTATE", value)));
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
        let (reason, explanation) =
            match (self.code(), self.status.and_then(|status| status.signal())) {
                (Some(code), _) => (Reason::Exit, format!("The agent exited with code {code}.")),
                (_, Some(signal)) => (
                    Reason::Crash,
                    format!("The agent was killed by signal {signal}."),
                ),
                _ => (Reason::Crash, Reason::Crash.explanation().to_owned()),
            };
        self.explain(reason, &explanation)
    }

    /// A failure that ends with the tail of stderr.
    pub fn explain(&self, reason: Reason, explanation: &str) -> Ending {
        Ending::fault(
            reason,
            format!("{explanation}\n{}", self.stderr_tail).trim_end(),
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
    pub fn new(
        spawned: Spawned,
        log: impl Fn(i32, &str) + Send + Sync + 'static,
    ) -> (Self, Stdin, OutputPipe) {
        let Spawned {
            group,
            stdin,
            stdout,
            stderr,
        } = spawned;
        let killed = CancellationToken::new();
        let closed = [CancellationToken::new(), CancellationToken::new()];
        let stdin = Stdin {
            pipe: stdin,
            killed: killed.clone(),
        };
        let stdout = OutputPipe::new(stdout, &killed, &closed[0]);
        let stderr = OutputPipe::new(stderr, &killed, &closed[1]);
        let id = group.id();
        let stderr = tokio::spawn(stderr.tail(move |line| log(id, line)));
        (
            Self {
                group,
                killed,
                closed,
                stderr,
            },
            stdin,
            stdout,
        )
    }

    pub fn id(&self) -> i32 {
        self.group.id()
    }

    /// Is cancelled once nothing in the group runs any more.
    pub fn killed(&self) -> CancellationToken {
        self.killed.clone()
    }

    /// Resolves when the first process has exited, and at once from then on.
    pub async fn exited(&mut self) {
        self.group.wait().await;
    }

    /// Gives the children of a process that has exited a moment to finish writing.
    pub async fn linger(&self) {
        let _ = timeout(PIPE_LINGER, self.pipes_closed()).await;
    }

    /// Sends SIGTERM, and waits for the group to stop. A shell dies at once, while its children may still be
    /// writing their partial result; they show by holding stdout or stderr.
    pub async fn terminate(&mut self) {
        self.group.signal(Signal::TERM);
        self.exited().await;
        self.pipes_closed().await;
    }

    async fn pipes_closed(&self) {
        for closed in &self.closed {
            closed.cancelled().await;
        }
    }

    /// Kills what is left of the group, and waits until it is gone.
    pub async fn kill(mut self) -> Exit {
        let had_members = self.group.signal(Signal::KILL);
        let status = self.group.wait().await;
        // Init reaps the others, and may never do so. They run no more code either way.
        let give_up = Instant::now() + PIPE_LINGER;
        while had_members && self.group.has_members() && Instant::now() < give_up {
            sleep(Duration::from_millis(2)).await;
        }

        self.killed.cancel();
        Exit {
            status,
            stderr_tail: (&mut self.stderr).await.unwrap_or_default(),
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if !self.killed.is_cancelled() {
            self.group.signal(Signal::KILL);
        }
        self.killed.cancel();
    }
}
