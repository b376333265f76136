//! The watcher's part in `--allow-net`.
//!
//! Three things make the boundary, and none rests on memory that the agent could change after a check:
//!
//! - The filter lets the agent make no internet socket. The watcher makes each TCP socket for it, tied to the loopback
//!   device, so a server of the agent's cannot be reached from another machine.
//! - Landlock refuses every TCP connection but those to the proxy's port.
//! - For another connection that is allowed, the watcher connects a socket of its own, and swaps that in.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::os::unix::net::UnixStream;
use std::path::Path;

use libc::seccomp_notif;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, ioctl_fionbio};
use rustix::net::{AddressFamily, SocketFlags, SocketType, connect, socket_with, sockopt};

use super::caller::Caller;
use super::calls::SocketCall;
use super::sys::{self, Verdict};
use crate::proxy::Question;

/// How many of its latest listening sockets an agent is known by.
const MAX_SERVERS: usize = 4096;
/// A connection on loopback is made at once, unless its server has too many waiting.
const CONNECT_TIME: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 100_000_000,
};
/// The state of a listening socket, in /proc/net/tcp.
const LISTENING: &str = "0A";

pub struct Sockets {
    proxy: SocketAddr,
    /// Leads to the agent's session in the server.
    session: BufReader<UnixStream>,
    /// The inodes of the sockets on which the agent has listened.
    servers: VecDeque<u64>,
}

impl Sockets {
    pub fn new(proxy_port: u16, session: OwnedFd) -> Self {
        Self {
            proxy: (Ipv4Addr::LOCALHOST, proxy_port).into(),
            session: BufReader::new(session.into()),
            servers: VecDeque::new(),
        }
    }

    pub fn check(
        &mut self,
        call: SocketCall,
        notice: &seccomp_notif,
        is_writable: impl Fn(&Path) -> bool,
    ) -> Verdict {
        let [first, second, third, ..] = notice.data.args.map(|argument| argument as i32);
        let caller = || Caller::new(notice.pid, notice.data.args);
        let verdict = match call {
            SocketCall::Make => self.make(first, second, third),
            SocketCall::Listen => {
                let socket = fs::metadata(format!("/proc/{}/fd/{first}", notice.pid));
                if let Some(socket) = socket.ok().filter(|file| file.file_type().is_socket()) {
                    self.servers.truncate(MAX_SERVERS - 1);
                    self.servers.push_front(socket.ino());
                }
                Ok(Verdict::Continue)
            }
            // What cannot be read here is left to Landlock.
            SocketCall::Connect => caller().map_or(Ok(Verdict::Continue), |caller| {
                match caller.internet_address() {
                    Some(address) => self.connect(&caller, first, address),
                    None => Ok(self.check_socket_file(&caller, is_writable)),
                }
            }),
        };
        verdict.unwrap_or_else(|error| Verdict::Fail(error.raw_os_error().unwrap_or(libc::EIO)))
    }

    fn make(&mut self, family: i32, kind: i32, protocol: i32) -> io::Result<Verdict> {
        let is_tcp = [libc::AF_INET, libc::AF_INET6].contains(&family)
            && kind & !(libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC) == libc::SOCK_STREAM
            && [0, libc::IPPROTO_TCP].contains(&protocol);
        if !is_tcp {
            self.ask(&Question::OtherProtocol);
            // Programs that only probe, for multipath TCP or for the list of interfaces, go on after this error.
            return Err(Errno::PROTONOSUPPORT.into());
        }
        let socket = loopback_socket(family == libc::AF_INET6)?;
        ioctl_fionbio(&socket, kind & libc::SOCK_NONBLOCK != 0)?;
        Ok(Verdict::Opened(socket, kind & libc::SOCK_CLOEXEC))
    }

    /// From its ABI 9, Landlock refuses the same.
    fn check_socket_file(
        &mut self,
        caller: &Caller,
        is_writable: impl Fn(&Path) -> bool,
    ) -> Verdict {
        match caller.socket_path(true) {
            Some(path) if path.exists() && !is_writable(&path) => {
                self.ask(&Question::SocketFile(path.to_string_lossy().into_owned()));
                Verdict::Fail(libc::EACCES)
            }
            _ => Verdict::Continue,
        }
    }

    fn connect(&mut self, caller: &Caller, number: i32, asked: SocketAddr) -> io::Result<Verdict> {
        let meant = SocketAddr::new(as_routed(asked.ip()), asked.port());
        if meant == self.proxy {
            return Ok(Verdict::Continue);
        }
        let flags = caller.descriptor_flags(number).ok_or(Errno::BADF)?;
        let mut address = self.lead(meant)?;
        if let (IpAddr::V4(ip), true) = (address.ip(), asked.is_ipv6()) {
            address.set_ip(ip.to_ipv6_mapped().into());
        }
        let socket = loopback_socket(address.is_ipv6())?;
        // The options of the program's own socket are lost, and most clients set this one.
        sockopt::set_tcp_nodelay(&socket, true)?;
        match connect(&socket, &address) {
            Ok(()) | Err(Errno::INPROGRESS) => {}
            Err(error) => return Err(error.into()),
        }
        poll(
            &mut [PollFd::new(&socket, PollFlags::OUT)],
            Some(&CONNECT_TIME),
        )?;
        sockopt::socket_error(&socket)??;
        ioctl_fionbio(&socket, flags & libc::O_NONBLOCK != 0)?;
        Ok(Verdict::Swapped(socket, number, flags & libc::O_CLOEXEC))
    }

    /// Where a connection to `address` is to go.
    fn lead(&mut self, address: SocketAddr) -> Result<SocketAddr, Errno> {
        if address.ip().is_loopback() {
            let listeners = listeners_at(address);
            if listeners.is_empty() {
                return self
                    .ask(&Question::ConnectToClosed(address))
                    .ok_or(Errno::CONNREFUSED);
            }
            if listeners.iter().all(|inode| self.servers.contains(inode)) {
                return Ok(address);
            }
        }
        self.ask(&Question::Connect(address)).ok_or(Errno::ACCESS)
    }

    /// A session that has ended refuses everything.
    fn ask(&mut self, question: &Question) -> Option<SocketAddr> {
        let line = serde_json::to_string(question).ok()? + "\n";
        self.session.get_mut().write_all(line.as_bytes()).ok()?;
        let mut answer = String::new();
        self.session.read_line(&mut answer).ok()?;
        answer.trim_end().parse().ok()
    }
}

/// An IPv6 link-local address comes with a device, and `bind` ties the socket to that one in place of loopback.
/// Unlike the rest of the boundary, this check rests on the agent's memory.
pub fn binds_to_a_link(caller: &Caller) -> bool {
    matches!(caller.internet_address(), Some(SocketAddr::V6(address)) if address.ip().is_unicast_link_local())
}

/// It does not block.
fn loopback_socket(is_ipv6: bool) -> io::Result<OwnedFd> {
    let family = if is_ipv6 {
        AddressFamily::INET6
    } else {
        AddressFamily::INET
    };
    let socket = socket_with(
        family,
        SocketType::STREAM,
        SocketFlags::CLOEXEC | SocketFlags::NONBLOCK,
        None,
    )?;
    sys::tie_to_loopback(&socket)?;
    Ok(socket)
}

/// Linux takes a connection to no address for one to loopback.
fn as_routed(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
        other => other,
    }
}

/// The inodes of the sockets that might get a connection to `address`.
fn listeners_at(address: SocketAddr) -> Vec<u64> {
    let mut inodes = Vec::new();
    for table in ["/proc/net/tcp", "/proc/net/tcp6"]
        .map(File::open)
        .into_iter()
        .flatten()
    {
        // The listening sockets come first, and there may be very many others.
        let rows = BufReader::new(table).lines().map_while(Result::ok).skip(1);
        for (local, inode) in rows.map_while(|row| read_listener(&row)) {
            let ip = local.ip().to_canonical();
            let takes_all = ip.is_unspecified() && (ip.is_ipv6() || address.is_ipv4());
            if local.port() == address.port() && (takes_all || ip == address.ip()) {
                inodes.push(inode);
            }
        }
    }
    inodes
}

/// An address there is in hex, as words of four bytes in the machine's order.
fn read_listener(row: &str) -> Option<(SocketAddr, u64)> {
    let fields: Vec<_> = row.split_ascii_whitespace().collect();
    let (ip, port) = fields.get(1)?.split_once(':')?;
    let mut bytes = Vec::new();
    for at in (0..ip.len()).step_by(8) {
        bytes.extend(
            u32::from_str_radix(ip.get(at..at + 8)?, 16)
                .ok()?
                .to_ne_bytes(),
        );
    }
    let ip = match <[u8; 4]>::try_from(bytes) {
        Ok(short) => IpAddr::from(short),
        Err(long) => IpAddr::from(<[u8; 16]>::try_from(long).ok()?),
    };
    let local = SocketAddr::new(ip, u16::from_str_radix(port, 16).ok()?);
    (*fields.get(3)? == LISTENING).then_some((local, fields.get(9)?.parse().ok()?))
}
