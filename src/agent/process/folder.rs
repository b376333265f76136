//! The private temporary folders of processes.

mod copy;
mod remove;
mod reuse;
mod root;
mod tree;

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use rustix::fs::{Dir, DirEntry, Mode, OFlags, openat};
use rustix::io::Errno;

pub use self::copy::Original;
pub use self::remove::remove_all;
pub use self::reuse::{Spares, Stamps};
pub use self::root::{
    Root, is_task_folder, remove_stale_folders, task_folders, task_folders_parent,
};
use self::tree::Tree;

const PRIVATE: Mode = Mode::RWXU;
/// The owner can use the names in such a folder that it knows, and cannot find out the others.
const UNLISTED: Mode = Mode::WUSR.union(Mode::XUSR);
/// Opens a folder, and never what a link leads to.
pub const REAL_FOLDER: OFlags = OFlags::DIRECTORY
    .union(OFlags::NOFOLLOW)
    .union(OFlags::CLOEXEC);

/// Most programs write to none of their folders, and making and removing those is a large part of what a short task costs.
static SPARES: Mutex<Spares<Tree>> = Mutex::new(Spares::new());

/// Holds the private folders of one process, and is removed with them when it is dropped. Its name is random and the
/// [`Root`] cannot be listed, so other agents cannot find it even where their sandbox lets them list folders.
pub struct Folder {
    tree: Tree,
    /// No process that used it is left.
    is_vacated: AtomicBool,
    /// Others that the process uses, such as its HOME. They last at least as long as this one.
    borrowed: Mutex<Vec<Arc<Folder>>>,
    root: Root,
}

impl Folder {
    pub fn new() -> io::Result<Self> {
        let root = Root::hold();
        Ok(Self::with(Tree::at(root.add()?), root))
    }

    /// Like [`new`](Self::new), but it may already have empty subfolders, which an earlier process left untouched.
    pub fn for_process() -> io::Result<Self> {
        let root = Root::hold();
        let spare = SPARES.lock().take();
        // Something may have cleaned `TMPDIR` meanwhile.
        match spare.filter(Tree::is_unchanged) {
            Some(tree) => Ok(Self::with(tree, root)),
            None => Self::new(),
        }
    }

    fn with(tree: Tree, root: Root) -> Self {
        Self {
            tree,
            is_vacated: AtomicBool::new(false),
            borrowed: Mutex::default(),
            root,
        }
    }

    pub fn path(&self) -> &Path {
        self.tree.path()
    }

    pub fn add(&self, name: &'static str) -> io::Result<PathBuf> {
        self.tree.add(name)
    }

    /// Whether `subfolder` holds nothing, or is gone. This is quick enough for an async thread.
    pub fn has_nothing_in(&self, subfolder: &Path) -> bool {
        let is_final = self.is_vacated.load(Ordering::Relaxed);
        let has_nothing = is_empty(subfolder);
        if is_final && has_nothing {
            self.tree.note_empty(subfolder);
        }
        has_nothing
    }

    pub fn mark_vacated(&self) {
        self.is_vacated.store(true, Ordering::Relaxed);
    }

    pub fn borrow(&self, other: Arc<Folder>) {
        self.borrowed.lock().push(other);
    }

    /// Gives it a path that those who have used it so far do not know.
    pub fn rename(&mut self) -> io::Result<()> {
        self.tree.rename(self.root.unused_path())
    }

    /// Opens a regular file by its path in the folder, and follows no link on the way. A daemon of the agent
    /// may still be at work there, and must not lead the server to a file that the sandbox keeps from it.
    pub fn open(&self, path: &Path) -> io::Result<File> {
        // Without `NONBLOCK`, opening a FIFO would wait for a writer.
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let mut file = File::from(rustix::fs::open(self.path(), REAL_FOLDER, Mode::empty())?);
        for name in path {
            file = openat(&file, name, flags, Mode::empty())?.into();
        }
        if !file.metadata()?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        Ok(file)
    }

    /// Like a drop, but keeps an untouched folder for the next process, and leaves long work to another thread.
    pub async fn release(self: Arc<Self>) {
        let Some(mut folder) = Arc::into_inner(self) else {
            return;
        };
        let is_as_new = *folder.is_vacated.get_mut()
            && folder.tree.is_unchanged()
            && folder.tree.has_nothing_new();
        if is_as_new && folder.rename().is_ok() {
            let Some(without_room) = SPARES.lock().keep(folder.tree) else {
                return;
            };
            folder.tree = without_room;
        }
        if !folder.tree.remove_empty_subfolders() {
            let _ = tokio::task::spawn_blocking(|| drop(folder)).await;
        }
    }
}

/// Whether a real folder holds nothing, or is gone.
fn is_empty(folder: &Path) -> bool {
    let is_entry = |entry: &DirEntry| ![c".", c".."].contains(&entry.file_name());
    match rustix::fs::open(folder, REAL_FOLDER, Mode::empty()).and_then(Dir::new) {
        Ok(mut entries) => entries.all(|entry| entry.is_ok_and(|entry| !is_entry(&entry))),
        Err(error) => error == Errno::NOENT,
    }
}

pub fn forbid_listing(folder: &Path) -> io::Result<()> {
    Ok(rustix::fs::chmod(folder, UNLISTED)?)
}

/// Runs `open` on a folder whose listing may be forbidden. What it opens stays readable.
pub fn open_unlisted<T>(folder: &Path, open: impl Fn() -> io::Result<T>) -> io::Result<T> {
    match open() {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {}
        opened => return opened,
    }
    rustix::fs::chmod(folder, PRIVATE)?;
    let opened = open();
    forbid_listing(folder)?;
    opened
}
