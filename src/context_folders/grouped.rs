//! The contexts' folders under `--worker-scope caller`.
//!
//! A sandbox cannot be widened later, so all of a caller's lie in one folder, which its workers may change. Each has a
//! link at its usual place. A removal finds it by that, since it knows the context and not the caller.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use crate::store::ContextKey;
use crate::task::Owner;

const PREFIX: &str = "caller-";

pub fn of_caller(root: &Path, owner: &Owner) -> PathBuf {
    let key = ContextKey::new(owner, "").to_string();
    root.join(key.replace("context-", PREFIX))
}

/// Makes the context's folder in `group`, or moves it there, and links `path` to it.
pub fn create(path: &Path, group: &Path) -> io::Result<()> {
    let [group_name, name] = [group, path].map(|one| one.file_name().unwrap_or_default());
    if path.symlink_metadata().is_ok_and(|found| found.is_dir()) {
        super::create(group)?;
        fs::rename(path, group.join(name))?;
    }
    super::create(&group.join(name))?;
    match symlink(Path::new(group_name).join(name), path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        linked => linked,
    }
}

/// Where the link at `path` leads, if it is one that [`create`] makes.
fn linked_folder(path: &Path) -> Option<PathBuf> {
    // A worker that serves all callers can make links here too, and those may lead anywhere.
    let is_ours = |target: &PathBuf| {
        let names = Vec::from_iter(target);
        matches!(names[..], [group, name] if Some(name) == path.file_name()
            && group.as_encoded_bytes().starts_with(PREFIX.as_bytes()))
    };
    let target = fs::read_link(path).ok().filter(is_ours)?;
    Some(path.with_file_name(target))
}

/// A worker can put a link or a FIFO in the place of a context's folder. This puts an empty folder back.
pub fn restore(path: &Path) -> io::Result<()> {
    match linked_folder(path) {
        Some(folder) if folder.symlink_metadata().is_ok_and(|found| !found.is_dir()) => {
            fs::remove_file(&folder)?;
            super::create(&folder)
        }
        _ => Ok(()),
    }
}

/// Renames the folder of a context, whether it is at `path` or linked there.
pub fn move_away(path: &Path, to: &Path) -> io::Result<()> {
    let Some(folder) = linked_folder(path) else {
        return fs::rename(path, to);
    };
    fs::remove_file(path)?;
    fs::rename(&folder, to)?;
    // The caller's folder goes with its last context.
    let _ = folder.parent().map(fs::remove_dir);
    Ok(())
}
