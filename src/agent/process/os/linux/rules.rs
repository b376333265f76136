//! Turns [`SandboxRules`] into Landlock's rules.
//!
//! Landlock only allows, and a rule on a folder covers all that is under it. So where an allowed folder holds
//! something hidden, its other entries are allowed one by one. A rule holds for a file and not for its name, so
//! whatever takes a hidden name later has none.

use std::fs::{self, DirEntry};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use landlock::{
    ABI, Access, AccessFs, AccessNet, BitFlags, CompatLevel, Compatible, NetPort, PathBeneath,
    Ruleset, RulesetAttr, RulesetCreated, RulesetCreatedAttr, RulesetError, Scope,
};
use rustix::fs::{Mode, OFlags};
use rustix::process::{Resource, getrlimit};

use super::messages::{SandboxRules, paths};
use super::shared_memory::{self, SharedMemory};
use crate::agent::process::folder::is_task_folder;
use crate::agent::process::os::confinement::{FileId, Sandbox, file_id, is_variant, real_path};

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
/// The same for `--allow-net`.
const NETWORK_GAPS: [(ABI, &str); 2] = [
    (
        ABI::V6,
        "before Linux 6.12, --allow-net cannot keep an agent from abstract sockets",
    ),
    (
        ABI::V9,
        "before Landlock's ABI 9, a hostile agent can connect to Unix socket files, whatever --allow-net says",
    ),
];
/// A keeper holds a descriptor for each rule that it keeps, and usually may have 1,024.
const MAX_KEPT_RULES: u64 = 700;
/// Under a lower limit, it leaves this many for its other work.
const SPARE_DESCRIPTORS: u64 = 100;
/// A folder's time of change may stay the same through two changes that are closer than this.
const CLOCK_TICK: Duration = Duration::from_millis(20);

/// What this kernel cannot stop. `None` if it cannot give this sandbox at all.
pub fn landlock_gaps(sandbox: Sandbox) -> Option<Vec<&'static str>> {
    deny_everything(sandbox == Sandbox::Strict, None).ok()?;
    Some(lacking(&GAPS))
}

/// The same for `--allow-net`.
pub fn network_gaps() -> Option<Vec<&'static str>> {
    deny_everything(false, Some(1)).ok()?;
    Some(lacking(&NETWORK_GAPS))
}

fn lacking(gaps: &[(ABI, &'static str)]) -> Vec<&'static str> {
    let gaps = gaps
        .iter()
        .filter(|(abi, _)| require(*abi).and_then(Ruleset::create).is_err());
    gaps.map(|(_, gap)| *gap).collect()
}

fn require(abi: ABI) -> Result<Ruleset, RulesetError> {
    let ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    let ruleset = ruleset.handle_access(AccessFs::from_all(abi))?;
    match Scope::from_all(abi) {
        none if none.is_empty() => Ok(ruleset),
        scopes => ruleset.scope(scopes),
    }
}

/// With the port of a proxy, that includes every other TCP connection.
fn deny_everything(
    is_strict: bool,
    proxy_port: Option<u32>,
) -> Result<RulesetCreated, RulesetError> {
    let least = if is_strict { ABI::V6 } else { ABI::V1 };
    let (mut ruleset, mut scopes) = (require(least)?, BitFlags::from(Scope::Signal));
    if proxy_port.is_some() {
        ruleset = ruleset.handle_access(AccessNet::ConnectTcp)?;
        scopes |= Scope::AbstractUnixSocket;
    }
    let to_proxy = proxy_port.map(|port| Ok(NetPort::new(port as u16, AccessNet::ConnectTcp)));
    ruleset
        .set_compatibility(CompatLevel::BestEffort)
        .handle_access(AccessFs::from_all(WANTED))?
        .scope(scopes)?
        .create()?
        .add_rules(to_proxy)
}

/// What one process is let do.
pub struct Grant {
    pub ruleset: RulesetCreated,
    /// What it may change, with all that is under them.
    pub writable: Vec<PathBuf>,
    pub memory: Option<SharedMemory>,
}

/// The rules for reading that a keeper's last agent had. Finding them is most of the work of a start, so the next
/// agent gets them too, if it asks for the same and the files are as they were. No rule for writing is kept, so
/// nothing of a turn's own is.
pub struct ReadRules {
    /// What was asked for, less what is writable.
    asked: SandboxRules,
    hidden: Hidden,
    rules: Vec<(OwnedFd, BitFlags<AccessFs>)>,
    /// The file that each path in `asked` led to.
    named: Vec<Option<FileId>>,
    /// The folders whose entries were read, and when each had last changed.
    split: Vec<(PathBuf, Option<SystemTime>)>,
}

impl ReadRules {
    fn still_hold_for(&self, asked: &SandboxRules, named: &[Option<FileId>]) -> bool {
        let is_unchanged = |(folder, time): &(PathBuf, _)| changed_at(folder) == *time;
        self.asked == *asked && self.named == named && self.split.iter().all(is_unchanged)
    }
}

fn changed_at(folder: &Path) -> Option<SystemTime> {
    let folder = folder.metadata().ok()?;
    let since_epoch = Duration::new(folder.ctime().try_into().ok()?, folder.ctime_nsec() as u32);
    SystemTime::UNIX_EPOCH.checked_add(since_epoch)
}

/// A path that does not exist gets no rule. Only a watcher can serve shared memory.
pub fn grant(
    sandbox: &SandboxRules,
    has_watcher: bool,
    kept: &mut Option<ReadRules>,
) -> Result<Grant, RulesetError> {
    let mut rules = allow_reading(sandbox, kept)?;
    let all = AccessFs::from_all(WANTED);
    for path in paths(&sandbox.writable) {
        rules.allow(&real_path(path), all)?;
    }
    let holds_memory = |path: &PathBuf| Path::new(shared_memory::FOLDER).starts_with(path);
    let is_served = has_watcher && !rules.writable.iter().any(holds_memory);
    let memory = is_served
        .then(|| SharedMemory::new(&rules.hidden.secrets))
        .and_then(Result::ok);
    if let Some(memory) = &memory {
        // With a link in an object's place, an agent could lead a program outside the sandbox anywhere.
        rules.add_rule(memory.folder(), all & !AccessFs::MakeSym)?;
    }
    Ok(Grant {
        ruleset: rules.ruleset,
        writable: rules.writable,
        memory,
    })
}

fn allow_reading(
    sandbox: &SandboxRules,
    kept: &mut Option<ReadRules>,
) -> Result<Rules, RulesetError> {
    let asked = SandboxRules {
        writable: Vec::new(),
        // Each process has another port, and reading depends only on whether there is one.
        proxy_port: sandbox.proxy_port.map(|_| 0),
        ..sandbox.clone()
    };
    let fields = [
        &asked.readable,
        &asked.secrets,
        &asked.private,
        &asked.listed,
    ];
    let named: Vec<_> = fields
        .into_iter()
        .flat_map(|field| paths(field))
        .map(file_id)
        .collect();
    kept.take_if(|kept| !kept.still_hold_for(&asked, &named));
    if let Some(kept) = kept {
        let mut rules = Rules::new(sandbox, kept.hidden.clone())?;
        for (file, access) in &kept.rules {
            (&mut rules.ruleset).add_rule(PathBeneath::new(file, *access))?;
        }
        return Ok(rules);
    }

    let mut read = AccessFs::from_read(WANTED);
    if !sandbox.is_strict && sandbox.proxy_port.is_none() {
        read |= AccessFs::ResolveUnix;
    }
    let settled_by = SystemTime::now() - CLOCK_TICK;
    let mut rules = Rules::new(sandbox, Hidden::new(sandbox))?;
    rules.to_keep = Some(Vec::new());
    let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    rules.most_kept = MAX_KEPT_RULES.min(descriptors.saturating_sub(SPARE_DESCRIPTORS)) as usize;
    for path in paths(&sandbox.readable) {
        rules.allow(&real_path(path), read)?;
    }
    let split = rules.split.iter();
    let split: Vec<_> = split
        .map(|(folder, _)| (folder.clone(), changed_at(folder)))
        .collect();
    let is_settled = split.iter().all(|(_, time)| *time < Some(settled_by));
    *kept = rules
        .to_keep
        .take()
        .filter(|_| is_settled)
        .map(|found| ReadRules {
            asked,
            hidden: rules.hidden.clone(),
            rules: found,
            named,
            split,
        });
    Ok(rules)
}

/// All paths here are without links, but for a secret that is itself one.
#[derive(Clone)]
struct Hidden {
    secrets: Vec<PathBuf>,
    secret_ids: Vec<FileId>,
    private: Vec<PathBuf>,
    /// These may be listed, though they hold something private.
    listed: Vec<PathBuf>,
}

impl Hidden {
    fn new(sandbox: &SandboxRules) -> Self {
        let real = |field: &[Vec<u8>]| paths(field).map(real_path).collect::<Vec<_>>();
        let mut secrets = real(&sandbox.secrets);
        // A file may take the place of a link.
        let as_named = |path: &Path| Some(real_path(path.parent()?).join(path.file_name()?));
        secrets.extend(paths(&sandbox.secrets).filter_map(as_named));
        // What came through a pipe is gone, and the files in /proc must stay open.
        secrets.retain(|path| !path.starts_with("/proc"));
        Self {
            secret_ids: secrets.iter().filter_map(|path| file_id(path)).collect(),
            secrets,
            private: real(&sandbox.private),
            listed: real(&sandbox.listed),
        }
    }
}

struct Rules {
    ruleset: RulesetCreated,
    hidden: Hidden,
    writable: Vec<PathBuf>,
    /// The folders that have had their entries allowed, and for what.
    split: Vec<(PathBuf, BitFlags<AccessFs>)>,
    /// The rules so far, while they are to be kept.
    to_keep: Option<Vec<(OwnedFd, BitFlags<AccessFs>)>>,
    most_kept: usize,
}

impl Rules {
    fn new(sandbox: &SandboxRules, hidden: Hidden) -> Result<Self, RulesetError> {
        Ok(Self {
            ruleset: deny_everything(sandbox.is_strict, sandbox.proxy_port)?,
            hidden,
            writable: Vec::new(),
            split: Vec::new(),
            to_keep: None,
            most_kept: 0,
        })
    }

    fn allow(&mut self, path: &Path, access: BitFlags<AccessFs>) -> Result<(), RulesetError> {
        let hidden = || self.hidden.secrets.iter().chain(&self.hidden.private);
        if !hidden().any(|hidden| hidden.starts_with(path)) {
            return self.add_rule(path, access);
        }
        let split = (path.to_owned(), access);
        if hidden().any(|hidden| hidden == path) || self.split.contains(&split) {
            return Ok(());
        }
        self.split.push(split);
        let holds_private = self
            .hidden
            .private
            .iter()
            .any(|folder| folder.starts_with(path));
        if !holds_private || self.hidden.listed.iter().any(|folder| folder == path) {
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
            || shared_memory::is_private_folder(&name)
            || self.hidden.secret_ids.iter().any(is_hard_link)
            || (!kind.is_dir() && self.hidden.secrets.iter().any(is_copy)))
    }

    fn add_rule(&mut self, path: &Path, access: BitFlags<AccessFs>) -> Result<(), RulesetError> {
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        if let Ok(file) = rustix::fs::open(path, flags, Mode::empty()) {
            (&mut self.ruleset).add_rule(PathBeneath::new(&file, access))?;
            self.to_keep.take_if(|rules| rules.len() == self.most_kept);
            if let Some(rules) = &mut self.to_keep {
                rules.push((file, access));
            }
            if access.contains(AccessFs::WriteFile) {
                self.writable.push(path.to_owned());
            }
        }
        Ok(())
    }
}
