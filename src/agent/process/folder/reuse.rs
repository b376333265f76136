//! What it takes to give a folder that one process has left untouched to another. Temporary folders and homes share this.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

const MAX_SPARE: usize = 64;

/// Folders that wait for their next user.
pub struct Spares<T>(Vec<T>);

impl<T> Spares<T> {
    pub const fn new() -> Self {
        Self(Vec::new())
    }

    /// Gives `spare` back if there is no room, so that the caller can remove it outside its lock.
    pub fn keep(&mut self, spare: T) -> Option<T> {
        if self.0.len() >= MAX_SPARE {
            return Some(spare);
        }
        self.0.push(spare);
        None
    }

    pub fn take(&mut self) -> Option<T> {
        self.0.pop()
    }
}

impl<T> Default for Spares<T> {
    fn default() -> Self {
        Self::new()
    }
}

/// Tells whether a file has changed.
#[derive(Clone, Copy, PartialEq)]
pub struct Stamp {
    inode: u64,
    mode: u32,
    /// Unlike the time of modification, no process can set this.
    changed_at: (i64, i64),
}

impl Stamp {
    /// `None` if there is no such file. A link is not followed.
    pub fn of(path: &Path) -> Option<Self> {
        let found = path.symlink_metadata().ok()?;
        Some(Self {
            inode: found.ino(),
            mode: found.mode(),
            changed_at: (found.ctime(), found.ctime_nsec()),
        })
    }
}

/// The stamps of some files, by their paths from a base. So they still hold after the base is renamed.
#[derive(Default)]
pub struct Stamps(Vec<(PathBuf, Option<Stamp>)>);

impl Stamps {
    pub fn of(base: &Path, paths: Vec<PathBuf>) -> Self {
        let mut stamps = Self::default();
        for path in paths {
            stamps.add(base, path);
        }
        stamps
    }

    pub fn add(&mut self, base: &Path, path: PathBuf) {
        let stamp = Stamp::of(&base.join(&path));
        self.0.push((path, stamp));
    }

    pub fn paths(&self) -> impl ExactSizeIterator<Item = &Path> {
        self.0.iter().map(|(path, _)| path.as_path())
    }

    pub fn hold(&self, base: &Path) -> bool {
        (self.0.iter()).all(|(path, stamp)| Stamp::of(&base.join(path)) == *stamp)
    }

    /// A file system's clock moves in steps of some milliseconds, and a change within the same step would not show.
    /// This waits for the next one, which it reads by changing `probe`.
    pub fn outwait(&self, probe: &Path) -> io::Result<()> {
        const STEP: Duration = Duration::from_millis(1);
        /// Even the coarsest clock has moved by then, unless it was set back.
        const MAX_STEPS: usize = 2000;
        let stamps = self.0.iter().filter_map(|(_, stamp)| *stamp);
        let latest = stamps.map(|stamp| stamp.changed_at).max();
        for _ in 0..MAX_STEPS {
            fs::File::open(probe)?.set_modified(SystemTime::now())?;
            if Stamp::of(probe).map(|stamp| stamp.changed_at) > latest {
                break;
            }
            std::thread::sleep(STEP);
        }
        Ok(())
    }
}
