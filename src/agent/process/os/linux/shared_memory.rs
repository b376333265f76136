//! Gives each agent process a /dev/shm of its own, with no mount.
//!
//! Landlock keeps /dev/shm shut, and opens one new folder in it. What the agent would make in /dev/shm, the watcher
//! makes in that folder. It leaves a link under the expected name, for the calls that it does not see. Others can
//! follow the link, but Landlock refuses them what it leads to.

use std::ffi::OsStr;
use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use uuid::Uuid;

use super::caller::Caller;
use super::calls::FileCall;
use super::sys::Verdict;
use super::writes::{Action, Write};
use crate::agent::process::os::is_variant;
use crate::agent::process::remove_all;

pub const FOLDER: &str = "/dev/shm";
const PREFIX: &str = "a2ad-memory-";

/// Is removed with all its objects when it is dropped.
pub struct SharedMemory {
    folder: PathBuf,
    has_links: bool,
    /// The secrets that lie in /dev/shm. A link under the name of one, or of a copy, would catch its next version.
    secrets: Vec<PathBuf>,
}

pub fn is_private_folder(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(PREFIX.as_bytes())
}

fn make_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().mode(0o700).create(path)
}

impl SharedMemory {
    pub fn new(secrets: &[PathBuf]) -> io::Result<Self> {
        let folder = Path::new(FOLDER).join(format!("{PREFIX}{}", Uuid::new_v4().simple()));
        make_folder(&folder)?;
        let is_here = |path: &&PathBuf| path.parent() == Some(Path::new(FOLDER));
        Ok(Self {
            folder,
            has_links: false,
            secrets: secrets.iter().filter(is_here).cloned().collect(),
        })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Where the object at `path` really is. `None` if that is no entry of /dev/shm, or is someone else's.
    fn object(&self, path: &Path) -> Option<PathBuf> {
        let name = path.file_name()?;
        let mut secrets = self.secrets.iter().filter_map(|one| one.file_name());
        if path.parent()? != Path::new(FOLDER)
            || secrets.any(|of| name == of || is_variant(name, of))
        {
            return None;
        }
        let object = self.folder.join(name);
        let is_ours = match fs::read_link(path) {
            Ok(target) => target == object,
            Err(error) => error.kind() == io::ErrorKind::NotFound,
        };
        is_ours.then_some(object)
    }

    /// Makes the call in the agent's place. `None` if it is not about an object that the agent may have.
    pub fn serve(&mut self, call: FileCall, caller: &Caller, writes: &[Write]) -> Option<Verdict> {
        let objects: Vec<_> = writes.iter().map(|one| self.object(&one.path)).collect();
        let done = |result: io::Result<()>| result.map(|()| Verdict::Done);
        let result = match (call, writes, &objects[..]) {
            (FileCall::Open(_, flags), [write], _)
                if write.action == Action::MakeUnnamed && write.path == Path::new(FOLDER) =>
            {
                open(&self.folder, caller.flags(flags)?)
            }
            (FileCall::Open(_, flags), _, [Some(object)]) => open(object, caller.flags(flags)?),
            (FileCall::MakeFolder(_), _, [Some(object)]) => done(make_folder(object)),
            (FileCall::Remove(..), [write], [Some(object)]) => done(remove(object, write.action)),
            (FileCall::Link(..), _, [Some(from), Some(to)]) => done(fs::hard_link(from, to)),
            (FileCall::Rename(..), [_, write], [Some(from), Some(to)]) => {
                if write.action == Action::Make && to.exists() {
                    return Some(Verdict::Fail(libc::EEXIST));
                }
                done(fs::rename(from, to))
            }
            // Programs then copy the file, as they do between file systems. The other way, they would copy the link.
            (FileCall::Link(..) | FileCall::Rename(..), [from, _], [None, Some(_)])
                if from.path.parent() != Some(Path::new(FOLDER)) =>
            {
                return Some(Verdict::Fail(libc::EXDEV));
            }
            _ => return None,
        };
        for (write, object) in writes.iter().zip(objects) {
            match object {
                Some(object) if object.symlink_metadata().is_ok() => {
                    self.has_links |= symlink(object, &write.path).is_ok();
                }
                Some(_) => self.remove_link(&write.path),
                None => {}
            }
        }
        let fail = |error: io::Error| Verdict::Fail(error.raw_os_error().unwrap_or(libc::EIO));
        Some(result.unwrap_or_else(fail))
    }

    fn remove_link(&self, path: &Path) {
        if fs::read_link(path).is_ok_and(|target| target.starts_with(&self.folder)) {
            let _ = fs::remove_file(path);
        }
    }
}

/// The agent can put anything in its folder, so this follows no link and waits for no FIFO.
fn open(object: &Path, flags: i32) -> io::Result<Verdict> {
    let asked = OFlags::from_bits_retain(flags as u32);
    let careful = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = rustix::fs::open(object, asked | careful, Mode::RUSR | Mode::WUSR)?;
    rustix::fs::fcntl_setfl(&file, asked)?;
    Ok(Verdict::Opened(file, flags & libc::O_CLOEXEC))
}

fn remove(object: &Path, action: Action) -> io::Result<()> {
    match action {
        Action::RemoveFolder => fs::remove_dir(object),
        // `rm -r` sees a link, and so does not empty the folder first.
        _ if object.symlink_metadata()?.is_dir() => {
            remove_all(object);
            Ok(())
        }
        _ => fs::remove_file(object),
    }
}

impl Drop for SharedMemory {
    fn drop(&mut self) {
        if self.has_links {
            for entry in fs::read_dir(FOLDER).into_iter().flatten().flatten() {
                self.remove_link(&entry.path());
            }
        }
        if fs::remove_dir(&self.folder).is_err() {
            remove_all(&self.folder);
        }
    }
}
