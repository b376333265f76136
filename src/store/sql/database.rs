//! The little that differs between SQLite and PostgreSQL. Both run the same statements.

use std::borrow::Cow;

use tonic::async_trait;

use super::row::{Row, Value};
use crate::error::chain;

#[async_trait]
pub trait Database: Send + Sync {
    /// The rows of each statement.
    async fn read(&self, statements: Vec<Statement>) -> Result<Vec<Vec<Row>>, DatabaseError>;

    /// One transaction, which is on disk when this returns.
    async fn write(&self, statements: Vec<Statement>) -> Result<(), DatabaseError>;

    /// Gives back the space that a purge has freed.
    async fn reclaim(&self) -> Result<(), DatabaseError>;
}

/// Why a database did not do what it was asked. The text is for the log, and quotes no row.
#[derive(Debug, thiserror::Error)]
pub enum DatabaseError {
    /// Someone else wrote first. Nothing was changed.
    #[error("{0}")]
    Conflict(String),
    /// It is out of reach, locked or full. A write may or may not have been committed.
    #[error("{0}")]
    Down(String),
}

/// Why a database cannot be used as a store.
#[derive(Debug, thiserror::Error)]
#[cfg_attr(not(all(feature = "sqlite", feature = "postgres")), allow(dead_code))]
pub enum SetupError {
    #[error(
        "its schema has version {found}, and this a2ad knows only up to {known}; use a newer a2ad"
    )]
    NewerSchema { found: i64, known: usize },
    #[error("it is another program's database; give a2ad a file of its own")]
    ForeignFile,
    #[error("it holds another program's tables; give a2ad a database or a schema of its own")]
    ForeignTables,
    #[error("another a2ad is using it; for several servers, use PostgreSQL")]
    InUse,
    #[error("its encoding is {0}, which cannot hold every id; use a UTF8 database")]
    Encoding(String),
    #[error("it did not answer in time")]
    Timeout,
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[cfg(feature = "sqlite")]
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    #[error("{}", chain(&**.0))]
    Driver(Box<dyn std::error::Error + Send + Sync>),
}

/// SQL with its parameters.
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

/// The migrations that a database at `version` still needs.
pub fn migrations_after(
    version: i64,
    all: &'static [&'static str],
) -> Result<&'static [&'static str], SetupError> {
    let pending = usize::try_from(version)
        .ok()
        .and_then(|done| all.get(done..));
    pending.ok_or(SetupError::NewerSchema {
        found: version,
        known: all.len(),
    })
}
