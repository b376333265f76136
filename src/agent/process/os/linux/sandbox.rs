//! The helper for `--sandbox` and `--memory-limit`. It confines itself, and then becomes the agent.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use landlock::{
    ABI, Access, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreated,
    RulesetCreatedAttr, RulesetError, Scope, path_beneath_rules,
};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities};

use super::helper;
use crate::agent::process::os::command::Confinement;

/// The first that can keep a process from sending signals, in Linux 6.12.
const REQUIRED: ABI = ABI::V6;
/// The first that can keep it from connecting to a socket file.
const WANTED: ABI = ABI::V9;
/// As shells exit for a program that they cannot run.
const CANNOT_RUN: u8 = 126;

/// What goes before the agent's own command. `None` if there is nothing to confine.
pub fn arguments(confinement: &Confinement) -> Option<Vec<OsString>> {
    let mut options: Vec<OsString> = Vec::new();
    if let Some(bytes) = confinement.memory_limit {
        options.extend(["memory".into(), bytes.to_string().into()]);
    }
    if confinement.is_sandboxed {
        for path in &confinement.readable {
            options.extend(["read".into(), path.into()]);
        }
        for path in &confinement.writable {
            options.extend(["write".into(), path.into()]);
        }
    }
    if options.is_empty() {
        return None;
    }
    options.insert(0, helper::SANDBOX.into());
    options.push("--".into());
    Some(options)
}

/// The reverse of [`arguments`]. It leaves the agent's command in `words`.
fn parse(words: &mut impl Iterator<Item = OsString>) -> Option<Confinement> {
    let mut confinement = Confinement::default();
    loop {
        match words.next()?.to_str()? {
            "memory" => confinement.memory_limit = Some(words.next()?.to_str()?.parse().ok()?),
            "read" => confinement.readable.push(words.next()?.into()),
            "write" => confinement.writable.push(words.next()?.into()),
            "--" => break,
            _ => return None,
        }
    }
    // A sandboxed process always has a home to write to.
    confinement.is_sandboxed = !confinement.writable.is_empty();
    Some(confinement)
}

/// Returns only if the agent could not be started. What it prints then ends up in the task's status.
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
    if confinement.is_sandboxed {
        restrict_access(confinement).map_err(io::Error::other)?;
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

/// A path that does not exist gets no rule.
fn restrict_access(confinement: &Confinement) -> Result<(), RulesetError> {
    let (read, write) = (AccessFs::from_read(WANTED), AccessFs::from_all(WANTED));
    deny_everything()?
        .add_rules(path_beneath_rules(&confinement.readable, read))?
        .add_rules(path_beneath_rules(&confinement.writable, write))?
        .restrict_self()?;
    Ok(())
}

fn deny_everything() -> Result<RulesetCreated, RulesetError> {
    Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(REQUIRED))?
        .scope(Scope::from_all(REQUIRED))?
        .set_compatibility(CompatLevel::BestEffort)
        .handle_access(AccessFs::from_all(WANTED))?
        .create()
}

pub fn has_landlock() -> bool {
    deny_everything().is_ok()
}
