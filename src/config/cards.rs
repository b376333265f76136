//! Builds an agent's cards from its card files, its options and the defaults.

use std::path::Path;

use prost_reflect::MessageDescriptor;
use serde_json::{Map, Value};

use super::options::{Key, nearest};
use super::resolver::Resolver;
use super::text_file::line_at;
use crate::api::auth::AuthSettings;
use crate::json::{self, UnknownFields};
use crate::pb::{AgentCard, AgentExtension, AgentSkill};

const LIFECYCLE_EXTENSION: &str = "urn:a2ad:lifecycle:v1";

pub const DEMO_DESCRIPTION: &str = "A demo agent for people who write clients. The first word of a message picks \
    what it does: echo TEXT, chunks N [MS], sleep SECONDS, hold, ask, auth, fail, reject, crash or reply TEXT.";

/// What a card says where its file is silent.
pub struct Defaults<'a> {
    pub tenant: &'a str,
    /// From `--name`, which beats the file.
    pub given_name: Option<String>,
    pub description: &'a str,
}

/// The public card and the extended one, whose file replaces the public file's fields.
pub fn read(
    resolver: &mut Resolver<'_>,
    defaults: &Defaults<'_>,
    auth: &AuthSettings,
) -> (AgentCard, Option<AgentCard>) {
    let public = read_file(resolver, Key::Card).unwrap_or_default();
    let extended = read_file(resolver, Key::ExtendedCard)
        .map(|fields| public.clone().into_iter().chain(fields).collect());
    let has_extended = resolver.is_given(Key::ExtendedCard);
    let description = resolver.text(Key::Description);
    let mut build = |fields: Map<String, Value>| {
        let mut card: AgentCard =
            json::to_message("AgentCard", fields.into(), UnknownFields::Refuse).unwrap_or_default();
        if card
            .capabilities
            .as_ref()
            .is_some_and(|given| given.extended_agent_card())
            && !has_extended
        {
            resolver.fault(
                Key::Card,
                "the card claims an extended card; give one with --extended-card",
            );
        }
        card.name = defaults.given_name.clone().unwrap_or(card.name);
        card.description = description.clone().unwrap_or(card.description);
        complete(&mut card, defaults, has_extended);
        auth.declare(&mut card);
        card
    };
    (build(public), extended.map(build))
}

/// Fills in what a card must have.
fn complete(card: &mut AgentCard, defaults: &Defaults<'_>, has_extended: bool) {
    fn fill(field: &mut String, default: &str) {
        if field.is_empty() {
            default.clone_into(field);
        }
    }
    fill(&mut card.name, defaults.tenant);
    fill(&mut card.description, defaults.description);
    fill(&mut card.version, "1.0.0");
    for modes in [
        &mut card.default_input_modes,
        &mut card.default_output_modes,
    ] {
        if modes.is_empty() {
            *modes = ["text/plain", "application/json", "*/*"]
                .map(String::from)
                .into();
        }
    }
    if card.skills.is_empty() {
        card.skills.push(AgentSkill {
            id: defaults.tenant.to_owned(),
            name: card.name.clone(),
            ..AgentSkill::default()
        });
    }
    for skill in &mut card.skills {
        fill(&mut skill.id, &skill.name);
        fill(&mut skill.id, defaults.tenant);
        fill(&mut skill.name, &skill.id);
        fill(&mut skill.description, &card.description);
        if skill.tags.is_empty() {
            skill.tags.push(skill.id.clone());
        }
    }

    let capabilities = card.capabilities.get_or_insert_default();
    capabilities.streaming.get_or_insert(true);
    capabilities.push_notifications.get_or_insert(true);
    capabilities.extended_agent_card = Some(has_extended);
    if !capabilities
        .extensions
        .iter()
        .any(|extension| extension.uri == LIFECYCLE_EXTENSION)
    {
        capabilities.extensions.push(AgentExtension {
            uri: LIFECYCLE_EXTENSION.to_owned(),
            description:
                "Request metadata may set a2ad.timeout, a2ad.cancelOnDisconnect and a2ad.supersede."
                    .to_owned(),
            ..AgentExtension::default()
        });
    }
}

/// The file's fields under their camelCase names.
fn read_file(resolver: &mut Resolver<'_>, option: Key) -> Option<Map<String, Value>> {
    let (path, text) = resolver.file(option)?;
    let faults = match parse(&path, &text) {
        Ok(fields) => return Some(fields),
        Err(faults) => faults,
    };
    for fault in faults {
        resolver.fault_at(fault);
    }
    None
}

fn parse(path: &Path, text: &str) -> Result<Map<String, Value>, Vec<String>> {
    let fault = |line: usize, problem: &str| format!("{}:{line}: {problem}", path.display());
    // JSON values keep no places, so this finds each key of a path after the one before it.
    let line_of = |keys: &str| {
        let after = |from: usize, key: &str| {
            from + text[from..].find(&format!("\"{key}\"")).unwrap_or_default()
        };
        line_at(text, keys.split(['.', '[']).fold(0, after))
    };
    let json: Value = serde_json::from_str(text)
        .map_err(|error| vec![fault(error.line(), &format!("malformed JSON: {error}"))])?;

    let mut unknown = Vec::new();
    find_unknown_keys(&json::descriptor("AgentCard"), &json, "", &mut unknown);
    if !unknown.is_empty() {
        let describe = |(key, near): (String, String)| {
            fault(
                line_of(&key),
                &format!("{key}: unknown key; the nearest is `{near}`"),
            )
        };
        return Err(unknown.into_iter().map(describe).collect());
    }
    let card: AgentCard =
        json::to_message("AgentCard", json, UnknownFields::Refuse).map_err(|error| {
            vec![fault(
                line_of(error.message.split(' ').next().unwrap_or_default()),
                &error.message,
            )]
        })?;
    if !card.signatures.is_empty() {
        return Err(vec![fault(
            line_of("signatures"),
            "signatures: the server completes the card, so sign it with --card-key",
        )]);
    }
    match json::from_message("AgentCard", &card) {
        Ok(Value::Object(fields)) => Ok(fields),
        _ => Err(vec![fault(1, "a card is a JSON object")]),
    }
}

/// Collects the path of each unknown key, with the nearest known one.
fn find_unknown_keys(
    message: &MessageDescriptor,
    json: &Value,
    at: &str,
    found: &mut Vec<(String, String)>,
) {
    for (key, value) in json.as_object().into_iter().flatten() {
        let path = format!("{at}{key}");
        let Some(field) = message
            .get_field_by_json_name(key)
            .or_else(|| message.get_field_by_name(key))
        else {
            found.push((
                path,
                nearest(
                    key,
                    message.fields().map(|field| field.json_name().to_owned()),
                )
                .unwrap_or_default(),
            ));
            continue;
        };
        let (kind, values): (_, Vec<&Value>) = match (field.kind().as_message(), value) {
            (Some(entry), Value::Object(map)) if field.is_map() => {
                (entry.map_entry_value_field().kind(), map.values().collect())
            }
            (_, Value::Array(items)) => (field.kind(), items.iter().collect()),
            _ => (field.kind(), vec![value]),
        };
        if let Some(inner) = kind
            .as_message()
            .filter(|inner| inner.package_name() == message.package_name())
        {
            for value in values {
                find_unknown_keys(inner, value, &format!("{path}."), found);
            }
        }
    }
}
