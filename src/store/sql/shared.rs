//! What the durable store's parts share: the database, its health, and the news of each commit.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::database::{Database, Failure, Row, Statement, statement};
use super::log::Readers;
use crate::error::{Error, Kind, Result};
use crate::store::signals::Notice;
use crate::store::{Limits, Signals};
use crate::task::{Micros, SECOND, TaskId};

/// A dead replica's turns end this long after its last report.
pub const LEASE: Micros = 12 * SECOND;
const PROBE_PAUSE: Duration = Duration::from_millis(250);
const PROBE_BYTES: usize = 64 << 10;
/// A notification holds under 8000 bytes.
const NEWS_PER_BULLETIN: usize = 64;

pub struct Shared {
    pub database: Box<dyn Database>,
    pub limits: Limits,
    pub signals: Arc<Signals>,
    pub readers: Readers,
    /// This server's random id, if others may use the same database.
    pub replica: Option<u64>,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum News {
    /// This task's log has grown.
    Grew(TaskId),
    Notice(Notice),
}

/// What replicas tell each other. It is only a hint: polls and leases cover a lost one.
#[derive(Serialize, Deserialize)]
pub struct Bulletin {
    pub from: u64,
    pub news: Vec<News>,
}

pub fn unavailable() -> Error {
    Kind::Unavailable.error("the task store is full, locked or out of reach; try again")
}

impl Shared {
    pub fn new(
        database: impl Database + 'static,
        limits: Limits,
        signals: Arc<Signals>,
        replica: Option<u64>,
    ) -> Arc<Self> {
        Arc::new(Self { database: Box::new(database), limits, signals, readers: Readers::default(), replica })
    }

    pub async fn read(&self, statements: Vec<Statement>) -> Result<Vec<Vec<Row>>> {
        if statements.is_empty() {
            return Ok(Vec::new());
        }
        self.database.read(statements).await.map_err(|failure| self.failed(failure))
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
            Err(failure) => Err(self.failed(failure)),
        }
    }

    pub async fn reclaim(&self) -> Result<()> {
        self.database.reclaim().await.map_err(|failure| self.failed(failure))
    }

    pub fn failed(&self, (Failure::Down(cause) | Failure::Conflict(cause)): Failure) -> Error {
        if self.signals.healthy.send_if_modified(|healthy| std::mem::replace(healthy, false)) {
            tracing::error!(cause, "the store is unavailable");
        }
        unavailable()
    }

    /// Whenever the store has failed, tries a write until one works.
    pub async fn recover(self: Arc<Self>) {
        let mut healthy = self.signals.healthy.subscribe();
        while healthy.wait_for(|healthy| !healthy).await.is_ok() {
            tokio::time::sleep(PROBE_PAUSE).await;
            let noise: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..)).take(PROBE_BYTES).collect();
            if self.database.write(vec![statement!("UPDATE upkeep SET probe = $1", noise)]).await.is_ok() {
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
            }
        }
    }

    /// The statements that tell the other replicas, if there can be any.
    pub fn bulletins(&self, news: &[News]) -> Vec<Statement> {
        let Some(from) = self.replica else { return Vec::new() };
        let payloads = news
            .chunks(NEWS_PER_BULLETIN)
            .flat_map(|news| serde_json::to_string(&Bulletin { from, news: news.to_vec() }));
        payloads.map(|payload| statement!("SELECT pg_notify('a2ad', $1)", payload.as_str())).collect()
    }
}
