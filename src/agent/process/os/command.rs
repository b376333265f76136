//! All that is needed to start one process.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

/// Unlike the standard library's, this is a plain value, so it can be sent to a keeper.
#[derive(Debug, Default)]
pub struct Command {
    pub path: PathBuf,
    pub args: Vec<OsString>,
    /// The whole environment: nothing is inherited.
    pub variables: BTreeMap<OsString, OsString>,
    /// `None` keeps the server's.
    pub directory: Option<PathBuf>,
    pub confinement: Confinement,
}

/// What a process and its descendants may not do.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Confinement {
    /// The bytes that each process may allocate.
    pub memory_limit: Option<u64>,
    /// Whether it is kept from all files but the following, and from other processes.
    pub is_sandboxed: bool,
    pub readable: Vec<PathBuf>,
    pub writable: Vec<PathBuf>,
}

impl Command {
    pub fn env(&mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> &mut Self {
        self.variables
            .insert(name.as_ref().into(), value.as_ref().into());
        self
    }

    pub fn envs(
        &mut self,
        pairs: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>,
    ) -> &mut Self {
        for (name, value) in pairs {
            self.env(name, value);
        }
        self
    }

    /// Opens a folder to a sandboxed process.
    pub fn allow_write(&mut self, folder: impl AsRef<Path>) -> &mut Self {
        self.confinement.writable.push(folder.as_ref().into());
        self
    }
}
