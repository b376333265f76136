//! An agent's parameters. One declaration gives the checks, the values that a turn gets, and the schema for the card
//! and for MCP.

mod param;
pub mod template;

use std::ffi::OsStr;

use serde_json::{Map, Value, json};

pub use self::param::{Param, Type, as_text};
use self::template::Piece;
use crate::error::{Error, ErrorKind, Result, excerpt};
use crate::pb::Part;
use crate::pb::part::Content;
use crate::pb::value::Kind;

/// Linux refuses to start a program with an argument of over 128 KiB.
const MAX_ARGUMENT_BYTES: usize = 100_000;

const HOW_TO_SEND: &str =
    "send parameters in a data part that is an object, or with `a2ad send --param KEY=VALUE`";

/// A value for each of an agent's parameters.
pub type Values = Map<String, Value>;

/// The parameters of one agent.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Params {
    pub declared: Vec<Param>,
    /// The arguments of the agent's command, whose placeholders decide what else a value must not be.
    pub arguments: Vec<String>,
}

/// Whether `part` holds parameters, at an agent that has any. Data with a file name is a file.
pub fn are_in(part: &Part) -> bool {
    object_in(part).is_some()
}

fn object_in(part: &Part) -> Option<&crate::pb::Struct> {
    match &part.content {
        Some(Content::Data(data)) if part.filename.is_empty() => match &data.kind {
            Some(Kind::StructValue(object)) => Some(object),
            _ => None,
        },
        _ => None,
    }
}

impl Params {
    pub fn is_empty(&self) -> bool {
        self.declared.is_empty()
    }

    pub fn find(&self, name: &str) -> Option<&Param> {
        self.declared.iter().find(|param| param.name == name)
    }

    /// The checked values in the `parts` of a task's first message, and the defaults of the others.
    pub fn values(&self, parts: &[Part]) -> Result<Values> {
        let mut values = Values::new();
        if self.is_empty() {
            return Ok(values);
        }
        for (index, part) in parts.iter().enumerate() {
            for (name, given) in object_in(part).iter().flat_map(|object| &object.fields) {
                self.add(name, given.kind.as_ref(), &mut values)
                    .map_err(|problem| {
                        let field = format!("message.parts[{index}].data.{}", excerpt(name));
                        bad_value(name, &problem).in_field(field)
                    })?;
            }
        }
        let mut missing = Vec::new();
        for param in &self.declared {
            match &param.default {
                _ if values.contains_key(&param.name) => {}
                Some(default) => drop(values.insert(param.name.clone(), default.clone())),
                None => missing.push(param.summary()),
            }
        }
        if !missing.is_empty() {
            let missing = missing.join(" and ");
            let message = format!("the agent needs a value for {missing}; {HOW_TO_SEND}");
            return Err(ErrorKind::InvalidParams
                .error(message)
                .in_field("message.parts".to_owned()));
        }
        for argument in &self.arguments {
            self.check_argument(argument, &values)?;
        }
        Ok(values)
    }

    fn add(&self, name: &str, given: Option<&Kind>, values: &mut Values) -> Result<(), String> {
        let Some(param) = self.find(name) else {
            let known = Vec::from_iter(self.declared.iter().map(Param::summary));
            return Err(format!("is unknown; the agent has {}", known.join(" and ")));
        };
        let value = match given {
            // Clients that are built on a schema send null for what they leave out.
            None | Some(Kind::NullValue(_)) => return Ok(()),
            Some(given) => param.read(given)?,
        };
        match values.insert(name.to_owned(), value) {
            Some(_) => Err("is given twice; give it once".to_owned()),
            None => Ok(()),
        }
    }

    /// Refuses the values that no argument can hold, and those that would make an option of this one.
    fn check_argument(&self, argument: &str, values: &Values) -> Result<()> {
        let filled = template::fill(argument, values, OsStr::new(template::OUTPUT_PLACEHOLDER));
        let filled = filled.as_encoded_bytes();
        let becomes_option = filled.starts_with(b"-") && !argument.starts_with('-');
        let mut steps = filled.split(|byte| *byte == b'/');
        let leaves_output =
            argument.contains(template::OUTPUT_PLACEHOLDER) && steps.any(|step| step == b"..");
        let mut is_at_start = true;
        for piece in template::pieces(argument) {
            let Piece::Param(name) = piece else {
                is_at_start = false;
                continue;
            };
            let (Some(param), Some(value)) = (self.find(name), values.get(name)) else {
                continue;
            };
            let text = as_text(value);
            // Only the operator knows whether the program takes a negative number here, and says so with a minimum.
            let may_open_option =
                !is_at_start || (text.starts_with('-') && param.minimum.is_some());
            is_at_start &= text.is_empty();
            let problem = if param.lists(value) {
                continue;
            } else if text.contains('\0') {
                "must not hold a NUL character"
            } else if filled.len() > MAX_ARGUMENT_BYTES && value.is_string() {
                "is too long for an argument; send such text as the message, or as a file"
            } else if leaves_output && text.contains('.') {
                "must not lead out of the output folder"
            } else if becomes_option
                && !may_open_option
                && text.starts_with('-')
                && value.is_number()
            {
                "must not be negative, since the program could take that for an option; the server allows it with a `minimum` below 0"
            } else if becomes_option && !may_open_option {
                "would begin an argument with `-`, which the program would take for an option"
            } else {
                continue;
            };
            return Err(bad_value(name, problem));
        }
        Ok(())
    }

    /// The JSON Schema of the object that holds the values.
    pub fn schema(&self) -> Value {
        let properties = self.declared.iter();
        let properties = properties.map(|param| (param.name.clone(), param.schema()));
        let mut schema = json!({
            "type": "object",
            "properties": Map::from_iter(properties),
            "additionalProperties": false,
        });
        let required = self.declared.iter().filter(|param| param.default.is_none());
        let required = Vec::from_iter(required.map(|param| param.name.as_str()));
        if !required.is_empty() {
            schema["required"] = required.into();
        }
        schema
    }
}

/// `problem` continues a sentence that starts with the parameter's name.
fn bad_value(name: &str, problem: &str) -> Error {
    let message = format!("the parameter `{}` {problem}", excerpt(name).escape_debug());
    ErrorKind::InvalidParams
        .error(message)
        .in_field("message.parts".to_owned())
}
