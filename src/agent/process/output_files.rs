//! Turns what a `text` mode task left in its output folder into artifacts.

use std::fs::{self, File};
use std::io::{self, Read, Seek, Take};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use prost::Message as _;
use tokio::task::spawn_blocking;

use super::folder::Folder;
use super::media_types;
use super::pieces::{Cutter, PIECE_BYTES};
use crate::agent::Turn;
use crate::json;
use crate::pb::part::Content;
use crate::pb::{self, Artifact, Part, TEXT_KEY};
use crate::task::{Output, check};

/// More than a task may have artifacts, so that passing that limit is reported.
const MAX_ENTRIES: usize = 10_000;
/// A file up to this size is one event, which fits in the 4 MiB that gRPC clients accept by default.
const MAX_WHOLE_BYTES: usize = (4 << 20) - (16 << 10);

/// Sends each file, until the task is over `max_bytes`. One that cannot be read is reported, and does not cost the others.
/// A file whose name is one of the `reserved_ids` gets `./` before its id. Gives the names of the entries that were left out.
pub async fn send_all(
    turn: &Turn,
    folder: &Arc<Folder>,
    output: PathBuf,
    max_bytes: usize,
    are_finished: bool,
    reserved_ids: &[&str],
) -> io::Result<Vec<PathBuf>> {
    let root = folder.path().to_owned();
    let Listing { files, skipped } = spawn_blocking(move || list(&root, &output)).await??;
    let mut sender = Sender {
        turn,
        bytes_left: Some(max_bytes),
        are_finished,
        reserved_ids,
    };
    let mut result = Ok(skipped);
    for file in files {
        let name = file.name.clone();
        if let Err(error) = sender.send(folder.clone(), file).await {
            result = result.and(Err(io::Error::new(
                error.kind(),
                format!("{name:?}: {error}"),
            )));
        }
    }
    result
}

/// Something in the output folder.
struct Entry {
    /// Its path from the output folder.
    name: PathBuf,
    /// The path from the task's [`Folder`] to what it is or leads to. This has no link in it.
    place: PathBuf,
    is_behind_link: bool,
}

#[derive(Default)]
struct Listing {
    files: Vec<Entry>,
    skipped: Vec<PathBuf>,
}

/// A link is followed if it stays within `root`, which holds only this task's folders.
fn list(root: &Path, output: &Path) -> io::Result<Listing> {
    let mut folders = vec![Entry {
        name: PathBuf::new(),
        place: output.file_name().unwrap_or_default().into(),
        is_behind_link: false,
    }];
    let root = root.canonicalize()?;
    let (mut listing, mut seen) = (Listing::default(), 0);
    while let Some(folder) = folders.pop() {
        let seen_before = seen;
        for found in fs::read_dir(root.join(&folder.place))? {
            let found = found?;
            seen += 1;
            if seen > MAX_ENTRIES {
                let problem = format!("it has over {MAX_ENTRIES} entries");
                return Err(io::Error::new(io::ErrorKind::QuotaExceeded, problem));
            }
            let (name, is_link) = (
                folder.name.join(found.file_name()),
                found.file_type()?.is_symlink(),
            );
            // Resolving a path takes a call for each of its levels, which in a deep tree would add up to minutes.
            let target = if is_link {
                found.path().canonicalize().unwrap_or_default()
            } else {
                found.path()
            };
            let Ok(place) = target.strip_prefix(&root) else {
                listing.skipped.push(name);
                continue;
            };
            // Links to folders could lead in a circle, so only one is followed on any path.
            let may_loop = is_link && (folder.is_behind_link || folder.place.starts_with(place));
            let entry = Entry {
                name,
                place: place.to_owned(),
                is_behind_link: is_link || folder.is_behind_link,
            };
            if target.is_file() {
                listing.files.push(entry);
            } else if target.is_dir() && !may_loop {
                folders.push(entry);
            } else {
                listing.skipped.push(entry.name);
            }
        }
        if seen == seen_before && folder.name != Path::new("") {
            listing.skipped.push(folder.name);
        }
    }
    listing
        .files
        .sort_by(|a, b| a.name.as_os_str().cmp(b.name.as_os_str()));
    listing.skipped.sort();
    Ok(listing)
}

struct Sender<'a> {
    turn: &'a Turn,
    /// `None` once the task has failed on its size limit.
    bytes_left: Option<usize>,
    /// False if the process was cut off, and so may have been writing.
    are_finished: bool,
    reserved_ids: &'a [&'a str],
}

impl Sender<'_> {
    async fn send(&mut self, folder: Arc<Folder>, entry: Entry) -> io::Result<()> {
        let Some(bytes_left) = self.bytes_left else {
            return Ok(());
        };
        let mut file =
            spawn_blocking(move || OutputFile::open(&folder, &entry, bytes_left)).await??;
        let mut is_first = true;
        while let Some(bytes_left) = self.bytes_left {
            let read = move || file.next_chunk().map(|chunk| (chunk, file));
            let ((mut artifact, is_last), same_file) = spawn_blocking(read).await??;
            file = same_file;
            if self.reserved_ids.contains(&&*artifact.artifact_id) {
                artifact.artifact_id.insert_str(0, "./");
            }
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
            self.bytes_left = bytes_left.checked_sub(output.size());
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
    data: Option<Part>,
    unread: Take<File>,
    chunk_bytes: u64,
    cutter: Cutter,
}

impl OutputFile {
    /// Reads one byte past `max_bytes` at most, which is enough to pass the task's limit.
    fn open(folder: &Folder, entry: &Entry, max_bytes: usize) -> io::Result<Self> {
        let (path, mut file) = (&entry.name, folder.open(&entry.place)?);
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
            // Two names that are not UTF-8 must stay two artifacts.
            name: match path.to_str() {
                Some(name) => name.to_owned(),
                None => path
                    .as_os_str()
                    .as_encoded_bytes()
                    .escape_ascii()
                    .to_string(),
            },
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
                (self.cutter.cut(is_last).into(), is_last)
            }
        };
        let part = Part {
            filename: self.name.clone(),
            media_type: self.media_type.to_owned(),
            ..content
        };
        Ok((Artifact::new(&self.name, part), is_last))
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
/// The part also has the text, because data keeps neither the order of keys nor the spelling of numbers.
fn as_data(bytes: &[u8]) -> Option<Part> {
    let data = json::read_exact(bytes).filter(|data| check::value(data).is_ok())?;
    let part = Part {
        metadata: pb::metadata(TEXT_KEY, str::from_utf8(bytes).ok()?),
        ..Content::Data(data).into()
    };
    Some(part).filter(|part| part.encoded_len() <= MAX_WHOLE_BYTES)
}
