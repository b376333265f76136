//! Starts and ends processes.
//!
//! On Linux, the `a2ad` binary starts every agent through a keeper, which is a small copy of itself. Other
//! systems have no use for one, and a program that links this crate cannot be run again as one. There, the
//! server starts the agent itself, and reaches only its process group.

mod command;
mod confinement;
mod direct;
mod group;
#[cfg(target_os = "linux")]
mod linux;
mod proxied;
pub(super) mod refusals;

use std::io;

use futures_util::FutureExt;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::runtime::Handle;

pub use self::command::{Command, TEMPORARY_VARIABLES};
pub use self::confinement::{Confinement, FileId, Sandbox, file_id, is_variant, real_path};
pub use self::group::{ProcessGroup, Reach, ReadEnd, Spawned};
#[cfg(all(target_os = "linux", target_env = "gnu"))]
pub use self::linux::unmap_large_blocks_when_freed;
pub use self::refusals::OnRefusal;
pub use super::folder::{task_folders, task_folders_parent};
use crate::offload;

/// Shells, Java and others report a death by signal as this plus the signal's number.
pub const SIGNAL_EXIT_BASE: i32 = 128;

/// Why `--sandbox` or `--memory-limit` cannot be had.
#[derive(Debug, thiserror::Error)]
pub enum Unsupported {
    #[error("this needs the a2ad binary, on Linux with /proc mounted")]
    NoKeeper,
    #[error(
        "this kernel cannot confine an agent; use Linux {0} or later, with Landlock on and not blocked by seccomp"
    )]
    NoLandlock(&'static str),
}

/// Starts `command` with three pipes, in a process group of its own.
pub async fn spawn(mut command: Command) -> io::Result<Spawned> {
    if command.confinement.sandbox != Sandbox::Off {
        command.add_temporary_folder()?;
    }
    let proxy = command.add_proxy()?;
    let folder = command.folder.take();
    #[cfg(target_os = "linux")]
    if linux::has_helpers() {
        let spawned = linux::spawn(command, proxy.as_ref()).await?;
        return Ok(Spawned {
            folder,
            proxy,
            ..spawned
        });
    }
    // This waits until the program has started, so a burst of starts would hold up every other call.
    let spawned = offload::blocking(|| direct::spawn(&command))?;
    Ok(Spawned {
        folder,
        proxy,
        ..spawned
    })
}

/// The same for a caller that cannot await. It costs more, which does not matter for a long-lived process.
pub fn spawn_blocking(command: Command) -> io::Result<Spawned> {
    let mut starting = Box::pin(spawn(command));
    // Only a keeper is waited for, and only the binary has those, whose runtime may block.
    (&mut starting)
        .now_or_never()
        .unwrap_or_else(|| offload::blocking(|| Handle::current().block_on(starting)))
}

/// The binary calls this first. If it was started as one of its own helpers, that runs, and this gives the exit code.
pub fn run_helper() -> Option<std::process::ExitCode> {
    #[cfg(target_os = "linux")]
    return linux::run_helper();
    #[cfg(not(target_os = "linux"))]
    None
}

/// The id and the command line of each process that the agent `pid` has started. Only Linux tells.
pub fn processes_of(_pid: i32) -> Vec<(i32, String)> {
    #[cfg(target_os = "linux")]
    return offload::blocking(|| linux::kept_with(_pid));
    #[cfg(not(target_os = "linux"))]
    Vec::new()
}

pub fn check_memory_limit() -> Result<(), Unsupported> {
    #[cfg(target_os = "linux")]
    if linux::has_helpers() {
        return Ok(());
    }
    Err(Unsupported::NoKeeper)
}

/// Gives a sentence for each thing that `sandbox` cannot stop on this kernel.
pub fn check_sandbox(sandbox: Sandbox) -> Result<Vec<&'static str>, Unsupported> {
    if sandbox == Sandbox::Off {
        return Ok(Vec::new());
    }
    check_memory_limit()?;
    #[cfg(target_os = "linux")]
    if let Some(gaps) = linux::landlock_gaps(sandbox) {
        return Ok([&gaps, linux::watcher_gaps()].concat());
    }
    Err(Unsupported::NoLandlock(match sandbox {
        Sandbox::Strict => "6.12",
        _ => "5.13",
    }))
}

/// Gives a sentence for each way round `--allow-net` that this kernel leaves. An error names what the rules need.
pub fn check_network(sandbox: Sandbox) -> Result<Vec<&'static str>, &'static str> {
    if sandbox == Sandbox::Off {
        return Err("the sandbox, which is off");
    }
    #[cfg(target_os = "linux")]
    if let Some(gaps) = linux::network_gaps().filter(|_| linux::watcher_gaps().is_empty()) {
        return Ok(gaps);
    }
    Err(
        "Linux 6.7 on x86-64 or AArch64, kernel.yama.ptrace_scope below 2, and no other seccomp listener around the server",
    )
}

/// Keeps other processes of the same user from reading this one's environment and memory.
pub fn hide_from_agents() {
    #[cfg(target_os = "linux")]
    {
        use rustix::process::{DumpableBehavior, set_dumpable_behavior};
        if let Err(error) = set_dumpable_behavior(DumpableBehavior::NotDumpable) {
            tracing::warn!(%error, "agents can read the server's environment");
        }
    }
}

/// Raises the soft limit on open files to the hard one, and gives the limit that then holds.
pub fn raise_file_limit() -> u64 {
    let hard = getrlimit(Resource::Nofile).maximum;
    let raised = Rlimit {
        current: hard,
        maximum: hard,
    };
    // If the system refuses, the old limit is the answer.
    let _ = setrlimit(Resource::Nofile, raised);
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}
