//! Turns [`SandboxRules`] into Landlock's rules.
//!
//! Landlock only allows, and a rule on a folder covers all that is under it. So where an allowed folder holds
//! something hidden, its other entries are allowed one by one. A rule holds for a file and not for its name, so
//! whatever takes a hidden name later has none.

use std::ffi::OsStr;
use std::fs::{self, DirEntry};
use std::os::unix::fs::DirEntryExt;
use std::path::{Path, PathBuf};

use landlock::{
    ABI, Access, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreated, RulesetCreatedAttr, RulesetError, Scope,
};
use rustix::fs::{Mode, OFlags};

use super::messages::{SandboxRules, paths};
use crate::agent::process::folder::is_task_folder;
use crate::agent::process::os::confinement::{FileId, Sandbox, file_id, real_path};

/// The first that can keep a process from connecting to a socket file.
const WANTED: ABI = ABI::V9;
/// What older kernels lack, each with the first version of Landlock that has it.
const GAPS: [(ABI, &str); 3] = [
    (
        ABI::V2,
        "before Linux 5.19, a sandboxed agent cannot rename or link a file into another folder",
    ),
    (
        ABI::V3,
        "before Linux 6.2, the sandbox cannot stop an agent from truncating a file of the server's user",
    ),
    (
        ABI::V6,
        "before Linux 6.12, the sandbox cannot stop an agent from signalling the server and other agents",
    ),
];
/// `tokens.py` is part of a program, and no copy of the file `tokens`.
const CODE_EXTENSIONS: &[&str] = &[
    "cjs", "class", "jar", "js", "mjs", "php", "pl", "py", "rb", "sh", "so", "ts",
];

/// What this kernel cannot stop. `None` if it cannot give this sandbox at all.
pub fn landlock_gaps(sandbox: Sandbox) -> Option<Vec<&'static str>> {
    deny_everything(sandbox == Sandbox::Strict).ok()?;
    let gaps = GAPS.into_iter();
    let gaps = gaps.filter(|(abi, _)| require(*abi).and_then(Ruleset::create).is_err());
    Some(gaps.map(|(_, gap)| gap).collect())
}

fn require(abi: ABI) -> Result<Ruleset, RulesetError> {
    let ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    let ruleset = ruleset.handle_access(AccessFs::from_all(abi))?;
    match Scope::from_all(abi) {
        none if none.is_empty() => Ok(ruleset),
        scopes => ruleset.scope(scopes),
    }
}

fn deny_everything(is_strict: bool) -> Result<RulesetCreated, RulesetError> {
    let least = if is_strict { ABI::V6 } else { ABI::V1 };
    require(least)?
        .set_compatibility(CompatLevel::BestEffort)
        .handle_access(AccessFs::from_all(WANTED))?
        .scope(Scope::Signal)?
        .create()
}

/// Confines this thread, and all that it starts, for good. A path that does not exist gets no rule.
pub fn restrict_self(sandbox: &SandboxRules) -> Result<(), RulesetError> {
    let mut read = AccessFs::from_read(WANTED);
    if !sandbox.is_strict {
        read |= AccessFs::ResolveUnix;
    }
    let mut rules = Rules::new(sandbox)?;
    for (allowed, access) in [
        (&sandbox.readable, read),
        (&sandbox.writable, AccessFs::from_all(WANTED)),
    ] {
        for path in paths(allowed) {
            rules.allow(&real_path(path), access)?;
        }
    }
    rules.ruleset.restrict_self()?;
    Ok(())
}

/// All paths here are without links, but for a secret that is itself one.
struct Rules {
    ruleset: RulesetCreated,
    secrets: Vec<PathBuf>,
    secret_ids: Vec<FileId>,
    private: Vec<PathBuf>,
    listed: Vec<PathBuf>,
    /// The folders that have had their entries allowed, and for what.
    split: Vec<(PathBuf, BitFlags<AccessFs>)>,
}

impl Rules {
    fn new(sandbox: &SandboxRules) -> Result<Self, RulesetError> {
        let real = |field: &[Vec<u8>]| paths(field).map(real_path).collect::<Vec<_>>();
        let mut secrets = real(&sandbox.secrets);
        // A file may take the place of a link.
        let as_named = |path: &Path| Some(real_path(path.parent()?).join(path.file_name()?));
        secrets.extend(paths(&sandbox.secrets).filter_map(as_named));
        // What came through a pipe is gone, and the files in /proc must stay open.
        secrets.retain(|path| !path.starts_with("/proc"));
        Ok(Self {
            ruleset: deny_everything(sandbox.is_strict)?,
            secret_ids: secrets.iter().filter_map(|path| file_id(path)).collect(),
            secrets,
            private: real(&sandbox.private),
            listed: real(&sandbox.listed),
            split: Vec::new(),
        })
    }

    fn allow(&mut self, path: &Path, access: BitFlags<AccessFs>) -> Result<(), RulesetError> {
        let hidden = || self.secrets.iter().chain(&self.private);
        if !hidden().any(|hidden| hidden.starts_with(path)) {
            return self.add_rule(path, access);
        }
        let split = (path.to_owned(), access);
        if hidden().any(|hidden| hidden == path) || self.split.contains(&split) {
            return Ok(());
        }
        self.split.push(split);
        let holds_private = self.private.iter().any(|folder| folder.starts_with(path));
        if !holds_private || self.listed.iter().any(|folder| folder == path) {
            self.add_rule(path, AccessFs::ReadDir.into())?;
        }
        for entry in fs::read_dir(path).into_iter().flatten().flatten() {
            if self.is_harmless(&entry) {
                self.allow(&entry.path(), access)?;
            }
        }
        Ok(())
    }

    /// A link needs no rule: what it leads to has its own, or must have none.
    fn is_harmless(&self, entry: &DirEntry) -> bool {
        let (path, name) = (entry.path(), entry.file_name());
        let Ok(kind) = entry.file_type() else {
            return false;
        };
        let is_copy = |secret: &PathBuf| {
            secret.parent() == path.parent()
                && secret.file_name().is_some_and(|of| is_variant(&name, of))
        };
        let is_hard_link = |id: &FileId| id.1 == entry.ino() && file_id(&path) == Some(*id);
        !(kind.is_symlink()
            || is_task_folder(&name)
            || self.secret_ids.iter().any(is_hard_link)
            || (!kind.is_dir() && self.secrets.iter().any(is_copy)))
    }

    fn add_rule(&mut self, path: &Path, access: BitFlags<AccessFs>) -> Result<(), RulesetError> {
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        if let Ok(file) = rustix::fs::open(path, flags, Mode::empty()) {
            (&mut self.ruleset).add_rule(PathBeneath::new(file, access))?;
        }
        Ok(())
    }
}

/// Whether `name` is such as `tasks.db-wal`, `tokens.new`, `tokens~` or `.tokens.swp`.
fn is_variant(name: &OsStr, secret: &OsStr) -> bool {
    let (name, secret) = (name.to_string_lossy(), secret.to_string_lossy());
    let plain = name.trim_start_matches(['.', '#']);
    let rest = plain.strip_prefix(secret.trim_start_matches('.'));
    let extension = name.rsplit('.').next().unwrap_or_default();
    rest.is_some_and(|rest| rest.starts_with(['.', '-', '_', ' ', '~', '#']))
        && !CODE_EXTENSIONS.contains(&extension)
}
