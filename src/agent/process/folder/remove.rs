//! Removes whatever an agent has made.
//!
//! The standard library takes a stack frame and an open file for each level, and an agent chooses how many there are.
//! This walk has one folder open at a time, and comes back up through `..`.

use std::ffi::CString;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, Dir, Mode, chmodat, fchmod, openat, unlinkat};
use rustix::io::Errno;

use super::{PRIVATE, REAL_FOLDER};

/// A folder on the way down.
struct Level {
    name: CString,
    id: (u64, u64),
    /// The entries that are left, which should all be folders.
    left: Vec<CString>,
}

/// Follows no link, and also removes what the agent made read-only.
pub fn remove_all(root: &Path) {
    if let Err(error) = remove(root)
        && error.kind() != ErrorKind::NotFound
    {
        tracing::warn!(folder = ?root, %error, "an agent's folder could not be removed");
    }
}

fn remove(root: &Path) -> io::Result<()> {
    if !root.symlink_metadata()?.is_dir() {
        return std::fs::remove_file(root);
    }
    let (mut folder, mut level) = enter(CWD, CString::new(root.as_os_str().as_bytes())?)?;
    let mut above = Vec::new();
    // What cannot be removed does not keep the rest. The root is then not empty, and that is reported.
    loop {
        if let Some(name) = level.left.pop() {
            if let Ok((inner, its_level)) = enter(&folder, name) {
                folder = inner;
                above.push(std::mem::replace(&mut level, its_level));
            }
        } else if let Some(parent) = above.pop() {
            folder = openat(&folder, c"..", REAL_FOLDER, Mode::empty())?.into();
            if id(&folder)? != parent.id {
                return Err(io::Error::other("a process is still moving its folders"));
            }
            let _ = unlinkat(&folder, &level.name, AtFlags::REMOVEDIR);
            level = parent;
        } else {
            return std::fs::remove_dir(root);
        }
    }
}

/// Opens a folder, and removes all in it but its folders.
fn enter(parent: impl AsFd, name: CString) -> io::Result<(File, Level)> {
    let open = || openat(&parent, &name, REAL_FOLDER, Mode::empty());
    let folder = File::from(match open() {
        Err(Errno::ACCESS) => {
            chmodat(&parent, &name, PRIVATE, AtFlags::empty()).and_then(|()| open())
        }
        opened => opened,
    }?);
    let _ = fchmod(&folder, PRIVATE);
    let mut left = Vec::new();
    for entry in Dir::read_from(&folder)? {
        let entry = entry?;
        let name = entry.file_name();
        if name != c"." && name != c".." && unlinkat(&folder, name, AtFlags::empty()).is_err() {
            left.push(name.to_owned());
        }
    }
    let id = id(&folder)?;
    Ok((folder, Level { name, id, left }))
}

fn id(folder: &File) -> io::Result<(u64, u64)> {
    folder.metadata().map(|found| (found.dev(), found.ino()))
}
