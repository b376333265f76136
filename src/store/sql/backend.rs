//! The database as the SQL store's parts use it: with its health, and the hints of each commit.

use std::collections::HashMap;
use std::ops::Range;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore, SemaphorePermit};
use tokio::time::{Instant, timeout};

use super::broadcast::{self, Hint};
use super::database::{
    Database, DatabaseError, LARGE_BYTES, Route, SHARED_CONNECTIONS, Statement, statement,
};
use super::feed::Feeds;
use super::health::{Health, PATIENCE};
use super::row::Row;
use crate::error::{Error, ErrorKind, Result};
use crate::store::{Limits, Signals, random_id};
use crate::task::{Micros, TaskId};

/// The longest that one replica may ask the others to wait.
pub const MAX_GIVE_WAY: Duration = Duration::from_millis(500);
const PROBE_PAUSE: Duration = Duration::from_millis(250);
const PROBE_BYTES: usize = 64 << 10;
/// A disk with less room than this counts as full.
const MIN_SPACE: u64 = 64 << 10;
/// How many of the shared connections large reads may take.
const LARGE_READS: usize = 2;
const TABLES: [&str; 4] = ["tasks", "segments", "receipts", "tallies"];

/// Every statement goes through this, so any failure marks the store as unhealthy.
pub struct Backend {
    database: Box<dyn Database>,
    pub limits: Limits,
    pub signals: Arc<Signals>,
    pub health: Health,
    pub feeds: Feeds,
    /// See [`Store::leave_uncounted`](crate::store::Store::leave_uncounted).
    pub uncounted: Mutex<Vec<Arc<str>>>,
    /// The logs that need a compaction, each with the positions of the write that made it due.
    pub due_compactions: Mutex<HashMap<TaskId, Range<u64>>>,
    pub compaction_due: Notify,
    pub compaction_done: Notify,
    /// A permit for each shared connection. Reads queue here, where waiting is no sign of an outage.
    connections: Semaphore,
    large_reads: Semaphore,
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

fn busy() -> Error {
    ErrorKind::Unavailable.error("the task store is too busy to answer in time; try again")
}

async fn permit(permits: &Semaphore) -> Result<SemaphorePermit<'_>> {
    match timeout(PATIENCE, permits.acquire()).await {
        Ok(Ok(permit)) => Ok(permit),
        _ => Err(busy()),
    }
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
            health: Health::new(signals.clone()),
            signals,
            feeds: Feeds::default(),
            uncounted: Mutex::default(),
            due_compactions: Mutex::default(),
            compaction_due: Notify::new(),
            compaction_done: Notify::new(),
            connections: Semaphore::new(SHARED_CONNECTIONS),
            large_reads: Semaphore::new(LARGE_READS),
            replica_id: replica_id.map(AtomicU64::new),
            gives_way_until: Mutex::new(Instant::now()),
        })
    }

    pub fn has_replicas(&self) -> bool {
        self.replica_id.is_some()
    }

    /// Whether large events go in pieces. A database without replicas takes one transaction at a time.
    pub fn needs_pieces(&self) -> bool {
        !self.has_replicas()
    }

    pub fn lease(&self) -> Option<Micros> {
        self.has_replicas().then_some(self.limits.lease)
    }

    pub fn replica_id(&self) -> Option<u64> {
        self.replica_id.as_ref().map(|id| id.load(SeqCst))
    }

    /// The rows of each statement, which must be few.
    pub async fn read(&self, statements: Vec<Statement>) -> Result<Vec<Vec<Row>>> {
        self.read_sized(0, statements).await
    }

    /// The rows of each statement, which may hold up to `bytes` together.
    pub async fn read_sized(
        &self,
        bytes: u64,
        statements: Vec<Statement>,
    ) -> Result<Vec<Vec<Row>>> {
        if statements.is_empty() {
            return Ok(Vec::new());
        }
        let (route, _large) = if bytes > LARGE_BYTES {
            (Route::LargeRead, Some(permit(&self.large_reads).await?))
        } else {
            (Route::Shared, None)
        };
        let _connection = permit(&self.connections).await?;
        let read = self.database.read(route, statements).await;
        read.map_err(|error| self.fail(&error))
    }

    pub async fn query(&self, statement: Statement) -> Result<Vec<Row>> {
        Ok(self.read(vec![statement]).await?.pop().unwrap_or_default())
    }

    /// The reads that a group of writes depends on. They wait for no reader.
    pub async fn read_for_batch(&self, statements: Vec<Statement>) -> Result<Vec<Vec<Row>>> {
        if statements.is_empty() {
            return Ok(Vec::new());
        }
        let read = self.database.read(Route::Writer, statements).await;
        // If even these are slow, nothing can be written.
        read.map_err(|error| self.fail(&DatabaseError::Down(error.to_string())))
    }

    /// A transaction of upkeep, such as a purge.
    pub async fn commit(&self, statements: Vec<Statement>) -> Result<Commit> {
        let _connection = permit(&self.connections).await?;
        self.commit_batch(Route::Shared, statements).await
    }

    /// The transaction of a group of writes.
    pub async fn commit_batch(&self, route: Route, statements: Vec<Statement>) -> Result<Commit> {
        match self.database.write(route, statements).await {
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
                Err(self.fail(&error))
            }
        }
    }

    pub async fn reclaim(&self) -> Result<()> {
        let reclaimed = self.database.reclaim().await;
        reclaimed.map_err(|error| self.fail(&error))
    }

    /// A failure here says nothing about the store's health.
    pub async fn scrub(&self) -> Result<()> {
        self.database.scrub().await.map_err(|cause| {
            ErrorKind::Unavailable.error(format!(
                "the tasks are erased, but the store's files may still hold their text ({cause}); erase again"
            ))
        })
    }

    /// See [`Database::free_space`].
    pub async fn free_space(&self, wanted: u64) -> u64 {
        let space = self.database.free_space(wanted.max(MIN_SPACE)).await;
        self.health.set_full(space < MIN_SPACE);
        if space < MIN_SPACE { 0 } else { space }
    }

    /// Notes a failure, and gives the error for callers.
    fn fail(&self, error: &DatabaseError) -> Error {
        if let DatabaseError::Slow(cause) = error {
            tracing::warn!(cause, "a statement took too long");
            return busy();
        }
        self.health.mark_down(&error.to_string());
        unavailable()
    }

    /// Whenever the store has failed, tries a write until one works. While it is full, looks for room.
    pub async fn recover(self: Arc<Self>) {
        let mut healthy = self.signals.healthy.subscribe();
        while healthy.wait_for(|healthy| !healthy).await.is_ok() {
            tokio::time::sleep(PROBE_PAUSE).await;
            self.free_space(0).await;
            if !self.health.is_down() {
                continue;
            }
            let mut probe = pin!(self.database.write(Route::Writer, probe()));
            let probed = loop {
                // The calls that wait for events then learn that they must give up.
                if self.health.is_past_patience() {
                    self.feeds.doubt_all();
                }
                if let Ok(probed) = timeout(PROBE_PAUSE, &mut probe).await {
                    break probed;
                }
            };
            match probed {
                Ok(()) => {
                    self.health.mark_up();
                    self.wake_all();
                }
                Err(cause) => tracing::debug!(%cause, "the store is still unavailable"),
            }
        }
    }

    /// For when hints may have been lost.
    pub fn wake_all(&self) {
        self.signals.wake_all();
        self.feeds.doubt_all();
    }

    /// Acts on hints from this server's own commit or from another replica's.
    pub fn deliver(&self, hints: &[Hint]) {
        for hint in hints {
            match hint {
                Hint::LogGrew(id, log_len) => self.feeds.update(*id, |tail| tail.grow_to(*log_len)),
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
