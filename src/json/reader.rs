//! Turns ProtoJSON into encoded bytes as it is parsed, with no tree in between.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;

use base64::Engine as _;
use base64::alphabet;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use prost::Message as _;
use serde::Deserialize;
use serde::de::{
    self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Unexpected, Visitor,
};
use serde_json::value::RawValue;

use super::schema::{MAX_FIELDS, MessageTable, Schema, Shape};
use super::text::{MAX_EXACT, is_valid_time, quote_inexact_numbers};
use crate::file_name;
use crate::wire::{self, tag};

const LENIENT: GeneralPurposeConfig = GeneralPurposeConfig::new()
    .with_decode_allow_trailing_bits(true)
    .with_decode_padding_mode(DecodePaddingMode::Indifferent);
const STANDARD: GeneralPurpose = GeneralPurpose::new(&alphabet::STANDARD, LENIENT);
const URL_SAFE: GeneralPurpose = GeneralPurpose::new(&alphabet::URL_SAFE, LENIENT);

/// What to do with a field or an enum's value that the schema does not have.
#[derive(Clone, Copy, PartialEq)]
pub enum UnknownFields {
    Ignore,
    Refuse,
}

/// Why JSON could not be read, and where: `path` is such as `.parts[2].raw`.
pub(super) struct ReadError {
    pub cause: serde_json::Error,
    pub path: String,
}

/// Appends the fields of the message that `json` stands for. Of a key that comes twice, the last counts.
/// A number in data or metadata that a double would round becomes a string.
pub(super) fn read(
    schema: Schema,
    json: &[u8],
    unknown: UnknownFields,
    out: &mut Vec<u8>,
) -> Result<(), ReadError> {
    let start = out.len();
    if read_once(schema, json, unknown, out)?
        && let Some(quoted) = quote_inexact_numbers(json, |_| false)
    {
        out.truncate(start);
        read_once(schema, &quoted, unknown, out)?;
    }
    Ok(())
}

/// Returns whether a number may have been rounded. The parser does not show the digits.
fn read_once(
    schema: Schema,
    json: &[u8],
    unknown: UnknownFields,
    out: &mut Vec<u8>,
) -> Result<bool, ReadError> {
    let mut reader = Reader {
        out,
        unknown,
        path: String::new(),
        may_have_rounded: false,
        file_name: None,
    };
    let mut source = serde_json::Deserializer::from_slice(json);
    let result = reader.slot(schema, None).deserialize(&mut source);
    match result.and_then(|()| source.end()) {
        Ok(()) => Ok(reader.may_have_rounded),
        Err(cause) => Err(ReadError {
            cause,
            path: reader.path,
        }),
    }
}

struct Reader<'o> {
    out: &'o mut Vec<u8>,
    unknown: UnknownFields,
    /// Filled in from the inside out, as an error unwinds.
    path: String,
    may_have_rounded: bool,
    /// A name that the part under way has outside its `filename`, with its key's place in [`file_name::KEYS`].
    file_name: Option<(usize, String)>,
}

/// Reads one JSON value, and writes it as the field `number`.
struct Slot<'r, 'o> {
    reader: &'r mut Reader<'o>,
    schema: Schema,
    shape: Shape,
    /// `None` for the outermost message, which has no header.
    number: Option<u32>,
    /// A message's member may be null, for absent. An item of a list may not.
    is_member: bool,
}

/// A key, which is borrowed unless it has escapes.
#[derive(Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'o> Reader<'o> {
    fn slot(&mut self, schema: Schema, number: Option<u32>) -> Slot<'_, 'o> {
        Slot {
            reader: self,
            schema,
            shape: Shape::Plain,
            number,
            is_member: false,
        }
    }

    /// Writes the field `number`, whose content `fill` writes.
    fn nested<T>(&mut self, number: Option<u32>, fill: impl FnOnce(&mut Self) -> T) -> T {
        let start = number.map(|number| wire::open_field(self.out, number));
        let result = fill(self);
        if let Some(start) = start {
            wire::close_field(self.out, start);
        }
        result
    }

    fn items<'de, A: SeqAccess<'de>>(
        &mut self,
        schema: Schema,
        number: u32,
        mut items: A,
    ) -> Result<(), A::Error> {
        for index in 0.. {
            let item = items.next_element_seed(self.slot(schema, Some(number)));
            let item = item.inspect_err(|_| self.path.insert_str(0, &format!("[{index}]")))?;
            if item.is_none() {
                break;
            }
        }
        Ok(())
    }

    fn entries<'de, A: MapAccess<'de>>(
        &mut self,
        schema: Schema,
        number: u32,
        mut entries: A,
    ) -> Result<(), A::Error> {
        while let Some(Key(key)) = entries.next_key()? {
            let entry = self.nested(Some(number), |reader| {
                wire::put(reader.out, tag::ENTRY_KEY, key.as_bytes());
                entries.next_value_seed(reader.slot(schema, Some(tag::ENTRY_VALUE)))
            });
            entry.inspect_err(|_| self.path.insert_str(0, &format!(".{key}")))?;
        }
        Ok(())
    }

    fn members<'de, A: MapAccess<'de>>(
        &mut self,
        table: &MessageTable,
        mut members: A,
    ) -> Result<(), A::Error> {
        let mut written = Written::default();
        while let Some(Key(key)) = members.next_key()? {
            let Some(field) = table.by_name(&key) else {
                if self.unknown == UnknownFields::Refuse {
                    return Err(de::Error::custom(format_args!(
                        "unrecognized field name '{key}'"
                    )));
                }
                match file_name::KEYS.iter().position(|known| *known == key) {
                    Some(rank) if table.by_name("filename").is_some() => {
                        let text = members.next_value::<&RawValue>()?.get();
                        self.note_file_name(rank, serde_json::from_str(text).ok());
                    }
                    _ => _ = members.next_value::<IgnoredAny>()?,
                }
                continue;
            };
            written.erase(field.number as usize, self.out);
            let start = self.out.len();
            let slot = Slot {
                shape: field.shape,
                is_member: true,
                ..self.slot(field.schema, Some(field.number))
            };
            let member = members.next_value_seed(slot);
            member.inspect_err(|_| self.path.insert_str(0, &format!(".{key}")))?;
            written.0[field.number as usize] = start..self.out.len();
        }
        for (name, numbers) in &table.oneofs {
            if written.count(numbers) > 1 {
                // In a part that has other content, `"data": null` means no data.
                for &number in numbers {
                    let is_value = table.fields[number]
                        .as_ref()
                        .is_some_and(|field| field.schema == Schema::Value);
                    if is_value && holds_null(&self.out[written.0[number].clone()]) {
                        written.erase(number, self.out);
                    }
                }
            }
            if written.count(numbers) > 1 {
                return Err(de::Error::custom(format_args!(
                    "multiple fields provided for oneof '{name}'"
                )));
            }
        }
        self.keep_file_name(&written);
        Ok(())
    }

    fn note_file_name(&mut self, rank: usize, name: Option<String>) {
        let is_best = self
            .file_name
            .as_ref()
            .is_none_or(|(best, _)| rank <= *best);
        if let Some(name) = name.filter(|name| is_best && !name.is_empty()) {
            self.file_name = Some((rank, name));
        }
    }

    /// Gives a part that has no `filename` the name that was noted. Beside text or data that is only a label.
    fn keep_file_name(&mut self, written: &Written) {
        if let Some((_, name)) = self.file_name.take()
            && written.count(&[tag::PART_RAW as usize, tag::PART_URL as usize]) > 0
            && let given = &self.out[written.0[tag::PART_FILENAME as usize].clone()]
            && wire::field(given, tag::PART_FILENAME).is_none_or(<[u8]>::is_empty)
        {
            wire::put(self.out, tag::PART_FILENAME, name.as_bytes());
        }
    }
}

/// Where in the output each field of one message stands, by its number.
#[derive(Default)]
struct Written([Range<usize>; MAX_FIELDS]);

impl Written {
    fn count(&self, numbers: &[usize]) -> usize {
        numbers
            .iter()
            .filter(|number| !self.0[**number].is_empty())
            .count()
    }

    fn erase(&mut self, number: usize, out: &mut Vec<u8>) {
        let erased = std::mem::take(&mut self.0[number]);
        if erased.is_empty() {
            return;
        }
        out.drain(erased.clone());
        for later in self.0.iter_mut().filter(|span| span.start >= erased.end) {
            *later = later.start - erased.len()..later.end - erased.len();
        }
    }
}

/// Whether an encoded field is a `google.protobuf.Value` that holds null.
fn holds_null(field: &[u8]) -> bool {
    wire::fields(field).any(|(_, value)| wire::field(value, tag::VALUE_NULL).is_some())
}

impl Slot<'_, '_> {
    /// The schema, unless a list or a map of it is expected.
    fn single(&self) -> Option<Schema> {
        matches!(self.shape, Shape::Plain | Shape::Optional).then_some(self.schema)
    }

    fn tag(&self) -> u32 {
        self.number.unwrap_or_default()
    }

    /// Writes a message whose fields `fill` writes.
    fn put_message(self, fill: impl FnOnce(&mut Vec<u8>)) {
        self.reader.nested(self.number, |reader| fill(reader.out));
    }

    fn put_int32(self, number: i32) {
        let tag = self.tag();
        wire::put_varint(self.reader.out, tag, i64::from(number) as u64);
    }

    fn number<E: de::Error>(self, number: f64, given: Unexpected<'_>) -> Result<(), E> {
        match self.single() {
            Some(Schema::Value) => {
                self.reader.may_have_rounded |=
                    matches!(given, Unexpected::Float(_)) || number.abs() >= MAX_EXACT;
                self.put_message(|out| wire::put_double(out, tag::VALUE_NUMBER, number))
            }
            Some(Schema::Int32 | Schema::Enum(_)) if f64::from(number as i32) == number => {
                self.put_int32(number as i32)
            }
            Some(Schema::Int32) => return Err(E::invalid_value(given, &self)),
            _ => return Err(E::invalid_type(given, &self)),
        }
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for Slot<'_, '_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, source: D) -> Result<(), D::Error> {
        source.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Slot<'_, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match (self.shape, self.schema) {
            (Shape::Map, _) => "a map",
            (Shape::List, _) | (_, Schema::ListValue) => "a list",
            (_, Schema::Message(_) | Schema::Struct) => "a map",
            (_, Schema::String) => "a string",
            (_, Schema::Bytes) => "a base64-encoded string",
            (_, Schema::Bool) => "a boolean",
            (_, Schema::Int32) => "a 32-bit signed integer",
            (_, Schema::Enum(_)) => "a string or integer",
            (_, Schema::Value) => "a value",
            (_, Schema::Timestamp) => "a time such as 2030-01-31T12:00:00Z",
            (_, Schema::Duration) => "nothing, because no request has a duration",
        })
    }

    fn visit_unit<E: de::Error>(self) -> Result<(), E> {
        match self.single() {
            Some(Schema::Value) => {
                self.put_message(|out| wire::put_varint(out, tag::VALUE_NULL, 0))
            }
            _ if self.is_member => {}
            _ => return Err(E::invalid_type(Unexpected::Unit, &self)),
        }
        Ok(())
    }

    fn visit_bool<E: de::Error>(self, flag: bool) -> Result<(), E> {
        match self.single() {
            Some(Schema::Value) => {
                self.put_message(|out| wire::put_varint(out, tag::VALUE_BOOL, flag.into()))
            }
            Some(Schema::Bool) => self.put_int32(flag.into()),
            _ => return Err(E::invalid_type(Unexpected::Bool(flag), &self)),
        }
        Ok(())
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<(), E> {
        self.number(number as f64, Unexpected::Unsigned(number))
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<(), E> {
        self.number(number as f64, Unexpected::Signed(number))
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<(), E> {
        self.number(number, Unexpected::Float(number))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<(), E> {
        let tag = self.tag();
        match self.single() {
            Some(Schema::String) => wire::put(self.reader.out, tag, text.as_bytes()),
            Some(Schema::Value) => {
                self.put_message(|out| wire::put(out, tag::VALUE_STRING, text.as_bytes()))
            }
            Some(Schema::Bytes) => {
                self.reader
                    .note_file_name(usize::MAX, file_name::in_data_url(text));
                let decoded = self
                    .reader
                    .nested(self.number, |reader| decode_base64(text, reader.out));
                decoded.map_err(|error| E::custom(format_args!("invalid base64: {error}")))?;
            }
            Some(Schema::Int32) => {
                self.number(text.parse().map_err(E::custom)?, Unexpected::Str(text))?
            }
            Some(Schema::Enum(id)) => match id.number_of(text) {
                Some(number) => self.put_int32(number),
                None if self.reader.unknown == UnknownFields::Ignore => {}
                None => return Err(E::custom(format_args!("unrecognized enum value '{text}'"))),
            },
            Some(Schema::Timestamp) => match parse_time(text) {
                Some(time) => self.put_message(|out| out.extend(time.encode_to_vec())),
                None => return Err(E::invalid_value(Unexpected::Str(text), &self)),
            },
            _ => return Err(E::invalid_type(Unexpected::Str(text), &self)),
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<(), A::Error> {
        let list =
            |reader: &mut Reader<'_>, items| reader.items(Schema::Value, tag::LIST_VALUES, items);
        match self.single() {
            None if self.shape == Shape::List => {
                let tag = self.tag();
                self.reader.items(self.schema, tag, items)
            }
            Some(Schema::ListValue) => self
                .reader
                .nested(self.number, |reader| list(reader, items)),
            Some(Schema::Value) => self.reader.nested(self.number, |reader| {
                reader.nested(Some(tag::VALUE_LIST), |reader| list(reader, items))
            }),
            _ => Err(de::Error::invalid_type(Unexpected::Seq, &self)),
        }
    }

    fn visit_map<A: MapAccess<'de>>(self, members: A) -> Result<(), A::Error> {
        let object = |reader: &mut Reader<'_>, members| {
            reader.entries(Schema::Value, tag::STRUCT_FIELDS, members)
        };
        match self.single() {
            None if self.shape == Shape::Map => {
                let tag = self.tag();
                self.reader.entries(self.schema, tag, members)
            }
            Some(Schema::Message(id)) => self
                .reader
                .nested(self.number, |reader| reader.members(id.table(), members)),
            Some(Schema::Struct) => self
                .reader
                .nested(self.number, |reader| object(reader, members)),
            Some(Schema::Value) => self.reader.nested(self.number, |reader| {
                reader.nested(Some(tag::VALUE_STRUCT), |reader| object(reader, members))
            }),
            _ => Err(de::Error::invalid_type(Unexpected::Map, &self)),
        }
    }
}

/// Also takes what clients send in its place: lines as `base64` wraps them, or the `data:` URL that a browser gives.
fn decode_base64(text: &str, out: &mut Vec<u8>) -> Result<(), base64::DecodeError> {
    let in_url = text
        .strip_prefix("data:")
        .and_then(|url| url.split_once(";base64,"));
    let mut text = Cow::from(in_url.map_or(text, |(_, content)| content));
    if memchr::memchr(b'\n', text.as_bytes()).is_some() {
        text = text.split_ascii_whitespace().collect();
    }
    let is_url_safe = memchr::memchr2(b'-', b'_', text.as_bytes()).is_some();
    let alphabet = if is_url_safe { &URL_SAFE } else { &STANDARD };
    alphabet.decode_vec(&*text, out)
}

/// RFC 3339 to the letter. prost alone would also take a bare date, or a time with no zone.
fn parse_time(text: &str) -> Option<prost_types::Timestamp> {
    let shape = text.replace(|c: char| c.is_ascii_digit(), "0");
    let rest = shape.strip_prefix("0000-00-00T00:00:00")?;
    let zone = rest
        .strip_prefix(".0")
        .map_or(rest, |rest| rest.trim_start_matches('0'));
    if !matches!(zone, "Z" | "+00:00" | "-00:00") {
        return None;
    }
    text.parse().ok().filter(is_valid_time)
}
