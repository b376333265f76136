//! The keeper: a small process that is the parent of one agent process at a time.
//!
//! It is a subreaper, so an orphan of the agent becomes its child, and nothing that the agent starts can stop being its
//! descendant. It gives up the controlling terminal, so the agent has none. And it outlives a server that is
//! killed, just long enough to kill the agent.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

use prost::Message as _;
use rustix::io::Errno;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use rustix::process::{
    DumpableBehavior, Pid, Resource, Signal, WaitOptions, getpid, getrlimit, kill_process,
    kill_process_group, nice, set_child_subreaper, set_dumpable_behavior, setpgid, setrlimit,
    setsid, test_kill_process_group, wait,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};
use tokio::net::UnixStream;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::sleep;

use super::helper::Filter;
use super::messages::{CLEAR, MAX_DESCRIPTORS, Notice, RELEASE, START, Start, TERMINATE};
use super::rules::ReadRules;
use super::sockets::Sockets;
use super::watcher::Watcher;
use super::{helper, rules, sandbox, sys, tree};

/// How long to wait for a process that SIGKILL does not end: one of another user, or one that is stuck in the kernel.
const DYING_TIME: Duration = Duration::from_millis(500);
/// Agents run this much nicer than the server, which must answer however busy they keep the machine. More than this
/// would starve them while the server is busy.
const NICENESS: i32 = 5;
const POLL: Duration = Duration::from_millis(1);

/// Its stdin is the socket to the server. Its arguments are the soft limit on open files for agents, and perhaps
/// its [`Filter`].
pub fn main(mut arguments: impl Iterator<Item = OsString>) -> ExitCode {
    let file_limit = arguments
        .next()
        .and_then(|text| text.to_str()?.parse().ok());
    let filter = Filter::of_argument(arguments.next().as_deref().and_then(OsStr::to_str));
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    match runtime.and_then(|runtime| runtime.block_on(run(file_limit, filter))) {
        Ok(()) => ExitCode::SUCCESS,
        Err(_) => ExitCode::FAILURE,
    }
}

async fn run(file_limit: Option<u64>, filter: Filter) -> io::Result<()> {
    // An agent can do its work without this, so a system that forbids it is no error.
    let _ = nice(NICENESS);
    // For a moment, one of its threads is in the same sandbox as the agent.
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    set_child_subreaper(Some(getpid()))?;
    rustix::thread::set_name(c"agent-keeper")?;
    if std::env::var_os(helper::HUGE_PAGES_VARIABLE).is_some() {
        // The allocator has turned them off for the whole process, and agents would inherit that.
        let _ = rustix::thread::disable_transparent_huge_pages(false);
    }
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = file_limit.or(limit.current);
    setrlimit(Resource::Nofile, limit)?;
    // A service manager signals every process. The keeper must stay to tell how its agent took that.
    let _ignored = [
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
        signal(SignalKind::hangup())?,
    ];

    let socket = std::os::unix::net::UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    socket.set_nonblocking(true)?;
    let mut keeper = Keeper {
        server: UnixStream::from_std(socket)?,
        agent: None,
        read_rules: None,
        watcher: match filter {
            Filter::None => None,
            Filter::Sandbox | Filter::Network => Watcher::start(filter)?,
        },
    };
    // In a shared session, only a watcher can keep a sandboxed agent out of the others' process groups.
    let may_share = filter == Filter::None || keeper.watcher.is_some();
    leave_terminal(may_share)?;
    if keeper.obey().await.is_ok() {
        keeper.kill_group().await;
    } else {
        keeper.kill_tree().await;
    }
    keeper.forget_agent();
    Ok(())
}

/// Takes the keeper and its agents out of reach of the server's terminal, and of the signals for its process group.
///
/// A new session does that too. But many kernels give each session an equal share of the CPU, so a hundred busy agents
/// would leave the server a hundredth.
fn leave_terminal(may_share_session: bool) -> io::Result<()> {
    let has_left = match File::open("/dev/tty") {
        Ok(terminal) => sys::give_up_terminal(&terminal).is_ok(),
        // This error means that there is none.
        Err(error) => Errno::from_io_error(&error) == Some(Errno::NXIO),
    };
    if has_left && may_share_session {
        Ok(setpgid(None, None)?)
    } else {
        Ok(setsid().map(drop)?)
    }
}

struct Keeper {
    server: UnixStream,
    /// The agent's first process, whose id is also its group's. `None` once it and all its descendants are gone.
    agent: Option<Agent>,
    watcher: Option<Watcher>,
    read_rules: Option<ReadRules>,
}

#[derive(Clone, Copy)]
struct Agent {
    pid: Pid,
    has_exited: bool,
}

impl Keeper {
    /// Returns when it is released, and fails when the server has hung up.
    async fn obey(&mut self) -> io::Result<()> {
        let mut child_exited = signal(SignalKind::child())?;
        loop {
            tokio::select! {
                order = next_order(&self.server) => match order? {
                    (START, pipes) => self.start(pipes).await?,
                    (TERMINATE, _) => self.terminate(),
                    (CLEAR, _) => self.clear().await?,
                    (RELEASE, _) => return Ok(()),
                    _ => return Err(io::ErrorKind::InvalidData.into()),
                },
                _ = child_exited.recv() => {
                    self.reap().await;
                }
            }
        }
    }

    async fn start(&mut self, pipes: Vec<OwnedFd>) -> io::Result<()> {
        let mut encoded = vec![0; self.server.read_u32_le().await? as usize];
        self.server.read_exact(&mut encoded).await?;
        let notice = match spawn(&encoded, pipes, self.watcher.as_ref(), &mut self.read_rules) {
            Ok(pid) => {
                self.agent = Some(Agent {
                    pid,
                    has_exited: false,
                });
                Notice::Started {
                    pid: pid.as_raw_pid(),
                }
            }
            // An error without a number is a NUL in an argument or a variable, or a rule that Landlock refused.
            Err(error) => Notice::NotStarted {
                errno: error.raw_os_error().unwrap_or(Errno::INVAL.raw_os_error()),
            },
        };
        if self.agent.is_none() {
            self.forget_agent();
        }
        self.server.write_all(&notice.encode()).await
    }

    async fn clear(&mut self) -> io::Result<()> {
        self.kill_tree().await;
        if self.agent.is_some() {
            return Err(io::ErrorKind::TimedOut.into());
        }
        self.server.write_all(&Notice::Cleared.encode()).await
    }

    fn forget_agent(&mut self) {
        self.agent = None;
        if let Some(watcher) = &self.watcher {
            watcher.end();
        }
    }

    /// Each process gets the signal once, because many take a second one as an order to quit at once.
    fn terminate(&self) {
        let Some(agent) = self.agent else { return };
        let descendants = tree::descendants();
        let _ = kill_process_group(agent.pid, Signal::TERM);
        for process in descendants {
            if process.group != agent.pid.as_raw_pid() {
                let _ = kill_process(process.pid, Signal::TERM);
            }
        }
    }

    /// Reaps the children that have exited, reports the agent's exit, and returns whether any child is left.
    async fn reap(&mut self) -> bool {
        let mut agents_status = None;
        let has_children = loop {
            match wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) => {
                    if let Some(agent) = &mut self.agent
                        && agent.pid == pid
                        && !agent.has_exited
                    {
                        agent.has_exited = true;
                        agents_status = Some(status.as_raw());
                    }
                }
                Ok(None) => break true,
                Err(_) => break false,
            }
        };
        if !has_children {
            self.forget_agent();
        }
        if let Some(status) = agents_status {
            let notice = Notice::Exited {
                status,
                was_last: !has_children,
            };
            // If the server is gone, reading the next order shows it.
            let _ = self.server.write_all(&notice.encode()).await;
        }
        has_children
    }

    async fn kill_group(&mut self) {
        let Some(Agent { pid, has_exited }) = self.agent else {
            return;
        };
        let _ = kill_process_group(pid, Signal::KILL);
        if !has_exited {
            // It may have moved to another group.
            let _ = kill_process(pid, Signal::KILL);
        }
        let give_up = Instant::now() + DYING_TIME;
        while self.reap().await && Instant::now() < give_up {
            let has_exited = self.agent.is_none_or(|agent| agent.has_exited);
            if has_exited && test_kill_process_group(pid).is_err() {
                return;
            }
            sleep(POLL).await;
        }
    }

    /// A process may fork between the search and the signal, so this goes on until the kernel says that none is left.
    async fn kill_tree(&mut self) {
        let mut killed = HashSet::new();
        let mut give_up = Instant::now() + DYING_TIME;
        while self.reap().await && Instant::now() < give_up {
            for process in tree::descendants() {
                if kill_process(process.pid, Signal::KILL).is_ok() && killed.insert(process.pid) {
                    give_up = Instant::now() + DYING_TIME;
                }
            }
            sleep(POLL).await;
        }
    }
}

/// An order, and the descriptors that came with it.
async fn next_order(server: &UnixStream) -> io::Result<(u8, Vec<OwnedFd>)> {
    let receive = || {
        let mut order = [0];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut attached = RecvAncillaryBuffer::new(&mut space);
        let buffers = &mut [IoSliceMut::new(&mut order)];
        if recvmsg(server, buffers, &mut attached, RecvFlags::CMSG_CLOEXEC)?.bytes == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let pipes = match attached.drain().next() {
            Some(RecvAncillaryMessage::ScmRights(pipes)) => pipes.collect(),
            _ => Vec::new(),
        };
        Ok((order[0], pipes))
    };
    server.async_io(Interest::READABLE, receive).await
}

fn spawn(
    encoded: &[u8],
    mut pipes: Vec<OwnedFd>,
    watcher: Option<&Watcher>,
    read_rules: &mut Option<ReadRules>,
) -> io::Result<Pid> {
    let start = Start::decode(encoded)?;
    let sandbox = start.restrictions.sandbox.as_ref();
    let proxy_port = sandbox.and_then(|rules| rules.proxy_port);
    let sockets = proxy_port.and_then(|port| Some(Sockets::new(port as u16, pipes.pop()?)));
    // Landlock alone would leave UDP open.
    if sockets.is_some() && watcher.is_none() {
        return Err(Errno::NOSYS.into());
    }
    let reports = sandbox.and_then(|_| pipes.pop());
    let [stdin, stdout, stderr] = <[OwnedFd; 3]>::try_from(pipes).map_err(|_| Errno::MFILE)?;
    let mut command = Command::new(OsStr::from_bytes(&start.path));
    command.args(start.args.iter().map(|arg| OsStr::from_bytes(arg)));
    command.env_clear();
    for variable in &start.variables {
        command.env(
            OsStr::from_bytes(&variable.name),
            OsStr::from_bytes(&variable.value),
        );
    }
    if let Some(directory) = &start.directory {
        command.current_dir(OsStr::from_bytes(directory));
    }
    command.stdin(stdin).stdout(stdout).stderr(stderr);
    command.process_group(0);
    sandbox::set_limits(&mut command, &start.restrictions);
    let Some(sandbox) = sandbox else {
        return Ok(Pid::from_child(&command.spawn()?));
    };
    let grant = rules::grant(sandbox, watcher.is_some(), read_rules).map_err(io::Error::other)?;
    if let (Some(watcher), Some(reports)) = (watcher, reports) {
        watcher.begin(grant.writable, grant.memory, sockets, reports);
    }
    Ok(Pid::from_child(&sandbox::spawn(
        &mut command,
        grant.ruleset,
    )?))
}
