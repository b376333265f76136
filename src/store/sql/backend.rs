//! The database as the SQL store's parts use it: with its health, and the hints of each commit.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::broadcast::{self, Hint};
use super::database::{Database, DatabaseError, Statement, statement};
use super::readers::Readers;
use super::row::Row;
use crate::error::{Error, ErrorKind, Result};
use crate::store::{Limits, Signals, random_id};
use crate::task::Micros;

/// The longest that one replica may ask the others to wait.
pub const MAX_GIVE_WAY: Duration = Duration::from_millis(500);
const PROBE_PAUSE: Duration = Duration::from_millis(250);
const PROBE_BYTES: usize = 64 << 10;
const TABLES: [&str; 4] = ["tasks", "segments", "receipts", "tallies"];

/// Every statement goes through this, so any failure marks the store as unhealthy.
pub struct Backend {
    database: Box<dyn Database>,
    pub limits: Limits,
    pub signals: Arc<Signals>,
    pub readers: Readers,
    /// The random id on this server's broadcasts, if others may use the same database.
    replica_id: Option<AtomicU64>,
    /// No new group of writes starts before this.
    pub gives_way_until: Mutex<Instant>,
}

/// How a transaction went that the database did answer.
#[derive(PartialEq)]
pub enum Commit {
    Done,
    /// Someone else wrote first, and nothing was changed.
    LostRace,
}

pub fn unavailable() -> Error {
    ErrorKind::Unavailable.error("the task store is full, locked or out of reach; try again")
}

impl Backend {
    pub fn new(
        database: impl Database + 'static,
        limits: Limits,
        signals: Arc<Signals>,
        replica_id: Option<u64>,
    ) -> Arc<Self> {
        Arc::new(Self {
            database: Box::new(database),
            limits,
            signals,
            readers: Readers::default(),
            replica_id: replica_id.map(AtomicU64::new),
            gives_way_until: Mutex::new(Instant::now()),
        })
    }

    pub fn has_replicas(&self) -> bool {
        self.replica_id.is_some()
    }

    pub fn lease(&self) -> Option<Micros> {
        self.has_replicas().then_some(self.limits.lease)
    }

    pub fn replica_id(&self) -> Option<u64> {
        self.replica_id.as_ref().map(|id| id.load(SeqCst))
    }

    /// The rows of each statement.
    pub async fn read(&self, statements: Vec<Statement>) -> Result<Vec<Vec<Row>>> {
        if statements.is_empty() {
            return Ok(Vec::new());
        }
        self.database
            .read(statements)
            .await
            .map_err(|error| self.mark_down(&error))
    }

    pub async fn query(&self, statement: Statement) -> Result<Vec<Row>> {
        Ok(self.read(vec![statement]).await?.pop().unwrap_or_default())
    }

    pub async fn commit(&self, statements: Vec<Statement>) -> Result<Commit> {
        match self.database.write(statements).await {
            Ok(()) => Ok(Commit::Done),
            Err(DatabaseError::Conflict(cause)) => {
                tracing::debug!(cause, "a write lost a race");
                Ok(Commit::LostRace)
            }
            Err(error) => {
                // The transaction may still commit, and then this server must hear its hints. It
                // ignores broadcasts under its own id, so it takes a new one.
                if let Some(id) = &self.replica_id {
                    id.store(random_id(), SeqCst);
                }
                Err(self.mark_down(&error))
            }
        }
    }

    pub async fn reclaim(&self) -> Result<()> {
        self.database
            .reclaim()
            .await
            .map_err(|error| self.mark_down(&error))
    }

    /// Logs the first failure of an outage, and gives the error for callers.
    pub fn mark_down(&self, cause: &DatabaseError) -> Error {
        let was_healthy = self
            .signals
            .healthy
            .send_if_modified(|healthy| std::mem::replace(healthy, false));
        if was_healthy {
            tracing::error!(%cause, "the store is unavailable");
        }
        unavailable()
    }

    /// Whenever the store has failed, tries a write until one works.
    pub async fn recover(self: Arc<Self>) {
        let mut healthy = self.signals.healthy.subscribe();
        while healthy.wait_for(|healthy| !healthy).await.is_ok() {
            tokio::time::sleep(PROBE_PAUSE).await;
            match self.database.write(probe()).await {
                Ok(()) => {
                    tracing::info!("the store is back");
                    self.signals.healthy.send_replace(true);
                    self.wake_all();
                }
                Err(cause) => tracing::debug!(%cause, "the store is still unavailable"),
            }
        }
    }

    /// For when hints may have been lost.
    pub fn wake_all(&self) {
        self.signals.wake_all();
        self.readers.wake_all();
    }

    /// Acts on hints from this server's own commit or from another replica's.
    pub fn deliver(&self, hints: &[Hint]) {
        for hint in hints {
            match hint {
                Hint::LogGrew(id) => self.readers.wake(*id),
                Hint::Wakeup(wakeup) => self.signals.deliver(wakeup),
                Hint::GiveWay(time) => {
                    *self.gives_way_until.lock() = Instant::now() + MAX_GIVE_WAY.min(*time)
                }
            }
        }
    }

    /// The statements that tell the other replicas, if there can be any.
    pub fn broadcast(&self, hints: &[Hint]) -> Vec<Statement> {
        match self.replica_id() {
            Some(from) => broadcast::statements(from, hints),
            None => Vec::new(),
        }
    }
}

/// A transaction that fails on a full disk, and while a table is locked.
fn probe() -> Vec<Statement> {
    // Random, so that the database cannot compress it.
    let mut noise = vec![0; PROBE_BYTES];
    fastrand::fill(&mut noise);
    let mut statements = vec![statement!("UPDATE maintenance SET probe = $1", noise)];
    for table in TABLES {
        statements.push(statement!(format!("DELETE FROM {table} WHERE 1 = 0")));
    }
    statements
}
