//! The one folder in `TMPDIR` that holds all of a server's temporary folders.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use rustix::fs::{fchmod, mkdir, mkdirat};
use rustix::io::Errno;
use uuid::Uuid;

use super::{PRIVATE, UNLISTED, open_unlisted, remove_all};

/// Eight hex digits follow it. All names here are short, because the path of a socket may have only 107 bytes.
const PREFIX: &str = "a2ad-run-";
/// Version 0.2 has such a folder for each task, and may run beside this server. A UUID follows it.
const TASK_PREFIX: &str = "a2ad-task-";

static PATH: LazyLock<PathBuf> = LazyLock::new(|| {
    let random = Uuid::new_v4().as_fields().0;
    let path = std::env::temp_dir().join(format!("{PREFIX}{random:08x}"));
    std::path::absolute(&path).unwrap_or(path)
});
static STATE: Mutex<State> = Mutex::new(State {
    holders: 0,
    handle: None,
});

struct State {
    holders: usize,
    /// The lock on this shows other servers that the folder is in use. The kernel lifts it if this server dies.
    handle: Option<Arc<File>>,
}

/// A hold on the folder. That is made when it is first needed, and removed with the last hold.
pub struct Root(());

/// Where this server's temporary folders lie.
pub fn task_folders() -> PathBuf {
    PATH.clone()
}

/// Whether an entry of `TMPDIR` holds the temporary folders of this server, or of another.
pub fn is_task_folder(name: &OsStr) -> bool {
    let after = |prefix| name.to_str()?.strip_prefix(prefix);
    after(PREFIX).is_some_and(|id| id.len() == 8 && id.bytes().all(|c| c.is_ascii_hexdigit()))
        || after(TASK_PREFIX).is_some_and(|id| Uuid::try_parse(id).is_ok())
}

impl Root {
    pub fn hold() -> Self {
        STATE.lock().holders += 1;
        Self(())
    }

    /// One that no agent can guess.
    pub(super) fn unused_path(&self) -> PathBuf {
        let random = Uuid::new_v4().as_u64_pair().0 >> 16;
        PATH.join(format!("{random:012x}"))
    }

    /// Makes a folder in it.
    pub(super) fn add(&self) -> io::Result<PathBuf> {
        let path = self.unused_path();
        let name = path.file_name().unwrap_or_default();
        let root = open(None)?;
        match mkdirat(&root, name, PRIVATE) {
            // Something has cleaned `TMPDIR`.
            Err(Errno::NOENT) => mkdirat(open(Some(&root))?, name, PRIVATE),
            // The sandbox does not keep an agent from changing a mode.
            Err(Errno::ACCESS) => {
                fchmod(&root, UNLISTED).and_then(|()| mkdirat(&root, name, PRIVATE))
            }
            made => made,
        }?;
        Ok(path)
    }
}

impl Drop for Root {
    fn drop(&mut self) {
        let mut state = STATE.lock();
        state.holders -= 1;
        if state.holders == 0
            && let Some(_locked) = state.handle.take()
        {
            remove_all(&PATH);
        }
    }
}

/// Makes the folder if there is none yet, or only the one that is `gone`.
fn open(gone: Option<&Arc<File>>) -> io::Result<Arc<File>> {
    let mut state = STATE.lock();
    let is_there = |handle: &&Arc<File>| gone.is_none_or(|gone| !Arc::ptr_eq(gone, handle));
    if let Some(handle) = state.handle.as_ref().filter(is_there) {
        return Ok(handle.clone());
    }
    state.handle = None;
    Ok(state.handle.insert(Arc::new(create()?)).clone())
}

fn create() -> io::Result<File> {
    loop {
        mkdir(&*PATH, PRIVATE)?;
        // Until it is locked, a server that is just starting may take it for a stale one, and remove it.
        let handle = match File::open(&*PATH) {
            Ok(handle) => handle,
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            Err(error) => {
                let _ = fs::remove_dir(&*PATH);
                return Err(error);
            }
        };
        // Where locks do not work, no other server gets one either.
        let _ = handle.lock();
        if PATH.exists() {
            // Some file systems have no modes.
            let _ = fchmod(&handle, UNLISTED);
            return Ok(handle);
        }
    }
}

/// Removes the folders that a killed server of this user has left behind.
pub fn remove_stale_folders() {
    let user = rustix::process::geteuid().as_raw();
    let entries = fs::read_dir(std::env::temp_dir());
    for entry in entries.into_iter().flatten().flatten() {
        if is_task_folder(&entry.file_name())
            && let Ok(metadata) = entry.metadata()
            && metadata.is_dir()
            && metadata.uid() == user
            && let Ok(handle) = open_unlisted(&entry.path(), || File::open(entry.path()))
            && handle.try_lock().is_ok()
        {
            tracing::info!(folder = ?entry.path(), "removing a folder that an earlier server left");
            remove_all(&entry.path());
        }
    }
}
