//! Starts a process under `--sandbox` and `--memory-limit`.
//!
//! A sandbox holds for a thread, so a keeper confines a new thread and starts the agent from there. A memory limit
//! holds for a whole process. It takes the slower way of a helper, which confines itself and then becomes the agent.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitCode};

use base64::prelude::{BASE64_STANDARD, Engine as _};
use prost::Message as _;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities};

use super::messages::Restrictions;
use super::{helper, rules};

/// As shells exit for a program that they cannot run.
const CANNOT_RUN: u8 = 126;
/// Linux takes at most 128 KiB in one argument, so the helper gets its restrictions in pieces of this size.
const PIECE_BYTES: usize = 64 << 10;
/// Among the helper's arguments, this comes between those pieces and the agent's command.
const SEPARATOR: &str = "--";

/// The command that runs `program`, through the helper if that is needed. Start it with [`spawn`].
pub fn command(program: &OsStr, restrictions: &Restrictions) -> Command {
    if restrictions.memory_limit.is_none() {
        return Command::new(program);
    }
    let mut command = Command::new(helper::OWN_BINARY);
    command.arg0(helper::SANDBOX);
    for piece in restrictions.encode_to_vec().chunks(PIECE_BYTES) {
        command.arg(BASE64_STANDARD.encode(piece));
    }
    command.arg(SEPARATOR).arg(program);
    command
}

/// Reads what [`command`] wrote, and leaves the agent's command in `arguments`.
fn read_restrictions(arguments: &mut impl Iterator<Item = OsString>) -> Option<Restrictions> {
    let mut encoded = Vec::new();
    for piece in arguments.take_while(|argument| argument != SEPARATOR) {
        BASE64_STANDARD
            .decode_vec(piece.as_encoded_bytes(), &mut encoded)
            .ok()?;
    }
    Restrictions::decode(&*encoded).ok()
}

/// A thread that was confined for the start is gone when this returns, and so before the agent gets its stdin.
pub fn spawn(command: &mut Command, restrictions: &Restrictions) -> io::Result<Child> {
    let helper_confines = restrictions.memory_limit.is_some();
    if helper_confines || restrictions.sandbox.is_none() {
        return command.spawn();
    }
    let start = || confine(restrictions).and_then(|()| command.spawn());
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, start)?;
        thread.join().map_err(|_| io::ErrorKind::Other)?
    })
}

/// The helper. Returns only if the agent could not be started. What it prints then ends up in the task's status.
pub fn main(mut arguments: impl Iterator<Item = OsString>) -> ExitCode {
    let (Some(restrictions), Some(program)) = (read_restrictions(&mut arguments), arguments.next())
    else {
        return CANNOT_RUN.into();
    };
    let mut command = Command::new(&program);
    command.args(arguments);
    match confine(&restrictions) {
        Ok(()) => eprintln!("{program:?} could not be run: {}", command.exec()),
        Err(error) => eprintln!("{program:?} could not be confined: {error}"),
    }
    CANNOT_RUN.into()
}

fn confine(restrictions: &Restrictions) -> io::Result<()> {
    if let Some(sandbox) = &restrictions.sandbox {
        rules::restrict_self(sandbox).map_err(io::Error::other)?;
        // With its capabilities, root could still read other processes' environments. Landlock has set
        // `no_new_privs`, so they do not come back.
        let none = CapabilitySets {
            effective: CapabilitySet::empty(),
            permitted: CapabilitySet::empty(),
            inheritable: CapabilitySet::empty(),
        };
        set_capabilities(None, none)?;
    }
    if let Some(bytes) = restrictions.memory_limit {
        // Unlike the limit on address space, this leaves out what Node and Go only reserve.
        let hard = getrlimit(Resource::Data).maximum;
        let bytes = Some(hard.map_or(bytes, |hard| hard.min(bytes)));
        let limit = Rlimit {
            current: bytes,
            maximum: bytes,
        };
        setrlimit(Resource::Data, limit)?;
    }
    Ok(())
}
