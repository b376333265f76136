//! Prints ProtoJSON straight from encoded bytes.
//!
//! The printer keeps its place on a stack, so it can stop after any piece and go on when the client has taken it.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use prost::Message as _;

use super::schema::{Field, MessageTable, Schema, Shape};
use super::text::{is_continuation, is_valid_time, put_number, put_timestamp, put_unquoted};
use crate::error::{Error, ErrorKind, Result};
use crate::wire::{self, Content, tag};

/// Longer text and bytes are printed in steps of this size. It is a multiple of base64's three bytes.
const STEP_BYTES: usize = 24 << 10;

/// Prints one encoded value. Of a singular field that comes twice, the last counts.
pub struct Printer<'a> {
    /// What has been opened and not closed, innermost last.
    stack: Vec<Open<'a>>,
}

enum Open<'a> {
    /// A value of which nothing is printed yet.
    Start(Schema, &'a [u8]),
    Message(OpenMessage<'a>),
    Struct {
        entries: Fields<'a>,
        is_first: bool,
    },
    List {
        items: Fields<'a>,
        is_first: bool,
    },
    Text(&'a [u8]),
    Base64(&'a [u8]),
}

struct OpenMessage<'a> {
    table: &'static MessageTable,
    fields: Fields<'a>,
    /// A bit for each field number that has been printed.
    printed: u32,
    /// The list or map whose bracket is open.
    collection: Option<&'static Field>,
}

/// The fields that are left to print.
enum Fields<'a> {
    /// The usual case: the encoded order will do.
    Encoded(&'a [u8]),
    /// Messages that were joined may have a field or a key in several places.
    Sorted(std::vec::IntoIter<(u32, Content<'a>)>),
}

impl<'a> Printer<'a> {
    pub fn new(schema: Schema, encoded: &'a [u8]) -> Self {
        let mut stack = Vec::with_capacity(8);
        stack.push(Open::Start(schema, encoded));
        Self { stack }
    }

    /// Prints a value in one go.
    pub fn print_whole(schema: Schema, encoded: &'a [u8], out: &mut Vec<u8>) -> Result<()> {
        let mut printer = Self { stack: Vec::new() };
        printer.open(schema, Content::Bytes(encoded), out)?;
        printer.print(out, usize::MAX)
    }

    pub fn is_done(&self) -> bool {
        self.stack.is_empty()
    }

    /// Prints until the value ends or `out` has `enough` bytes. It never stops inside a character.
    pub fn print(&mut self, out: &mut Vec<u8>, enough: usize) -> Result<()> {
        while out.len() < enough
            && let Some(open) = self.stack.last_mut()
        {
            match open.advance(out)? {
                Step::Value(schema, content) => self.open(schema, content, out)?,
                Step::More => {}
                Step::Closed => self.stack.truncate(self.stack.len() - 1),
                Step::Replace(schema, encoded) => {
                    self.stack.pop();
                    self.open(schema, Content::Bytes(encoded), out)?;
                }
            }
        }
        Ok(())
    }

    /// Prints a short value whole, or the start of any other.
    fn open(&mut self, schema: Schema, content: Content<'a>, out: &mut Vec<u8>) -> Result<()> {
        let bytes = match content {
            Content::Bytes(bytes) => bytes,
            Content::Number(number) => return put_integer(schema, number, out),
        };
        let (opening, open) = match schema {
            Schema::String if bytes.len() <= STEP_BYTES => return put_string(bytes, out),
            Schema::String => (b'"', Open::Text(bytes)),
            Schema::Bytes => (b'"', Open::Base64(bytes)),
            Schema::Message(id) => (b'{', Open::Message(OpenMessage::new(id.table(), bytes)?)),
            Schema::Struct => {
                let entries = Fields::of_struct(bytes)?;
                (
                    b'{',
                    Open::Struct {
                        entries,
                        is_first: true,
                    },
                )
            }
            Schema::ListValue => {
                let items = Fields::Encoded(bytes);
                (
                    b'[',
                    Open::List {
                        items,
                        is_first: true,
                    },
                )
            }
            Schema::Value => return self.open_value(bytes, out),
            Schema::Timestamp | Schema::Duration => return put_time(schema, bytes, out),
            Schema::Bool | Schema::Int32 | Schema::Enum(_) => return Err(damaged()),
        };
        out.push(opening);
        self.stack.push(open);
        Ok(())
    }

    /// A `google.protobuf.Value` is printed as the one thing that it holds.
    fn open_value(&mut self, value: &'a [u8], out: &mut Vec<u8>) -> Result<()> {
        let (mut fields, mut kind) = (Fields::Encoded(value), None);
        while let Some(field) = fields.next()? {
            kind = Some(field);
        }
        match kind {
            Some((tag::VALUE_NUMBER, Content::Number(bits))) => {
                put_number(f64::from_bits(bits), out)
            }
            Some((tag::VALUE_STRING, content)) => self.open(Schema::String, content, out)?,
            Some((tag::VALUE_BOOL, content)) => self.open(Schema::Bool, content, out)?,
            Some((tag::VALUE_STRUCT, content)) => self.open(Schema::Struct, content, out)?,
            Some((tag::VALUE_LIST, content)) => self.open(Schema::ListValue, content, out)?,
            _ => out.extend_from_slice(b"null"),
        }
        Ok(())
    }
}

/// What the printer does after the innermost open value has printed a little.
enum Step<'a> {
    /// This comes next, inside it.
    Value(Schema, Content<'a>),
    /// This takes its place.
    Replace(Schema, &'a [u8]),
    More,
    Closed,
}

impl<'a> Open<'a> {
    fn advance(&mut self, out: &mut Vec<u8>) -> Result<Step<'a>> {
        let closing = match self {
            Self::Start(schema, encoded) => return Ok(Step::Replace(*schema, encoded)),
            Self::Message(message) => return message.advance(out),
            Self::Struct { entries, is_first } => match entries.next()? {
                Some((_, entry)) => {
                    put_comma(std::mem::take(is_first), out);
                    return put_key(Schema::Value, entry, out);
                }
                None => b'}',
            },
            Self::List { items, is_first } => match items.next()? {
                Some((_, item)) => {
                    put_comma(std::mem::take(is_first), out);
                    return Ok(Step::Value(Schema::Value, item));
                }
                None => b']',
            },
            Self::Text([]) | Self::Base64([]) => b'"',
            Self::Text(rest) => {
                // A step ends with a whole character.
                let beyond = rest.iter().skip(STEP_BYTES);
                let len = STEP_BYTES + beyond.take_while(|byte| is_continuation(**byte)).count();
                let (text, later) = rest.split_at(rest.len().min(len));
                put_unquoted(text, out).map_err(|_| damaged())?;
                *rest = later;
                return Ok(Step::More);
            }
            Self::Base64(rest) => {
                let (bytes, later) = rest.split_at(rest.len().min(STEP_BYTES));
                out.extend_from_slice(STANDARD.encode(bytes).as_bytes());
                *rest = later;
                return Ok(Step::More);
            }
        };
        out.push(closing);
        Ok(Step::Closed)
    }
}

impl<'a> OpenMessage<'a> {
    fn new(table: &'static MessageTable, encoded: &'a [u8]) -> Result<Self> {
        Ok(Self {
            table,
            fields: Fields::of_message(table, encoded)?,
            printed: 0,
            collection: None,
        })
    }

    fn advance(&mut self, out: &mut Vec<u8>) -> Result<Step<'a>> {
        let Some((number, content)) = self.fields.next()? else {
            self.close(out);
            return Ok(Step::Closed);
        };
        let Some(field) = self.table.by_number(number) else {
            return Ok(Step::More);
        };
        if field.shape == Shape::Plain && matches!(content, Content::Number(0) | Content::Bytes([]))
        {
            return Ok(Step::More);
        }
        if self.collection.is_some_and(|open| open.number == number) {
            out.push(b',');
        } else {
            self.put_name(field, out);
            if matches!(field.shape, Shape::List | Shape::Map) {
                out.push(if field.shape == Shape::List {
                    b'['
                } else {
                    b'{'
                });
                self.collection = Some(field);
            }
        }
        if field.shape == Shape::Map {
            return put_key(field.schema, content, out);
        }
        Ok(Step::Value(field.schema, content))
    }

    fn put_name(&mut self, field: &Field, out: &mut Vec<u8>) {
        self.close_collection(out);
        put_comma(self.printed == 0, out);
        self.printed |= 1 << field.number;
        out.extend_from_slice(field.key.as_bytes());
    }

    fn close_collection(&mut self, out: &mut Vec<u8>) {
        if let Some(field) = self.collection.take() {
            out.push(if field.shape == Shape::List {
                b']'
            } else {
                b'}'
            });
        }
    }

    fn close(&mut self, out: &mut Vec<u8>) {
        let table = self.table;
        for &(number, empty) in &table.always_printed {
            if self.printed & (1 << number) == 0
                && let Some(field) = &table.fields[number]
            {
                self.put_name(field, out);
                out.extend_from_slice(empty.as_bytes());
            }
        }
        self.close_collection(out);
        out.push(b'}');
    }
}

impl<'a> Fields<'a> {
    #[inline(always)]
    fn next(&mut self) -> Result<Option<(u32, Content<'a>)>> {
        match self {
            Self::Encoded([]) => Ok(None),
            Self::Encoded(rest) => wire::split_value(rest).map(Some).ok_or_else(damaged),
            Self::Sorted(fields) => Ok(fields.next()),
        }
    }

    /// The items of each list side by side, and every other field once.
    fn of_message(table: &MessageTable, encoded: &'a [u8]) -> Result<Self> {
        let repeats = |field: &Field| matches!(field.shape, Shape::List | Shape::Map);
        let (mut fields, mut seen, mut previous) = (Self::Encoded(encoded), 0_u32, 0);
        while let Some((number, _)) = fields.next()? {
            let Some(field) = table.by_number(number) else {
                continue;
            };
            if seen & (1 << number) != 0 && !(number == previous && repeats(field)) {
                let is_singular = |number| !table.by_number(number).is_some_and(repeats);
                return Self::sorted(encoded, |field| field.0, is_singular);
            }
            seen |= 1 << number;
            previous = number;
        }
        Ok(Self::Encoded(encoded))
    }

    /// The entries in the order of their keys, and each key once.
    fn of_struct(encoded: &'a [u8]) -> Result<Self> {
        let key_of = |(_, entry): &(u32, Content<'a>)| match *entry {
            Content::Bytes(entry) => wire::field(entry, tag::ENTRY_KEY).unwrap_or_default(),
            Content::Number(_) => &[],
        };
        let (mut entries, mut previous) = (Self::Encoded(encoded), None);
        while let Some(entry) = entries.next()? {
            let key = Some(key_of(&entry));
            if key <= previous {
                return Self::sorted(encoded, key_of, |_| true);
            }
            previous = key;
        }
        Ok(Self::Encoded(encoded))
    }

    /// Sorts by `key_of`. Of fields with one key, only the last is kept if their number `is_singular`.
    fn sorted<K: Ord>(
        encoded: &'a [u8],
        key_of: impl Fn(&(u32, Content<'a>)) -> K,
        is_singular: impl Fn(u32) -> bool,
    ) -> Result<Self> {
        let (mut source, mut fields) = (Self::Encoded(encoded), Vec::new());
        while let Some(field) = source.next()? {
            fields.push(field);
        }
        fields.sort_by_key(&key_of);
        fields.dedup_by(|later, kept| {
            let replaces = key_of(later) == key_of(kept) && is_singular(later.0);
            if replaces {
                *kept = *later;
            }
            replaces
        });
        Ok(Self::Sorted(fields.into_iter()))
    }
}

fn put_comma(is_first: bool, out: &mut Vec<u8>) {
    if !is_first {
        out.push(b',');
    }
}

/// Prints the key of a map's entry, and gives its value as the next step.
fn put_key<'a>(schema: Schema, entry: Content<'a>, out: &mut Vec<u8>) -> Result<Step<'a>> {
    let Content::Bytes(entry) = entry else {
        return Err(damaged());
    };
    let (mut key, mut value): (&[u8], &[u8]) = (&[], &[]);
    for (number, content) in wire::fields(entry) {
        match number {
            tag::ENTRY_KEY => key = content,
            tag::ENTRY_VALUE => value = content,
            _ => {}
        }
    }
    put_string(key, out)?;
    out.push(b':');
    Ok(Step::Value(schema, Content::Bytes(value)))
}

fn put_integer(schema: Schema, number: u64, out: &mut Vec<u8>) -> Result<()> {
    // A negative 32-bit number is encoded in 64 bits.
    let narrow = number as i32;
    match schema {
        Schema::Bool => out.extend_from_slice(if number == 0 { b"false" } else { b"true" }),
        Schema::Int32 => put_number(narrow.into(), out),
        Schema::Enum(id) => match id.name_of(narrow) {
            Some(name) => put_string(name.as_bytes(), out)?,
            None => put_number(narrow.into(), out),
        },
        _ => return Err(damaged()),
    }
    Ok(())
}

fn put_time(schema: Schema, encoded: &[u8], out: &mut Vec<u8>) -> Result<()> {
    if schema == Schema::Duration {
        let span = prost_types::Duration::decode(encoded).map_err(|_| damaged())?;
        return put_string(span.to_string().as_bytes(), out);
    }
    let time = prost_types::Timestamp::decode(encoded).ok();
    put_timestamp(time.filter(is_valid_time).ok_or_else(damaged)?, out);
    Ok(())
}

fn put_string(text: &[u8], out: &mut Vec<u8>) -> Result<()> {
    out.push(b'"');
    put_unquoted(text, out).map_err(|_| damaged())?;
    out.push(b'"');
    Ok(())
}

fn damaged() -> Error {
    ErrorKind::Internal.error("a stored message is damaged, and cannot be printed")
}
