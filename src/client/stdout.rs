//! Stdout, which gets the result either once and whole, or chunk by chunk as the task grows.

use std::collections::HashMap;
use std::io::{IsTerminal, Write};

use prost::Message as _;

use super::failure::{Failure, Result};
use crate::outcome::{self, Content, Reader};
use crate::pb::{Artifact, Part, part};

pub struct Stdout {
    pub reader: Reader,
    /// What has been streamed of each artifact. Snapshots and updates may overlap, and nothing is shown twice.
    streamed: HashMap<String, Streamed>,
    /// The artifact that was streamed last.
    current: Option<String>,
    /// What was written last does not end in a newline.
    is_in_line: bool,
}

#[derive(Default)]
struct Streamed {
    text: Vec<u8>,
    /// The named part that the next chunk may continue, without its content.
    open_file: Option<Part>,
}

impl Stdout {
    pub fn new() -> Self {
        Self {
            reader: if std::io::stdout().is_terminal() {
                Reader::TextOnly
            } else {
                Reader::Pipe
            },
            streamed: HashMap::new(),
            current: None,
            is_in_line: false,
        }
    }

    pub fn is_terminal(&self) -> bool {
        self.reader == Reader::TextOnly
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        if let Some(last) = bytes.last() {
            self.is_in_line = *last != b'\n';
        }
        print(bytes)
    }

    /// In a terminal, moves to a new line. A pipe gets only the agent's own bytes.
    pub fn end_line(&mut self) {
        if self.is_in_line && self.is_terminal() {
            let _ = self.write(b"\n");
        }
    }

    /// Takes an artifact as streamed already.
    pub fn skip(&mut self, artifact: &Artifact) {
        let mut streamed = Streamed::default();
        streamed.add(artifact.clone(), self.reader);
        self.streamed.insert(artifact.artifact_id.clone(), streamed);
    }

    /// Streams the text of a chunk.
    pub fn append(&mut self, chunk: Artifact) -> Result<()> {
        let id = chunk.artifact_id.clone();
        let streamed = self.streamed.entry(id.clone()).or_default();
        let more = streamed.add(chunk, self.reader);
        self.stream(&id, &more)
    }

    /// Streams what is new in a whole artifact. If it takes back earlier text, `on_restart` is called first.
    pub fn replace(&mut self, artifact: &Artifact, on_restart: impl FnOnce()) -> Result<()> {
        let (id, mut streamed) = (&artifact.artifact_id, Streamed::default());
        let text = streamed.add(artifact.clone(), self.reader);
        let earlier = self.streamed.insert(id.clone(), streamed);
        if let Some(more) = text.strip_prefix(&earlier.unwrap_or_default().text[..]) {
            return self.stream(id, more);
        }
        if self.current.take().is_some() {
            self.end_line();
            on_restart();
        }
        self.stream(id, &text)
    }

    fn stream(&mut self, id: &str, text: &[u8]) -> Result<()> {
        if text.is_empty() {
            return Ok(());
        }
        if self.current.as_deref() != Some(id) {
            if self.is_in_line {
                self.write(b"\n")?;
            }
            self.current = Some(id.to_owned());
        }
        self.write(text)
    }
}

impl Streamed {
    /// Gives the text that `chunk` adds.
    fn add(&mut self, mut chunk: Artifact, reader: Reader) -> Vec<u8> {
        chunk.parts.splice(..0, self.open_file.take());
        let (start, mut ends_in_file) = (self.text.len(), false);
        for piece in outcome::pieces_of(&chunk.encode_to_vec(), reader) {
            ends_in_file = matches!(piece.content, Content::File { .. });
            if let Content::Text(text) = piece.content {
                if piece.begins_line && self.text.last().is_some_and(|last| *last != b'\n') {
                    self.text.push(b'\n');
                }
                self.text.extend_from_slice(&text);
            }
        }
        let mut parts = chunk.parts.into_iter();
        self.open_file = parts.rfind(|part| ends_in_file && !part.filename.is_empty());
        match self.open_file.as_mut().and_then(|it| it.content.as_mut()) {
            Some(part::Content::Text(text)) => *text = String::new(),
            Some(part::Content::Raw(bytes)) => *bytes = Vec::new(),
            _ => {}
        }
        self.text[start..].to_vec()
    }
}

pub fn print(bytes: &[u8]) -> Result<()> {
    let mut stdout = std::io::stdout().lock();
    let written = stdout.write_all(bytes).and_then(|()| stdout.flush());
    written.map_err(Failure::Stdout)
}
