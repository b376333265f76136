//! Builds an agent's cards from its card files, its options and the defaults.

use serde_json::{Map, Value};

use super::card_file;
use super::options::Key;
use super::resolver::Resolver;
use crate::api::auth::AuthSettings;
use crate::json::{self, UnknownFields};
use crate::params::Params;
use crate::pb::{AgentCard, AgentExtension, AgentSkill};

const LIFECYCLE_EXTENSION: &str = "urn:a2ad:lifecycle:v1";
const PARAMS_EXTENSION: &str = "urn:a2ad:params:v1";

pub const DEMO_DESCRIPTION: &str = "A demo agent for people who write clients. The first word of a message picks \
    what it does: echo TEXT, chunks N [MS], sleep SECONDS, hold, ask, auth, fail, reject, crash or reply TEXT.";

/// What a card says where its file is silent.
pub struct Defaults<'a> {
    pub tenant: &'a str,
    /// From `--name`, which beats the file.
    pub given_name: Option<String>,
    pub description: &'a str,
    pub params: &'a Params,
}

/// The public card and the extended one, whose file replaces the public file's fields.
pub fn read(
    resolver: &mut Resolver<'_>,
    defaults: &Defaults<'_>,
    auth: &AuthSettings,
) -> (AgentCard, Option<AgentCard>) {
    let public = card_file::read(resolver, Key::Card).unwrap_or_default();
    let extended = card_file::read(resolver, Key::ExtendedCard)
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
        declare_params(&mut card, defaults.params);
        auth.declare(&mut card);
        card
    };
    (build(public), extended.map(build))
}

/// The extension's `params` is the JSON Schema of the data part that holds the values.
fn declare_params(card: &mut AgentCard, params: &Params) {
    if params.is_empty() {
        return;
    }
    let of_skills = card.skills.iter_mut().map(|skill| &mut skill.input_modes);
    for modes in of_skills.chain([&mut card.default_input_modes]) {
        if !modes.iter().any(|mode| mode == "application/json") {
            modes.push("application/json".to_owned());
        }
    }
    let listed = Vec::from_iter(params.declared.iter().map(|param| param.summary())).join(", ");
    let schema = params.schema();
    let extensions = &mut card.capabilities.get_or_insert_default().extensions;
    extensions.retain(|extension| extension.uri != PARAMS_EXTENSION);
    extensions.push(AgentExtension {
        uri: PARAMS_EXTENSION.to_owned(),
        description: format!(
            "A task's first message sets these parameters in a data part that is an object: {listed}."
        ),
        params: json::to_message("google.protobuf.Struct", schema, UnknownFields::Refuse).ok(),
        ..AgentExtension::default()
    });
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
        // A skill without modes has the card's, but some clients refuse one that does not say so.
        if skill.input_modes.is_empty() {
            skill.input_modes.clone_from(&card.default_input_modes);
        }
        if skill.output_modes.is_empty() {
            skill.output_modes.clone_from(&card.default_output_modes);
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
