//! The private temporary folders of processes.

mod copy;
mod remove;
mod root;
mod spare;

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use rustix::fs::{Dir, DirEntry, Mode, OFlags, openat};
use rustix::io::Errno;

pub use self::copy::Original;
pub use self::remove::remove_all;
pub use self::root::{
    Root, is_task_folder, remove_stale_folders, task_folders, task_folders_parent,
};
use self::spare::Layout;

const PRIVATE: Mode = Mode::RWXU;
/// The owner can use the names in such a folder that it knows, and cannot find out the others.
const UNLISTED: Mode = Mode::WUSR.union(Mode::XUSR);
/// Opens a folder, and never what a link leads to.
pub const REAL_FOLDER: OFlags = OFlags::DIRECTORY
    .union(OFlags::NOFOLLOW)
    .union(OFlags::CLOEXEC);

/// Holds the private folders of one process, and is removed with them when it is dropped. Its name is random and the
/// [`Root`] cannot be listed, so other agents cannot find it even where their sandbox lets them list folders.
pub struct Folder {
    path: PathBuf,
    layout: Mutex<Layout>,
    /// No process that used it is left.
    is_vacated: AtomicBool,
    /// Others that the process uses, such as its HOME. They last at least as long as this one.
    borrowed: Mutex<Vec<Arc<Folder>>>,
    root: Root,
}

impl Folder {
    pub fn new() -> io::Result<Self> {
        let root = Root::hold();
        Ok(Self::at(root.add()?, Layout::default(), root))
    }

    /// Like [`new`](Self::new), but it may already have empty subfolders, which an earlier process left untouched.
    pub fn for_process() -> io::Result<Self> {
        let root = Root::hold();
        match spare::take() {
            Some((path, layout)) => Ok(Self::at(path, layout, root)),
            None => Self::new(),
        }
    }

    fn at(path: PathBuf, layout: Layout, root: Root) -> Self {
        Self {
            path,
            layout: Mutex::new(layout),
            is_vacated: AtomicBool::new(false),
            borrowed: Mutex::default(),
            root,
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn add(&self, name: &'static str) -> io::Result<PathBuf> {
        self.layout.lock().add(&self.path, name)?;
        Ok(self.path.join(name))
    }

    pub fn mark_vacated(&self) {
        self.is_vacated.store(true, Ordering::Relaxed);
    }

    pub fn borrow(&self, other: Arc<Folder>) {
        self.borrowed.lock().push(other);
    }

    /// Gives it a path that those who have used it so far do not know.
    pub fn rename(&mut self) -> io::Result<()> {
        let path = self.root.unused_path();
        fs::rename(&self.path, &path)?;
        self.path = path;
        Ok(())
    }

    /// Opens a regular file by its path in the folder, and follows no link on the way. A daemon of the agent
    /// may still be at work there, and must not lead the server to a file that the sandbox keeps from it.
    pub fn open(&self, path: &Path) -> io::Result<File> {
        // Without `NONBLOCK`, opening a FIFO would wait for a writer.
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let mut file = File::from(rustix::fs::open(&self.path, REAL_FOLDER, Mode::empty())?);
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
        let (layout, unknown) = (folder.layout.get_mut(), folder.root.unused_path());
        if *folder.is_vacated.get_mut() && spare::keep(&folder.path, layout, unknown) {
            folder.path.clear();
            return;
        }
        if !(layout.names()).all(|name| remove_empty(&folder.path.join(name))) {
            let _ = tokio::task::spawn_blocking(|| drop(folder)).await;
        }
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        let is_spare = self.path.as_os_str().is_empty();
        if !is_spare && !remove_empty(&self.path) {
            remove_all(&self.path);
        }
    }
}

/// Whether a real folder holds nothing, or is gone. This is quick enough for an async thread.
pub fn is_empty(folder: &Path) -> bool {
    let is_entry = |entry: &DirEntry| ![c".", c".."].contains(&entry.file_name());
    match rustix::fs::open(folder, REAL_FOLDER, Mode::empty()).and_then(Dir::new) {
        Ok(mut entries) => entries.all(|entry| entry.is_ok_and(|entry| !is_entry(&entry))),
        Err(error) => error == Errno::NOENT,
    }
}

/// The agent may have removed it already.
fn remove_empty(path: &Path) -> bool {
    !fs::remove_dir(path).is_err_and(|error| error.kind() != ErrorKind::NotFound)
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
