//! The little that differs between SQLite and PostgreSQL. Both run the same statements.

use std::borrow::Cow;

use tonic::async_trait;

use super::row::{Row, Value};

/// A read or a write of more than this is large, and is kept out of the way of the small ones.
pub const LARGE_BYTES: u64 = 256 << 10;
/// How many connections serve [`Route::Shared`].
pub const SHARED_CONNECTIONS: usize = 6;

/// Which connections a statement may use.
#[derive(Clone, Copy, PartialEq)]
pub enum Route {
    /// The one that is kept for the writes to tasks, so that no reader can delay one.
    Writer,
    /// The same for large writes. Where the database takes several writers at once, they have one of their own.
    LargeWriter,
    Shared,
    /// A shared one, for a read whose rows may be large.
    LargeRead,
}

#[async_trait]
pub trait Database: Send + Sync {
    /// The rows of each statement.
    async fn read(
        &self,
        route: Route,
        statements: Vec<Statement>,
    ) -> Result<Vec<Vec<Row>>, DatabaseError>;

    /// One transaction, which is on disk when this returns.
    async fn write(&self, route: Route, statements: Vec<Statement>) -> Result<(), DatabaseError>;

    /// Gives back the space that a purge has freed.
    async fn reclaim(&self) -> Result<(), DatabaseError>;

    /// Removes what is left of deleted rows from the database's files, where that is in the server's hands.
    async fn scrub(&self) -> Result<(), DatabaseError>;

    /// How many bytes of disk new content may take. With less than `wanted`, this first frees what it can.
    async fn free_space(&self, wanted: u64) -> u64;
}

/// The disk that it takes to store this much content: once in the write-ahead log, once in the
/// table, and a little for the task's rows.
pub fn space_for(content_bytes: u64) -> u64 {
    match content_bytes {
        0 => 0,
        bytes => 2 * bytes + bytes / 16 + 4096,
    }
}

/// Why a database did not do what it was asked. The text is for the log, and quotes no row.
#[derive(Debug, thiserror::Error)]
pub enum DatabaseError {
    /// Someone else wrote first. Nothing was changed.
    #[error("{0}")]
    Conflict(String),
    /// This one statement took too long, which says nothing about the others.
    #[error("{0}")]
    #[cfg_attr(not(feature = "postgres"), allow(dead_code))]
    Slow(String),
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
    #[error(
        "an older a2ad is still using it, and cannot run beside this one; stop every older replica, and this one then upgrades the schema"
    )]
    OlderReplicas,
    #[error(
        "the address leads to a pooler, such as PgBouncer, in transaction or statement mode, which loses LISTEN and prepared statements; set pool_mode = session, or connect to PostgreSQL itself"
    )]
    TransactionPooler,
    /// Why each host failed.
    #[error("{0}")]
    Unreachable(String),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[cfg(feature = "sqlite")]
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    #[cfg(feature = "postgres")]
    #[error("{}", crate::error::chain(.0))]
    Postgres(#[from] tokio_postgres::Error),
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
pub(crate) use statement;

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

/// The parameters of a statement that is put together from pieces.
#[derive(Default)]
pub struct Params(Vec<Value>);

impl Params {
    pub fn statement(self, sql: String) -> Statement {
        Statement {
            sql: sql.into(),
            params: self.0,
        }
    }

    /// Gives the placeholder for `value`.
    pub fn bind(&mut self, value: impl Into<Value>) -> String {
        self.0.push(value.into());
        format!("${}", self.0.len())
    }

    /// Empty if there is no `value` to test.
    pub fn and(&mut self, test: &str, value: Option<impl Into<Value>>) -> String {
        value
            .map(|value| format!(" AND {test} {}", self.bind(value)))
            .unwrap_or_default()
    }
}
