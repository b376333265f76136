//! Checks on what clients and agents send, so that nothing is stored that cannot be read back.

use super::snapshot::View;
use super::{Ending, Output};
use crate::error::{Error, Result};
use crate::pb::part::Content;
use crate::pb::{Artifact, Message, Part, Role, Struct, Value, value};

const MAX_ID_BYTES: usize = 256;
/// Some chat clients reference every earlier task.
const MAX_REFERENCES: usize = 10_000;
/// How many of a message's referenced tasks are read from the store.
pub const LOADED_REFERENCES: usize = 100;
/// Protobuf decoders stop at 100 levels, and one level of JSON takes three.
const MAX_DEPTH: usize = 30;

/// Why a `Value` cannot be stored. The text continues a sentence that starts with the field's name.
#[derive(Debug, thiserror::Error)]
pub enum BadValue {
    #[error("holds a value of no kind; use null")]
    NoKind,
    #[error("holds {0}, which JSON cannot; send it as a string")]
    NotFinite(f64),
    #[error("is nested more than {MAX_DEPTH} levels deep; flatten it, or send it as text")]
    TooDeep,
}

/// Checks the message of a send.
pub fn client_message(message: &Message) -> Result<()> {
    if message.message_id.is_empty() {
        return Err(Error::invalid(
            "message.messageId",
            "is missing; set it to a new unique string",
        ));
    }
    if message.role() != Role::User {
        return Err(Error::invalid("message.role", "must be ROLE_USER"));
    }
    if message.reference_task_ids.len() > MAX_REFERENCES {
        return Err(Error::invalid(
            "message.referenceTaskIds",
            format_args!("may hold {MAX_REFERENCES} ids at most"),
        ));
    }
    id("message.contextId", &message.context_id)?;
    content("message", &message.parts, &message.metadata)
}

/// Checks what an agent has produced.
pub fn output(output: &Output) -> Result<()> {
    match output {
        Output::Working(Some(message)) | Output::Waiting(_, Some(message)) => {
            content("message", &message.parts, &message.metadata)
        }
        Output::End(Ending {
            message: Some(message),
            ..
        }) => content("message", &message.parts, &message.metadata),
        Output::Artifact(artifact)
        | Output::Chunk { artifact, .. }
        | Output::JoinedChunk { artifact, .. } => {
            artifact_id(artifact)?;
            content("artifact", &artifact.parts, &artifact.metadata)
        }
        _ => Ok(()),
    }
}

fn artifact_id(artifact: &Artifact) -> Result<()> {
    match artifact.artifact_id.len() {
        1..=MAX_ID_BYTES => Ok(()),
        _ => Err(Error::invalid(
            "artifact.id",
            format_args!("must have 1 to {MAX_ID_BYTES} bytes"),
        )),
    }
}

/// Checks an id that a client chose. It must be safe in environment variables, SQL and logs.
pub fn id(field: &str, id: &str) -> Result<()> {
    if id.len() > MAX_ID_BYTES || id.contains(char::is_control) {
        return Err(Error::invalid(
            field,
            format_args!("must have at most {MAX_ID_BYTES} bytes and no control characters"),
        ));
    }
    Ok(())
}

/// The view that a request's `historyLength` asks for. `field` is where in the request that stands.
pub fn view(field: &str, history_length: Option<i32>) -> Result<View> {
    let history = history_length.map(usize::try_from).transpose();
    let history = history.map_err(|_| {
        Error::invalid(field, "is below 0; use 0 for none, or leave it out for all")
    })?;
    Ok(View {
        history,
        artifacts: true,
    })
}

/// `holder` is the name of the message or artifact that has these parts and this metadata.
fn content(holder: &str, parts: &[Part], own_metadata: &Option<Struct>) -> Result<()> {
    if parts.is_empty() {
        return Err(Error::invalid(
            format!("{holder}.parts"),
            "is empty; give at least one part",
        ));
    }
    for (index, part) in parts.iter().enumerate() {
        let path = |field: &str| format!("{holder}.parts[{index}]{field}");
        match &part.content {
            None => {
                return Err(Error::invalid(
                    path(""),
                    "has no content; set one of text, raw, url and data",
                ));
            }
            Some(Content::Data(data)) => {
                value(data).map_err(|problem| Error::invalid(path(".data"), problem))?
            }
            Some(_) => {}
        }
        metadata(&part.metadata).map_err(|problem| Error::invalid(path(".metadata"), problem))?;
    }
    metadata(own_metadata).map_err(|problem| Error::invalid(format!("{holder}.metadata"), problem))
}

pub fn metadata(metadata: &Option<Struct>) -> Result<(), BadValue> {
    match metadata {
        Some(metadata) => metadata
            .fields
            .values()
            .try_for_each(|field| value_at(1, field)),
        None => Ok(()),
    }
}

pub fn value(value: &Value) -> Result<(), BadValue> {
    value_at(0, value)
}

fn value_at(depth: usize, value: &Value) -> Result<(), BadValue> {
    let inner = |value: &Value| value_at(depth + 1, value);
    match &value.kind {
        None => Err(BadValue::NoKind),
        Some(value::Kind::NumberValue(number)) if !number.is_finite() => {
            Err(BadValue::NotFinite(*number))
        }
        Some(value::Kind::StructValue(_) | value::Kind::ListValue(_)) if depth == MAX_DEPTH => {
            Err(BadValue::TooDeep)
        }
        Some(value::Kind::StructValue(object)) => object.fields.values().try_for_each(inner),
        Some(value::Kind::ListValue(list)) => list.values.iter().try_for_each(inner),
        Some(_) => Ok(()),
    }
}
