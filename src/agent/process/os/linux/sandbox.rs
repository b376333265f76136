//! Starts a process under `--sandbox` and `--memory-limit`.
//!
//! Landlock holds for a thread, so a keeper confines a new thread and starts the agent from there.

use std::fs;
use std::io;
use std::process::{Child, Command};
use std::sync::LazyLock;

use landlock::RulesetCreated;
use rustix::process::{Resource, Rlimit, geteuid, getrlimit};
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities};

use super::messages::Restrictions;
use super::sys;

/// Of the user's limit on processes and threads, agents cannot take the last quarter, or the last so many.
const MAX_RESERVED_PROCESSES: u64 = 512;

/// The agents' limit on processes, if the server was given one. The kernel counts all of a user's against the limit
/// of the one that forks, so the server and its keepers can go on when agents no longer can.
static PROCESS_LIMIT: LazyLock<Option<u64>> = LazyLock::new(|| {
    let limit = getrlimit(Resource::Nproc).current?;
    let threads = fs::read_to_string("/proc/sys/kernel/threads-max").unwrap_or_default();
    let kernels_default = threads.trim().parse().unwrap_or(u64::MAX) / 2;
    let is_given = limit < kernels_default && !geteuid().is_root();
    is_given.then(|| limit - (limit / 4).min(MAX_RESERVED_PROCESSES))
});

pub fn set_limits(command: &mut Command, restrictions: &Restrictions) {
    let processes = restrictions.sandbox.as_ref().and_then(|_| *PROCESS_LIMIT);
    // Unlike the limit on address space, that on data leaves out what Node and Go only reserve.
    for (resource, most) in [
        (Resource::Data, restrictions.memory_limit),
        (Resource::Nproc, processes),
    ] {
        if let Some(most) = most {
            let most = Some(most.min(getrlimit(resource).maximum.unwrap_or(most)));
            let limit = Rlimit {
                current: most,
                maximum: most,
            };
            sys::set_limit_at_start(command, resource, limit);
        }
    }
}

/// The thread that was confined for the start is gone when this returns, and so before the agent gets its stdin.
pub fn spawn(command: &mut Command, ruleset: RulesetCreated) -> io::Result<Child> {
    let start = || confine(ruleset).and_then(|()| command.spawn());
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, start)?;
        thread.join().map_err(|_| io::ErrorKind::Other)?
    })
}

fn confine(ruleset: RulesetCreated) -> io::Result<()> {
    ruleset.restrict_self().map_err(io::Error::other)?;
    // With its capabilities, root could still read other processes' environments. Landlock has set
    // `no_new_privs`, so they do not come back.
    let none = CapabilitySets {
        effective: CapabilitySet::empty(),
        permitted: CapabilitySet::empty(),
        inheritable: CapabilitySet::empty(),
    };
    Ok(set_capabilities(None, none)?)
}
