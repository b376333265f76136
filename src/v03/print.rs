//! Prints encoded 1.0 messages as 0.3's JSON. It walks the bytes, so a large task costs only its text.

use std::borrow::Cow;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;

use crate::error::Result;
use crate::json;
use crate::wire::{self, tag};

/// The key in a part's metadata that says its data is wrapped as `{"value": ...}`. The official SDKs
/// carry data that is no object this way.
pub const WRAPPED_DATA: &str = "data_part_compat";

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
pub fn task(encoded: &[u8], out: &mut Vec<u8>) -> Result<()> {
    Printer::new(out).object(&TASK, encoded)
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
pub fn response(encoded: &[u8], framing: Framing, out: &mut Vec<u8>) -> Result<()> {
    let (number, content) = wire::fields(encoded).next().unwrap_or_default();
    let (key, layout) = match number {
        tag::RESPONSE_TASK => ("task", &TASK),
        tag::RESPONSE_MESSAGE => ("message", &MESSAGE),
        tag::RESPONSE_STATUS_UPDATE => ("statusUpdate", &STATUS_UPDATE),
        _ => ("artifactUpdate", &ARTIFACT_UPDATE),
    };
    let mut printer = Printer::new(out);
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
    printer.out.push(b'}');
    Ok(())
}

struct Printer<'a> {
    out: &'a mut Vec<u8>,
    /// Whether parts get 0.3's form, and not 1.0's.
    tags_parts: bool,
}

impl<'a> Printer<'a> {
    fn new(out: &'a mut Vec<u8>) -> Self {
        Self {
            out,
            tags_parts: true,
        }
    }

    fn object(&mut self, layout: &Layout, encoded: &[u8]) -> Result<()> {
        self.open(layout, encoded)?;
        self.out.push(b'}');
        Ok(())
    }

    /// Prints an object without its closing brace.
    fn open(&mut self, layout: &Layout, encoded: &[u8]) -> Result<()> {
        self.out.push(b'{');
        if let Some(kind) = layout.kind {
            self.text_field("kind", kind.as_bytes());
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
            Shape::Text => self.text(items.last().unwrap_or_default()),
            Shape::Flag => self.flag(wire::number(holder, number) != 0),
            Shape::Named(names) => {
                let name = names.get(wire::number(holder, number) as usize);
                self.text(name.unwrap_or(&names[0]).as_bytes());
            }
            Shape::Same(name) => self.same(name, &merged(holder, number))?,
            Shape::Object(layout) => self.object(layout, &merged(holder, number))?,
            Shape::Texts | Shape::Objects(_) | Shape::Parts => {
                self.out.push(b'[');
                for (index, item) in items.enumerate() {
                    if index > 0 {
                        self.out.push(b',');
                    }
                    match shape {
                        Shape::Objects(layout) => self.object(layout, item)?,
                        Shape::Parts if self.tags_parts => self.part(item)?,
                        Shape::Parts => self.same("Part", item)?,
                        _ => self.text(item),
                    }
                }
                self.out.push(b']');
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
        self.out.push(b'{');
        match number {
            PART_RAW | PART_URL => {
                self.text_field("kind", b"file");
                self.key("file");
                self.file(part, number, content);
            }
            PART_DATA if wire::field(content, VALUE_STRUCT).is_some() => {
                self.text_field("kind", b"data");
                self.key("data");
                self.same("google.protobuf.Value", content)?;
            }
            PART_DATA => {
                self.text_field("kind", b"data");
                self.key("data");
                self.out.extend_from_slice(br#"{"value":"#);
                self.same("google.protobuf.Value", content)?;
                self.out.push(b'}');
                metadata.to_mut().extend(wrapped_data_mark());
            }
            _ => {
                self.text_field("kind", b"text");
                self.text_field("text", content);
            }
        }
        if !metadata.is_empty() {
            self.key("metadata");
            self.same("google.protobuf.Struct", &metadata)?;
        }
        self.out.push(b'}');
        Ok(())
    }

    fn file(&mut self, part: &[u8], number: u32, content: &[u8]) {
        self.out.push(b'{');
        if number == PART_RAW {
            self.text_field("bytes", BASE64_STANDARD.encode(content).as_bytes());
        } else {
            self.text_field("uri", content);
        }
        for (number, name) in [(PART_FILENAME, "name"), (PART_MEDIA_TYPE, "mimeType")] {
            if let Some(text) = wire::field(part, number) {
                self.text_field(name, text);
            }
        }
        self.out.push(b'}');
    }

    fn key(&mut self, name: &str) {
        if self.out.last() != Some(&b'{') {
            self.out.push(b',');
        }
        self.text(name.as_bytes());
        self.out.push(b':');
    }

    fn text_field(&mut self, name: &str, text: &[u8]) {
        self.key(name);
        self.text(text);
    }

    fn text(&mut self, text: &[u8]) {
        json::print(&String::from_utf8_lossy(text).into(), self.out);
    }

    fn flag(&mut self, is_set: bool) {
        let text = if is_set { "true" } else { "false" };
        self.out.extend_from_slice(text.as_bytes());
    }

    fn same(&mut self, name: &str, encoded: &[u8]) -> Result<()> {
        json::print(&json::from_encoded(name, encoded)?, self.out);
        Ok(())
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
