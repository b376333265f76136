//! Turns what a `text` mode task left in its output folder into artifacts.

use std::fs::{self, File};
use std::io::{self, Read, Seek, Take};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use prost::Message as _;
use tokio::task::spawn_blocking;

use super::folder::Folder;
use super::pieces::{Cutter, PIECE_BYTES};
use super::{STDOUT_ARTIFACT, media_types};
use crate::agent::Turn;
use crate::json;
use crate::pb::part::Content;
use crate::pb::{Artifact, Part};
use crate::task::{Output, check};

/// More than a task may have artifacts, so that passing that limit is reported.
const MAX_ENTRIES: usize = 10_000;
/// A file up to this size is one event, which fits in the 4 MiB that gRPC clients accept by default.
const MAX_WHOLE_BYTES: usize = (4 << 20) - (16 << 10);

/// Sends each file, until the task is over `max_bytes`. One that cannot be read is reported, and does not cost the others.
pub async fn send_all(
    turn: &Turn,
    folder: &Arc<Folder>,
    max_bytes: usize,
    are_finished: bool,
) -> io::Result<()> {
    let root = folder.path().to_owned();
    let mut sender = Sender {
        turn,
        room: Some(max_bytes),
        are_finished,
    };
    let mut result = Ok(());
    for path in spawn_blocking(move || list(&root)).await?? {
        if let Err(error) = sender.send(folder.clone(), path.clone()).await {
            result = result.and(Err(io::Error::new(
                error.kind(),
                format!("{path:?}: {error}"),
            )));
        }
    }
    result
}

/// Every regular file, by its path from `root`. Links are not followed.
fn list(root: &Path) -> io::Result<Vec<PathBuf>> {
    let (mut files, mut folders, mut seen) = (Vec::new(), vec![PathBuf::new()], 0);
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(root.join(&folder))? {
            let entry = entry?;
            let (kind, path) = (entry.file_type()?, folder.join(entry.file_name()));
            seen += 1;
            if seen > MAX_ENTRIES {
                return Err(io::Error::new(
                    io::ErrorKind::QuotaExceeded,
                    format!("it has over {MAX_ENTRIES} entries"),
                ));
            } else if kind.is_dir() {
                folders.push(path);
            } else if kind.is_file() {
                files.push(path);
            } else {
                tracing::warn!(file = ?path, "an agent's output is not a regular file, and is left out");
            }
        }
    }
    files.sort_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
    Ok(files)
}

struct Sender<'a> {
    turn: &'a Turn,
    /// `None` once the task has failed on its size limit.
    room: Option<usize>,
    /// False if the process was cut off, and so may have been writing.
    are_finished: bool,
}

impl Sender<'_> {
    async fn send(&mut self, folder: Arc<Folder>, path: PathBuf) -> io::Result<()> {
        let Some(room) = self.room else { return Ok(()) };
        let mut file = spawn_blocking(move || OutputFile::open(&folder, &path, room)).await??;
        let mut is_first = true;
        while let Some(room) = self.room {
            let read = move || file.next_chunk().map(|chunk| (chunk, file));
            let ((artifact, is_last), same_file) = spawn_blocking(read).await??;
            file = same_file;
            let last = is_last && self.are_finished;
            // A whole file is no piece of anything, so it keeps its part even if it is empty.
            let output = if is_first && is_last {
                Output::Chunk { artifact, last }
            } else {
                Output::JoinedChunk {
                    artifact,
                    last,
                    replaces: false,
                }
            };
            self.room = room.checked_sub(output.size());
            self.turn.send(output).await;
            if is_last {
                break;
            }
            is_first = false;
        }
        Ok(())
    }
}

/// A file that is being read, chunk by chunk.
struct OutputFile {
    name: String,
    media_type: &'static str,
    /// The whole content, if it travels as a data part.
    data: Option<Content>,
    unread: Take<File>,
    chunk_bytes: u64,
    cutter: Cutter,
}

impl OutputFile {
    /// Reads one byte past `max_bytes` at most, which is enough to pass the task's limit.
    fn open(folder: &Folder, path: &Path, max_bytes: usize) -> io::Result<Self> {
        let mut file = folder.open(path)?;
        let length = file.metadata()?.len().min(max_bytes as u64 + 1);
        // The first chunk must be of the same kind as the last, so the file is read twice.
        let is_text = !media_types::is_never_text(path) && is_text((&file).take(length))?;
        file.rewind()?;
        let mut media_type = media_types::of_file(path, is_text);
        let mut data = None;
        let is_json = path
            .extension()
            .is_some_and(|extension| extension.eq_ignore_ascii_case("json"));
        let goes_whole = length <= MAX_WHOLE_BYTES as u64;
        if is_json && is_text && goes_whole {
            let mut bytes = Vec::new();
            (&file).take(length).read_to_end(&mut bytes)?;
            file.rewind()?;
            data = as_data(&bytes);
            if data.is_none() && serde_json::from_slice::<serde::de::IgnoredAny>(&bytes).is_err() {
                media_type = "text/plain";
            }
        }
        Ok(Self {
            name: path.to_string_lossy().into_owned(),
            media_type,
            data,
            unread: file.take(length),
            chunk_bytes: if goes_whole {
                length
            } else {
                PIECE_BYTES as u64
            },
            cutter: Cutter::new(is_text),
        })
    }

    /// Also tells whether it is the last.
    fn next_chunk(&mut self) -> io::Result<(Artifact, bool)> {
        let (content, is_last) = match self.data.take() {
            Some(data) => (data, true),
            None => {
                let mut piece = (&mut self.unread).take(self.chunk_bytes);
                let count = piece.read_to_end(self.cutter.buffer())?;
                let is_last = count == 0 || self.unread.limit() == 0;
                (self.cutter.cut(is_last), is_last)
            }
        };
        let part = Part {
            filename: self.name.clone(),
            media_type: self.media_type.to_owned(),
            ..content.into()
        };
        let mut artifact = Artifact::new(&self.name, part);
        if self.name == STDOUT_ARTIFACT {
            artifact.artifact_id = format!("./{STDOUT_ARTIFACT}");
        }
        Ok((artifact, is_last))
    }
}

/// Whether it is UTF-8 with no NUL.
fn is_text(mut file: impl Read) -> io::Result<bool> {
    let mut cutter = Cutter::new(true);
    loop {
        let mut piece = (&mut file).take(PIECE_BYTES as u64);
        let is_last = piece.read_to_end(cutter.buffer())? == 0;
        match cutter.cut(is_last) {
            Content::Text(text) if !text.contains('\0') => {}
            _ => return Ok(false),
        }
        if is_last {
            return Ok(true);
        }
    }
}

/// `None` for JSON that a data part cannot hold as it is, which then travels as text.
fn as_data(bytes: &[u8]) -> Option<Content> {
    let data = json::read_exact(bytes)?;
    let fits = check::value(&data).is_ok() && data.encoded_len() <= MAX_WHOLE_BYTES;
    fits.then_some(Content::Data(data))
}
