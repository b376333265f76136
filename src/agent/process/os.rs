//! What a [`Child`](super::child::Child) needs from the operating system. Tests put a fake behind these traits.

use std::io;
use std::process::ExitStatus;

use rustix::process::{Pid, Signal, kill_process_group, test_kill_process_group};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::process::{ChildStderr, ChildStdout, Command};

/// A process and the others in its group.
#[tonic::async_trait]
pub trait ProcessGroup: Send + Sync {
    /// The id of the first process.
    fn id(&self) -> i32;

    /// Resolves when the first process has exited, and at once from then on.
    async fn wait(&mut self) -> Option<ExitStatus>;

    /// Returns whether any process got the signal.
    fn signal(&mut self, signal: Signal) -> bool;

    fn has_members(&self) -> bool;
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
}

/// `command` must ask for three pipes and a process group of its own.
pub fn spawn(mut command: Command) -> io::Result<Spawned> {
    let mut process = command.spawn()?;
    let id = process
        .id()
        .and_then(|id| Pid::from_raw(id.try_into().ok()?));
    let pipes = (
        process.stdin.take(),
        process.stdout.take(),
        process.stderr.take(),
    );
    let (Some(id), (Some(stdin), Some(stdout), Some(stderr))) = (id, pipes) else {
        return Err(io::Error::other("the process has no id or no pipes"));
    };
    Ok(Spawned {
        group: Box::new(UnixGroup { process, id }),
        stdin: Box::new(stdin),
        stdout: Box::new(stdout),
        stderr: Box::new(stderr),
    })
}

struct UnixGroup {
    /// When this is dropped, tokio reaps the process in the background.
    process: tokio::process::Child,
    /// Of the first process, and so of the group.
    id: Pid,
}

#[tonic::async_trait]
impl ProcessGroup for UnixGroup {
    fn id(&self) -> i32 {
        self.id.as_raw_nonzero().get()
    }

    async fn wait(&mut self) -> Option<ExitStatus> {
        self.process.wait().await.ok()
    }

    fn signal(&mut self, signal: Signal) -> bool {
        let had_members = kill_process_group(self.id, signal).is_ok();
        if signal == Signal::KILL {
            // The first process may have moved to another group. If it has exited, this does nothing.
            let _ = self.process.start_kill();
        }
        had_members
    }

    fn has_members(&self) -> bool {
        test_kill_process_group(self.id).is_ok()
    }
}

impl ReadEnd for ChildStdout {
    fn unread_bytes(&self) -> u64 {
        rustix::io::ioctl_fionread(self).unwrap_or_default()
    }
}

impl ReadEnd for ChildStderr {
    fn unread_bytes(&self) -> u64 {
        rustix::io::ioctl_fionread(self).unwrap_or_default()
    }
}
