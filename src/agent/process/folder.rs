//! The private temporary folders of tasks.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, openat};
use uuid::Uuid;

/// A UUID follows it.
const PREFIX: &str = "a2ad-task-";
const PRIVATE: u32 = 0o700;

/// A private temporary folder, which is removed when this is dropped.
pub struct Folder {
    path: PathBuf,
    /// The lock on this shows other servers that the folder is in use. The kernel lifts it if this server dies.
    _lock: File,
    is_removed: bool,
}

impl Folder {
    pub fn new() -> io::Result<Self> {
        loop {
            let name = format!("{PREFIX}{}", Uuid::new_v4().simple());
            let path = std::path::absolute(std::env::temp_dir().join(name))?;
            DirBuilder::new().mode(PRIVATE).create(&path)?;
            // Until it is locked, a server that is just starting may take it for a stale one.
            let handle = match File::open(&path) {
                Ok(handle) => handle,
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                Err(error) => {
                    let _ = fs::remove_dir(&path);
                    return Err(error);
                }
            };
            // Where locks do not work, no other server gets one either.
            let is_taken = matches!(handle.try_lock(), Err(fs::TryLockError::WouldBlock));
            if !is_taken && path.exists() {
                return Ok(Self {
                    path,
                    _lock: handle,
                    is_removed: false,
                });
            }
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Opens a regular file by its path in the folder, and follows no link on the way. A daemon of the agent
    /// may still be at work there, and must not lead the server to a file that the sandbox keeps from it.
    pub fn open(&self, path: &Path) -> io::Result<File> {
        // Without `NONBLOCK`, opening a FIFO would wait for a writer.
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let mut file = File::from(rustix::fs::open(&self.path, flags, Mode::empty())?);
        for name in path {
            file = openat(&file, name, flags, Mode::empty())?.into();
        }
        if !file.metadata()?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        Ok(file)
    }

    /// Removes the folder if it is empty, which is quick enough for an async thread. Otherwise gives it back.
    pub fn remove_if_empty(mut self) -> Option<Self> {
        // The agent may have removed it already.
        if fs::remove_dir(&self.path).is_err_and(|error| error.kind() != ErrorKind::NotFound) {
            return Some(self);
        }
        self.is_removed = true;
        None
    }

    pub async fn remove(self) {
        if let Some(folder) = self.remove_if_empty() {
            let _ = tokio::task::spawn_blocking(|| drop(folder)).await;
        }
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        if !self.is_removed {
            remove_all(&self.path);
        }
    }
}

/// Also removes what the agent made read-only.
pub fn remove_all(root: &Path) {
    if fs::remove_dir_all(root).is_ok() {
        return;
    }
    let mut folders = vec![root.to_owned()];
    while let Some(folder) = folders.pop() {
        let _ = fs::set_permissions(&folder, fs::Permissions::from_mode(PRIVATE));
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                folders.push(entry.path());
            }
        }
    }
    if let Err(error) = fs::remove_dir_all(root)
        && error.kind() != ErrorKind::NotFound
    {
        tracing::warn!(folder = ?root, %error, "an agent's folder could not be removed");
    }
}

/// Removes the folders that a killed server of this user has left behind.
pub fn remove_stale_folders() {
    let user = rustix::process::geteuid().as_raw();
    let entries = fs::read_dir(std::env::temp_dir());
    for entry in entries.into_iter().flatten().flatten() {
        let name = entry.file_name();
        let id = name.to_str().and_then(|name| name.strip_prefix(PREFIX));
        if id.is_some_and(|id| Uuid::try_parse(id).is_ok())
            && let Ok(metadata) = entry.metadata()
            && metadata.is_dir()
            && metadata.uid() == user
            && let Ok(handle) = File::open(entry.path())
            && handle.try_lock().is_ok()
        {
            tracing::info!(folder = ?entry.path(), "removing a folder that an earlier server left");
            remove_all(&entry.path());
        }
    }
}
