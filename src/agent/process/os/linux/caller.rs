//! Reads the arguments of a system call whose thread waits for the watcher.
//!
//! Another thread can change a path after it has been read here, so no boundary may rest on one.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::net::{IpAddr, SocketAddr};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};

use super::calls::{Flags, PathArgument};

/// As many as the kernel follows in one path.
const MAX_LINKS: usize = 40;

pub struct Caller {
    /// The thread's folder in /proc.
    pub folder: PathBuf,
    arguments: [u64; 6],
    memory: File,
}

fn is_real(folder: &Path) -> bool {
    let (flags, how) = (OFlags::PATH | OFlags::CLOEXEC, ResolveFlags::NO_SYMLINKS);
    folder.iter().all(|name| name != "..")
        && openat2(CWD, folder, flags, Mode::empty(), how).is_ok()
}

impl Caller {
    /// `None` if the process is gone, or has shut its memory as `ssh-agent` does.
    pub fn new(thread: u32, arguments: [u64; 6]) -> Option<Self> {
        let folder = PathBuf::from(format!("/proc/{thread}"));
        Some(Self {
            memory: File::open(folder.join("mem")).ok()?,
            folder,
            arguments,
        })
    }

    /// Gives fewer bytes where the memory ends.
    fn read(&self, argument: usize, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        let read = self.memory.read_at(&mut bytes, self.arguments[argument]);
        bytes.truncate(read.ok()?);
        Some(bytes)
    }

    pub fn flags(&self, flags: Flags) -> Option<i32> {
        match flags {
            Flags::Argument(index) => Some(self.arguments[index] as i32),
            Flags::Behind(index) => Some(i32::from_ne_bytes(self.read(index, 4)?.try_into().ok()?)),
            Flags::Fixed(flags) => Some(flags),
        }
    }

    /// The absolute path, with no link in it. The last name may be one, unless `follows` is set.
    /// `None` if it leads nowhere, so that the call fails with no sandbox too.
    pub fn path(&self, argument: PathArgument, follows: bool) -> Option<PathBuf> {
        let bytes = self.read(argument.path, libc::PATH_MAX as usize)?;
        let folder = argument.folder.map(|index| self.arguments[index] as i32);
        self.resolve(folder, &bytes[..memchr::memchr(0, &bytes)?], follows)
    }

    /// The flags of one of its descriptors, as `open` takes them.
    pub fn descriptor_flags(&self, number: i32) -> Option<i32> {
        let about = fs::read_to_string(self.folder.join(format!("fdinfo/{number}"))).ok()?;
        let flags = about.lines().find_map(|line| line.strip_prefix("flags:"))?;
        i32::from_str_radix(flags.trim(), 8).ok()
    }

    fn socket_address(&self) -> Option<Vec<u8>> {
        self.read(
            1,
            (self.arguments[2] as u32 as usize).min(size_of::<libc::sockaddr_un>()),
        )
    }

    /// What `bind` or `connect` names, if that is an internet address.
    pub fn internet_address(&self) -> Option<SocketAddr> {
        let address = self.socket_address()?;
        let (family, rest) = address.split_first_chunk()?;
        let (port, rest) = rest.split_first_chunk()?;
        let ip = match i32::from(u16::from_ne_bytes(*family)) {
            libc::AF_INET => IpAddr::from(*rest.first_chunk::<4>()?),
            // The flow's label comes first.
            libc::AF_INET6 => IpAddr::from(*rest.get(4..)?.first_chunk::<16>()?),
            _ => return None,
        };
        Some(SocketAddr::new(ip, u16::from_be_bytes(*port)))
    }

    /// The file that `bind` or `connect` names, if it names one.
    pub fn socket_path(&self, follows: bool) -> Option<PathBuf> {
        let address = self.socket_address()?;
        let path = address.strip_prefix(&(libc::AF_UNIX as u16).to_ne_bytes())?;
        self.resolve(None, path.split(|byte| *byte == 0).next()?, follows)
    }

    fn resolve(&self, folder: Option<i32>, path: &[u8], follows: bool) -> Option<PathBuf> {
        let start = match (path.first()?, folder) {
            (b'/', _) => PathBuf::from("/"),
            (_, None | Some(libc::AT_FDCWD)) => fs::read_link(self.folder.join("cwd")).ok()?,
            (_, Some(number)) => fs::read_link(self.folder.join(format!("fd/{number}"))).ok()?,
        };
        let path = Path::new(OsStr::from_bytes(path));
        // Most folders are named with no link, and one call shows that where a walk takes one for each name.
        let whole: PathBuf = start.join(path).components().collect();
        let (start, path) = match (whole.parent(), whole.file_name()) {
            (Some(folder), Some(name)) if is_real(folder) => (folder.to_owned(), Path::new(name)),
            _ => (start, path),
        };
        self.walk(start, path, follows, &mut { MAX_LINKS })
    }

    /// `canonicalize` would take /proc/self, and so /dev/stdout, for the keeper's.
    fn walk(
        &self,
        mut real: PathBuf,
        path: &Path,
        follows: bool,
        links_left: &mut usize,
    ) -> Option<PathBuf> {
        let mut names = path.iter().filter(|name| *name != ".").peekable();
        while let Some(name) = names.next() {
            if name == ".." {
                real.pop();
                continue;
            }
            real.push(name);
            let is_last = names.peek().is_none();
            if real == Path::new("/proc/self") || real == Path::new("/proc/thread-self") {
                real.clone_from(&self.folder);
            } else if name != "/" && (follows || !is_last) {
                match fs::read_link(&real) {
                    // So /proc shows an open file that has no name.
                    Ok(target) if target.as_os_str().as_bytes().ends_with(b" (deleted)") => {
                        return None;
                    }
                    Ok(target) => {
                        *links_left = links_left.checked_sub(1)?;
                        real.pop();
                        real = self.walk(real, &target, true, links_left)?;
                    }
                    Err(error) if error.kind() == ErrorKind::InvalidInput => {}
                    Err(error) if error.kind() == ErrorKind::NotFound && is_last => {}
                    Err(_) => return None,
                }
            }
        }
        Some(real)
    }
}
