//! All that is needed to start one process.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::confinement::Confinement;
use crate::agent::Additions;
use crate::agent::process::folder::Folder;

/// Where programs look for a temporary folder.
pub const TEMPORARY_VARIABLES: &[&str] = &["TEMP", "TMP", "TMPDIR"];
/// The variables that move a cache out of the working folder, and its place in HOME.
const PROJECT_CACHES: [(&str, &str); 2] = [
    ("MYPY_CACHE_DIR", ".cache/mypy"),
    ("RUFF_CACHE_DIR", ".cache/ruff"),
];

/// Unlike the standard library's, this is a plain value, so it can be sent to a keeper.
#[derive(Default)]
pub struct Command {
    /// The agent's name, for the log.
    pub agent: Arc<str>,
    pub path: PathBuf,
    pub args: Vec<OsString>,
    /// What all of the program's processes get. Nothing is inherited.
    pub common_variables: Arc<BTreeMap<OsString, OsString>>,
    /// These overrule them.
    pub variables: BTreeMap<OsString, OsString>,
    /// `None` keeps the server's.
    pub directory: Option<PathBuf>,
    pub confinement: Confinement,
    /// Holds the process's private folders, once it has one.
    pub folder: Option<Arc<Folder>>,
    /// The temporary folders that it shares with other processes.
    pub borrowed: Vec<Arc<Folder>>,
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

    pub fn add(&mut self, additions: &Additions) {
        self.envs(&additions.variables);
        self.confinement
            .writable
            .extend_from_slice(&additions.writable);
        self.borrowed.extend_from_slice(&additions.borrowed);
    }

    /// The whole environment. Of two with one name, the later counts.
    pub(super) fn all_variables(&self) -> impl Iterator<Item = (&OsString, &OsString)> {
        self.common_variables.iter().chain(&self.variables)
    }

    fn variable(&self, name: &str) -> Option<&OsString> {
        let name = OsStr::new(name);
        self.variables
            .get(name)
            .or_else(|| self.common_variables.get(name))
    }

    /// Makes a private folder, which lasts at least as long as the process.
    pub fn add_folder(&mut self, purpose: &'static str) -> io::Result<PathBuf> {
        let folder = match &self.folder {
            Some(folder) => folder,
            None => self.folder.insert(Arc::new(Folder::for_process()?)),
        };
        self.borrowed.drain(..).for_each(|one| folder.borrow(one));
        let path = folder.add(purpose)?;
        self.allow_write(&path);
        Ok(path)
    }

    pub fn start_in(&mut self, folder: &Path) -> &mut Self {
        self.directory = Some(folder.to_owned());
        self.env("PWD", folder)
    }

    /// A sandboxed process cannot write to the system's temporary folder, and may have no home.
    pub(super) fn add_temporary_folder(&mut self) -> io::Result<()> {
        let path = self.add_folder("tmp")?;
        for name in TEMPORARY_VARIABLES.iter().chain(&["HOME"]) {
            if self.variable(name).is_none() {
                self.env(name, &path);
            }
        }
        // The JVM ignores those. The operator's own options come later, and so win.
        let home = self.variable("HOME").map_or(&*path, Path::new);
        let (path, home) = (path.display(), home.display());
        let mut options = OsString::from(format!(
            "-Djava.io.tmpdir=\"{path}\" -Duser.home=\"{home}\" "
        ));
        options.extend(self.variable("JAVA_TOOL_OPTIONS").map(OsString::as_os_str));
        self.env("JAVA_TOOL_OPTIONS", options);
        self.move_project_caches();
        Ok(())
    }

    /// Tools that only read a project still keep a cache in it, and fail or complain on stdout where they cannot.
    fn move_project_caches(&mut self) {
        let writable = &self.confinement.writable;
        let is_writable = |path: &PathBuf| writable.iter().any(|root| path.starts_with(root));
        if self.directory.as_ref().is_some_and(is_writable) {
            return;
        }
        if let Some(home) = self.variable("HOME").map(PathBuf::from).filter(is_writable) {
            for (name, place) in PROJECT_CACHES {
                if self.variable(name).is_none() {
                    self.env(name, home.join(place));
                }
            }
        }
        // pytest does without its cache. An option that moved it would draw a warning where the cache is turned off.
        let mut options = OsString::from("-W ignore::pytest.PytestCacheWarning ");
        options.extend(self.variable("PYTEST_ADDOPTS").map(OsString::as_os_str));
        self.env("PYTEST_ADDOPTS", options);
    }

    /// Opens a folder to a sandboxed process.
    pub fn allow_write(&mut self, folder: impl AsRef<Path>) -> &mut Self {
        self.confinement.writable.push(folder.as_ref().into());
        self
    }
}
