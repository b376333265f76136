//! Where tasks live. Every store has one write path: a pure transition, then commit, then wake the readers.

mod memory;
mod signals;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod sql;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use tonic::async_trait;

pub use self::signals::Signals;
use crate::error::{Error, ErrorKind, Result};
use crate::pb::TaskState;
use crate::task::page::Query;
use crate::task::{Command, EndedBy, Head, Micros, Owner, TaskId, TaskKey};

const LISTED: [TaskState; 8] = {
    use TaskState::*;
    [
        Submitted,
        Working,
        InputRequired,
        AuthRequired,
        Completed,
        Failed,
        Canceled,
        Rejected,
    ]
};

/// Every store keeps a sorted run of tasks for each state, and a listing merges the runs of these.
fn listed_states(query: &Query) -> impl Iterator<Item = TaskState> {
    LISTED
        .into_iter()
        .filter(|state| query.state.is_none_or(|wanted| wanted == *state))
}

#[async_trait]
pub trait Store: Send + Sync {
    /// Applies a command atomically. When this returns, the change is stored.
    async fn write(&self, write: &Arc<Write>) -> Result<Committed>;

    /// The encoded `Task`, as it is now.
    async fn task(&self, key: &TaskKey) -> Result<Bytes>;

    /// An encoded `ListTasksResponse`.
    async fn list(&self, owner: &Owner, query: &Query) -> Result<Bytes>;

    /// The tasks that have waited longest for one of `agent`'s slots.
    async fn queued(&self, agent: &Arc<str>, limit: usize) -> Result<Vec<TaskKey>>;

    /// The first tasks by [`Head::due_at`].
    async fn timers(&self, limit: usize) -> Result<Vec<(Micros, TaskKey)>>;

    /// Removes tasks that ended before `cutoff`, perhaps not all at once. Returns when the oldest one left ended.
    async fn purge(&self, cutoff: Micros) -> Result<Option<Micros>>;

    /// How long a finished task must stay, so that the calls that waited for its ending can read it.
    fn min_retention(&self) -> Micros;

    async fn counts(&self) -> Result<TaskCounts>;

    /// The tasks whose turns or webhooks this server's predecessor held. With replicas, leases find those.
    async fn orphans(&self) -> Result<Vec<TaskKey>>;

    /// The unfinished tasks that cannot outlive this process.
    fn volatile_tasks(&self) -> Vec<TaskKey>;

    /// Ends the reads that are still waiting for events.
    fn close(&self);

    /// How long a turn may go without a report, if replicas share this store.
    fn lease(&self) -> Option<Micros>;
}

/// One task's events. Positions are byte offsets, and segments hold whole events.
#[async_trait]
pub trait Log: Send + Sync {
    /// The next events from `position` on, waiting if there are none yet.
    async fn read(&self, position: u64) -> Result<Bytes>;

    /// All events before `position`.
    async fn prefix(&self, position: u64) -> Result<Vec<Bytes>>;

    /// The encoded `Task` that the whole log folds to, if it is finished and the store has that at hand.
    fn sealed(&self) -> Option<Bytes>;
}

/// For a lease, a courier or a replica. It comes from the system's entropy, so no two servers share a sequence.
pub fn random_id() -> u64 {
    uuid::Uuid::new_v4().as_u64_pair().1
}

pub struct Write {
    pub key: TaskKey,
    pub command: Command,
    /// If the store already has this receipt, it looks up that task instead of applying the command.
    pub receipt: Option<Receipt>,
}

impl Write {
    pub fn new(key: TaskKey, command: Command) -> Arc<Self> {
        Arc::new(Self {
            key,
            command,
            receipt: None,
        })
    }

    /// The task to write to, the command to apply and the receipt to keep. A duplicate only looks.
    fn resolve(
        &self,
        receipts: &HashMap<Digest, (TaskId, Receipt)>,
        now: Micros,
    ) -> Result<(TaskId, &Command, Option<Receipt>)> {
        match self
            .receipt
            .and_then(|retry| Some((receipts.get(&retry.key)?, retry)))
        {
            Some(((id, first), retry)) if first.until > now => {
                match first.fingerprint == retry.fingerprint {
                    true => Ok((*id, &Command::Look, None)),
                    false => Err(Error::invalid(
                        "message.messageId",
                        "was already used for other content; use a new id",
                    )),
                }
            }
            _ => Ok((self.key.id, &self.command, self.receipt)),
        }
    }
}

/// Proof that a message was accepted.
#[derive(Clone, Copy)]
pub struct Receipt {
    /// A digest of the owner and the message's id.
    pub key: Digest,
    /// A digest of the message's content.
    pub fingerprint: Digest,
    pub until: Micros,
}

pub type Digest = [u8; 32];

pub struct Committed {
    /// Differs from the id that was written to if the message was a duplicate.
    pub id: TaskId,
    pub head: Head,
    /// See [`Change::mark`](crate::task::Change::mark).
    pub mark: u64,
    pub log: Arc<dyn Log>,
    /// Set if this write ended the task.
    pub ended: Option<EndedBy>,
}

#[derive(Default)]
pub struct TaskCounts {
    pub tasks: Vec<(TaskState, usize)>,
    pub queued: usize,
}

#[derive(Clone, Copy)]
pub struct Limits {
    pub max_tasks: usize,
    pub max_tasks_per_caller: usize,
    pub max_task_bytes: u64,
    pub max_unfinished_bytes: u64,
    pub retain_bytes: u64,
}

/// What unfinished tasks take up. Only the memory store counts bytes.
#[derive(Clone, Copy, Default)]
struct Usage {
    tasks: usize,
    bytes: u64,
}

/// Each check takes everyone's usage and the caller's own, which is zero without authentication.
impl Limits {
    fn admit_task(&self, (all, own): (Usage, Usage)) -> Result<()> {
        if all.tasks >= self.max_tasks {
            no_room(format!(
                "the server has {} unfinished tasks (--max-tasks)",
                all.tasks
            ))
        } else if own.tasks >= self.max_tasks_per_caller {
            no_room(format!(
                "you have {} unfinished tasks (--max-tasks-per-caller)",
                own.tasks
            ))
        } else {
            self.admit_bytes((all, own))
        }
    }

    fn admit_bytes(&self, (all, own): (Usage, Usage)) -> Result<()> {
        if all.bytes >= self.max_unfinished_bytes {
            no_room(format!(
                "unfinished tasks hold {} bytes (--max-unfinished-bytes)",
                all.bytes
            ))
        } else if own.bytes > self.max_unfinished_bytes / 2 {
            no_room(format!(
                "your unfinished tasks hold {} bytes (half of --max-unfinished-bytes)",
                own.bytes
            ))
        } else {
            Ok(())
        }
    }
}

fn no_room(problem: String) -> Result<()> {
    Err(ErrorKind::Exhausted.error(format!(
        "{problem}; try again when some have ended, or cancel some"
    )))
}

#[derive(Clone)]
#[cfg_attr(not(all(feature = "sqlite", feature = "postgres")), allow(dead_code))]
pub enum Location {
    Memory,
    Sqlite(PathBuf),
    /// A URL, which may hold a password.
    Postgres(String),
}

pub async fn open(
    location: &Location,
    limits: Limits,
    signals: Arc<Signals>,
) -> Result<Arc<dyn Store>, String> {
    match location {
        Location::Memory => Ok(Arc::new(memory::Memory::new(limits, signals))),
        #[cfg(feature = "sqlite")]
        Location::Sqlite(path) => sql::open_sqlite(path, limits, signals).await,
        #[cfg(feature = "postgres")]
        Location::Postgres(url) => sql::open_postgres(url, limits, signals).await,
        #[allow(unreachable_patterns)]
        _ => Err("this build of a2ad lacks that store; build it with the default features".into()),
    }
}

/// Says what is wrong with a PostgreSQL URL, without quoting it.
pub fn check_postgres_url(_url: &str) -> Result<(), String> {
    #[cfg(feature = "postgres")]
    sql::postgres_config(_url)?;
    Ok(())
}
