//! The one folder that holds all of a server's temporary folders. It lies in `TMPDIR`, unless that is crowded.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use rustix::fs::{Access, access, fchmod, mkdir, mkdirat};
use rustix::io::Errno;
use uuid::Uuid;

use super::{PRIVATE, UNLISTED, open_unlisted, remove_all};

/// Eight hex digits follow it. All names here are short, because the path of a socket may have only 107 bytes.
const PREFIX: &str = "a2ad-run-";
/// Version 0.2 has such a folder for each task, and may run beside this server. A UUID follows it.
const TASK_PREFIX: &str = "a2ad-task-";
/// To hide the folder, the sandbox needs a rule for each entry beside it, at every start of a process.
const MAX_NEIGHBOURS: usize = 200;
/// Where it goes instead, in this order.
const OTHER_PARENTS: [&str; 2] = ["/var/tmp", "/tmp"];
/// A link in a folder that lies elsewhere, which leads to its server's `TMPDIR`.
const ORIGIN: &str = "tmpdir";

/// What looked like the folder of a server when this one started. The places may be crowded, so each is listed once.
static FOUND: LazyLock<Vec<PathBuf>> = LazyLock::new(|| {
    let parents = OTHER_PARENTS
        .iter()
        .map(PathBuf::from)
        .chain([usual_parent()]);
    let listings = BTreeSet::from_iter(parents)
        .into_iter()
        .flat_map(fs::read_dir);
    let entries = listings.flatten().flatten();
    let roots = entries.filter(|entry| is_task_folder(&entry.file_name()));
    roots.map(|entry| entry.path()).collect()
});
static PARENT: LazyLock<PathBuf> = LazyLock::new(choose_parent);
static PATH: LazyLock<PathBuf> = LazyLock::new(|| {
    let random = Uuid::new_v4().as_fields().0;
    PARENT.join(format!("{PREFIX}{random:08x}"))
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

/// The folder that [`task_folders`] is in.
pub fn task_folders_parent() -> &'static Path {
    &PARENT
}

/// An operator who sets `TMPDIR` chooses a disk, so the folder then stays on that.
fn choose_parent() -> PathBuf {
    let usual = usual_parent();
    let mut others = OTHER_PARENTS.iter().map(PathBuf::from);
    // A sandbox hides only the folders beside its own server's, so servers with one `TMPDIR` must stay together.
    let has_fellow = |parent: &PathBuf| {
        let mut here = found_roots().filter(|(root, _)| root.parent() == Some(parent));
        here.any(|(root, handle)| {
            let has_moved_here = fs::read_link(root.join(ORIGIN)).is_ok_and(|from| from == usual);
            (*parent == usual || has_moved_here) && handle.try_lock().is_err()
        })
    };
    if let Some(parent) = others.clone().chain([usual.clone()]).find(has_fellow) {
        return parent;
    }
    let is_quiet = |folder: &Path| {
        fs::read_dir(folder).is_ok_and(|mut entries| entries.nth(MAX_NEIGHBOURS).is_none())
    };
    let can_write = |folder: &Path| access(folder, Access::WRITE_OK | Access::EXEC_OK).is_ok();
    if is_quiet(&usual) || !can_write(&usual) {
        return usual;
    }
    let disk = |folder: &Path| folder.metadata().ok().map(|found| found.dev());
    let is_chosen = std::env::var_os("TMPDIR").is_some();
    let other = others.find(|other| {
        (!is_chosen || disk(other) == disk(&usual)) && can_write(other) && is_quiet(other)
    });
    other.unwrap_or(usual)
}

fn usual_parent() -> PathBuf {
    let path = std::env::temp_dir();
    std::path::absolute(&path).unwrap_or(path)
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
            if *PARENT != usual_parent() {
                symlink(usual_parent(), PATH.join(ORIGIN))?;
            }
            // Some file systems have no modes.
            let _ = fchmod(&handle, UNLISTED);
            return Ok(handle);
        }
    }
}

/// Removes the folders that a killed server of this user has left behind.
pub fn remove_stale_folders() {
    if *PARENT != usual_parent() {
        tracing::info!(folder = ?*PATH, "the tasks' folders are kept outside TMPDIR, because its many entries would slow the start of each sandboxed process");
    }
    for (path, _locked) in found_roots().filter(|(_, handle)| handle.try_lock().is_ok()) {
        tracing::info!(folder = ?path, "removing a folder that an earlier server left");
        remove_all(path);
    }
}

/// Those of [`FOUND`] that are this user's, each with a handle to try its lock on.
fn found_roots() -> impl Iterator<Item = (&'static Path, File)> {
    let user = rustix::process::geteuid().as_raw();
    let paths = FOUND.iter().map(PathBuf::as_path);
    paths
        .filter(move |path| {
            (path.symlink_metadata()).is_ok_and(|it| it.is_dir() && it.uid() == user)
        })
        .filter_map(|path| Some((path, open_unlisted(path, || File::open(path)).ok()?)))
}
