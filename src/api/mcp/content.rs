//! Fits a task's text, files and stderr into what clients pass on to a model, and links to the rest.

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use memchr::memchr_iter;
use serde_json::{Value, json};

use super::revision::Revision;
use crate::artifact_file::{File, download_url};
use crate::outcome::{self, Outcome};

/// For the text and stderr together. Most clients cut at 25,000 characters or 2,000 lines, or later.
const MAX_TEXT_BYTES: usize = 24_000;
const MAX_LINES: usize = 1900;
/// With a model that it does not know, Codex cuts the middle out of a result of over 12 kB.
const SAFE_TEXT_BYTES: usize = 10_000;
/// For each end of a long stderr. A compiler's first error is at the start, and a test runner's summary at the end.
const STDERR_END_BYTES: usize = 4000;
const STDERR_END_LINES: usize = 300;
/// As base64 this stays under the 1 MiB at which the Python client fails a call.
const MAX_FILE_BYTES: usize = 600 << 10;
const MAX_LINKS: usize = 20;
/// Later files get no block, however small they are.
const MAX_FILES: usize = 100;

pub struct Content<'a> {
    task_url: &'a dyn Fn() -> String,
    revision: Revision,
    text: String,
    /// In words that say what it is. Empty if there is none.
    stderr: String,
    /// What is left of the room for text.
    bytes_left: usize,
    lines_left: usize,
    /// The ids of the artifacts that the text comes from.
    sources: Vec<String>,
    /// The ids of those that it lacks, or lacks the end of.
    cut_sources: Vec<String>,
    files: Vec<Value>,
    /// What is left of the room for files.
    room: usize,
    /// Each file and its link, as words.
    links: Vec<String>,
}

impl<'a> Content<'a> {
    pub fn of(outcome: &Outcome<'_>, task_url: &'a dyn Fn() -> String, revision: Revision) -> Self {
        let stderr = outcome.stderr().map(|text| stderr_note(&text, task_url));
        let stderr = stderr.unwrap_or_default();
        let mut content = Self {
            task_url,
            revision,
            text: String::new(),
            bytes_left: MAX_TEXT_BYTES.saturating_sub(stderr.len()),
            lines_left: MAX_LINES.saturating_sub(stderr.lines().count()),
            stderr,
            sources: Vec::new(),
            cut_sources: Vec::new(),
            files: Vec::new(),
            room: MAX_FILE_BYTES,
            links: Vec::new(),
        };
        let mut files = 0;
        for piece in outcome.pieces() {
            match piece.content {
                outcome::Content::Text(text) => content.add_text(&text, &piece.artifact_id),
                // The last of the links says that there are more.
                outcome::Content::File { .. } if files == MAX_FILES => {}
                outcome::Content::File { file, part } => {
                    files += 1;
                    let url = content.url(&piece.artifact_id, part);
                    content.add_file(&file, url);
                }
            }
        }
        content
    }

    pub fn has_output(&self) -> bool {
        !self.text.is_empty() || !self.files.is_empty() || !self.links.is_empty()
    }

    /// Stderr, and then where to get what the blocks lack.
    pub fn notes(&self) -> Vec<String> {
        let urls =
            |ids: &[String]| Vec::from_iter(ids.iter().map(|id| self.url(id, None))).join(" and ");
        let mut notes = Vec::from_iter((!self.stderr.is_empty()).then(|| self.stderr.clone()));
        if !self.cut_sources.is_empty() {
            notes.push(format!(
                "The text is cut, because it is too long. All of it is at {}",
                urls(&self.cut_sources)
            ));
        } else if self.text.len() + self.stderr.len() > SAFE_TEXT_BYTES && !self.text.is_empty() {
            notes.push(format!(
                "If your client has shortened the text, all of it is at {}",
                urls(&self.sources)
            ));
        }
        notes
    }

    /// Each file's link, which some clients would hide from the model if it were only in a block.
    pub fn links_note(&self) -> Option<String> {
        let advice = "To give a file to a tool of this server, put its link in `files`, as `url`:";
        (!self.links.is_empty()).then(|| format!("{advice}\n{}", self.links.join("\n")))
    }

    /// The text, and then the files. A plain success has a block for its text even if that is empty.
    pub fn into_blocks(self, is_success: bool) -> Vec<Value> {
        let has_text = !self.text.is_empty() || (is_success && self.stderr.is_empty());
        let text = has_text.then(|| text_block(self.text));
        text.into_iter().chain(self.files).collect()
    }

    /// The empty id stands for the status message, which only the task has.
    fn url(&self, artifact_id: &str, part: Option<usize>) -> String {
        if artifact_id.is_empty() {
            return (self.task_url)();
        }
        download_url(&(self.task_url)(), artifact_id, part)
    }

    fn add_text(&mut self, bytes: &[u8], artifact_id: &str) {
        let mut end = 0;
        if self.cut_sources.is_empty() {
            let fitting = &bytes[..bytes.len().min(self.bytes_left)];
            end = memchr_iter(b'\n', fitting)
                .nth(self.lines_left)
                .unwrap_or(fitting.len());
            self.bytes_left -= end;
            self.lines_left -= memchr_iter(b'\n', &bytes[..end]).count();
            let start = String::from_utf8_lossy(&bytes[..end]);
            self.text += if end < bytes.len() {
                start.trim_end_matches(char::REPLACEMENT_CHARACTER)
            } else {
                &start
            };
            add_source(&mut self.sources, artifact_id);
        }
        if end < bytes.len() && add_source(&mut self.cut_sources, artifact_id) {
            self.add_link(json!({"uri": self.url(artifact_id, None), "name": "The whole text"}));
        }
    }

    fn add_file(&mut self, file: &File<'_>, url: String) {
        let name = format!("{:.200}", file.name());
        let media_type = format!("{:.200}", file.media_type());
        let size: usize = file.parts.iter().map(|part| part.content.len()).sum();
        // JSON's escapes can make text six times as long.
        let (limit, weight) = if file.is_text() {
            (MAX_TEXT_BYTES, 4 * size)
        } else {
            (MAX_FILE_BYTES, size)
        };
        let weight = weight + url.len() + media_type.len();
        let is_too_large = size > limit || weight > self.room;
        if self.links.len() < MAX_LINKS {
            let remark = if is_too_large {
                ", too large to include,"
            } else {
                ""
            };
            self.links.push(format!("{name}{remark} at {url}"));
            if is_too_large {
                self.add_link(
                    json!({"uri": url, "name": name, "mimeType": media_type, "size": size}),
                );
            }
        } else if self.links.len() == MAX_LINKS {
            let task_url = (self.task_url)();
            self.links
                .push(format!("and more, each at {task_url}/artifacts/ID"));
        }
        if is_too_large {
            return;
        }
        self.room -= weight;
        let bytes = Vec::from_iter(file.parts.iter().map(outcome::printed)).concat();
        let resource = |field: &str, content: String| json!({"type": "resource", "resource": {"uri": url, "mimeType": media_type, field: content}});
        self.files.push(match media_type.split('/').next() {
            _ if file.is_text() => resource("text", String::from_utf8_lossy(&bytes).into_owned()),
            Some(kind @ ("image" | "audio")) => {
                json!({"type": kind, "mimeType": media_type, "data": BASE64_STANDARD.encode(bytes)})
            }
            _ => resource("blob", BASE64_STANDARD.encode(bytes)),
        });
    }

    /// The notes name each link too, so nothing is lost where a revision has no block for one.
    fn add_link(&mut self, mut link: Value) {
        if self.revision.has_links() {
            link["type"] = "resource_link".into();
            self.files.push(link);
        }
    }
}

pub fn text_block(text: String) -> Value {
    let mut block = json!({"type": "text"});
    block["text"] = text.into();
    block
}

/// Whether `id` is new in `sources`, and there was room for it.
fn add_source(sources: &mut Vec<String>, id: &str) -> bool {
    let is_new = sources.len() < MAX_LINKS && sources.last().is_none_or(|last| last != id);
    sources.extend(is_new.then(|| id.to_owned()));
    is_new
}

fn stderr_note(stderr: &str, task_url: &dyn Fn() -> String) -> String {
    let stderr = stderr.trim_end();
    let breaks = || memchr_iter(b'\n', stderr.as_bytes());
    let start_ends = breaks().nth(STDERR_END_LINES).unwrap_or(stderr.len());
    let start_ends = stderr.floor_char_boundary(start_ends.min(STDERR_END_BYTES));
    let end_starts = breaks().nth_back(STDERR_END_LINES).unwrap_or(0);
    let end_starts = end_starts.max(stderr.len().saturating_sub(STDERR_END_BYTES));
    let end_starts = stderr.floor_char_boundary(end_starts);
    if end_starts <= start_ends {
        return format!("The agent wrote on stderr:\n{stderr}");
    }
    format!(
        "The agent wrote on stderr:\n{}\n[The middle is cut. All of it is at {}/artifacts/stderr ]\n{}",
        &stderr[..start_ends],
        task_url(),
        &stderr[end_starts..]
    )
}
