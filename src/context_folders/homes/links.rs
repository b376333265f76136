//! Lets programs find in a caller's HOME what is installed in the server's: it has a link to each entry of that.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Dir, Mode, mkdirat, openat, symlinkat};

use crate::agent::process::REAL_FOLDER;

/// These get no link, so each caller begins its own. Their programs write to them at every run, and can do without
/// what is in them. The rest of `.cache` is linked, since it also holds downloads, such as models and browsers.
const CACHES: &[&str] = &[
    ".cache/ccache",
    ".cache/chromium",
    ".cache/dconf",
    ".cache/fontconfig",
    ".cache/go-build",
    ".cache/matplotlib",
    ".cache/mesa_shader_cache",
    ".cache/mypy",
    ".cache/pip",
    ".cache/ruff",
    ".cache/uv",
    ".config/chromium",
    ".config/google-chrome",
    ".config/libreoffice",
    ".local/share/pki",
    ".local/state",
    ".npm",
    ".pki",
];

/// Whatever has a name in `home` already is the caller's own, and stays.
pub fn add_missing(home: &Path, linked: &[(PathBuf, PathBuf)]) -> io::Result<()> {
    let home = rustix::fs::open(home, REAL_FOLDER, Mode::empty())?;
    for (place, source) in linked {
        // Either folder may be missing or shut. That costs the caller only its links.
        let _ = link_entries(&home, place, source, linked);
    }
    Ok(())
}

fn link_entries(
    home: &OwnedFd,
    place: &Path,
    source: &Path,
    linked: &[(PathBuf, PathBuf)],
) -> io::Result<()> {
    let entries = fs::read_dir(source)?;
    // The agent may have put a link in a folder's place, to lead the server out of the sandbox.
    let mut folder = home.try_clone()?;
    for name in place {
        let _ = mkdirat(&folder, name, Mode::RWXU);
        folder = openat(&folder, name, REAL_FOLDER, Mode::empty())?;
    }
    let present = Dir::read_from(&folder)?.flatten();
    let present: HashSet<_> = present
        .map(|entry| OsStr::from_bytes(entry.file_name().to_bytes()).to_owned())
        .collect();
    for entry in entries.flatten() {
        let name = entry.file_name();
        let path = place.join(&name);
        let is_own = present.contains(&name)
            || linked.iter().any(|(other, _)| *other == path)
            || CACHES.iter().any(|cache| path == Path::new(cache));
        if !is_own {
            // Another turn of the caller may have made it meanwhile.
            let _ = symlinkat(entry.path(), &folder, name);
        }
    }
    Ok(())
}
