//! What a task has to tell its reader: the text, the files, its program's stderr, and how it ended.
//!
//! `a2ad send`, `get`, `watch` and MCP all show a task through this, so they cannot disagree. It reads
//! an encoded task and borrows from it, because a task may be far larger than what its reader shows.

use std::borrow::Cow;

use prost::Message as _;

use crate::artifact_file::{File, PartView, repeated};
use crate::json;
use crate::pb::value::Kind;
use crate::pb::{
    self, Artifact, EXIT_CODE_KEY, Message, STDERR_KEY, Struct, Task, TaskState, TaskStatus,
    WARNING_KEY,
};
use crate::task::exit_sentence;
use crate::wire::{self, tag};

/// Who reads the text. That decides what becomes of bytes that have no file name.
#[derive(Clone, Copy, PartialEq)]
pub enum Reader {
    /// Takes any bytes, as a program's stdout may be an image.
    Pipe,
    /// A terminal or a model, for which such bytes are a file.
    TextOnly,
}

pub struct Outcome<'a> {
    task: &'a [u8],
    reader: Reader,
    pub status: TaskStatus,
}

/// A stretch of the result.
pub struct Piece<'a> {
    /// Empty if the piece is the status message.
    pub artifact_id: Cow<'a, str>,
    pub content: Content<'a>,
    /// Data and a URL begin on a line of their own.
    pub begins_line: bool,
}

pub enum Content<'a> {
    /// Never empty. The pieces of text in a row are the whole text, with its line breaks.
    Text(Cow<'a, [u8]>),
    File {
        file: File<'a>,
        /// Its index, if it is one part of an artifact that has more.
        #[cfg_attr(not(feature = "mcp"), allow(dead_code))]
        part: Option<usize>,
    },
}

impl<'a> Outcome<'a> {
    /// `task` is an encoded `Task`. For a bare reply, see [`task_of_reply`].
    pub fn of(task: &'a [u8], reader: Reader) -> Self {
        let status = wire::field(task, tag::TASK_STATUS).unwrap_or_default();
        Self {
            task,
            reader,
            status: TaskStatus::decode(status).unwrap_or_default(),
        }
    }

    pub fn state(&self) -> TaskState {
        self.status.state()
    }

    /// The code that the task's program exited with, unless that is 0. A completed task may have one too.
    pub fn exit_code(&self) -> Option<i32> {
        match self.status_entry(EXIT_CODE_KEY)? {
            Kind::NumberValue(code) if *code != 0.0 => Some(*code as i32),
            _ => None,
        }
    }

    /// Whether the status message tells of something that was left out.
    pub fn has_warning(&self) -> bool {
        self.status_entry(WARNING_KEY).is_some()
    }

    /// The text and the files, in order. Each artifact's text begins on a line of its own.
    pub fn pieces(&self) -> impl Iterator<Item = Piece<'a>> {
        let answer = self.is_answered_by_status().then(|| Piece {
            artifact_id: Cow::default(),
            content: Content::Text(self.status_as_answer().into_bytes().into()),
            begins_line: true,
        });
        self.artifact_pieces().chain(answer)
    }

    /// The file, if the artifacts hold one file and nothing else.
    pub fn lone_file(&self) -> Option<File<'a>> {
        let mut pieces = self.artifact_pieces().map(|piece| piece.content);
        match (pieces.next(), pieces.next()) {
            (Some(Content::File { file, .. }), None) => Some(file),
            _ => None,
        }
    }

    /// What the program wrote on stderr, if the task carries that. It is none of the [`pieces`](Self::pieces).
    pub fn stderr(&self) -> Option<String> {
        let artifact = repeated(self.task, tag::TASK_ARTIFACTS).find(|one| is_stderr(one))?;
        let parts = repeated(artifact, tag::ARTIFACT_PARTS).map(PartView::of);
        let bytes = Vec::from_iter(parts.map(|part| printed(&part))).concat();
        (!bytes.is_empty()).then(|| String::from_utf8_lossy(&bytes).into_owned())
    }

    /// The ending or the question in words. Empty if there are none, or if they are among the pieces.
    pub fn remark(&self) -> String {
        match (words(&self.status), self.exit_code()) {
            _ if self.is_answered_by_status() => String::new(),
            (words, Some(code)) if words.is_empty() => exit_sentence(code),
            (words, _) => words,
        }
    }

    /// Many agents give their answer as the last status message, and no text in an artifact.
    pub fn is_answered_by_status(&self) -> bool {
        let is_text = |piece: Piece<'_>| matches!(piece.content, Content::Text(_));
        self.state() == TaskState::Completed
            && !self.has_warning()
            && self.exit_code().is_none()
            && !self.artifact_pieces().any(is_text)
            && !words(&self.status).is_empty()
    }

    /// The status message's text, and then a line for each piece of data and each URL.
    pub fn status_as_answer(&self) -> String {
        let Some(message) = &self.status.message else {
            return String::new();
        };
        let stretches = [text(message), data_lines(message)];
        Vec::from_iter(stretches.into_iter().filter(|one| !one.is_empty())).join("\n")
    }

    fn status_entry(&self, key: &str) -> Option<&Kind> {
        pb::entry(&self.status.message.as_ref()?.metadata, key)
    }

    fn artifact_pieces(&self) -> impl Iterator<Item = Piece<'a>> + use<'a> {
        let reader = self.reader;
        // The artifact whose text has left a line unfinished.
        let mut open_line: Option<Cow<'a, str>> = None;
        repeated(self.task, tag::TASK_ARTIFACTS)
            .flat_map(move |artifact| pieces_of(artifact, reader))
            .flat_map(move |piece| {
                let mut line_break = None;
                if let Content::Text(text) = &piece.content {
                    let other = open_line
                        .take()
                        .filter(|id| piece.begins_line || *id != piece.artifact_id);
                    line_break = other.map(|_| Piece {
                        artifact_id: piece.artifact_id.clone(),
                        content: Content::Text(b"\n".into()),
                        begins_line: false,
                    });
                    open_line = (!text.ends_with(b"\n")).then(|| piece.artifact_id.clone());
                }
                line_break.into_iter().chain([piece])
            })
    }
}

/// A bare reply as the completed task that it stands in for.
pub fn task_of_reply(reply: Message) -> Task {
    Task {
        context_id: reply.context_id,
        status: Some(TaskStatus {
            state: TaskState::Completed.into(),
            ..TaskStatus::default()
        }),
        artifacts: vec![Artifact {
            artifact_id: "reply".to_owned(),
            parts: reply.parts,
            ..Artifact::default()
        }],
        ..Task::default()
    }
}

/// The text of a status message, or its other content if it has no text.
pub fn words(status: &TaskStatus) -> String {
    let Some(message) = &status.message else {
        return String::new();
    };
    Some(text(message))
        .filter(|text| !text.is_empty())
        .unwrap_or_else(|| data_lines(message))
}

/// Each text part begins on a line of its own.
fn text(message: &Message) -> String {
    let mut text = String::new();
    for part in &message.parts {
        if let Some(pb::part::Content::Text(more)) = &part.content {
            if !text.is_empty() && !text.ends_with('\n') && !more.starts_with('\n') {
                text.push('\n');
            }
            text += more;
        }
    }
    text.trim_end().to_owned()
}

fn data_lines(message: &Message) -> String {
    let mut lines = String::new();
    for part in &message.parts {
        if let Some(pb::part::Content::Data(_) | pb::part::Content::Url(_)) = part.content {
            lines += &String::from_utf8_lossy(&printed(&PartView::of(&part.encode_to_vec())));
        }
    }
    lines.trim_end().to_owned()
}

/// The text and the files of one encoded `Artifact`.
pub fn pieces_of(artifact: &[u8], reader: Reader) -> impl Iterator<Item = Piece<'_>> {
    let id = String::from_utf8_lossy(wire::field(artifact, tag::ARTIFACT_ID).unwrap_or_default());
    let output = if is_stderr(artifact) { &[] } else { artifact };
    let mut rest = repeated(output, tag::ARTIFACT_PARTS)
        .map(PartView::of)
        .enumerate()
        .peekable();
    let pieces = std::iter::from_fn(move || {
        let (index, first) = rest.next()?;
        let piece = |content| Piece {
            artifact_id: id.clone(),
            content,
            begins_line: first.is_data() || first.is_url(),
        };
        if !starts_file(&first, reader) {
            return Some(piece(Content::Text(printed(&first))));
        }
        // Only a file's first chunk has to carry its name.
        let mut parts = vec![first];
        while let Some((_, part)) = rest.next_if(|(_, part)| part.continues(&first)) {
            parts.push(part);
        }
        let has_others = index > 0 || rest.peek().is_some();
        Some(piece(Content::File {
            part: (has_others && parts.len() == 1).then_some(index),
            file: File { parts, artifact },
        }))
    });
    pieces.filter(|piece| !matches!(&piece.content, Content::Text(text) if text.is_empty()))
}

/// A part as bytes. Data and a URL take a line each.
pub fn printed<'a>(part: &PartView<'a>) -> Cow<'a, [u8]> {
    let mut line = Vec::new();
    if part.is_url() {
        line.extend(part.content);
    } else if !part.is_data()
        || json::print_encoded("google.protobuf.Value", part.content, &mut line).is_err()
    {
        return part.content.into();
    }
    line.push(b'\n');
    line.into()
}

fn starts_file(part: &PartView<'_>, reader: Reader) -> bool {
    !part.is_url() && (!part.filename.is_empty() || (part.is_raw() && reader == Reader::TextOnly))
}

/// Whether an encoded `Artifact` is the one that holds a program's stderr.
pub fn is_stderr(artifact: &[u8]) -> bool {
    // The id comes first, so that no other artifact's metadata is decoded.
    wire::field(artifact, tag::ARTIFACT_ID) == Some(b"stderr")
        && wire::field(artifact, tag::ARTIFACT_METADATA)
            .is_some_and(|metadata| pb::entry(&Struct::decode(metadata).ok(), STDERR_KEY).is_some())
}
