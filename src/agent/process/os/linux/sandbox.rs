//! Starts a process under `--sandbox` and `--memory-limit`.
//!
//! A sandbox holds for a thread, so a keeper confines a new thread and starts the agent from there. A memory limit
//! holds for a whole process. It takes the slower way of a helper, which confines itself and then becomes the agent.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitCode};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities};

use super::rules;
use crate::agent::process::os::confinement::{Confinement, Sandbox};

/// As shells exit for a program that they cannot run.
const CANNOT_RUN: u8 = 126;

/// Gives `put` the words for `confinement`, which may go before a command. There are none if there is nothing to confine.
pub fn words(confinement: &Confinement, mut put: impl FnMut(&OsStr)) {
    if let Some(bytes) = confinement.memory_limit {
        put("memory".as_ref());
        put(bytes.to_string().as_ref());
    }
    if confinement.sandbox != Sandbox::Off {
        put(confinement.sandbox.name().as_ref());
        for (word, paths) in [
            ("read", &confinement.readable),
            ("write", &confinement.writable),
            ("secret", &confinement.secrets),
            ("private", &confinement.private_folders().cloned().collect()),
            ("list", &confinement.listed),
        ] {
            for path in paths {
                put(word.as_ref());
                put(path.as_ref());
            }
        }
    }
    if confinement.memory_limit.is_some() || confinement.sandbox != Sandbox::Off {
        put("--".as_ref());
    }
}

/// The reverse of [`words`]. It leaves the agent's command in `words`.
fn parse(words: &mut impl Iterator<Item = OsString>) -> Option<Confinement> {
    let mut confinement = Confinement::default();
    loop {
        match words.next()?.to_str()? {
            "memory" => confinement.memory_limit = Some(words.next()?.to_str()?.parse().ok()?),
            "read" => confinement.readable.push(words.next()?.into()),
            "write" => confinement.writable.push(words.next()?.into()),
            "secret" => confinement.secrets.push(words.next()?.into()),
            "private" => confinement.private.push(words.next()?.into()),
            "list" => confinement.listed.push(words.next()?.into()),
            "basic" => confinement.sandbox = Sandbox::Basic,
            "strict" => confinement.sandbox = Sandbox::Strict,
            "--" => return Some(confinement),
            _ => return None,
        }
    }
}

/// The thread is gone when this returns, and so before the agent gets its stdin.
pub fn spawn(
    words: &mut impl Iterator<Item = OsString>,
    command: &mut Command,
) -> io::Result<Child> {
    let confinement = parse(words).ok_or(io::ErrorKind::InvalidData)?;
    let start = || confine(&confinement).and_then(|()| command.spawn());
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, start)?;
        thread.join().map_err(|_| io::ErrorKind::Other)?
    })
}

/// The helper. Returns only if the agent could not be started. What it prints then ends up in the task's status.
pub fn main(mut words: impl Iterator<Item = OsString>) -> ExitCode {
    let (Some(confinement), Some(program)) = (parse(&mut words), words.next()) else {
        return CANNOT_RUN.into();
    };
    let mut command = Command::new(&program);
    command.args(words);
    match confine(&confinement) {
        Ok(()) => eprintln!("{program:?} could not be run: {}", command.exec()),
        Err(error) => eprintln!("{program:?} could not be confined: {error}"),
    }
    CANNOT_RUN.into()
}

fn confine(confinement: &Confinement) -> io::Result<()> {
    if confinement.sandbox != Sandbox::Off {
        rules::restrict_self(confinement).map_err(io::Error::other)?;
        // With its capabilities, root could still read other processes' environments. Landlock has set
        // `no_new_privs`, so they do not come back.
        let none = CapabilitySets {
            effective: CapabilitySet::empty(),
            permitted: CapabilitySet::empty(),
            inheritable: CapabilitySet::empty(),
        };
        set_capabilities(None, none)?;
    }
    if let Some(bytes) = confinement.memory_limit {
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
