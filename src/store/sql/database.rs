//! The little that differs between SQLite and PostgreSQL. Both run the same statements.

use std::borrow::Cow;
use std::sync::Arc;

use bytes::Bytes;
use prost::Message as _;
use tonic::async_trait;

use crate::error::{ErrorKind, Result};
use crate::task::{Head, Owner, TaskId, TaskKey};

#[async_trait]
pub trait Database: Send + Sync {
    /// The rows of each statement.
    async fn read(&self, statements: Vec<Statement>) -> Result<Vec<Vec<Row>>, Failure>;

    /// One transaction, which is on disk when this returns.
    async fn write(&self, statements: Vec<Statement>) -> Result<(), Failure>;

    /// Gives back the space that a purge has freed.
    async fn reclaim(&self) -> Result<(), Failure>;
}

pub enum Failure {
    /// Someone else wrote first. Nothing was changed.
    Conflict(String),
    Down(String),
}

pub struct Statement {
    /// With `$1`, `$2` and so on. Never built from a user's text.
    pub sql: Cow<'static, str>,
    pub params: Vec<Value>,
}

macro_rules! statement {
    ($sql:expr $(, $param:expr)* $(,)?) => {
        $crate::store::sql::database::Statement { sql: $sql.into(), params: vec![$($param.into()),*] }
    };
}
pub(super) use statement;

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

impl From<TaskId> for Value {
    fn from(id: TaskId) -> Self {
        id.as_bytes().to_vec().into()
    }
}

/// A value of the wrong type, such as the NULL sum of no rows, reads as zero or as empty.
pub struct Row(pub Vec<Value>);

impl Row {
    pub fn int(&self, column: usize) -> i64 {
        if let Value::Int(number) = self.0[column] {
            number
        } else {
            0
        }
    }

    pub fn text(&self, column: usize) -> Arc<str> {
        if let Value::Text(text) = &self.0[column] {
            text.clone()
        } else {
            Arc::default()
        }
    }

    pub fn blob(&self, column: usize) -> Bytes {
        if let Value::Blob(bytes) = &self.0[column] {
            bytes.clone()
        } else {
            Bytes::new()
        }
    }

    pub fn id(&self, column: usize) -> TaskId {
        TaskId::from_slice(&self.blob(column)).unwrap_or_default()
    }

    /// From a row that starts with `id, agent, caller`.
    pub fn key(&self) -> TaskKey {
        TaskKey {
            id: self.id(0),
            owner: Owner {
                agent: self.text(1),
                caller: self.text(2),
            },
        }
    }

    pub fn head(&self, column: usize) -> Result<Head> {
        Head::decode(self.blob(column))
            .map_err(|_| ErrorKind::Internal.error("the stored task is damaged"))
    }
}

/// The migrations that a database at `version` still needs.
pub fn migrations_after(
    version: i64,
    all: &'static [&'static str],
) -> Result<&'static [&'static str], String> {
    usize::try_from(version).ok().and_then(|done| all.get(done..)).ok_or_else(|| {
        format!(
            "its schema has version {version}, and this a2ad knows only up to {}; use a newer a2ad",
            all.len()
        )
    })
}
