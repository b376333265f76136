//! What a process and its descendants may not do.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::proxy::Network;

/// `tokens.py` is part of a program, and no copy of the file `tokens`.
const CODE_EXTENSIONS: &[&str] = &[
    "cjs", "class", "jar", "js", "mjs", "php", "pl", "py", "rb", "sh", "so", "ts",
];

/// The value of `--sandbox`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Sandbox {
    #[default]
    Off,
    /// Reads all but what is hidden, and takes what protection the kernel has.
    Basic,
    /// Reads only what is named, and needs a recent kernel.
    Strict,
}

impl Sandbox {
    pub fn name(self) -> &'static str {
        match self {
            Self::Off => "off",
            Self::Basic => "basic",
            Self::Strict => "strict",
        }
    }
}

/// The paths mean nothing without a sandbox. All are absolute, and may have links in them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Confinement {
    /// The bytes that each process may allocate.
    pub memory_limit: Option<u64>,
    pub sandbox: Sandbox,
    pub readable: Vec<PathBuf>,
    pub writable: Vec<PathBuf>,
    /// These stay shut, also inside a folder that is allowed.
    pub secrets: Vec<PathBuf>,
    /// The same for other callers' folders, in which even the names of files are private.
    pub private: Vec<PathBuf>,
    /// Every agent's `--context-dir`, which are private too. All agents share the one set, since there may be thousands.
    pub context_roots: Arc<BTreeSet<PathBuf>>,
    /// The one among them that this process may use as a whole.
    pub open_root: Option<PathBuf>,
    /// The folders that the program must be able to list, as Python does to find a module.
    pub listed: Vec<PathBuf>,
    /// Set if the process gets a proxy, which it can with no sandbox too.
    pub network: Option<Arc<Network>>,
}

/// Tells a file from one that has taken its name.
pub type FileId = (u64, u64);

pub fn file_id(path: &Path) -> Option<FileId> {
    path.metadata().ok().map(|file| (file.dev(), file.ino()))
}

impl Confinement {
    pub fn restricts_network(&self) -> bool {
        self.network
            .as_ref()
            .is_some_and(|network| network.is_restricted())
    }

    /// The allowed path that `path` lies in.
    pub fn opener_of(&self, path: &Path) -> Option<&PathBuf> {
        let real = real_path(path);
        // A secret that comes through a pipe, such as /dev/fd/63, has been read and is gone.
        let is_pipe = path.exists() && path.canonicalize().is_err();
        let mut allowed = self.readable.iter().chain(&self.writable);
        allowed.find(|folder| !is_pipe && real.starts_with(real_path(folder)))
    }

    pub fn private_folders(&self) -> impl Iterator<Item = &PathBuf> {
        let roots = self.context_roots.iter();
        let shut = roots.filter(|root| Some(*root) != self.open_root.as_ref());
        self.private.iter().chain(shut)
    }

    /// The folders that Landlock lets the process list, with all that is under them, even a private folder.
    pub fn listable_folders(&self) -> impl Iterator<Item = PathBuf> {
        let listed = self.listed.iter().chain(&self.writable);
        let listed = listed.filter(|_| self.sandbox != Sandbox::Off);
        listed.map(|folder| real_path(folder))
    }

    /// The files that the secrets are now. A sandbox that was made when they were others may let one through.
    pub fn secret_ids(&self) -> Vec<Option<FileId>> {
        self.secrets.iter().map(|path| file_id(path)).collect()
    }
}

/// With links resolved, as far as the path exists yet.
pub fn real_path(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    let resolve = |start: &Path| {
        let mut real = start.canonicalize().ok()?;
        real.extend(path.strip_prefix(start).ok()?);
        Some(real)
    };
    path.ancestors().find_map(resolve).unwrap_or(path)
}

/// Whether `name` is such as `tasks.db-wal`, `tokens.new`, `tokens~` or `.tokens.swp`.
pub fn is_variant(name: &OsStr, secret: &OsStr) -> bool {
    let (name, secret) = (name.to_string_lossy(), secret.to_string_lossy());
    let plain = name.trim_start_matches(['.', '#']);
    let rest = plain.strip_prefix(secret.trim_start_matches('.'));
    let extension = name.rsplit('.').next().unwrap_or_default();
    rest.is_some_and(|rest| rest.starts_with(['.', '-', '_', ' ', '~', '#']))
        && !CODE_EXTENSIONS.contains(&extension)
}
