//! The server's side of an agent that runs under a keeper.

use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use prost::Message as _;
use rustix::net::{
    SendAncillaryBuffer, SendAncillaryMessage, SendFlags, Shutdown, send, sendmsg, shutdown,
};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::AsyncReadExt;
use tokio::time::timeout;

use super::messages::{Notice, RELEASE, START, Start, TERMINATE};
use super::pool;
use crate::agent::process::os::command::Command;
use crate::agent::process::os::group::{Pipes, ProcessGroup, Reach, Spawned};

/// Like `posix_spawn`, this blocks until the program has started.
pub fn spawn(command: Command) -> io::Result<Spawned> {
    let order = start_order(&command);
    let (pipes, its_ends) = Pipes::new()?;
    let (keeper, notice) = ask_a_keeper(&order, &its_ends)?;
    let pid = match notice {
        Notice::Started { pid } => Pid::from_raw(pid).ok_or(ErrorKind::InvalidData)?,
        Notice::NotStarted { errno } => {
            pool::put_back(keeper);
            return Err(io::Error::from_raw_os_error(errno));
        }
        Notice::Exited { .. } => return Err(ErrorKind::InvalidData.into()),
    };
    keeper.set_nonblocking(true)?;
    Ok(pipes.lead_to(Kept {
        keeper: Some(tokio::net::UnixStream::from_std(keeper)?),
        pid,
        status: None,
        is_ending: false,
    }))
}

fn start_order(command: &Command) -> Vec<u8> {
    let order = Start::from(command).encode_to_vec();
    [&[START][..], &(order.len() as u32).to_le_bytes(), &order].concat()
}

fn ask_a_keeper(order: &[u8], pipes: &[OwnedFd; 3]) -> io::Result<(UnixStream, Notice)> {
    while let Some(keeper) = pool::take() {
        match ask(&keeper, order, pipes) {
            // It died before it had read the order, so nothing has started.
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::BrokenPipe | ErrorKind::ConnectionReset
                ) => {}
            answer => return Ok((keeper, answer?)),
        }
    }
    let keeper = pool::start_keeper()?;
    let notice = ask(&keeper, order, pipes)?;
    Ok((keeper, notice))
}

fn ask(mut keeper: &UnixStream, order: &[u8], pipes: &[OwnedFd; 3]) -> io::Result<Notice> {
    let pipes = pipes.each_ref().map(AsFd::as_fd);
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
    let mut attached = SendAncillaryBuffer::new(&mut space);
    attached.push(SendAncillaryMessage::ScmRights(&pipes));
    let buffers = [IoSlice::new(order)];
    let sent = rustix::io::retry_on_intr(|| {
        sendmsg(keeper, &buffers, &mut attached, SendFlags::NOSIGNAL)
    })?;
    keeper.write_all(&order[sent..])?;
    let mut notice = [0; Notice::BYTES];
    keeper.read_exact(&mut notice)?;
    Ok(Notice::decode(notice))
}

/// An agent's processes. Dropping it hangs up on the keeper, which kills them.
struct Kept {
    /// `None` once the keeper has exited or gone back to the pool.
    keeper: Option<tokio::net::UnixStream>,
    pid: Pid,
    status: Option<ExitStatus>,
    /// The keeper has been told to kill, after which it exits.
    is_ending: bool,
}

impl Kept {
    fn order(&self, order: u8) {
        if let Some(keeper) = &self.keeper {
            // If the keeper is gone, the next read shows it.
            let _ = send(keeper, &[order], SendFlags::NOSIGNAL);
        }
    }

    /// Waits for the keeper's next notice, or for its exit. Dropping the future loses nothing.
    async fn listen(&mut self) {
        let Some(keeper) = &mut self.keeper else {
            return;
        };
        let mut notice = [0; Notice::BYTES];
        if let Ok(Notice::BYTES) = keeper.read(&mut notice).await
            && let Notice::Exited { status, was_last } = Notice::decode(notice)
        {
            self.status = Some(ExitStatus::from_raw(status));
            if was_last
                && !self.is_ending
                && let Some(Ok(keeper)) = self.keeper.take().map(|keeper| keeper.into_std())
                && keeper.set_nonblocking(false).is_ok()
            {
                pool::put_back(keeper);
            }
        } else {
            self.lose_keeper();
        }
    }

    fn lose_keeper(&mut self) {
        self.keeper = None;
        if self.status.is_none() {
            // Someone has killed or stopped the keeper, and the group is all that can still be found.
            let _ = kill_process_group(self.pid, Signal::KILL);
        }
    }
}

#[tonic::async_trait]
impl ProcessGroup for Kept {
    fn id(&self) -> i32 {
        self.pid.as_raw_pid()
    }

    async fn wait(&mut self) -> Option<ExitStatus> {
        if self.status.is_none() {
            self.listen().await;
        }
        self.status
    }

    fn terminate(&mut self) {
        self.order(TERMINATE);
    }

    fn kill(&mut self, reach: Reach) {
        if reach == Reach::Group {
            self.order(RELEASE);
        }
        self.is_ending = true;
        if let Some(keeper) = &self.keeper {
            let _ = shutdown(keeper, Shutdown::Write);
        }
    }

    async fn gone(&mut self) {
        while self.keeper.is_some() {
            if timeout(pool::ANSWER_TIME, self.listen()).await.is_err() {
                self.lose_keeper();
            }
        }
    }
}
