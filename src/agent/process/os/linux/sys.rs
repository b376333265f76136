//! The system calls that have no safe wrapper. This is the only module with `unsafe`.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use libc::{c_long, c_ulong, seccomp_notif, seccomp_notif_resp, sock_filter, sock_fprog};
use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, setrlimit};

/// `SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP`: the caller and the watcher take turns on one CPU.
const SYNC_WAKE_UP: c_ulong = 1;

fn checked(result: impl Into<c_long>) -> io::Result<c_long> {
    match result.into() {
        ..0 => Err(io::Error::last_os_error()),
        value => Ok(value),
    }
}

fn set_filter(program: &[sock_filter], flags: c_ulong) -> io::Result<c_long> {
    rustix::thread::set_no_new_privs(true)?;
    let program = sock_fprog {
        len: program.len().try_into().map_err(|_| Errno::INVAL)?,
        filter: program.as_ptr().cast_mut(),
    };
    // Without this flag, some kernels slow a filtered process down with guards against speculation.
    let flags = flags | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    let mode = c_ulong::from(libc::SECCOMP_SET_MODE_FILTER);
    // SAFETY: the kernel only reads `program` and the `len` instructions that it points to, which outlive the call.
    checked(unsafe { libc::syscall(libc::SYS_seccomp, mode, flags, &raw const program) })
}

/// Puts a seccomp filter on this thread, and on all that it starts, for good.
pub fn install_filter(program: &[sock_filter]) -> io::Result<()> {
    set_filter(program, 0).map(drop)
}

/// What becomes of a call that has been received.
pub enum Verdict {
    /// The kernel makes it.
    Continue,
    /// It gives 0.
    Done,
    /// It gives a descriptor for this file, with these flags.
    Opened(OwnedFd, i32),
    /// It gives 0, and this file has taken the place of the descriptor with this number, with these flags.
    Swapped(OwnedFd, RawFd, i32),
    /// It fails with this error number.
    Fail(i32),
}

/// Receives the system calls that a filter sends to it.
pub struct Listener(OwnedFd);

impl Listener {
    /// Like [`install_filter`], for a filter that sends calls to a listener.
    pub fn install(program: &[sock_filter]) -> io::Result<Self> {
        let flags =
            libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
        let number = set_filter(program, flags)? as RawFd;
        // SAFETY: with `NEW_LISTENER`, the result is a new descriptor that nothing else owns.
        let listener = unsafe { OwnedFd::from_raw_fd(number) };
        // SAFETY: this request takes a number and no pointer. Before Linux 6.6 it fails, which only costs time.
        unsafe { libc::ioctl(number, libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP) };
        Ok(Self(listener))
    }

    /// Waits for a call. Its thread then waits for [`answer`](Self::answer).
    pub fn receive(&self) -> io::Result<seccomp_notif> {
        // SAFETY: the struct holds only integers, and the kernel demands that they are zero.
        let mut call: seccomp_notif = unsafe { std::mem::zeroed() };
        let request = libc::SECCOMP_IOCTL_NOTIF_RECV;
        // SAFETY: this request writes one `seccomp_notif`, whose size is part of the request's number.
        checked(unsafe { libc::ioctl(self.0.as_raw_fd(), request, &raw mut call) })?;
        Ok(call)
    }

    /// If the call's thread has been killed meanwhile, nothing happens.
    pub fn answer(&self, id: u64, verdict: Verdict) {
        let (error, flags) = match verdict {
            Verdict::Continue => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Verdict::Done => (0, 0),
            Verdict::Opened(file, flags) => match self.add_file(id, &file, None, flags) {
                Ok(()) => return,
                Err(error) => (-error.raw_os_error().unwrap_or(libc::EIO), 0),
            },
            Verdict::Swapped(file, number, flags) => {
                match self.add_file(id, &file, Some(number), flags) {
                    Ok(()) => (0, 0),
                    Err(error) => (-error.raw_os_error().unwrap_or(libc::EIO), 0),
                }
            }
            Verdict::Fail(errno) => (-errno, 0),
        };
        let answer = seccomp_notif_resp {
            id,
            val: 0,
            error,
            flags,
        };
        let request = libc::SECCOMP_IOCTL_NOTIF_SEND;
        // SAFETY: this request reads one `seccomp_notif_resp`, which outlives the call.
        let send =
            || checked(unsafe { libc::ioctl(self.0.as_raw_fd(), request, &raw const answer) });
        while send().is_err_and(|error| error.kind() == io::ErrorKind::Interrupted) {}
    }

    /// Gives the caller `file` under this number. With none it gets a new one, which also answers its call.
    fn add_file(
        &self,
        id: u64,
        file: &OwnedFd,
        number: Option<RawFd>,
        flags: i32,
    ) -> io::Result<()> {
        let how = match number {
            Some(_) => libc::SECCOMP_ADDFD_FLAG_SETFD,
            None => libc::SECCOMP_ADDFD_FLAG_SEND,
        };
        let answer = libc::seccomp_notif_addfd {
            id,
            flags: how as u32,
            srcfd: file.as_raw_fd() as u32,
            newfd: number.unwrap_or(0) as u32,
            newfd_flags: flags as u32,
        };
        let request = libc::SECCOMP_IOCTL_NOTIF_ADDFD;
        // SAFETY: this request reads one `seccomp_notif_addfd`, which outlives the call, as does the file.
        checked(unsafe { libc::ioctl(self.0.as_raw_fd(), request, &raw const answer) }).map(drop)
    }
}

/// Leaves this process, and those that it starts, with no controlling terminal. It must not lead its session.
pub fn give_up_terminal(terminal: &File) -> io::Result<()> {
    // SAFETY: this request takes no argument.
    checked(unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCNOTTY) }).map(drop)
}

/// Lets the socket send and receive only on the loopback device. It takes a capability to undo that.
pub fn tie_to_loopback(socket: &OwnedFd) -> io::Result<()> {
    let (name, option) = (b"lo", libc::SO_BINDTODEVICE);
    let length = name.len() as libc::socklen_t;
    // SAFETY: the kernel only reads `length` bytes of the name, which is static.
    checked(unsafe {
        libc::setsockopt(
            socket.as_raw_fd(),
            libc::SOL_SOCKET,
            option,
            name.as_ptr().cast(),
            length,
        )
    })
    .map(drop)
}

/// Leaves the process's signals to its other threads. One that came in the middle of an answer could garble it.
pub fn block_signals() {
    let mut all = std::mem::MaybeUninit::uninit();
    // SAFETY: the first call fills the set, and the second only reads it.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_BLOCK, all.as_ptr(), std::ptr::null_mut());
    }
}

/// Has the new process set a limit on itself before it runs the program. That takes a `fork`, which is slower.
pub fn set_limit_at_start(command: &mut Command, resource: Resource, limit: Rlimit) {
    // SAFETY: between `fork` and `exec` this makes one system call, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(move || Ok(setrlimit(resource, limit)?)) };
}

/// Fixes the size from which glibc maps a block by itself. Left alone, it raises that to the largest block that was
/// freed, and then each thread's arena keeps such blocks for good.
#[cfg(target_env = "gnu")]
pub fn unmap_large_blocks_when_freed() {
    const GLIBC_DEFAULT_BYTES: libc::c_int = 128 << 10;
    // SAFETY: this takes two numbers, and sets an option under the allocator's own lock.
    unsafe { libc::mallopt(libc::M_MMAP_THRESHOLD, GLIBC_DEFAULT_BYTES) };
}
