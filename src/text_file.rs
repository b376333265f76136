//! Reads the files that people write.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};

use encoding_rs::UTF_8;
use parking_lot::Mutex;

/// What has been read from pipes, such as a shell's `<(...)`. There is one at most for each option that names a file.
static PIPES: Mutex<BTreeMap<PathBuf, Vec<u8>>> = Mutex::new(BTreeMap::new());

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("cannot read {}: {}", .0.display(), .1)]
    Io(PathBuf, std::io::Error),
    #[error("{} is not Unicode text; save it as UTF-8", .0.display())]
    NotUnicode(PathBuf),
}

/// Reads UTF-8, or UTF-16 with a byte-order mark, with any line ends.
pub fn read(path: &Path) -> Result<String, ReadError> {
    let bytes = read_bytes(path).map_err(|error| ReadError::Io(path.to_owned(), error))?;
    let (text, _, is_malformed) = UTF_8.decode(&bytes);
    if is_malformed || text.contains('\0') {
        return Err(ReadError::NotUnicode(path.to_owned()));
    }
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// A pipe can be read only once, so a reload gets what was read from it at the start.
pub fn read_bytes(path: &Path) -> std::io::Result<Vec<u8>> {
    if let Some(bytes) = PIPES.lock().get(path) {
        return Ok(bytes.clone());
    }
    let (mut file, mut bytes) = (std::fs::File::open(path)?, Vec::new());
    file.read_to_end(&mut bytes)?;
    if !file.metadata()?.is_file() {
        PIPES.lock().insert(path.to_owned(), bytes.clone());
    }
    Ok(bytes)
}

/// The number of the line that holds the byte at `offset`.
pub fn line_at(text: &str, offset: usize) -> usize {
    1 + text
        .bytes()
        .take(offset)
        .filter(|byte| *byte == b'\n')
        .count()
}
