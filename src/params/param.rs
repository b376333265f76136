//! One parameter: its type, and the values that it takes.

use std::borrow::Cow;

use serde_json::{Value, json};

use crate::pb::value::Kind;

/// From here on a double no longer has every integer, so such a number may have been rounded on its way.
const FIRST_INEXACT: f64 = (1u64 << 53) as f64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Type {
    String,
    Integer,
    Number,
    Boolean,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Param {
    pub name: String,
    pub kind: Type,
    /// A parameter with none is required.
    pub default: Option<Value>,
    /// Empty if any value of its type will do.
    pub choices: Vec<Value>,
    /// Only a number has one.
    pub minimum: Option<Value>,
    pub description: String,
}

/// A value as it stands in a command. A number has no exponent.
pub fn as_text(value: &Value) -> Cow<'_, str> {
    match value {
        Value::String(text) => text.into(),
        Value::Number(number) if number.is_f64() => {
            number.as_f64().unwrap_or_default().to_string().into()
        }
        other => other.to_string().into(),
    }
}

impl Type {
    pub const ALL: [Self; 4] = [Self::String, Self::Integer, Self::Number, Self::Boolean];

    /// As JSON Schema has it.
    pub fn name(self) -> &'static str {
        match self {
            Self::String => "string",
            Self::Integer => "integer",
            Self::Number => "number",
            Self::Boolean => "boolean",
        }
    }

    /// Reads a value from its text, which is all that a command line has.
    pub fn parse(self, text: &str) -> Option<Value> {
        match self {
            Self::String => Some(text.into()),
            Self::Boolean => text.parse::<bool>().ok().map(Value::from),
            Self::Integer | Self::Number => match text.parse::<i64>() {
                Ok(integer) => Some(integer.into()),
                Err(_) => self.of_double(text.parse().ok()?),
            },
        }
    }

    fn of_double(self, number: f64) -> Option<Value> {
        let is_whole = number.fract() == 0.0 && number.abs() < FIRST_INEXACT;
        match self {
            Self::Integer | Self::Number if is_whole => Some((number as i64).into()),
            Self::Number if number.is_finite() => Some(number.into()),
            _ => None,
        }
    }

    /// Continues a sentence that starts with "must be".
    pub fn expectation(self) -> &'static str {
        match self {
            Self::String => "a string",
            Self::Integer => "an integer of up to 64 bits",
            Self::Number => "a number",
            Self::Boolean => "true or false",
        }
    }
}

impl Param {
    /// Whether a caller can give it any text.
    pub fn is_free_string(&self) -> bool {
        self.kind == Type::String && self.choices.is_empty()
    }

    #[cfg(feature = "mcp")]
    pub fn takes_empty_text(&self) -> bool {
        self.is_free_string() || self.choices.contains(&"".into())
    }

    /// Whether the operator has written `value` down, as the default or as a choice.
    pub(super) fn lists(&self, value: &Value) -> bool {
        self.default.as_ref() == Some(value) || self.choices.contains(value)
    }

    pub fn is_too_small(&self, value: &Value) -> bool {
        let minimum = self.minimum.as_ref();
        minimum.is_some_and(|minimum| value.as_f64() < minimum.as_f64())
    }

    /// A caller's value. The error continues a sentence that starts with the parameter's name.
    pub(super) fn read(&self, given: &Kind) -> Result<Value, String> {
        let value = match given {
            Kind::StringValue(text) => self.kind.parse(text),
            Kind::NumberValue(number) => self.kind.of_double(*number),
            Kind::BoolValue(is_on) if self.kind == Type::Boolean => Some((*is_on).into()),
            _ => None,
        };
        match value {
            Some(value) if self.is_too_small(&value) => {
                Err(format!("must be at least {}", json!(self.minimum)))
            }
            Some(value) if self.choices.is_empty() || self.choices.contains(&value) => Ok(value),
            _ if self.choices.is_empty() => Err(format!("must be {}", self.kind.expectation())),
            _ => Err(format!("must be {}", self.choices_in_words())),
        }
    }

    /// Such as "`width` (integer)".
    pub fn summary(&self) -> String {
        if self.choices.is_empty() {
            return format!("`{}` ({})", self.name, self.kind.name());
        }
        format!("`{}` ({})", self.name, self.choices_in_words())
    }

    fn choices_in_words(&self) -> String {
        Vec::from_iter(self.choices.iter().map(Value::to_string)).join(" or ")
    }

    pub(super) fn schema(&self) -> Value {
        let mut schema = json!({"type": self.kind.name()});
        if !self.description.is_empty() {
            schema["description"] = self.description.as_str().into();
        }
        if !self.choices.is_empty() {
            schema["enum"] = self.choices.clone().into();
        }
        if let Some(minimum) = &self.minimum {
            schema["minimum"] = minimum.clone();
        }
        if let Some(default) = &self.default {
            schema["default"] = default.clone();
        }
        schema
    }
}
