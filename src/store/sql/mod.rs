//! The durable store, on SQLite or PostgreSQL.

// Each module uses only those below it.
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "sqlite")]
mod sqlite;

mod store;

mod listing;
mod purge;
mod queue;
mod reports;

mod compaction;
mod lanes;
mod writer;

mod batch;
mod contexts;
mod counters;
mod jobs;
mod record;

pub mod log;
mod pieces;
mod skeletons;

mod backend;
mod broadcast;
pub mod database;
mod feed;
mod health;
pub mod row;

pub use self::database::SetupError;
#[cfg(feature = "postgres")]
pub use self::postgres::{Connector, UrlError, open as open_postgres};
#[cfg(feature = "sqlite")]
pub use self::sqlite::open as open_sqlite;
pub use self::store::SqlStore;
