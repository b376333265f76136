//! PostgreSQL, for any number of replicas.

mod bulk;
mod connector;
mod listen;
mod migrate;
mod params;
mod pipeline;
mod session;
mod tls;

use std::sync::Arc;
use std::time::Duration;

use deadpool::managed::Object;
use tokio::time::timeout;
use tokio_postgres::error::SqlState;
use tonic::async_trait;

pub use self::connector::Connector;
pub use self::params::UrlError;
use self::session::Pool;
use super::SqlStore;
use super::backend::Backend;
use super::database::{Database, DatabaseError, Route, SHARED_CONNECTIONS, SetupError, Statement};
use super::row::Row;
use crate::error::chain;
use crate::offload::{self, BULK_BYTES};
use crate::store::{Limits, Signals};

/// Both are a little longer than the database's own limits on a statement.
const TIMEOUT: Duration = Duration::from_secs(10);
const LARGE_WRITE_TIMEOUT: Duration = Duration::from_secs(70);
const RACES: [SqlState; 4] = [
    SqlState::NOT_NULL_VIOLATION,
    SqlState::UNIQUE_VIOLATION,
    SqlState::FOREIGN_KEY_VIOLATION,
    SqlState::T_R_DEADLOCK_DETECTED,
];
const TIMEOUTS: [SqlState; 2] = [SqlState::QUERY_CANCELED, SqlState::LOCK_NOT_AVAILABLE];

struct Postgres {
    /// Each lane has a pool of one.
    writer: Pool,
    large_writer: Pool,
    shared: Pool,
    /// A connection's buffers never shrink, so one that has carried a larger value than this is closed.
    max_kept_bytes: usize,
}

pub async fn open(
    connector: Connector,
    limits: Limits,
    signals: Arc<Signals>,
) -> Result<SqlStore, SetupError> {
    let connector = Arc::new(connector);
    session::refuse_transaction_pooler(&connector).await?;
    let database = Postgres {
        writer: session::pool(&connector, 1),
        large_writer: session::pool(&connector, 1),
        shared: session::pool(&connector, SHARED_CONNECTIONS),
        // The buffers of all connections then stay within about the size of one task.
        max_kept_bytes: (limits.max_task_bytes as usize / 16).max(BULK_BYTES),
    };
    migrate::migrate(&mut session::take(&database.writer).await?.client).await?;
    let backend = Backend::new(database, limits, signals, Some(crate::store::random_id()));
    let mut store = SqlStore::start(backend.clone());
    // Waits until it listens or has failed to, so that no hint is lost once the server takes calls.
    let (listening, started) = tokio::sync::oneshot::channel();
    store
        .jobs
        .spawn(listen::keep_listening(backend, connector, listening));
    let _ = started.await;
    Ok(store)
}

impl Postgres {
    async fn run(
        &self,
        route: Route,
        statements: &[Statement],
        as_transaction: bool,
    ) -> Result<Vec<Vec<Row>>, DatabaseError> {
        let pool = match route {
            Route::Writer => &self.writer,
            Route::LargeWriter => &self.large_writer,
            Route::Shared | Route::LargeRead => &self.shared,
        };
        let session = session::take(pool).await;
        let session = session.map_err(|error| DatabaseError::Down(error.to_string()))?;

        let is_large = statements.iter().any(pipeline::is_large);
        let limit = if is_large {
            LARGE_WRITE_TIMEOUT
        } else {
            TIMEOUT
        };
        // Only when small writes run out of time is the store as good as gone.
        let too_slow = if route == Route::Writer && !is_large {
            DatabaseError::Down
        } else {
            DatabaseError::Slow
        };
        let sent_bytes = statements.iter().map(pipeline::largest_blob).max();
        let sent_bytes = sent_bytes.unwrap_or_default();
        let is_bulky = route == Route::LargeRead || sent_bytes >= BULK_BYTES;
        let _apart = is_bulky.then(|| session.drive_apart());
        let running = pipeline::run(&session.client, statements, as_transaction);
        let failure = match timeout(limit, running).await {
            Ok(Ok((rows, row_bytes))) => {
                if sent_bytes.max(row_bytes) > self.max_kept_bytes {
                    offload::discard(self.max_kept_bytes, Object::take(session));
                }
                return Ok(rows);
            }
            // A database error's detail can quote a row, and a row can hold a webhook's credentials.
            Ok(Err(error)) => match error.as_db_error() {
                Some(error) if RACES.contains(error.code()) => {
                    return Err(DatabaseError::Conflict(error.message().to_owned()));
                }
                Some(error) if TIMEOUTS.contains(error.code()) => {
                    too_slow(error.message().to_owned())
                }
                Some(error) => DatabaseError::Down(error.message().to_owned()),
                None => DatabaseError::Down(chain(&error)),
            },
            Err(_) => too_slow(format!("no answer within {limit:?}")),
        };
        // The connection may be in any state, so it does not go back to the pool.
        drop(Object::take(session));
        Err(failure)
    }
}

#[async_trait]
impl Database for Postgres {
    async fn read(
        &self,
        route: Route,
        statements: Vec<Statement>,
    ) -> Result<Vec<Vec<Row>>, DatabaseError> {
        self.run(route, &statements, false).await
    }

    async fn write(&self, route: Route, statements: Vec<Statement>) -> Result<(), DatabaseError> {
        self.run(route, &statements, true).await?;
        Ok(())
    }

    /// Autovacuum does it.
    async fn reclaim(&self) -> Result<(), DatabaseError> {
        Ok(())
    }

    /// Its files, its write-ahead log and its standbys are its administrator's.
    async fn scrub(&self) -> Result<(), DatabaseError> {
        Ok(())
    }

    /// The disk is the database's own concern.
    async fn free_space(&self, _: u64) -> u64 {
        u64::MAX
    }
}
