//! Values and rows, as both databases give and take them.

use std::sync::Arc;

use bytes::Bytes;

use crate::error::{Error, ErrorKind, Result};
use crate::task::{Owner, TaskId, TaskKey};

/// A parameter or a column. The schema uses no other types.
#[derive(Clone, Debug)]
pub enum Value {
    Null,
    Int(i64),
    Text(Arc<str>),
    Blob(Bytes),
}

impl From<i64> for Value {
    fn from(number: i64) -> Self {
        Self::Int(number)
    }
}

impl From<Option<i64>> for Value {
    fn from(number: Option<i64>) -> Self {
        number.map_or(Self::Null, Self::Int)
    }
}

impl From<&Arc<str>> for Value {
    fn from(text: &Arc<str>) -> Self {
        Self::Text(text.clone())
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<Vec<u8>> for Value {
    fn from(bytes: Vec<u8>) -> Self {
        Self::Blob(bytes.into())
    }
}

impl From<Bytes> for Value {
    fn from(bytes: Bytes) -> Self {
        Self::Blob(bytes)
    }
}

impl From<Option<Bytes>> for Value {
    fn from(bytes: Option<Bytes>) -> Self {
        bytes.map_or(Self::Null, Self::Blob)
    }
}

impl From<TaskId> for Value {
    fn from(id: TaskId) -> Self {
        id.as_bytes().to_vec().into()
    }
}

/// A type that a column can be read as.
pub trait FromValue: Sized {
    /// `None` if the value has another type, or is out of range.
    fn from_value(value: &Value) -> Option<Self>;
}

impl FromValue for i64 {
    fn from_value(value: &Value) -> Option<Self> {
        match value {
            Value::Int(number) => Some(*number),
            _ => None,
        }
    }
}

impl FromValue for u64 {
    fn from_value(value: &Value) -> Option<Self> {
        i64::from_value(value)?.try_into().ok()
    }
}

impl FromValue for Arc<str> {
    fn from_value(value: &Value) -> Option<Self> {
        match value {
            Value::Text(text) => Some(text.clone()),
            _ => None,
        }
    }
}

impl FromValue for Bytes {
    fn from_value(value: &Value) -> Option<Self> {
        match value {
            Value::Blob(bytes) => Some(bytes.clone()),
            _ => None,
        }
    }
}

impl<const N: usize> FromValue for [u8; N] {
    fn from_value(value: &Value) -> Option<Self> {
        Bytes::from_value(value)?[..].try_into().ok()
    }
}

impl FromValue for TaskId {
    fn from_value(value: &Value) -> Option<Self> {
        FromValue::from_value(value).map(Self::from_bytes)
    }
}

impl<T: FromValue> FromValue for Option<T> {
    fn from_value(value: &Value) -> Option<Self> {
        match value {
            Value::Null => Some(None),
            _ => T::from_value(value).map(Some),
        }
    }
}

/// One row of a result.
pub struct Row {
    /// Shared by all the rows of the result.
    names: Arc<[Box<str>]>,
    values: Vec<Value>,
}

impl Row {
    /// The rows of one result. `names` is read only if there are any.
    pub fn all<'a>(names: impl Iterator<Item = &'a str>, rows: Vec<Vec<Value>>) -> Vec<Self> {
        if rows.is_empty() {
            return Vec::new();
        }
        let names: Arc<[Box<str>]> = names.map(Box::from).collect();
        rows.into_iter()
            .map(|values| Self {
                names: names.clone(),
                values,
            })
            .collect()
    }

    /// An error if there is no such column, or if it does not hold a `T`.
    pub fn get<T: FromValue>(&self, column: &str) -> Result<T> {
        let index = self.names.iter().position(|name| **name == *column);
        index
            .and_then(|index| T::from_value(&self.values[index]))
            .ok_or_else(|| bad_column(column))
    }

    /// From the columns `id`, `agent` and `caller`.
    pub fn key(&self) -> Result<TaskKey> {
        let owner = Owner {
            agent: self.get("agent")?,
            caller: self.get("caller")?,
        };
        Ok(TaskKey {
            owner,
            id: self.get("id")?,
        })
    }
}

/// One column of every row.
pub fn column<T: FromValue>(rows: &[Row], name: &str) -> Result<Vec<T>> {
    rows.iter().map(|row| row.get(name)).collect()
}

/// A column of a result that always has one row.
pub fn scalar<T: FromValue>(rows: &[Row], name: &str) -> Result<T> {
    rows.first().ok_or_else(|| bad_column(name))?.get(name)
}

fn bad_column(column: &str) -> Error {
    tracing::error!(
        column,
        "a row in the store lacks a column, or has a value of the wrong type in it"
    );
    ErrorKind::Internal.error(format!(
        "the store has a damaged row: see its column `{column}`"
    ))
}
