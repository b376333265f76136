//! A temporary folder on the disk, with what the server knows of its state.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use super::reuse::{Stamp, Stamps};
use super::{PRIVATE, is_empty, remove_all};

/// A folder and its subfolders, which are removed when this is dropped.
pub struct Tree {
    path: PathBuf,
    layout: Mutex<Layout>,
}

/// How the server left them.
#[derive(Default)]
struct Layout {
    own: Option<Stamp>,
    subfolders: Stamps,
    /// A subfolder that was read after its process had gone, and so need not be read again.
    known_empty: Option<PathBuf>,
}

impl Tree {
    pub fn at(path: PathBuf) -> Self {
        let layout = Mutex::default();
        Self { path, layout }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Makes the subfolder, unless an earlier process has left one.
    pub fn add(&self, name: &str) -> io::Result<PathBuf> {
        let (path, mut layout) = (self.path.join(name), self.layout.lock());
        if layout
            .subfolders
            .paths()
            .all(|other| other != Path::new(name))
        {
            rustix::fs::mkdir(&path, PRIVATE)?;
            layout.subfolders.add(&self.path, name.into());
            layout.own = Stamp::of(&self.path);
        }
        Ok(path)
    }

    pub fn note_empty(&self, subfolder: &Path) {
        self.layout.lock().known_empty = Some(subfolder.to_owned());
    }

    pub fn rename(&mut self, path: PathBuf) -> io::Result<()> {
        fs::rename(&self.path, &path)?;
        self.layout.get_mut().own = Stamp::of(&path);
        self.path = path;
        Ok(())
    }

    pub fn is_unchanged(&self) -> bool {
        let layout = self.layout.lock();
        layout.own.is_some()
            && Stamp::of(&self.path) == layout.own
            && layout.subfolders.hold(&self.path)
    }

    /// The clock of a file system moves in steps, so the stamps alone could miss a file that came at once.
    pub fn has_nothing_new(&mut self) -> bool {
        let layout = self.layout.get_mut();
        let known_empty = layout.known_empty.take();
        let names = layout.subfolders.paths();
        let count = names.len();
        let mut subfolders = names.map(|name| self.path.join(name));
        subfolders.all(|path| known_empty.as_ref() == Some(&path) || is_empty(&path))
            && fs::read_dir(&self.path).is_ok_and(|entries| entries.count() == count)
    }

    /// Whether they all were empty, and are now gone.
    pub fn remove_empty_subfolders(&self) -> bool {
        let layout = self.layout.lock();
        (layout.subfolders.paths()).all(|name| remove_empty(&self.path.join(name)))
    }
}

impl Drop for Tree {
    fn drop(&mut self) {
        if !remove_empty(&self.path) {
            remove_all(&self.path);
        }
    }
}

/// The agent may have removed it already.
fn remove_empty(path: &Path) -> bool {
    !fs::remove_dir(path).is_err_and(|error| error.kind() != ErrorKind::NotFound)
}
