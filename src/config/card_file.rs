//! Reads a card file, written for A2A 0.2, 0.3 or 1.0.

use std::path::Path;

use prost_reflect::MessageDescriptor;
use serde_json::{Map, Value};

use super::options::{self, Key};
use super::resolver::Resolver;
use crate::json::{self, UnknownFields};
use crate::pb::AgentCard;
use crate::text_file::line_at;
use crate::v03;

/// What a file gives.
struct Parsed {
    /// The fields, under their camelCase names of 1.0.
    fields: Map<String, Value>,
    /// The paths of what was left out.
    ignored: Vec<String>,
}

/// The fields of the file that `option` names.
pub fn read(resolver: &mut Resolver<'_>, option: Key) -> Option<Map<String, Value>> {
    let (path, text) = resolver.file(option)?;
    match parse(&path, &text, resolver.is_given(Key::ExtendedCard)) {
        Ok(Parsed { fields, ignored }) => {
            if !ignored.is_empty() {
                resolver.warn(format!(
                    "{}: ignored, because the server sets them itself or A2A 1.0 has no place for them: {}",
                    path.display(),
                    ignored.join(", ")
                ));
            }
            Some(fields)
        }
        Err(faults) => {
            for fault in faults {
                resolver.fault_at(fault);
            }
            None
        }
    }
}

fn parse(path: &Path, text: &str, has_extended: bool) -> Result<Parsed, Vec<String>> {
    let fault = |line: usize, problem: &str| format!("{}:{line}: {problem}", path.display());
    // JSON values keep no places, so this finds each key of a path after the one before it.
    let line_of = |keys: &str| {
        let after = |from: usize, key: &str| {
            from + text[from..].find(&format!("\"{key}\"")).unwrap_or_default()
        };
        line_at(text, keys.split(['.', '[']).fold(0, after))
    };
    let mut json: Value = serde_json::from_str(text)
        .map_err(|error| vec![fault(error.line(), &format!("malformed JSON: {error}"))])?;

    // A file with an address is the whole card of some server. What that server added is no mistake of the user's.
    let is_copy = ["url", "supportedInterfaces", "supported_interfaces"]
        .iter()
        .any(|key| json.get(key).is_some());
    let mut ignored = v03::card::upgrade(&mut json);
    let mut unknown = Vec::new();
    take_unknown_keys(&json::descriptor("AgentCard"), &mut json, "", &mut unknown);
    let mut faults = Vec::new();
    for (key, near) in unknown {
        if (is_copy && near.is_none()) || key == "$schema" {
            ignored.push(key);
        } else {
            let hint = options::hint(near.as_deref());
            faults.push(fault(line_of(&key), &format!("{key}: unknown key{hint}")));
        }
    }
    if !faults.is_empty() {
        return Err(faults);
    }

    let mut card: AgentCard =
        json::to_message("AgentCard", json, UnknownFields::Refuse).map_err(|error| {
            let key = error.message.split(' ').next().unwrap_or_default();
            vec![fault(line_of(key), &error.message)]
        })?;
    if !std::mem::take(&mut card.signatures).is_empty() {
        if !is_copy {
            let problem = "signatures: the server completes the card, so sign it with --card-key";
            return Err(vec![fault(line_of("signatures"), problem)]);
        }
        ignored.push("signatures (see --card-key)".to_owned());
    }
    if let Some(capabilities) = &mut card.capabilities
        && capabilities.extended_agent_card()
        && is_copy
        && !has_extended
    {
        capabilities.extended_agent_card = None;
        ignored.push("capabilities.extendedAgentCard (see --extended-card)".to_owned());
    }
    match json::from_message("AgentCard", &card) {
        Ok(Value::Object(fields)) => Ok(Parsed { fields, ignored }),
        _ => Err(vec![fault(1, "a card is a JSON object")]),
    }
}

/// Removes each unknown key, and collects its path with the known key that is near, if one is.
fn take_unknown_keys(
    message: &MessageDescriptor,
    json: &mut Value,
    at: &str,
    found: &mut Vec<(String, Option<String>)>,
) {
    let Value::Object(fields) = json else { return };
    fields.retain(|key, value| {
        let path = format!("{at}{key}");
        let Some(field) = message
            .get_field_by_json_name(key)
            .or_else(|| message.get_field_by_name(key))
        else {
            let names = message.fields().map(|field| field.json_name().to_owned());
            found.push((path, options::misspelt(key, names)));
            return false;
        };
        let (kind, values): (_, Vec<&mut Value>) = match (field.kind().as_message(), value) {
            (Some(entry), Value::Object(map)) if field.is_map() => (
                entry.map_entry_value_field().kind(),
                map.values_mut().collect(),
            ),
            (_, Value::Array(items)) => (field.kind(), items.iter_mut().collect()),
            (_, value) => (field.kind(), vec![value]),
        };
        if let Some(inner) = kind
            .as_message()
            .filter(|inner| inner.package_name() == message.package_name())
        {
            for value in values {
                take_unknown_keys(inner, value, &format!("{path}."), found);
            }
        }
        true
    });
}
