//! What a system call would change, whether it could with no sandbox, and whether its program needs that.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, AtFlags, CWD, accessat};

use super::caller::Caller;
use super::calls::FileCall;

/// Programs go on unchanged without these: the caches of Python, pytest and fontconfig, the counters of the JVM and
/// of Go, the locks and the bookkeeping of Cargo's downloads, and a process's own settings.
const OPTIONAL_NAMES: &[&str] = &["__pycache__", ".pytest_cache"];
const OPTIONAL_NAME_STARTS: &[&str] = &[
    "pytest-cache-files-",
    "hsperfdata_",
    ".package-cache",
    ".global-cache",
];
const OPTIONAL_FOLDERS: &[&str] = &["/proc", "/var/cache/fontconfig"];
/// Without these a process cannot finish a user namespace, as Chromium does for its own sandbox.
const ID_MAPS: &[&str] = &["gid_map", "setgroups", "uid_map"];
/// These lock git's index only to refresh it, if they can.
const READING_GIT_COMMANDS: &[&[u8]] = &[b"describe", b"diff", b"status"];
const GIT_OPTIONS_WITH_VALUE: &[&[u8]] = &[b"-C", b"-c", b"--git-dir", b"--work-tree"];
const SQLITE_HEADER: &[u8; 16] = b"SQLite format 3\0";

/// What is done at a path.
#[derive(Clone, Copy, PartialEq)]
pub enum Action {
    /// The file is there, and is opened with these flags.
    Change(i32),
    /// A file with no name is made in this folder.
    MakeUnnamed,
    Make,
    /// The name is given to another file, whether or not it is taken.
    Replace,
    RemoveFile,
    RemoveFolder,
    MoveAway,
    /// The file gets a second name. Where Landlock refuses that, programs copy it, as they do between file systems.
    LinkTo,
    /// The file is only opened for reading.
    Read,
}

pub struct Write {
    pub path: PathBuf,
    pub action: Action,
}

/// `None` if the call changes nothing.
pub fn of_call(call: FileCall, caller: &Caller) -> Option<Vec<Write>> {
    let write = |argument, action| {
        let path = caller.path(argument, false)?;
        Some(Write { path, action })
    };
    Some(match call {
        FileCall::Open(path, flags) => {
            let flags = caller.flags(flags)?;
            let has = |wanted: i32| flags & wanted == wanted;
            let is_exclusive = has(libc::O_CREAT | libc::O_EXCL);
            let path = caller.path(path, !is_exclusive && !has(libc::O_NOFOLLOW))?;
            let action = if has(libc::O_PATH) {
                return None;
            } else if has(libc::O_TMPFILE) {
                Action::MakeUnnamed
            } else if is_exclusive || (has(libc::O_CREAT) && !path.exists()) {
                Action::Make
            } else if has(libc::O_WRONLY) || has(libc::O_RDWR) || has(libc::O_TRUNC) {
                Action::Change(flags)
            } else {
                Action::Read
            };
            vec![Write { path, action }]
        }
        FileCall::Make(path) | FileCall::MakeFolder(path) => vec![write(path, Action::Make)?],
        FileCall::Remove(path, flags) => match caller.flags(flags)? & libc::AT_REMOVEDIR {
            0 => vec![write(path, Action::RemoveFile)?],
            _ => vec![write(path, Action::RemoveFolder)?],
        },
        FileCall::Rename(from, to, flags) => {
            let action = match caller.flags(flags)? as u32 & libc::RENAME_NOREPLACE {
                0 => Action::Replace,
                _ => Action::Make,
            };
            vec![write(from, Action::MoveAway)?, write(to, action)?]
        }
        FileCall::Link(from, to) => {
            // A file with no name can be linked too.
            let from = write(from, Action::LinkTo);
            from.into_iter().chain(write(to, Action::Make)).collect()
        }
        FileCall::Bind => vec![Write {
            path: caller.socket_path(false)?,
            action: Action::Make,
        }],
    })
}

impl Write {
    /// The file or folder that has to be writable.
    pub fn place(&self) -> &Path {
        match self.action {
            Action::Change(_) | Action::MakeUnnamed | Action::LinkTo => &self.path,
            _ => self.path.parent().unwrap_or(&self.path),
        }
    }

    /// Whether it would succeed for the server's user with no sandbox, which is how the keeper runs.
    pub fn is_possible(&self) -> bool {
        let may_write = |path| accessat(CWD, path, Access::WRITE_OK, AtFlags::EACCESS).is_ok();
        let file = match self.path.symlink_metadata() {
            Ok(file) => file,
            Err(error) => {
                return error.kind() == ErrorKind::NotFound
                    && matches!(self.action, Action::Make | Action::Replace)
                    && may_write(self.place());
            }
        };
        // In a folder such as /tmp, only an owner may remove a file.
        let may_remove = || {
            let user = rustix::process::geteuid().as_raw();
            self.place().metadata().is_ok_and(|folder| {
                folder.mode() & libc::S_ISVTX == 0 || [0, file.uid(), folder.uid()].contains(&user)
            })
        };
        let is_empty = || fs::read_dir(&self.path).is_ok_and(|mut names| names.next().is_none());
        let fits = match self.action {
            Action::LinkTo => return true,
            Action::Make | Action::Read => false,
            // With no sandbox, another agent's shared memory would be no link.
            Action::Change(_) if file.is_symlink() => {
                self.path.starts_with(super::shared_memory::FOLDER)
            }
            Action::Change(_) => !file.is_dir(),
            Action::MakeUnnamed => file.is_dir(),
            Action::RemoveFile => !file.is_dir() && may_remove(),
            Action::RemoveFolder => file.is_dir() && is_empty() && may_remove(),
            Action::Replace | Action::MoveAway => may_remove(),
        };
        fits && may_write(self.place())
    }

    /// Whether the program does just as well without it.
    pub fn is_optional(&self, caller: &Caller) -> bool {
        if ID_MAPS.iter().any(|name| self.path.ends_with(name)) {
            return false;
        }
        let is_optional_name = |name: &OsStr| {
            let starts = |start: &&str| name.as_bytes().starts_with(start.as_bytes());
            OPTIONAL_NAMES.iter().any(|one| name == *one) || OPTIONAL_NAME_STARTS.iter().any(starts)
        };
        self.action == Action::LinkTo
            || self.path.iter().any(is_optional_name)
            || self
                .path
                .ancestors()
                .any(|one| one.ends_with("go/telemetry"))
            || OPTIONAL_FOLDERS
                .iter()
                .any(|one| self.path.starts_with(one))
            || (self.path.ends_with("index.lock") && is_git_that_reads(caller))
    }

    /// SQLite opens every database for writing, and if that fails, for reading. No system call shows whether it
    /// then wanted to write.
    pub fn opens_database(&self) -> bool {
        let mut header = [0; SQLITE_HEADER.len()];
        let mode = libc::O_RDWR | libc::O_TRUNC | libc::O_APPEND;
        matches!(self.action, Action::Change(flags) if flags & mode == libc::O_RDWR)
            && self.path.is_file()
            && File::open(&self.path).is_ok_and(|mut file| file.read_exact(&mut header).is_ok())
            && header == *SQLITE_HEADER
    }
}

fn is_git_that_reads(caller: &Caller) -> bool {
    let line = fs::read(caller.folder.join("cmdline")).unwrap_or_default();
    let mut words = line.split(|byte| *byte == 0).skip(1);
    while let Some(word) = words.next() {
        if GIT_OPTIONS_WITH_VALUE.contains(&word) {
            words.next();
        } else if !word.starts_with(b"-") {
            return READING_GIT_COMMANDS.contains(&word);
        }
    }
    false
}
