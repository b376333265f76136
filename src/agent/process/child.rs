//! A child process and those that it starts. Whoever owns it ends them.

use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use rustix::process::Signal;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::os::{ProcessGroup, Reach, SIGNAL_EXIT_BASE, Spawned};
use super::pipes::{OutputPipe, Stdin};
use super::{Folder, Program};
use crate::agent::StderrTail;
use crate::proxy::Session;
use crate::task::{Ending, Reason, exit_sentence};

/// `EX_NOPERM` in sysexits.h.
const REJECTED_EXIT: i32 = 77;
/// How long pipes may stay open after their process has exited: a child of its own may hold them.
pub const PIPE_LINGER: Duration = Duration::from_millis(100);

/// A running agent process. Dropping it kills it.
pub struct Child {
    group: Box<dyn ProcessGroup>,
    /// What a kill ends: the whole tree, unless the owner says otherwise.
    pub reach: Reach,
    /// Is cancelled once the group is gone. Its number may then be reused, so it gets no more signals.
    killed: CancellationToken,
    /// Are cancelled when stdout and stderr have ended.
    closed: [CancellationToken; 2],
    stderr_tail: StderrTail,
    /// Logs stderr, and keeps its tail.
    stderr_reader: JoinHandle<()>,
    folder: Option<Arc<Folder>>,
    proxy: Option<Session>,
}

/// How a process ended.
pub struct Exit {
    pub status: Option<ExitStatus>,
    pub(super) stderr_tail: String,
}

impl Program {
    /// What an exit with no final status means.
    pub(super) fn ending_for(&self, exit: &Exit) -> Ending {
        let ending = match (exit.code(), exit.stderr_tail.as_str()) {
            (Some(code), _) if self.ok_exit.contains(&code) => Ending::completed(),
            (Some(REJECTED_EXIT), "") => Ending::rejected("The agent declined the task."),
            (Some(REJECTED_EXIT), stderr) => Ending::rejected(stderr),
            _ => return exit.failure(),
        };
        exit.add_code(ending)
    }
}

impl Exit {
    /// `None` if a signal ended the process.
    pub fn code(&self) -> Option<i32> {
        self.status?.code()
    }

    /// Makes `ending` tell of the code, unless that is 0.
    pub fn add_code(&self, ending: Ending) -> Ending {
        Ending {
            exit_code: self.code().filter(|code| *code != 0),
            ..ending
        }
    }

    /// The ending for a process that exited when it should not have.
    pub fn failure(&self) -> Ending {
        let (reason, explanation) =
            match (self.code(), self.status.and_then(|status| status.signal())) {
                (Some(code), _) => (Reason::Exit, exit_sentence(code)),
                (_, Some(signal)) => (
                    Reason::Crash,
                    format!("The agent was killed by signal {signal}."),
                ),
                _ => (Reason::Crash, Reason::Crash.explanation().to_owned()),
            };
        Ending {
            by_sigterm: self.is_by_sigterm(),
            ..self.add_code(self.explain(reason, &explanation))
        }
    }

    fn is_by_sigterm(&self) -> bool {
        let sigterm = Signal::TERM.as_raw();
        self.status.and_then(|status| status.signal()) == Some(sigterm)
            || self.code() == Some(SIGNAL_EXIT_BASE + sigterm)
    }

    /// A failure whose details are the tail of stderr.
    pub fn explain(&self, reason: Reason, explanation: &str) -> Ending {
        Ending::fault(reason, explanation).with_details(&self.stderr_tail)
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
        Self::with_stderr_in(StderrTail::default(), spawned, log)
    }

    /// The same, for an owner that chooses how much of stderr is kept.
    pub fn with_stderr_in(
        stderr_tail: StderrTail,
        spawned: Spawned,
        log: impl Fn(i32, &str) + Send + Sync + 'static,
    ) -> (Self, Stdin, OutputPipe) {
        let Spawned {
            group,
            stdin,
            stdout,
            stderr,
            folder,
            proxy,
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
        let read_stderr = stderr.read_stderr(stderr_tail.clone(), move |line| log(id, line));
        (
            Self {
                group,
                reach: Reach::Tree,
                killed,
                closed,
                stderr_tail,
                stderr_reader: tokio::spawn(read_stderr),
                folder,
                proxy,
            },
            stdin,
            stdout,
        )
    }

    pub fn id(&self) -> i32 {
        self.group.id()
    }

    pub(super) fn take_refusals(&mut self) -> Option<OwnedFd> {
        self.group.take_refusals()
    }

    pub fn stderr_tail(&self) -> StderrTail {
        self.stderr_tail.clone()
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
    /// Returns whether stdout has ended.
    pub async fn linger(&self) -> bool {
        let _ = timeout(PIPE_LINGER, self.pipes_closed()).await;
        self.closed[0].is_cancelled()
    }

    /// Sends SIGTERM, and waits for the group to stop. A shell dies at once, while its children may still be
    /// writing their partial result; they show by holding stdout or stderr.
    pub async fn terminate(&mut self) {
        self.group.terminate();
        self.exited().await;
        self.pipes_closed().await;
    }

    async fn pipes_closed(&self) {
        for closed in &self.closed {
            closed.cancelled().await;
        }
    }

    /// Kills what is left within [`reach`](Self::reach), and waits until it is gone.
    pub async fn kill(mut self) -> Exit {
        self.group.kill(self.reach);
        // The keeper may be waiting for an answer of the proxy's, and this ends that too.
        self.proxy = None;
        self.group.gone().await;
        self.killed.cancel();
        let _ = (&mut self.stderr_reader).await;
        if let Some(folder) = self.folder.take() {
            if self.group.left_none() {
                folder.mark_vacated();
            }
            folder.release().await;
        }
        Exit {
            status: self.group.wait().await,
            stderr_tail: self.stderr_tail.text(),
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if !self.killed.is_cancelled() {
            self.group.kill(self.reach);
        }
        self.killed.cancel();
    }
}
