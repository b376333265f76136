//! What the durable store's parts share: the database, its health, and the news of each commit.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::database::{Database, Failure, Row, Statement, statement};
use super::log::Readers;
use crate::error::{Error, ErrorKind, Result};
use crate::store::signals::Notice;
use crate::store::{Limits, Signals};
use crate::task::{Micros, SECOND, TaskId};

/// A dead replica's turns end this long after its last report.
const LEASE: Micros = 12 * SECOND;
const PROBE_PAUSE: Duration = Duration::from_millis(250);
const PROBE_BYTES: usize = 64 << 10;
const TABLES: [&str; 4] = ["tasks", "segments", "receipts", "tallies"];
/// A notification holds under 8000 bytes.
const NEWS_PER_BULLETIN: usize = 64;
/// Channels span a database, so each schema in it has its own.
pub const CHANNEL: &str = "'a2ad_' || 'a2ad_schema'::regclass::oid";

pub struct Shared {
    pub database: Box<dyn Database>,
    pub limits: Limits,
    pub signals: Arc<Signals>,
    pub readers: Readers,
    /// The random id on this server's bulletins, if others may use the same database.
    pub replica: Option<AtomicU64>,
    /// No new group of writes starts before this.
    pub gives_way_until: Mutex<Instant>,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum News {
    /// This task's log has grown.
    Grew(TaskId),
    Notice(Notice),
    /// A replica keeps losing races, and asks the others to hold their next writes for this long.
    GiveWay(Duration),
}

/// What replicas tell each other. It is only a hint: polls and leases cover a lost one.
#[derive(Serialize, Deserialize)]
pub struct Bulletin {
    pub from: u64,
    pub news: Vec<News>,
}

pub fn unavailable() -> Error {
    ErrorKind::Unavailable.error("the task store is full, locked or out of reach; try again")
}

impl Shared {
    pub fn new(
        database: impl Database + 'static,
        limits: Limits,
        signals: Arc<Signals>,
        replica: Option<u64>,
    ) -> Arc<Self> {
        Arc::new(Self {
            database: Box::new(database),
            limits,
            signals,
            readers: Readers::default(),
            replica: replica.map(AtomicU64::new),
            gives_way_until: Mutex::new(Instant::now()),
        })
    }

    pub fn lease(&self) -> Option<Micros> {
        self.replica.as_ref().map(|_| LEASE)
    }

    pub fn replica_id(&self) -> Option<u64> {
        self.replica.as_ref().map(|id| id.load(SeqCst))
    }

    pub async fn read(&self, statements: Vec<Statement>) -> Result<Vec<Vec<Row>>> {
        if statements.is_empty() {
            return Ok(Vec::new());
        }
        self.database
            .read(statements)
            .await
            .map_err(|failure| self.failed(failure))
    }

    pub async fn query(&self, statement: Statement) -> Result<Vec<Row>> {
        Ok(self.read(vec![statement]).await?.pop().unwrap_or_default())
    }

    /// False if someone else wrote first.
    pub async fn commit(&self, statements: Vec<Statement>) -> Result<bool> {
        match self.database.write(statements).await {
            Ok(()) => Ok(true),
            Err(Failure::Conflict(cause)) => {
                tracing::debug!(cause, "a write lost a race");
                Ok(false)
            }
            Err(failure) => {
                // It may still commit. Under a new id, this server takes its bulletin for another's and acts on it.
                self.replica
                    .iter()
                    .for_each(|id| id.store(crate::store::random_id(), SeqCst));
                Err(self.failed(failure))
            }
        }
    }

    pub async fn reclaim(&self) -> Result<()> {
        self.database
            .reclaim()
            .await
            .map_err(|failure| self.failed(failure))
    }

    pub fn failed(&self, (Failure::Down(cause) | Failure::Conflict(cause)): Failure) -> Error {
        if self
            .signals
            .healthy
            .send_if_modified(|healthy| std::mem::replace(healthy, false))
        {
            tracing::error!(cause, "the store is unavailable");
        }
        unavailable()
    }

    /// Whenever the store has failed, tries a write until one works.
    pub async fn recover(self: Arc<Self>) {
        let mut healthy = self.signals.healthy.subscribe();
        while healthy.wait_for(|healthy| !healthy).await.is_ok() {
            tokio::time::sleep(PROBE_PAUSE).await;
            let noise: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..))
                .take(PROBE_BYTES)
                .collect();
            let mut probe = vec![statement!("UPDATE upkeep SET probe = $1", noise)];
            // These delete nothing, but fail while a table is locked.
            probe
                .extend(TABLES.map(|table| statement!(format!("DELETE FROM {table} WHERE 1 = 0"))));
            if self.database.write(probe).await.is_ok() {
                tracing::info!("the store is back");
                self.signals.healthy.send_replace(true);
                self.wake_all();
            }
        }
    }

    /// For when news may have been lost.
    pub fn wake_all(&self) {
        self.signals.wake_all();
        self.readers.wake_all();
    }

    pub fn deliver(&self, news: &[News]) {
        for one in news {
            match one {
                News::Grew(id) => self.readers.wake(*id),
                News::Notice(notice) => self.signals.deliver(notice),
                News::GiveWay(time) => *self.gives_way_until.lock() = Instant::now() + *time,
            }
        }
    }

    /// The statements that tell the other replicas, if there can be any.
    pub fn bulletins(&self, news: &[News]) -> Vec<Statement> {
        let Some(from) = self.replica_id() else {
            return Vec::new();
        };
        let payloads = news.chunks(NEWS_PER_BULLETIN).flat_map(|news| {
            serde_json::to_string(&Bulletin {
                from,
                news: news.to_vec(),
            })
        });
        let notify = |payload: String| {
            statement!(format!("SELECT pg_notify({CHANNEL}, $1)"), payload.as_str())
        };
        payloads.map(notify).collect()
    }
}
