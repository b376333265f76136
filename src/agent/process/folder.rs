//! The private temporary folders of processes.

mod copy;
mod remove;
mod root;

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::fs::{Mode, OFlags, openat};

pub use self::copy::Original;
pub use self::remove::remove_all;
pub use self::root::{Root, is_task_folder, remove_stale_folders, task_folders};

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
    subfolders: Mutex<Vec<PathBuf>>,
    /// Others that the process uses, such as its HOME. They last at least as long as this one.
    borrowed: Mutex<Vec<Arc<Folder>>>,
    root: Root,
}

impl Folder {
    pub fn new() -> io::Result<Self> {
        let root = Root::hold();
        Ok(Self {
            path: root.add()?,
            subfolders: Mutex::default(),
            borrowed: Mutex::default(),
            root,
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn add(&self, name: &str) -> io::Result<PathBuf> {
        let path = self.path.join(name);
        rustix::fs::mkdir(&path, PRIVATE)?;
        self.subfolders.lock().push(path.clone());
        Ok(path)
    }

    pub fn borrow(&self, other: Arc<Folder>) {
        self.borrowed.lock().push(other);
    }

    /// Gives it a path that those who have used it so far do not know.
    pub fn rename(&mut self) -> io::Result<()> {
        let path = self.root.unused_path();
        fs::rename(&self.path, &path)?;
        for subfolder in self.subfolders.get_mut() {
            *subfolder = path.join(subfolder.file_name().unwrap_or_default());
        }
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

    /// Removes `subfolder` if it is empty, which is quick enough for an async thread. Returns whether it is gone.
    pub fn remove_if_empty(&self, subfolder: &Path) -> bool {
        let is_gone = remove_empty(subfolder);
        self.subfolders
            .lock()
            .retain(|path| !is_gone || path != subfolder);
        is_gone
    }

    /// Like a drop, but leaves long work to another thread.
    pub async fn release(self: Arc<Self>) {
        let Some(mut folder) = Arc::into_inner(self) else {
            return;
        };
        let subfolders = folder.subfolders.get_mut();
        subfolders.retain(|path| !remove_empty(path));
        if !subfolders.is_empty() {
            let _ = tokio::task::spawn_blocking(|| drop(folder)).await;
        }
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        for path in self.subfolders.get_mut().iter().chain([&self.path]) {
            if !remove_empty(path) {
                remove_all(path);
            }
        }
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
