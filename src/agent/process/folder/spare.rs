//! Keeps the folders that a process has left untouched for the next one.
//!
//! Most programs write to none of theirs, and making and removing them is a large part of what a short task costs.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use super::{PRIVATE, is_empty};

/// Threads that look at the same time can each add one more.
const MAX_SPARE: usize = 64;

static SPARE: Mutex<Vec<(PathBuf, Vec<Subfolder>)>> = Mutex::new(Vec::new());

pub struct Subfolder {
    pub name: &'static str,
    as_made: Stamp,
}

/// The inode, the mode, and the time of the last change, which no process can set.
type Stamp = (u64, u32, i64, i64);

fn stamp(path: &Path) -> io::Result<Stamp> {
    let found = path.symlink_metadata()?;
    Ok((found.ino(), found.mode(), found.ctime(), found.ctime_nsec()))
}

impl Subfolder {
    pub fn make(parent: &Path, name: &'static str) -> io::Result<Self> {
        let path = parent.join(name);
        rustix::fs::mkdir(&path, PRIVATE)?;
        let as_made = stamp(&path)?;
        Ok(Self { name, as_made })
    }

    /// The clock of a file system moves in steps, so the stamp alone could miss a file that came at once.
    fn is_untouched(&self, parent: &Path) -> bool {
        let path = parent.join(self.name);
        stamp(&path).is_ok_and(|now| now == self.as_made) && is_empty(&path)
    }
}

/// Takes over the folder at `path`, if it is as new and there is room. No process may still have it open.
/// It moves to `unknown`, which its last process cannot guess.
pub fn keep(path: &Path, subfolders: &mut Vec<Subfolder>, unknown: PathBuf) -> bool {
    // A process with no sandbox can also put something beside its subfolders.
    let has_others = || fs::read_dir(path).map_or(true, |all| all.count() > subfolders.len());
    let is_kept = SPARE.lock().len() < MAX_SPARE
        && subfolders.iter().all(|one| one.is_untouched(path))
        && !has_others()
        && fs::rename(path, &unknown).is_ok();
    if is_kept {
        SPARE.lock().push((unknown, std::mem::take(subfolders)));
    }
    is_kept
}

pub fn take() -> Option<(PathBuf, Vec<Subfolder>)> {
    let spare = SPARE.lock().pop();
    // It is gone if something has cleaned `TMPDIR`, and cannot be reached if an agent has changed a mode.
    spare.filter(|(path, subfolders)| {
        let is_as_made = |one: &Subfolder| stamp(&path.join(one.name)).ok() == Some(one.as_made);
        subfolders.iter().all(is_as_made)
    })
}
