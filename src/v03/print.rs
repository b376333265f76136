//! Prints encoded 1.0 messages as 0.3's JSON. It walks the bytes, and builds no tree of a large task.

use std::borrow::Cow;

use bytes::Bytes;

use super::WRAPPED_DATA;
use crate::error::Result;
use crate::json::{self, Document, Schema};
use crate::wire::{self, Content, tag};

/// How one field is printed.
#[derive(Clone, Copy)]
enum Shape {
    Text,
    Texts,
    Flag,
    /// An enum, with 0.3's name for each number.
    Named(&'static [&'static str]),
    /// A message whose JSON is the same in both versions.
    Same(Schema),
    Object(&'static Layout),
    Objects(&'static Layout),
    Parts,
}

/// A message's `kind` tag, and each field's number, name and shape.
struct Layout {
    kind: Option<&'static str>,
    fields: &'static [(u32, &'static str, Shape)],
}

/// The highest field number in any layout.
const MAX_FIELD: usize = 8;
const METADATA: Shape = Shape::Same(Schema::Struct);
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
        (3, "timestamp", Shape::Same(Schema::Timestamp)),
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
        let fields = Fields::of(encoded);
        for &(number, name, shape) in layout.fields {
            let is_required = matches!(shape, Shape::Flag | Shape::Named(_) | Shape::Parts);
            if is_required || fields.last[number as usize].is_some() {
                self.key(name);
                self.value(shape, &fields, number)?;
            }
        }
        Ok(())
    }

    fn value(&mut self, shape: Shape, fields: &Fields<'_>, number: u32) -> Result<()> {
        match shape {
            Shape::Text => self.text(fields.bytes(number))?,
            Shape::Flag => self.flag(fields.number(number) != 0),
            Shape::Named(names) => {
                let name = names.get(fields.number(number) as usize);
                self.word(name.unwrap_or(&names[0]));
            }
            Shape::Same(schema) => self.same(schema, &fields.merged(number))?,
            Shape::Object(layout) => self.object(layout, &fields.merged(number))?,
            Shape::Texts | Shape::Objects(_) | Shape::Parts => {
                self.out.raw("[");
                for (index, item) in fields.all(number).enumerate() {
                    if index > 0 {
                        self.out.raw(",");
                    }
                    match shape {
                        Shape::Objects(layout) => self.object(layout, item)?,
                        Shape::Parts if self.tags_parts => self.part(item)?,
                        Shape::Parts => self.same(json::schema("Part"), item)?,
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
            .filter(|(number, _)| (tag::PART_TEXT..=tag::PART_DATA).contains(number))
            .last()
            .unwrap_or((tag::PART_TEXT, b""));
        let mut metadata = Fields::of(part).merged(tag::PART_METADATA);
        self.begin();
        match number {
            tag::PART_RAW | tag::PART_URL => {
                self.kind("file");
                self.key("file");
                self.file(part, number, content)?;
            }
            tag::PART_DATA if wire::field(content, tag::VALUE_STRUCT).is_some() => {
                self.kind("data");
                self.key("data");
                self.same(Schema::Value, content)?;
            }
            tag::PART_DATA => {
                self.kind("data");
                self.key("data");
                self.out.raw(r#"{"value":"#);
                self.same(Schema::Value, content)?;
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
            self.same(Schema::Struct, &metadata)?;
        }
        self.out.raw("}");
        Ok(())
    }

    fn file(&mut self, part: &[u8], number: u32, content: &[u8]) -> Result<()> {
        self.begin();
        if number == tag::PART_RAW {
            self.key("bytes");
            self.same(Schema::Bytes, content)?;
        } else {
            self.text_field("uri", content)?;
        }
        for (number, name) in [
            (tag::PART_FILENAME, "name"),
            (tag::PART_MEDIA_TYPE, "mimeType"),
        ] {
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
        self.same(Schema::String, text)
    }

    fn flag(&mut self, is_set: bool) {
        self.out.raw(if is_set { "true" } else { "false" });
    }

    fn same(&mut self, schema: Schema, encoded: &[u8]) -> Result<()> {
        // Only what had to be merged is not in the source, and is copied.
        let keep = || {
            if self.source.as_ptr_range().contains(&encoded.as_ptr()) {
                self.source.slice_ref(encoded)
            } else {
                Bytes::copy_from_slice(encoded)
            }
        };
        self.out.member(schema, encoded, keep)
    }
}

/// One message's fields, found in one pass over it.
struct Fields<'a> {
    encoded: &'a [u8],
    /// Each field's last occurrence, by its number.
    last: [Option<Content<'a>>; MAX_FIELD + 1],
    repeats: [bool; MAX_FIELD + 1],
}

impl<'a> Fields<'a> {
    fn of(encoded: &'a [u8]) -> Self {
        let mut fields = Self {
            encoded,
            last: Default::default(),
            repeats: Default::default(),
        };
        let mut rest = encoded;
        while let Some((number, content)) = wire::split_value(&mut rest) {
            if let Some(last) = fields.last.get_mut(number as usize) {
                fields.repeats[number as usize] = last.replace(content).is_some();
            }
        }
        fields
    }

    fn bytes(&self, number: u32) -> &'a [u8] {
        match self.last[number as usize] {
            Some(Content::Bytes(bytes)) => bytes,
            _ => &[],
        }
    }

    fn number(&self, number: u32) -> u64 {
        match self.last[number as usize] {
            Some(Content::Number(value)) => value,
            _ => 0,
        }
    }

    fn all(&self, wanted: u32) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        wire::fields(self.encoded)
            .filter_map(move |(number, content)| (number == wanted).then_some(content))
    }

    /// A message field that occurs more than once stands for its occurrences, joined.
    fn merged(&self, number: u32) -> Cow<'a, [u8]> {
        if self.repeats[number as usize] {
            self.all(number).collect::<Vec<_>>().concat().into()
        } else {
            self.bytes(number).into()
        }
    }
}

/// An encoded `Struct` that sets [`WRAPPED_DATA`].
fn wrapped_data_mark() -> Vec<u8> {
    let fields = [(WRAPPED_DATA.to_owned(), true.into())].into();
    prost::Message::encode_to_vec(&crate::pb::Struct { fields })
}
