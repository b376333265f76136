//! ProtoJSON for the generated types, driven by their descriptors.

use std::io;
use std::sync::LazyLock;

use prost_reflect::{DescriptorPool, DeserializeOptions, DynamicMessage, MessageDescriptor};
use serde::Serialize;
use serde_json::Value;

use crate::error::{Error, ErrorKind, Result, excerpt};
use crate::pb;

/// The most values in one request, line or file. A few bytes can decode to a hundred times their size.
pub const MAX_VALUES: usize = 500_000;

static POOL: LazyLock<DescriptorPool> = LazyLock::new(|| {
    let mut pool =
        DescriptorPool::decode(pb::DESCRIPTORS).expect("build.rs wrote valid descriptors");
    pool.decode_file_descriptor_set(tonic_types::pb::FILE_DESCRIPTOR_SET)
        .expect("tonic's descriptors are valid");
    pool
});

/// The descriptor of a message by its full name, or by its bare name if it is one of A2A's.
pub fn descriptor(name: &str) -> MessageDescriptor {
    POOL.get_message_by_name(&format!("lf.a2a.v1.{name}"))
        .or_else(|| POOL.get_message_by_name(name))
        .unwrap_or_else(|| panic!("{name} is not a known message"))
}

pub fn method(name: &str) -> Option<prost_reflect::MethodDescriptor> {
    POOL.get_service_by_name(pb::SERVICE)?
        .methods()
        .find(|method| method.name() == name)
}

/// Parses JSON text, with or without a byte-order mark.
pub fn parse(text: &[u8]) -> Result<Value> {
    if text.len() > MAX_VALUES && count_values(text) > MAX_VALUES {
        return Err(too_many_values());
    }
    serde_json::from_slice(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text))
        .map_err(|error| ErrorKind::MalformedJson.error(format!("malformed JSON: {error}")))
}

pub fn too_many_values() -> Error {
    ErrorKind::TooLarge.error(format!(
        "there are over {MAX_VALUES} values; send bulk data as a text or raw part"
    ))
}

fn count_values(text: &[u8]) -> usize {
    let (mut count, mut in_string, mut escaped) = (0, false, false);
    for &byte in text {
        match byte {
            _ if escaped => escaped = false,
            b'\\' => escaped = in_string,
            b'"' => in_string = !in_string,
            b',' | b'[' | b'{' if !in_string => count += 1,
            _ => {}
        }
    }
    count
}

#[derive(Clone, Copy, PartialEq)]
pub enum UnknownFields {
    Ignore,
    Refuse,
}

/// Reads the message called `name` from its JSON form. An error names the path to the fault.
pub fn to_message<M: prost::Message + Default>(
    name: &str,
    mut json: Value,
    unknown: UnknownFields,
) -> Result<M> {
    let descriptor = descriptor(name);
    drop_absent_data(&descriptor, &mut json);
    let options = DeserializeOptions::new().deny_unknown_fields(unknown == UnknownFields::Refuse);
    let mut track = serde_path_to_error::Track::new();
    let source = serde_path_to_error::Deserializer::new(json, &mut track);
    let message = DynamicMessage::deserialize_with_options(descriptor, source, &options).map_err(
        |error| {
            let path = track.path();
            let field = if path.iter().len() == 0 {
                name.to_owned()
            } else {
                excerpt(&path.to_string())
            };
            Error::invalid(
                field,
                format_args!("is not valid: {}", excerpt(&error.to_string())),
            )
        },
    )?;
    message
        .transcode_to()
        .map_err(|_| Error::invalid(name, "is nested too deeply; flatten its data"))
}

/// In a part that has other content, `"data": null` means no data. ProtoJSON would see two contents.
fn drop_absent_data(message: &MessageDescriptor, json: &mut Value) {
    match json {
        Value::Array(items) => items
            .iter_mut()
            .for_each(|item| drop_absent_data(message, item)),
        Value::Object(part) if message.name() == "Part" => {
            let has = |name| part.get(name).is_some_and(|content| !content.is_null());
            if !has("data") && ["text", "raw", "url"].into_iter().any(has) {
                part.remove("data");
            }
        }
        Value::Object(fields) if message.package_name() == "lf.a2a.v1" => {
            for (key, value) in fields {
                let field = message
                    .get_field_by_json_name(key)
                    .or_else(|| message.get_field_by_name(key));
                if let Some(prost_reflect::Kind::Message(inner)) = field.map(|field| field.kind()) {
                    drop_absent_data(&inner, value);
                }
            }
        }
        _ => {}
    }
}

/// The JSON form of the encoded message called `name`.
pub fn from_encoded(name: &str, encoded: &[u8]) -> Result<Value> {
    let internal = |error: &dyn std::fmt::Display| {
        ErrorKind::Internal.error(format!("cannot print a {name}: {error}"))
    };
    let message =
        DynamicMessage::decode(descriptor(name), encoded).map_err(|error| internal(&error))?;
    serde_json::to_value(message).map_err(|error| internal(&error))
}

pub fn from_message(name: &str, message: &impl prost::Message) -> Result<Value> {
    from_encoded(name, &message.encode_to_vec())
}

/// Appends `json` as one line of text, without the line's end.
pub fn print(json: &Value, out: &mut Vec<u8>) {
    let mut serializer = serde_json::Serializer::with_formatter(out, WholeNumbers);
    json.serialize(&mut serializer)
        .expect("a JSON value prints to memory");
}

pub fn to_vec(json: &Value) -> Vec<u8> {
    let mut out = Vec::new();
    print(json, &mut out);
    out
}

/// Prints `3`, not `3.0`: protobuf holds every JSON number as a double.
struct WholeNumbers;

impl serde_json::ser::Formatter for WholeNumbers {
    fn write_f64<W: ?Sized + io::Write>(&mut self, writer: &mut W, value: f64) -> io::Result<()> {
        if value.fract() == 0.0 && value.abs() < 1e18 {
            write!(writer, "{value}")
        } else {
            serde_json::ser::CompactFormatter.write_f64(writer, value)
        }
    }
}
