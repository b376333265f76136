//! ProtoJSON for the generated types, driven by their descriptors.
//!
//! Tasks and requests go straight between text and encoded bytes, through a [`Document`] and
//! [`read_into`]. The functions on a [`Value`] are for small things, such as cards.

mod count;
mod document;
#[cfg(any(test, fuzzing))]
pub mod oracle;
mod printer;
mod reader;
mod schema;
#[cfg(test)]
mod tests;
mod text;

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use serde_json::value::RawValue;

pub use self::count::ValueCount;
pub use self::document::Document;
use self::printer::Printer;
use self::reader::ReadError;
pub use self::reader::UnknownFields;
pub use self::schema::{Schema, descriptor, response_schema, schema};
pub use self::text::{LineReader, escape_line_breaks, mend, print, print_str};
use crate::error::{Error, ErrorKind, Result, excerpt};
use crate::{offload, pb};

/// The most values in one request, line or file. A few bytes can decode to a hundred times their size.
pub const MAX_VALUES: usize = 500_000;

pub fn too_many_values() -> Error {
    ErrorKind::TooLarge.error(format!(
        "there are over {MAX_VALUES} values; send bulk data as a text or raw part"
    ))
}

/// Refuses text with more than [`MAX_VALUES`].
pub fn check_size(text: &[u8]) -> Result<()> {
    if text.len() > MAX_VALUES && ValueCount::of(text).values > MAX_VALUES {
        return Err(too_many_values());
    }
    Ok(())
}

/// Parses JSON text from outside, which is first checked for its size and [mended](mend).
/// A number that a [`Value`] would round becomes a string.
pub fn parse(text: &[u8]) -> Result<Value> {
    check_size(text)?;
    let text = mend(text);
    let json = parse_as(&text)?;
    let has_64_bits =
        |number: &[u8]| parse_as::<i64>(number).is_ok() || parse_as::<u64>(number).is_ok();
    match text::quote_inexact_numbers(&text, has_64_bits) {
        Some(quoted) => {
            drop::<Value>(json);
            parse_as(&quoted)
        }
        None => Ok(json),
    }
}

/// Parses JSON text as it is.
pub fn parse_as<'a, T: Deserialize<'a>>(text: &'a [u8]) -> Result<T> {
    serde_json::from_slice(text).map_err(malformed)
}

/// The members of a JSON object, each still as text. `None` for JSON that is no object.
pub fn members(text: &[u8]) -> Result<Option<BTreeMap<String, &RawValue>>> {
    if is_object(text)? {
        return parse_as(text).map(Some);
    }
    Ok(None)
}

/// Looks only at the start of an object. Anything else must be valid JSON.
pub fn is_object(text: &[u8]) -> Result<bool> {
    if text.trim_ascii_start().starts_with(b"{") {
        return Ok(true);
    }
    parse_as::<&RawValue>(text).map(|_| false)
}

fn malformed(error: serde_json::Error) -> Error {
    ErrorKind::MalformedJson.error(format!("malformed JSON: {}", excerpt(&error.to_string())))
}

/// Appends the encoded fields of the message called `name`, for [`decode`]. An error names the path to the fault.
pub fn read_into(name: &str, text: &[u8], unknown: UnknownFields, out: &mut Vec<u8>) -> Result<()> {
    let Err(ReadError { cause, path }) = reader::read(schema(name), text, unknown, out) else {
        return Ok(());
    };
    if !cause.is_data() {
        return Err(malformed(cause));
    }
    // Broken syntax further on is the greater fault.
    parse_as::<IgnoredAny>(text)?;
    let field = match path.strip_prefix('.') {
        Some(path) => excerpt(path),
        None => excerpt(&format!("{name}{path}")),
    };
    Err(Error::invalid(
        field,
        format_args!("is not valid: {}", without_place(&cause)),
    ))
}

/// serde's error without its line and column, which mean nothing for a piece of a text.
pub fn without_place(error: &impl ToString) -> String {
    let cause = error.to_string();
    excerpt(
        cause
            .rsplit_once(" at line ")
            .map_or(&*cause, |(cause, _)| cause),
    )
}

/// Decodes what [`read_into`] wrote.
pub fn decode<M: prost::Message + Default>(name: &str, encoded: &[u8]) -> Result<M> {
    M::decode(encoded).map_err(|_| Error::invalid(name, "is nested too deeply; flatten its data"))
}

/// Reads the message called `name` from its JSON text.
pub fn read<M: prost::Message + Default>(
    name: &str,
    text: &[u8],
    unknown: UnknownFields,
) -> Result<M> {
    let mut encoded = Vec::with_capacity(text.len());
    read_into(name, text, unknown, &mut encoded)?;
    decode(name, &encoded)
}

/// Any JSON text as data, unless it is broken or too large, or reading it would change it.
pub fn read_exact(text: &[u8]) -> Option<pb::Value> {
    check_size(text).ok()?;
    if text::inexact_numbers(text).next().is_some() {
        return None;
    }
    read(
        "google.protobuf.Value",
        text::without_mark(text),
        UnknownFields::Refuse,
    )
    .ok()
}

pub fn to_message<M: prost::Message + Default>(
    name: &str,
    json: Value,
    unknown: UnknownFields,
) -> Result<M> {
    read(name, json.to_string().as_bytes(), unknown)
}

/// Appends the JSON text of the encoded message called `name`.
pub fn print_encoded(name: &str, encoded: &[u8], out: &mut Vec<u8>) -> Result<()> {
    out.reserve(encoded.len());
    offload::run(encoded.len(), || {
        Printer::print_whole(schema(name), encoded, out)
    })
}

/// The JSON text of the encoded message called `name`.
pub fn to_text(name: &str, encoded: &[u8]) -> Result<Vec<u8>> {
    let mut text = Vec::new();
    print_encoded(name, encoded, &mut text)?;
    Ok(text)
}

/// The JSON form of the encoded message called `name`.
pub fn from_encoded(name: &str, encoded: &[u8]) -> Result<Value> {
    serde_json::from_slice(&to_text(name, encoded)?)
        .map_err(|error| ErrorKind::Internal.error(format!("cannot print a {name}: {error}")))
}

pub fn from_message(name: &str, message: &impl prost::Message) -> Result<Value> {
    from_encoded(name, &message.encode_to_vec())
}

pub fn to_vec(json: &Value) -> Vec<u8> {
    let mut out = Vec::new();
    print(json, &mut out);
    out
}
