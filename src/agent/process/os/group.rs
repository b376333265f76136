//! What a `Child` needs from the operating system. Tests put a fake behind these traits.

use std::io;
use std::os::fd::OwnedFd;
use std::process::ExitStatus;
use std::sync::Arc;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::unix::pipe;

use crate::agent::process::folder::Folder;
use crate::proxy::Session;

/// Which processes a kill ends.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reach {
    /// The process group. A daemon has left that, so it lives on. In the sandbox this is the tree too.
    Group,
    /// Every descendant, where a keeper knows them. Elsewhere it is the group.
    Tree,
}

/// A process and those that it has started.
#[tonic::async_trait]
pub trait ProcessGroup: Send + Sync {
    /// The id of the first process.
    fn id(&self) -> i32;

    /// Resolves when the first process has exited, and at once from then on.
    async fn wait(&mut self) -> Option<ExitStatus>;

    /// The pipe on which the sandbox reports the writes that it refuses. It does not block.
    fn take_refusals(&mut self) -> Option<OwnedFd> {
        None
    }

    /// Whether it is certain that all of them are gone, daemons included.
    fn left_none(&self) -> bool {
        false
    }

    /// Sends SIGTERM to all of them.
    fn terminate(&mut self);

    /// Has SIGKILL sent, without waiting.
    fn kill(&mut self, reach: Reach);

    /// After [`kill`](Self::kill), resolves when those that it reached run no more code.
    async fn gone(&mut self) {
        self.wait().await;
    }
}

/// The reading end of a pipe.
pub trait ReadEnd: AsyncRead + Send + Unpin {
    /// How many bytes have been written and not yet read.
    fn unread_bytes(&self) -> u64;
}

/// A process that has just started, with its three pipes.
pub struct Spawned {
    pub group: Box<dyn ProcessGroup>,
    pub stdin: Box<dyn AsyncWrite + Send + Unpin>,
    pub stdout: Box<dyn ReadEnd>,
    pub stderr: Box<dyn ReadEnd>,
    /// Its private folders.
    pub folder: Option<Arc<Folder>>,
    pub proxy: Option<Session>,
}

impl ReadEnd for pipe::Receiver {
    fn unread_bytes(&self) -> u64 {
        rustix::io::ioctl_fionread(self).unwrap_or_default()
    }
}

/// The server's ends of a new process's stdin, stdout and stderr.
pub struct Pipes {
    stdin: pipe::Sender,
    stdout: pipe::Receiver,
    stderr: pipe::Receiver,
}

impl Pipes {
    /// Also gives the process's ends, which must be closed here once it has them.
    pub fn new() -> io::Result<(Self, [OwnedFd; 3])> {
        let (its_stdin, stdin) = io::pipe()?;
        let (stdout, its_stdout) = io::pipe()?;
        let (stderr, its_stderr) = io::pipe()?;
        let pipes = Self {
            stdin: pipe::Sender::from_owned_fd(stdin.into())?,
            stdout: pipe::Receiver::from_owned_fd(stdout.into())?,
            stderr: pipe::Receiver::from_owned_fd(stderr.into())?,
        };
        Ok((
            pipes,
            [its_stdin.into(), its_stdout.into(), its_stderr.into()],
        ))
    }

    pub fn lead_to(self, group: impl ProcessGroup + 'static) -> Spawned {
        Spawned {
            group: Box::new(group),
            stdin: Box::new(self.stdin),
            stdout: Box::new(self.stdout),
            stderr: Box::new(self.stderr),
            folder: None,
            proxy: None,
        }
    }
}
