//! The homes of agents that have no `--context-dir`, which go when the server stops.
//!
//! With no authentication most tasks have a context of their own, and most never write to their HOME. So a home that
//! its context has left untouched serves the next one, and such a turn makes and removes none.

use std::collections::HashMap;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use super::links;
use crate::agent::Homes;
use crate::agent::process::{Folder, Spares, Stamps, remove_all};
use crate::offload;
use crate::store::ContextKey;

/// The name of a home within its [`Folder`].
pub const NAME: &str = "home";
/// An agent keeps this many, beside those in use. The one that has been unused for longest goes first.
const MAX_KEPT: usize = 1000;

/// All agents' homes, by the agent's name. They outlast a reload.
#[derive(Default)]
pub struct TemporaryHomes(Mutex<HashMap<Arc<str>, OfAgent>>);

#[derive(Default)]
struct OfAgent {
    kept: HashMap<ContextKey, Home>,
    spares: Spares<Home>,
}

struct Home {
    /// Each turn and each process that uses the home holds a clone.
    folder: Arc<Folder>,
    last_used: Instant,
    made_by: Arc<Homes>,
    /// The template, and the linked folders, as they were when it was made.
    sources: Arc<Stamps>,
    /// What it then held, by the paths from `folder`.
    own: Stamps,
    /// A file can change with no new stamp, through a mapping on tmpfs, or later through a descriptor that was passed
    /// on. So a home with one never serves another context.
    has_files: bool,
}

impl TemporaryHomes {
    /// The folder that holds the home of `key`.
    pub fn take(
        &self,
        agent: &Arc<str>,
        key: ContextKey,
        homes: &Arc<Homes>,
    ) -> io::Result<Arc<Folder>> {
        let mut all = self.0.lock();
        let of_agent = all.entry(agent.clone()).or_default();
        let kept = of_agent.kept.get_mut(&key);
        // Something may have cleaned `TMPDIR`.
        if let Some(home) = kept.filter(|home| home.folder.path().exists()) {
            home.last_used = Instant::now();
            let (folder, sources) = (home.folder.clone(), home.sources.clone());
            drop(all);
            if !sources.hold(Path::new("")) {
                offload::blocking(|| links::add_missing(&folder.path().join(NAME), &homes.linked))?;
            }
            return Ok(folder);
        }
        let spare = of_agent.spares.take();
        drop(all);
        let home = match spare.and_then(|home| home.renewed(homes)) {
            Some(home) => home,
            None => offload::blocking(|| Home::new(homes))?,
        };
        let (folder, unwanted) = self
            .0
            .lock()
            .entry(agent.clone())
            .or_default()
            .keep(key, home);
        if unwanted.is_some() {
            offload::blocking(|| drop(unwanted));
        }
        Ok(folder)
    }

    /// For the end of a turn. The context loses nothing by it, since its next home starts out the same.
    pub fn spare_if_untouched(&self, agent: &str, key: ContextKey) {
        let mut all = self.0.lock();
        if let Some(of_agent) = all.get_mut(agent)
            && let Some(home) = of_agent.kept.get(&key)
            && home.is_unused()
            && !home.has_files
            && home.own.hold(home.folder.path())
            && let Some(home) = of_agent.kept.remove(&key)
            && let Some(without_room) = of_agent.spares.keep(home)
        {
            drop(all);
            offload::blocking(|| drop(without_room));
        }
    }

    /// Removes the home of `key`, even from under a process. This may take long.
    pub fn remove(&self, key: ContextKey) {
        let home = self
            .0
            .lock()
            .values_mut()
            .find_map(|one| one.kept.remove(&key));
        if let Some(home) = home {
            remove_all(home.folder.path());
        }
    }

    /// This may take long.
    pub fn clear(&self) {
        let all = std::mem::take(&mut *self.0.lock());
        drop(all);
    }
}

impl OfAgent {
    /// Gives the folder of `key`, and a home that has to go.
    fn keep(&mut self, key: ContextKey, home: Home) -> (Arc<Folder>, Option<Home>) {
        // Another turn may have been quicker.
        if let Some(first) = self.kept.get(&key).filter(|one| one.folder.path().exists()) {
            return (first.folder.clone(), Some(home));
        }
        let folder = home.folder.clone();
        self.kept.insert(key, home);
        if self.kept.len() <= MAX_KEPT {
            return (folder, None);
        }
        let unused = self.kept.iter().filter(|(_, home)| home.is_unused());
        let oldest = unused
            .min_by_key(|(_, home)| home.last_used)
            .map(|(key, _)| *key);
        (folder, oldest.and_then(|key| self.kept.remove(&key)))
    }
}

impl Home {
    fn new(homes: &Arc<Homes>) -> io::Result<Self> {
        let mut sources = Vec::from_iter(homes.linked.iter().map(|(_, source)| source.join(".")));
        sources.extend(homes.template.iter().flat_map(|one| tree(&one.path)));
        let sources = Stamps::of(Path::new(""), sources);
        let folder = Folder::new()?;
        let home = folder.add(NAME)?;
        if let Some(template) = &homes.template {
            template.copy_to(&home)?;
        }
        links::add_missing(&home, &homes.linked)?;
        let own = tree(&home);
        let has_files = own.iter().any(|path| path.is_file());
        let own = own
            .iter()
            .filter_map(|path| Some(path.strip_prefix(folder.path()).ok()?.to_owned()));
        let own = Stamps::of(folder.path(), own.collect());
        own.outwait(folder.path())?;
        Ok(Self {
            folder: Arc::new(folder),
            last_used: Instant::now(),
            made_by: homes.clone(),
            sources: Arc::new(sources),
            own,
            has_files,
        })
    }

    /// A spare home for another context, unless a new one would differ.
    fn renewed(mut self, homes: &Arc<Homes>) -> Option<Self> {
        if self.made_by != *homes || !self.sources.hold(Path::new("")) {
            return None;
        }
        Arc::get_mut(&mut self.folder)?.rename().ok()?;
        self.last_used = Instant::now();
        Some(self)
    }

    fn is_unused(&self) -> bool {
        Arc::strong_count(&self.folder) == 1
    }
}

/// `root` and all under it, but for links. One of those can only be replaced, and that changes its folder.
fn tree(root: &Path) -> Vec<PathBuf> {
    let (mut paths, mut next) = (vec![root.to_owned()], 0);
    while let Some(path) = paths.get(next) {
        let entries = fs::read_dir(path).into_iter().flatten().flatten();
        let entries = entries.filter(|one| one.file_type().is_ok_and(|kind| !kind.is_symlink()));
        paths.extend(entries.map(|entry| entry.path()));
        next += 1;
    }
    paths
}
