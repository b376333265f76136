//! The system calls that the watcher sees, and the seccomp filter that picks them.

use libc::{
    BPF_ABS, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W, SECCOMP_RET_ALLOW,
    SECCOMP_RET_ERRNO, SECCOMP_RET_USER_NOTIF, c_long, seccomp_data, sock_filter,
};

use super::helper::Filter;

/// Which of a call's arguments hold a path, and the folder that it is relative to.
#[derive(Clone, Copy)]
pub struct PathArgument {
    pub folder: Option<usize>,
    pub path: usize,
}

const fn plain(path: usize) -> PathArgument {
    PathArgument { folder: None, path }
}

const fn at(folder: usize) -> PathArgument {
    PathArgument {
        folder: Some(folder),
        path: folder + 1,
    }
}

/// Where a call has its flags.
#[derive(Clone, Copy)]
pub enum Flags {
    Argument(usize),
    /// This argument points to them.
    Behind(usize),
    Fixed(i32),
}

/// A call that changes files.
#[derive(Clone, Copy)]
pub enum FileCall {
    Open(PathArgument, Flags),
    Make(PathArgument),
    MakeFolder(PathArgument),
    Remove(PathArgument, Flags),
    Rename(PathArgument, PathArgument, Flags),
    Link(PathArgument, PathArgument),
    Bind,
}

/// A call that changes a process's limits, its share of the machine or its group. Landlock has no say in these.
#[derive(Clone, Copy)]
pub enum ProcessCall {
    /// The first argument is the process.
    Schedule,
    /// The same, and it only reads if the third is null.
    Limit,
    /// The first argument tells whether the second is a process, a group or a user. This value means a process.
    Priority(u32),
    /// The second argument is the group to join. One that joins a group of the server's session and leaves it again can
    /// have the kernel hang up on all its members.
    JoinGroup,
}

/// A call that the watcher sees under `--allow-net`.
#[derive(Clone, Copy)]
pub enum SocketCall {
    Make,
    Connect,
    Listen,
}

#[derive(Clone, Copy)]
pub enum Call {
    File(FileCall),
    Process(ProcessCall),
    Socket(SocketCall),
    SocketPair,
    /// This argument has the flags. With `MSG_FASTOPEN` the call connects too, and older kernels do not ask Landlock.
    Send(usize),
    /// What goes through io_uring passes no filter. Programs do without it, as they must in most containers.
    Unavailable,
}

use Call::{File, Process, Send, Socket, SocketPair, Unavailable};
use FileCall::{Bind, Link, Make, MakeFolder, Open, Remove, Rename};
use Flags::{Argument, Behind, Fixed};
use ProcessCall::{JoinGroup, Limit, Priority, Schedule};

const NICENESS: Call = Process(Priority(0));
const IO_PRIORITY: Call = Process(Priority(1));

#[rustfmt::skip]
const COMMON: &[(c_long, Call)] = &[
    (libc::SYS_openat,             File(Open(at(0), Argument(2)))),
    (libc::SYS_openat2,            File(Open(at(0), Behind(2)))),
    (libc::SYS_truncate,           File(Open(plain(0), Fixed(libc::O_WRONLY)))),
    (libc::SYS_mkdirat,            File(MakeFolder(at(0)))),
    (libc::SYS_mknodat,            File(Make(at(0)))),
    (libc::SYS_symlinkat,          File(Make(at(1)))),
    (libc::SYS_unlinkat,           File(Remove(at(0), Argument(2)))),
    (libc::SYS_renameat2,          File(Rename(at(0), at(2), Argument(4)))),
    (libc::SYS_linkat,             File(Link(at(0), at(2)))),
    (libc::SYS_bind,               File(Bind)),
    (libc::SYS_prlimit64,          Process(Limit)),
    (libc::SYS_sched_setaffinity,  Process(Schedule)),
    (libc::SYS_sched_setattr,      Process(Schedule)),
    (libc::SYS_sched_setparam,     Process(Schedule)),
    (libc::SYS_sched_setscheduler, Process(Schedule)),
    (libc::SYS_setpriority,        NICENESS),
    (libc::SYS_ioprio_set,         IO_PRIORITY),
    (libc::SYS_setpgid,            Process(JoinGroup)),
    (libc::SYS_io_uring_setup,     Unavailable),
];

/// Takes the numbers of `socket`, `socketpair`, `connect`, `listen`, `sendto`, `sendmsg` and `sendmmsg`.
const fn network(numbers: [c_long; 7]) -> [(c_long, Call); 7] {
    [
        (numbers[0], Socket(SocketCall::Make)),
        (numbers[1], SocketPair),
        (numbers[2], Socket(SocketCall::Connect)),
        (numbers[3], Socket(SocketCall::Listen)),
        (numbers[4], Send(3)),
        (numbers[5], Send(2)),
        (numbers[6], Send(3)),
    ]
}

const NETWORK: Table = &network([
    libc::SYS_socket,
    libc::SYS_socketpair,
    libc::SYS_connect,
    libc::SYS_listen,
    libc::SYS_sendto,
    libc::SYS_sendmsg,
    libc::SYS_sendmmsg,
]);

/// Calls by their numbers.
type Table = &'static [(c_long, Call)];
/// The kernel's `AUDIT_ARCH_` value for a way of calling it, the sandbox's calls there, and those of `--allow-net`.
type Architecture = (u32, &'static [Table], &'static [Table]);

/// The second is that of 32-bit programs. Their writes are not watched, but they too must leave other processes alone.
#[cfg(target_arch = "x86_64")]
#[rustfmt::skip]
const ARCHITECTURES: &[Architecture] = &[
    (0xC000_003E, &[COMMON, &[
        (libc::SYS_open,     File(Open(plain(0), Argument(1)))),
        (libc::SYS_creat,    File(Open(plain(0), Fixed(libc::O_WRONLY | libc::O_CREAT)))),
        (libc::SYS_mkdir,    File(MakeFolder(plain(0)))),
        (libc::SYS_mknod,    File(Make(plain(0)))),
        (libc::SYS_symlink,  File(Make(plain(1)))),
        (libc::SYS_unlink,   File(Remove(plain(0), Fixed(0)))),
        (libc::SYS_rmdir,    File(Remove(plain(0), Fixed(libc::AT_REMOVEDIR)))),
        (libc::SYS_rename,   File(Rename(plain(0), plain(1), Fixed(0)))),
        (libc::SYS_renameat, File(Rename(at(0), at(2), Fixed(0)))),
        (libc::SYS_link,     File(Link(plain(0), plain(1)))),
    ]], &[NETWORK]),
    (0x4000_0003, &[COMMON_32_BIT, &[(340, Process(Limit)), (351, Process(Schedule)), (289, IO_PRIORITY)]],
        // 102 is `socketcall`, whose arguments no filter can see.
        &[&network([359, 360, 362, 363, 369, 370, 345]), &[(102, Unavailable)]]),
];
#[cfg(target_arch = "aarch64")]
#[rustfmt::skip]
const ARCHITECTURES: &[Architecture] = &[
    // 38 is `renameat`.
    (0xC000_00B7, &[COMMON, &[(38, File(Rename(at(0), at(2), Fixed(0))))]], &[NETWORK]),
    (0x4000_0028, &[COMMON_32_BIT, &[(369, Process(Limit)), (380, Process(Schedule)), (314, IO_PRIORITY)]],
        &[&network([281, 288, 283, 284, 290, 296, 374])]),
];
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
const ARCHITECTURES: &[Architecture] = &[];

const COMMON_32_BIT: &[(c_long, Call)] = &[
    (57, Process(JoinGroup)),
    (97, NICENESS),
    (154, Process(Schedule)),
    (156, Process(Schedule)),
    (241, Process(Schedule)),
    (425, Unavailable),
];
/// From here on are the numbers of x32, a third way to call an x86-64 kernel, which distributions turn off.
const X32: u32 = 0x4000_0000;
/// The flags with which `open` may change something.
const WRITING: i32 = libc::O_WRONLY | libc::O_RDWR | libc::O_CREAT | libc::O_TRUNC;
/// The flags of programs that walk through folders.
const NOT_OF_SHM_OPEN: i32 = libc::O_DIRECTORY | libc::O_PATH | libc::O_NOCTTY;

/// Offsets in `seccomp_data`.
const NUMBER: u32 = 0;
const ARCHITECTURE: u32 = 4;
const ARGUMENTS: u32 = 16;

pub fn find(data: &seccomp_data) -> Option<Call> {
    let (_, tables, of_network) = ARCHITECTURES.iter().find(|(id, ..)| *id == data.arch)?;
    let mut calls = tables.iter().chain(*of_network).copied().flatten();
    let found = calls.find(|(number, _)| *number == c_long::from(data.nr));
    found.map(|(_, call)| *call)
}

/// With no watcher, writes pass unseen, and a process may change the limits and priority of itself alone.
/// `None` on a processor that has no table here.
pub fn filter(kind: Filter, has_watcher: bool) -> Option<Vec<sock_filter>> {
    let mut program = vec![load(ARCHITECTURE)];
    for (id, tables, of_network) in ARCHITECTURES {
        let of_network = of_network.iter().filter(|_| kind == Filter::Network);
        let mut checks = vec![load(NUMBER), jump(BPF_JGE, X32, 0, 1), fail(libc::ENOSYS)];
        for (number, call) in tables.iter().chain(of_network).copied().flatten() {
            checks.extend(if_equal(*number as u32, decide(*call, has_watcher))?);
        }
        checks.push(give(SECCOMP_RET_ALLOW));
        program.extend(if_equal(*id, checks)?);
    }
    program.push(fail(libc::ENOSYS));
    (!ARCHITECTURES.is_empty()).then_some(program)
}

/// Instructions that end in a verdict on `call`.
fn decide(call: Call, has_watcher: bool) -> Vec<sock_filter> {
    let (allow, ask) = (give(SECCOMP_RET_ALLOW), give(SECCOMP_RET_USER_NOTIF));
    let ask_or_refuse = if has_watcher { ask } else { fail(libc::EPERM) };
    // Allows the call if each of these words has its value.
    let allow_if = |words: &[(u32, u32)]| {
        let mut steps = vec![allow];
        for (offset, value) in words {
            let test = [load(*offset), jump(BPF_JEQ, *value, 0, steps.len() as u8)];
            steps.splice(..0, test);
        }
        steps
    };
    let own = allow_if(&[(argument(0), 0)]);
    match call {
        Unavailable => vec![fail(libc::ENOSYS)],
        Socket(SocketCall::Make) => {
            let local = [libc::AF_UNIX, libc::AF_NETLINK]
                .map(|family| allow_if(&[(argument(0), family as u32)]));
            [local.concat(), vec![ask_or_refuse]].concat()
        }
        Socket(_) => vec![ask_or_refuse],
        SocketPair => [
            allow_if(&[(argument(0), libc::AF_UNIX as u32)]),
            vec![fail(libc::EOPNOTSUPP)],
        ]
        .concat(),
        Send(flags) => vec![
            load(argument(flags)),
            jump(BPF_JSET, libc::MSG_FASTOPEN as u32, 0, 1),
            fail(libc::EOPNOTSUPP),
            allow,
        ],
        File(_) if !has_watcher => vec![allow],
        File(Open(_, Argument(flags))) => {
            vec![
                load(argument(flags)),
                jump(BPF_JSET, WRITING as u32, 2, 0),
                // `shm_open` follows no link, so the watcher has to serve it even when it only reads.
                jump(BPF_JSET, libc::O_NOFOLLOW as u32, 0, 2),
                jump(BPF_JSET, NOT_OF_SHM_OPEN as u32, 1, 0),
                ask,
                allow,
            ]
        }
        File(_) => vec![ask],
        // A keeper with no watcher has a session of its own.
        Process(JoinGroup) if !has_watcher => vec![allow],
        Process(JoinGroup) => [allow_if(&[(argument(1), 0)]), vec![ask]].concat(),
        Process(Schedule) => [own, vec![ask_or_refuse]].concat(),
        Process(Limit) => {
            let only_reads = allow_if(&[(argument(2), 0), (argument(2) + 4, 0)]);
            [own, only_reads, vec![ask_or_refuse]].concat()
        }
        Process(Priority(process)) => {
            let own = allow_if(&[(argument(0), process), (argument(1), 0)]);
            [own, vec![ask_or_refuse]].concat()
        }
    }
}

/// The offset of an argument's low half.
fn argument(index: usize) -> u32 {
    ARGUMENTS + 8 * index as u32
}

fn if_equal(value: u32, then: Vec<sock_filter>) -> Option<Vec<sock_filter>> {
    let test = jump(BPF_JEQ, value, 0, then.len().try_into().ok()?);
    Some([vec![test], then].concat())
}

fn instruction(code: u32, k: u32, jt: u8, jf: u8) -> sock_filter {
    let code = code as u16;
    sock_filter { code, jt, jf, k }
}

fn load(offset: u32) -> sock_filter {
    instruction(BPF_LD | BPF_W | BPF_ABS, offset, 0, 0)
}

fn jump(test: u32, value: u32, skip_if_true: u8, skip_if_false: u8) -> sock_filter {
    instruction(BPF_JMP | test, value, skip_if_true, skip_if_false)
}

fn give(verdict: u32) -> sock_filter {
    instruction(BPF_RET, verdict, 0, 0)
}

fn fail(errno: i32) -> sock_filter {
    give(SECCOMP_RET_ERRNO | errno as u32)
}
