//! Keeps the folders that a process has left untouched for the next one.
//!
//! Most programs write to none of theirs, and making and removing them is a large part of what a short task costs.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use super::{PRIVATE, is_empty, remove_all};

/// Threads that look at the same time can each add one more.
const MAX_SPARE: usize = 64;

static SPARE: Mutex<Vec<(PathBuf, Layout)>> = Mutex::new(Vec::new());

/// A folder and its subfolders, as the server left them.
#[derive(Default)]
pub struct Layout {
    own: Option<Stamp>,
    subfolders: Vec<(&'static str, Option<Stamp>)>,
}

/// The inode, the mode, and the time of the last change, which no process can set.
type Stamp = (u64, u32, i64, i64);

fn stamp(path: &Path) -> Option<Stamp> {
    let found = path.symlink_metadata().ok()?;
    Some((found.ino(), found.mode(), found.ctime(), found.ctime_nsec()))
}

impl Layout {
    /// Makes the subfolder, unless an earlier process has left one.
    pub fn add(&mut self, folder: &Path, name: &'static str) -> io::Result<()> {
        if self.names().all(|other| other != name) {
            let path = folder.join(name);
            rustix::fs::mkdir(&path, PRIVATE)?;
            self.subfolders.push((name, stamp(&path)));
            self.own = stamp(folder);
        }
        Ok(())
    }

    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        self.subfolders.iter().map(|(name, _)| *name)
    }

    fn is_unchanged(&self, folder: &Path) -> bool {
        let holds = |path: &Path, made: Option<Stamp>| made.is_some() && stamp(path) == made;
        let mut subfolders = self.subfolders.iter();
        holds(folder, self.own) && subfolders.all(|(name, made)| holds(&folder.join(name), *made))
    }

    /// The clock of a file system moves in steps, so the stamps alone could miss a file that came at once.
    fn has_nothing_new(&self, folder: &Path) -> bool {
        self.names().all(|name| is_empty(&folder.join(name)))
            && fs::read_dir(folder).is_ok_and(|all| all.count() == self.subfolders.len())
    }
}

/// Takes over `folder`, if it is as new and there is room. No process may still have it open.
/// It moves to `unknown`, which its last process cannot guess.
pub fn keep(folder: &Path, layout: &mut Layout, unknown: PathBuf) -> bool {
    let has_room = SPARE.lock().len() < MAX_SPARE;
    let is_kept = has_room
        && layout.is_unchanged(folder)
        && layout.has_nothing_new(folder)
        && fs::rename(folder, &unknown).is_ok();
    if is_kept {
        layout.own = stamp(&unknown);
        SPARE.lock().push((unknown, std::mem::take(layout)));
    }
    is_kept
}

pub fn take() -> Option<(PathBuf, Layout)> {
    let (folder, layout) = SPARE.lock().pop()?;
    // Something may have cleaned `TMPDIR` meanwhile.
    if !layout.is_unchanged(&folder) {
        remove_all(&folder);
        return None;
    }
    Some((folder, layout))
}
