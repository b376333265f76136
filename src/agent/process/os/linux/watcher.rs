//! The watcher: a thread of the keeper that sees a sandboxed agent's writes before the kernel does.
//!
//! Landlock refuses a write without telling anyone. So a seccomp filter sends each one here first. The watcher works
//! out what Landlock will say, reports a refusal to the server, and lets the call go on. It also keeps an agent from
//! changing the limits and the priority of processes that are not its own, and serves its [`SharedMemory`]
//! and its [`Sockets`].

use std::collections::HashSet;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, mpsc};
use std::thread;

use libc::seccomp_notif;
use parking_lot::Mutex;

use super::caller::Caller;
use super::calls::{self, Call, FileCall, ProcessCall};
use super::helper::Filter;
use super::shared_memory::SharedMemory;
use super::sockets::{self, Sockets};
use super::sys::{self, Listener, Verdict};
use super::tree;
use super::writes::{self, Write};
use crate::agent::process::os::refusals::{MAX_REFUSALS, Refusal};

const NO_WATCHER: &str = "the sandbox cannot watch an agent's writes here, so a task whose write is refused may complete \
    with a wrong result, and /dev/shm needs --allow-write; watching needs Linux 5.19, kernel.yama.ptrace_scope below 2, \
    and no other seccomp listener around the server";
const NO_FILTER: &str = "the sandbox cannot stop an agent from changing the limits and the priority of the server; \
    that needs seccomp, on x86-64 or AArch64";

/// A keeper has one for all its agents.
pub struct Watcher(Arc<Mutex<Option<Watch>>>);

/// What is known of the agent that runs now.
struct Watch {
    /// What Landlock lets it change, with all that is under them.
    writable: Vec<PathBuf>,
    /// `None` if /dev/shm is shut, or is shared through `--allow-write`.
    memory: Option<SharedMemory>,
    /// Set under `--allow-net`.
    sockets: Option<Sockets>,
    /// The pipe on which the server learns of refusals.
    reports: OwnedFd,
    reported: HashSet<PathBuf>,
}

/// What the sandbox lacks on this machine, for want of a watcher.
pub fn gaps() -> &'static [&'static str] {
    static GAPS: LazyLock<&[&str]> = LazyLock::new(|| {
        // A filter cannot be taken off, so a thread of its own tries it.
        match thread::Builder::new()
            .spawn(|| install(Filter::Sandbox))
            .map(|one| one.join())
        {
            Ok(Ok(Ok(Some(_)))) => &[],
            Ok(Ok(Ok(None))) => &[NO_WATCHER],
            _ => &[NO_WATCHER, NO_FILTER],
        }
    });
    &GAPS
}

/// Puts the best filter on this thread that can be had. Fails if there is none.
fn install(kind: Filter) -> io::Result<Option<Listener>> {
    let filter = |has_watcher| calls::filter(kind, has_watcher).ok_or(ErrorKind::Unsupported);
    let scope = fs::read("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    let may_read_memory = !matches!(scope.first(), Some(b'2' | b'3'));
    if may_read_memory && let Ok(listener) = Listener::install(&filter(true)?) {
        return Ok(Some(listener));
    }
    sys::install_filter(&filter(false)?).map(|()| None)
}

impl Watcher {
    /// Watches all that this thread starts from now on. `None` where that cannot be done; see [`gaps`].
    pub fn start(filter: Filter) -> io::Result<Option<Self>> {
        let current = Arc::new(Mutex::new(None));
        let (watcher, (hand_over, handed)) = (Self(current.clone()), mpsc::channel());
        // The thread starts first, so that it is not under the filter itself.
        thread::Builder::new().spawn(move || handed.recv().map(|from| serve(&from, &current)))?;
        let listener = install(filter).ok().flatten();
        Ok(listener.and_then(|listener| hand_over.send(listener).ok().map(|()| watcher)))
    }

    /// Call this before an agent starts.
    pub fn begin(
        &self,
        writable: Vec<PathBuf>,
        memory: Option<SharedMemory>,
        sockets: Option<Sockets>,
        reports: OwnedFd,
    ) {
        self.replace(Some(Watch {
            writable,
            memory,
            sockets,
            reports,
            reported: HashSet::new(),
        }));
    }

    /// Call this when the agent's last process is gone.
    pub fn end(&self) {
        self.replace(None);
    }

    fn replace(&self, watch: Option<Watch>) {
        let old = std::mem::replace(&mut *self.0.lock(), watch);
        // The lock must be free by now, since this removes files, and this thread's writes pass the watcher too.
        drop(old);
    }
}

fn serve(listener: &Listener, current: &Mutex<Option<Watch>>) {
    sys::block_signals();
    loop {
        let notice = match listener.receive() {
            Ok(notice) => notice,
            // A signal came to this thread, or to the caller.
            Err(error) if matches!(error.kind(), ErrorKind::Interrupted | ErrorKind::NotFound) => {
                continue;
            }
            Err(_) => return,
        };
        let verdict = match calls::find(&notice.data) {
            Some(Call::File(call)) => match &mut *current.lock() {
                Some(watch) => watch.check(call, &notice),
                None => Verdict::Continue,
            },
            Some(Call::Process(call)) => check_target(call, &notice),
            Some(Call::Socket(call)) => match &mut *current.lock() {
                Some(Watch {
                    sockets: Some(sockets),
                    writable,
                    ..
                }) => sockets.check(call, &notice, |path| is_under(writable, path)),
                _ => Verdict::Fail(libc::EACCES),
            },
            Some(Call::Unavailable | Call::SocketPair | Call::Send(_)) | None => {
                Verdict::Fail(libc::ENOSYS)
            }
        };
        listener.answer(notice.id, verdict);
    }
}

/// The target is in a register, so the caller cannot change it after this check.
fn check_target(call: ProcessCall, notice: &seccomp_notif) -> Verdict {
    let [first, second, ..] = notice.data.args.map(|argument| argument as u32);
    let target = match call {
        ProcessCall::Schedule | ProcessCall::Limit => first,
        // The next value means a group, which has the id of the process that began it.
        ProcessCall::Priority(process) if [process, process + 1].contains(&first) => second,
        ProcessCall::Priority(_) => 0,
        ProcessCall::JoinGroup => second,
    };
    // Here 0 is a user, or the caller's group, which may be the keeper's by the time that the call goes on.
    if target == 0 {
        return Verdict::Fail(libc::EPERM);
    }
    // In a PID namespace that the agent has made, ids mean something else, and all are its own.
    let namespace = |process: &str| fs::read_link(format!("/proc/{process}/ns/pid"));
    if let (Ok(its), Ok(ours)) = (namespace(&notice.pid.to_string()), namespace("self"))
        && its != ours
    {
        return Verdict::Continue;
    }
    match tree::is_descendant(target as i32) {
        Some(true) => Verdict::Continue,
        Some(false) => Verdict::Fail(libc::EPERM),
        // A group outlives the process that began it, and no other process gets that id meanwhile.
        None if tree::descendants()
            .iter()
            .any(|one| one.group == target as i32) =>
        {
            Verdict::Continue
        }
        None => Verdict::Fail(libc::ESRCH),
    }
}

fn is_under(roots: &[PathBuf], place: &Path) -> bool {
    roots.iter().any(|root| place.starts_with(root))
}

impl Watch {
    fn check(&mut self, call: FileCall, notice: &seccomp_notif) -> Verdict {
        let Some(caller) = Caller::new(notice.pid, notice.data.args) else {
            return Verdict::Continue;
        };
        if self.sockets.is_some()
            && matches!(call, FileCall::Bind)
            && sockets::binds_to_a_link(&caller)
        {
            return Verdict::Fail(libc::EACCES);
        }
        let writes = writes::of_call(call, &caller).unwrap_or_default();
        if let Some(memory) = &mut self.memory
            && let Some(verdict) = memory.serve(call, &caller, &writes)
        {
            return verdict;
        }
        for write in &writes {
            if !is_under(&self.writable, write.place())
                && !write.is_optional(&caller)
                && writes.iter().all(Write::is_possible)
            {
                self.report(write);
            }
        }
        Verdict::Continue
    }

    /// The report is in the pipe before the call fails, and so before anything that the agent does about it.
    fn report(&mut self, write: &Write) {
        let refusal = Refusal {
            path: write.path.clone(),
            is_of_entry: write.place() != write.path,
            is_of_database: write.opens_database(),
        };
        // Databases may turn out not to count, so they must leave room for what does.
        let room = MAX_REFUSALS / if refusal.is_of_database { 2 } else { 1 };
        if self.reported.len() < room && self.reported.insert(write.path.clone()) {
            // The pipe does not block. If it is full, the server has enough to go by.
            let _ = rustix::io::write(&self.reports, &refusal.encode());
        }
    }
}
