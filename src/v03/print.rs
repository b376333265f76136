//! Prints encoded 1.0 messages as 0.3's JSON. It walks the bytes, and builds no tree of a large task.

use std::borrow::Cow;

use bytes::Bytes;

use super::WRAPPED_DATA;
use crate::error::Result;
use crate::json::{self, Document, Schema};
use crate::wire::{self, tag};

/// How one field is printed.
#[derive(Clone, Copy)]
enum Shape {
    Text,
    Texts,
    Flag,
    /// An enum, with 0.3's name for each number.
    Named(&'static [&'static str]),
    /// A message whose JSON is the same in both versions.
    Same(&'static str),
    Object(&'static Layout),
    Objects(&'static Layout),
    Parts,
}

/// A message's `kind` tag, and each field's number, name and shape.
struct Layout {
    kind: Option<&'static str>,
    fields: &'static [(u32, &'static str, Shape)],
}

const METADATA: Shape = Shape::Same("google.protobuf.Struct");
const STATES: &[&str] = &[
    "unknown",
    "submitted",
    "working",
    "completed",
    "failed",
    "canceled",
    "input-required",
    "rejected",
    "auth-required",
];

const TASK: Layout = Layout {
    kind: Some("task"),
    fields: &[
        (1, "id", Shape::Text),
        (2, "contextId", Shape::Text),
        (3, "status", Shape::Object(&STATUS)),
        (4, "artifacts", Shape::Objects(&ARTIFACT)),
        (5, "history", Shape::Objects(&MESSAGE)),
        (6, "metadata", METADATA),
    ],
};
const STATUS: Layout = Layout {
    kind: None,
    fields: &[
        (1, "state", Shape::Named(STATES)),
        (2, "message", Shape::Object(&MESSAGE)),
        (3, "timestamp", Shape::Same("google.protobuf.Timestamp")),
    ],
};
const MESSAGE: Layout = Layout {
    kind: Some("message"),
    fields: &[
        (1, "messageId", Shape::Text),
        (2, "contextId", Shape::Text),
        (3, "taskId", Shape::Text),
        (4, "role", Shape::Named(&["agent", "user", "agent"])),
        (5, "parts", Shape::Parts),
        (6, "metadata", METADATA),
        (7, "extensions", Shape::Texts),
        (8, "referenceTaskIds", Shape::Texts),
    ],
};
const ARTIFACT: Layout = Layout {
    kind: None,
    fields: &[
        (1, "artifactId", Shape::Text),
        (2, "name", Shape::Text),
        (3, "description", Shape::Text),
        (4, "parts", Shape::Parts),
        (5, "metadata", METADATA),
        (6, "extensions", Shape::Texts),
    ],
};
const STATUS_UPDATE: Layout = Layout {
    kind: Some("status-update"),
    fields: &[
        (1, "taskId", Shape::Text),
        (2, "contextId", Shape::Text),
        (3, "status", Shape::Object(&STATUS)),
        (4, "metadata", METADATA),
    ],
};
const ARTIFACT_UPDATE: Layout = Layout {
    kind: Some("artifact-update"),
    fields: &[
        (1, "taskId", Shape::Text),
        (2, "contextId", Shape::Text),
        (3, "artifact", Shape::Object(&ARTIFACT)),
        (4, "append", Shape::Flag),
        (5, "lastChunk", Shape::Flag),
        (6, "metadata", METADATA),
    ],
};

// The field numbers of a `Part`, and that of an object in a `google.protobuf.Value`.
const PART_TEXT: u32 = 1;
const PART_RAW: u32 = 2;
const PART_URL: u32 = 3;
const PART_DATA: u32 = 4;
const PART_METADATA: u32 = 5;
const PART_FILENAME: u32 = 6;
const PART_MEDIA_TYPE: u32 = 7;
const VALUE_STRUCT: u32 = 5;

/// Appends an encoded `Task`.
pub fn task(encoded: &Bytes, out: &mut Document) -> Result<()> {
    Printer::new(encoded, out).object(&TASK, encoded)
}

/// What 0.3 says about a response, beside its content.
#[derive(Clone, Copy)]
pub struct Framing {
    /// The stream closes after this event.
    pub is_final: bool,
    /// The client has 0.3's method names and 1.0's shapes, as fasta2a does. It gets a second copy of the
    /// content, under 1.0's key and with 1.0's parts, which a 0.3 client would ignore.
    pub has_envelope: bool,
}

/// Appends the content of an encoded `SendMessageResponse` or `StreamResponse`.
pub fn response(encoded: &Bytes, framing: Framing, out: &mut Document) -> Result<()> {
    let (number, content) = wire::fields(encoded).next().unwrap_or_default();
    let (key, layout) = match number {
        tag::RESPONSE_TASK => ("task", &TASK),
        tag::RESPONSE_MESSAGE => ("message", &MESSAGE),
        tag::RESPONSE_STATUS_UPDATE => ("statusUpdate", &STATUS_UPDATE),
        _ => ("artifactUpdate", &ARTIFACT_UPDATE),
    };
    let mut printer = Printer::new(encoded, out);
    printer.open(layout, content)?;
    if number == tag::RESPONSE_STATUS_UPDATE {
        printer.key("final");
        printer.flag(framing.is_final);
    }
    if framing.has_envelope {
        printer.key(key);
        printer.tags_parts = false;
        printer.object(layout, content)?;
    }
    printer.out.raw("}");
    Ok(())
}

struct Printer<'a> {
    /// The whole message. What is printed later is kept as a slice of it.
    source: &'a Bytes,
    out: &'a mut Document,
    /// Whether the open object has no member yet.
    is_empty: bool,
    /// Whether parts get 0.3's form, and not 1.0's.
    tags_parts: bool,
}

impl<'a> Printer<'a> {
    fn new(source: &'a Bytes, out: &'a mut Document) -> Self {
        Self {
            source,
            out,
            is_empty: true,
            tags_parts: true,
        }
    }

    fn object(&mut self, layout: &Layout, encoded: &[u8]) -> Result<()> {
        self.open(layout, encoded)?;
        self.out.raw("}");
        Ok(())
    }

    /// Prints an object without its closing brace.
    fn open(&mut self, layout: &Layout, encoded: &[u8]) -> Result<()> {
        self.begin();
        if let Some(kind) = layout.kind {
            self.kind(kind);
        }
        for &(number, name, shape) in layout.fields {
            let is_required = matches!(shape, Shape::Flag | Shape::Named(_) | Shape::Parts);
            if is_required || wire::field(encoded, number).is_some() {
                self.key(name);
                self.value(shape, encoded, number)?;
            }
        }
        Ok(())
    }

    fn value(&mut self, shape: Shape, holder: &[u8], number: u32) -> Result<()> {
        let items = occurrences(holder, number);
        match shape {
            Shape::Text => self.text(items.last().unwrap_or_default())?,
            Shape::Flag => self.flag(wire::number(holder, number) != 0),
            Shape::Named(names) => {
                let name = names.get(wire::number(holder, number) as usize);
                self.word(name.unwrap_or(&names[0]));
            }
            Shape::Same(name) => self.same(name, &merged(holder, number))?,
            Shape::Object(layout) => self.object(layout, &merged(holder, number))?,
            Shape::Texts | Shape::Objects(_) | Shape::Parts => {
                self.out.raw("[");
                for (index, item) in items.enumerate() {
                    if index > 0 {
                        self.out.raw(",");
                    }
                    match shape {
                        Shape::Objects(layout) => self.object(layout, item)?,
                        Shape::Parts if self.tags_parts => self.part(item)?,
                        Shape::Parts => self.same("Part", item)?,
                        _ => self.text(item)?,
                    }
                }
                self.out.raw("]");
            }
        }
        Ok(())
    }

    fn part(&mut self, part: &[u8]) -> Result<()> {
        let (number, content) = wire::fields(part)
            .filter(|(number, _)| (PART_TEXT..=PART_DATA).contains(number))
            .last()
            .unwrap_or((PART_TEXT, b""));
        let mut metadata = merged(part, PART_METADATA);
        self.begin();
        match number {
            PART_RAW | PART_URL => {
                self.kind("file");
                self.key("file");
                self.file(part, number, content)?;
            }
            PART_DATA if wire::field(content, VALUE_STRUCT).is_some() => {
                self.kind("data");
                self.key("data");
                self.same("google.protobuf.Value", content)?;
            }
            PART_DATA => {
                self.kind("data");
                self.key("data");
                self.out.raw(r#"{"value":"#);
                self.same("google.protobuf.Value", content)?;
                self.out.raw("}");
                metadata.to_mut().extend(wrapped_data_mark());
            }
            _ => {
                self.kind("text");
                self.text_field("text", content)?;
            }
        }
        if !metadata.is_empty() {
            self.key("metadata");
            self.same("google.protobuf.Struct", &metadata)?;
        }
        self.out.raw("}");
        Ok(())
    }

    fn file(&mut self, part: &[u8], number: u32, content: &[u8]) -> Result<()> {
        self.begin();
        if number == PART_RAW {
            self.key("bytes");
            self.out.message(Schema::Bytes, self.keep(content))?;
        } else {
            self.text_field("uri", content)?;
        }
        for (number, name) in [(PART_FILENAME, "name"), (PART_MEDIA_TYPE, "mimeType")] {
            if let Some(text) = wire::field(part, number) {
                self.text_field(name, text)?;
            }
        }
        self.out.raw("}");
        Ok(())
    }

    fn begin(&mut self) {
        self.out.raw("{");
        self.is_empty = true;
    }

    fn key(&mut self, name: &str) {
        if !std::mem::take(&mut self.is_empty) {
            self.out.raw(",");
        }
        self.word(name);
        self.out.raw(":");
    }

    fn kind(&mut self, kind: &str) {
        self.key("kind");
        self.word(kind);
    }

    /// A string of our own, which needs no escapes.
    fn word(&mut self, word: &str) {
        for piece in ["\"", word, "\""] {
            self.out.raw(piece);
        }
    }

    fn text_field(&mut self, name: &str, text: &[u8]) -> Result<()> {
        self.key(name);
        self.text(text)
    }

    fn text(&mut self, text: &[u8]) -> Result<()> {
        self.out.message(Schema::String, self.keep(text))
    }

    fn flag(&mut self, is_set: bool) {
        self.out.raw(if is_set { "true" } else { "false" });
    }

    fn same(&mut self, name: &str, encoded: &[u8]) -> Result<()> {
        self.out.message(json::schema(name), self.keep(encoded))
    }

    /// Only what had to be merged is not in the source, and is copied.
    fn keep(&self, content: &[u8]) -> Bytes {
        if self.source.as_ptr_range().contains(&content.as_ptr()) {
            self.source.slice_ref(content)
        } else {
            Bytes::copy_from_slice(content)
        }
    }
}

fn occurrences(message: &[u8], wanted: u32) -> impl Iterator<Item = &[u8]> {
    wire::fields(message).filter_map(move |(number, content)| (number == wanted).then_some(content))
}

/// A message field that occurs more than once stands for its occurrences, joined.
fn merged(message: &[u8], number: u32) -> Cow<'_, [u8]> {
    let pieces = occurrences(message, number).map(Cow::Borrowed);
    pieces
        .reduce(|joined, piece| Cow::Owned([joined, piece].concat()))
        .unwrap_or_default()
}

/// An encoded `Struct` that sets [`WRAPPED_DATA`].
fn wrapped_data_mark() -> Vec<u8> {
    let fields = [(WRAPPED_DATA.to_owned(), true.into())].into();
    prost::Message::encode_to_vec(&crate::pb::Struct { fields })
}
