//! Copies a folder for an agent: that of `--copy-work-dir`, or of `--home`.

use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Component, Path, PathBuf};

use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, openat, readlinkat, statat};
use rustix::io::Errno;

use super::{PRIVATE, REAL_FOLDER, is_task_folder};
use crate::agent::process::os::{FileId, file_id, is_variant, real_path};

/// Each level takes a stack frame and two open files.
const MAX_DEPTH: usize = 100;

/// A folder that agents get copies of.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Original {
    /// Absolute, and without links.
    pub path: PathBuf,
    /// These are left out, as are the copies beside them and the folders of other tasks.
    pub hidden: Vec<PathBuf>,
}

/// One copy under way. The server reads what the agent may not, so it follows no link.
struct Copying {
    hidden: Vec<PathBuf>,
    hidden_ids: Vec<FileId>,
}

impl Original {
    /// Fills the empty folder `to`. Files keep their modes and times, which `make` goes by, and links stay links.
    /// Sockets and the like are left out, and so is what the server's user cannot read.
    pub fn copy_to(&self, to: &Path) -> io::Result<()> {
        // A hidden link has copies beside itself, and beside what it leads to.
        let as_named = |path: &PathBuf| Some(real_path(path.parent()?).join(path.file_name()?));
        let real = self.hidden.iter().map(|path| real_path(path));
        let copying = Copying {
            hidden: real
                .chain(self.hidden.iter().filter_map(as_named))
                .collect(),
            hidden_ids: self.hidden.iter().filter_map(|one| file_id(one)).collect(),
        };
        let folder = rustix::fs::open(&self.path, REAL_FOLDER, Mode::empty())?;
        copying.entries(&folder.into(), &self.path, to, 0)
    }
}

impl Copying {
    fn entries(&self, folder: &File, from: &Path, to: &Path, depth: usize) -> io::Result<()> {
        if depth > MAX_DEPTH {
            let problem = format!("the folder to copy is over {MAX_DEPTH} levels deep");
            return Err(io::Error::other(problem));
        }
        for entry in Dir::read_from(folder)? {
            let entry = entry?;
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            if name == "." || name == ".." || is_task_folder(name) {
                continue;
            }
            let Ok(found) = statat(folder, name, AtFlags::SYMLINK_NOFOLLOW) else {
                continue;
            };
            let (source, target) = (from.join(name), to.join(name));
            match FileType::from_raw_mode(found.st_mode) {
                FileType::Symlink => {
                    let text = readlinkat(folder, name, Vec::new())?;
                    let text = Path::new(OsStr::from_bytes(text.as_bytes()));
                    symlink(text_in_copy(text, from, depth), target)?;
                }
                FileType::Directory | FileType::RegularFile => {
                    self.entry(folder, &source, &target, depth)?
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn entry(&self, folder: &File, from: &Path, to: &Path, depth: usize) -> io::Result<()> {
        let name = from.file_name().unwrap_or_default();
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let mut file = match openat(folder, name, flags, Mode::empty()) {
            Err(Errno::ACCESS | Errno::NOENT) => return Ok(()),
            opened => File::from(opened?),
        };
        let found = file.metadata()?;
        let copy = if self.is_hidden(from, &found) {
            return Ok(());
        } else if found.is_dir() {
            rustix::fs::mkdir(to, PRIVATE)?;
            self.entries(&file, from, to, depth + 1)?;
            File::open(to)?
        } else {
            let mut copy = File::create_new(to)?;
            io::copy(&mut file, &mut copy)?;
            copy
        };
        // The copy is the agent's to change, even if the original is read-only.
        let mode = Mode::from_raw_mode((found.mode() & 0o777) as _) | Mode::WUSR;
        rustix::fs::fchmod(&copy, mode)?;
        copy.set_modified(found.modified()?)
    }

    fn is_hidden(&self, path: &Path, found: &Metadata) -> bool {
        let is_copy = |hidden: &PathBuf| {
            let names = path.file_name().zip(hidden.file_name());
            hidden.parent() == path.parent()
                && !hidden.is_dir()
                && names.is_some_and(|(name, of)| is_variant(name, of))
        };
        self.hidden_ids.contains(&(found.dev(), found.ino()))
            || self.hidden.iter().any(|hidden| hidden == path)
            || (!found.is_dir() && self.hidden.iter().any(is_copy))
    }
}

/// What a link must say in the copy. It lies in the folder `from`, which is `depth` levels inside the original.
fn text_in_copy(text: &Path, from: &Path, depth: usize) -> PathBuf {
    let is_up = |one: &Component<'_>| *one == Component::ParentDir;
    let original = from.ancestors().nth(depth).unwrap_or(from);
    match text.strip_prefix(original) {
        // A write through an absolute link would change the original. The copy may be renamed, so this one is relative.
        Ok(inside) if !inside.components().any(|one| is_up(&one)) => {
            let ups = std::iter::repeat_n(Component::ParentDir, depth);
            let steps = [Component::CurDir].into_iter().chain(ups);
            steps.chain(inside.components()).collect()
        }
        // A relative link that leaves the folder would lead nowhere from the copy.
        _ if text.components().take_while(is_up).count() > depth => from.join(text),
        _ => text.to_owned(),
    }
}
