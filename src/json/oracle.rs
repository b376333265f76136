//! ProtoJSON by way of prost-reflect's dynamic messages: slow, but independent of the printer and the reader.

use prost::Message as _;
use prost_reflect::{DeserializeOptions, DynamicMessage, MessageDescriptor};
use serde_json::{Value, json};

use super::{UnknownFields, descriptor};
use crate::file_name;

/// The encoded message called `name`, or `None` if `json` is not valid for it.
pub fn read(name: &str, mut json: Value, unknown: UnknownFields) -> Option<Vec<u8>> {
    let descriptor = descriptor(name);
    mend_parts(&descriptor, &mut json);
    let options = DeserializeOptions::new().deny_unknown_fields(unknown == UnknownFields::Refuse);
    let read = |json: &Value| {
        DynamicMessage::deserialize_with_options(descriptor.clone(), json, &options).ok()
    };
    read(&json)?;
    quote_long_integers(&mut json);
    Some(read(&json)?.encode_to_vec())
}

/// An integer that would not come back with the same digits is a string. ProtoJSON would round it.
fn quote_long_integers(json: &mut Value) {
    match json {
        Value::Array(items) => items.iter_mut().for_each(quote_long_integers),
        Value::Object(fields) => fields.values_mut().for_each(quote_long_integers),
        Value::Number(number) if !number.is_f64() => {
            let digits = number.to_string();
            if super::to_vec(&number.as_f64().into()) != digits.as_bytes() {
                *json = digits.into();
            }
        }
        _ => {}
    }
}

/// In a part that has other content, `"data": null` means no data. ProtoJSON would see two contents.
/// A file's name under another key is its `filename`. ProtoJSON would ignore it.
fn mend_parts(message: &MessageDescriptor, json: &mut Value) {
    match json {
        Value::Array(items) => items.iter_mut().for_each(|item| mend_parts(message, item)),
        Value::Object(part) if message.name() == "Part" => {
            let has = |name| part.get(name).is_some_and(|content| !content.is_null());
            let is_file = has("raw") || has("url");
            let is_nameless = !has("filename") || part["filename"] == "";
            if !has("data") && (is_file || has("text")) {
                part.remove("data");
            }
            let mut names = file_name::KEYS
                .iter()
                .filter_map(|key| part.get(*key)?.as_str());
            let name = names.find(|name| !name.is_empty()).map(Value::from);
            let name =
                name.or_else(|| Some(file_name::in_data_url(part.get("raw")?.as_str()?)?.into()));
            if let Some(name) = name.filter(|_| is_file && is_nameless) {
                part.insert("filename".into(), name);
            }
        }
        Value::Object(fields) if message.package_name() == "lf.a2a.v1" => {
            for (key, value) in fields {
                let field = message
                    .get_field_by_json_name(key)
                    .or_else(|| message.get_field_by_name(key));
                if let Some(prost_reflect::Kind::Message(inner)) = field.map(|field| field.kind()) {
                    mend_parts(&inner, value);
                }
            }
        }
        _ => {}
    }
}

/// The JSON form of the encoded message called `name`, with its numbers as they are read back from text.
pub fn print(name: &str, encoded: &[u8]) -> Option<Value> {
    let message = DynamicMessage::decode(descriptor(name), encoded).ok()?;
    let mut json = serde_json::to_value(message).ok()?;
    if name == "ListTasksResponse" {
        let page = json.as_object_mut()?;
        page.entry("tasks").or_insert(json!([]));
        page.entry("nextPageToken").or_insert(json!(""));
        page.entry("totalSize").or_insert(json!(0));
    }
    serde_json::from_slice(&super::to_vec(&json)).ok()
}
