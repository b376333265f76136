//! The server's side of an agent that runs under a keeper.

use std::io::{self, ErrorKind, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use prost::Message as _;
use rustix::net::{
    SendAncillaryBuffer, SendAncillaryMessage, SendFlags, Shutdown, send, sendmsg, shutdown,
};
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};
use tokio::net::UnixStream;
use tokio::time::timeout;

use super::helper::Filter;
use super::messages::{CLEAR, MAX_DESCRIPTORS, Notice, RELEASE, START, Start, TERMINATE};
use super::pool;
use crate::agent::process::os::Sandbox;
use crate::agent::process::os::command::Command;
use crate::agent::process::os::group::{Pipes, ProcessGroup, Reach, Spawned};
use crate::offload;
use crate::proxy::Session;

/// Resolves once the program has started. Dropping the future hangs up on the keeper, which kills the program.
pub async fn spawn(command: Command, proxy: Option<&Session>) -> io::Result<Spawned> {
    let only_way_out = proxy.filter(|_| command.confinement.restricts_network());
    let order = start_order(&command, only_way_out);
    let (pipes, its_ends) = Pipes::new()?;
    let filter = match (command.confinement.sandbox, only_way_out) {
        (Sandbox::Off, _) => Filter::None,
        (_, None) => Filter::Sandbox,
        (_, Some(_)) => Filter::Network,
    };
    let (mut its_ends, mut refusals) = (Vec::from(its_ends), None);
    if filter != Filter::None {
        let (ours, its) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
        refusals = Some(ours);
        its_ends.push(its);
    }
    its_ends.extend(only_way_out.map(Session::answer_keeper).transpose()?);
    let asking = ask_a_keeper(&order, &its_ends, filter);
    let (keeper, notice) = timeout(pool::ANSWER_TIME, asking).await??;
    let pid = match notice {
        Notice::Started { pid } => Pid::from_raw(pid).ok_or(ErrorKind::InvalidData)?,
        Notice::NotStarted { errno } => {
            pool::put_back(keeper, filter);
            return Err(io::Error::from_raw_os_error(errno));
        }
        Notice::Exited { .. } | Notice::Cleared => return Err(ErrorKind::InvalidData.into()),
    };
    Ok(pipes.lead_to(Kept {
        keeper: Some(keeper),
        pid,
        status: None,
        is_ending: false,
        left_none: false,
        filter,
        refusals,
    }))
}

fn start_order(command: &Command, only_way_out: Option<&Session>) -> Vec<u8> {
    let mut start = Start::from(command);
    if let Some(sandbox) = &mut start.restrictions.sandbox {
        sandbox.proxy_port = only_way_out.map(|proxy| proxy.port().into());
    }
    let order = start.encode_to_vec();
    [&[START][..], &(order.len() as u32).to_le_bytes(), &order].concat()
}

async fn ask_a_keeper(
    order: &[u8],
    pipes: &[OwnedFd],
    filter: Filter,
) -> io::Result<(UnixStream, Notice)> {
    while let Some(mut keeper) = pool::take(filter) {
        match ask(&mut keeper, order, pipes).await {
            // It died before it had read the order, so nothing has started.
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::BrokenPipe | ErrorKind::ConnectionReset
                ) => {}
            answer => return Ok((keeper, answer?)),
        }
    }
    let mut keeper = offload::blocking(|| pool::start_keeper(filter))?;
    let notice = ask(&mut keeper, order, pipes).await?;
    Ok((keeper, notice))
}

async fn ask(keeper: &mut UnixStream, order: &[u8], pipes: &[OwnedFd]) -> io::Result<Notice> {
    let pipes: Vec<_> = pipes.iter().map(AsFd::as_fd).collect();
    let send = || {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut attached = SendAncillaryBuffer::new(&mut space);
        attached.push(SendAncillaryMessage::ScmRights(&pipes));
        let buffers = [IoSlice::new(order)];
        Ok(sendmsg(
            &*keeper,
            &buffers,
            &mut attached,
            SendFlags::NOSIGNAL,
        )?)
    };
    let sent = keeper.async_io(Interest::WRITABLE, send).await?;
    keeper.write_all(&order[sent..]).await?;
    let mut notice = [0; Notice::BYTES];
    keeper.read_exact(&mut notice).await?;
    Ok(Notice::decode(notice))
}

/// An agent's processes. Dropping it hangs up on the keeper, which kills them.
struct Kept {
    /// `None` once the keeper has exited or gone back to the pool.
    keeper: Option<UnixStream>,
    pid: Pid,
    status: Option<ExitStatus>,
    /// The keeper has been told to kill, after which it exits or says that it is free.
    is_ending: bool,
    /// The keeper has said that no process is left.
    left_none: bool,
    filter: Filter,
    refusals: Option<OwnedFd>,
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
        let is_whole = matches!(keeper.read(&mut notice).await, Ok(Notice::BYTES));
        match is_whole.then(|| Notice::decode(notice)) {
            Some(Notice::Exited { status, was_last }) => {
                self.status = Some(ExitStatus::from_raw(status));
                if was_last && !self.is_ending {
                    self.free_keeper();
                }
            }
            Some(Notice::Cleared) => self.free_keeper(),
            _ => self.lose_keeper(),
        }
    }

    fn free_keeper(&mut self) {
        self.left_none = true;
        if let Some(keeper) = self.keeper.take() {
            pool::put_back(keeper, self.filter);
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

    fn take_refusals(&mut self) -> Option<OwnedFd> {
        self.refusals.take()
    }

    fn left_none(&self) -> bool {
        self.left_none
    }

    fn terminate(&mut self) {
        self.order(TERMINATE);
    }

    fn kill(&mut self, reach: Reach) {
        if std::mem::replace(&mut self.is_ending, true) {
            return;
        }
        // A daemon would keep its caller's rights, with no one to watch it.
        if self.filter != Filter::None {
            return self.order(CLEAR);
        }
        if reach == Reach::Group {
            self.order(RELEASE);
        }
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
