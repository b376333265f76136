//! What every store does, and the types that its calls take and give.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use prost::Message as _;
use tonic::async_trait;

use super::page::Query;
use super::skeleton::Skeleton;
use super::{ContextKey, Job, JobKind, Receipt, Wakeup};
use crate::budget::Permit;
use crate::error::{Error, ErrorKind, Result};
use crate::offload;
use crate::pb::TaskState;
use crate::task::{Command, EndedBy, Head, Micros, Output, Owner, TaskId, TaskKey, snapshot};

/// See [`Log::hold_result`].
pub type ResultHold = Arc<OnceLock<Bytes>>;

/// The most that one read of a log may give without a charge. Any report of small outputs fits.
pub const READ_AHEAD_BYTES: usize = 512 << 10;

/// The first of each queue, then the second of each, and so on, up to `limit` in all.
pub(super) fn take_turns<Q: Iterator>(
    queues: impl Iterator<Item = Q>,
    limit: usize,
) -> Vec<Q::Item> {
    let mut queues: VecDeque<Q> = queues.collect();
    let mut taken = Vec::new();
    while taken.len() < limit
        && let Some(mut queue) = queues.pop_front()
    {
        if let Some(next) = queue.next() {
            taken.push(next);
            queues.push_back(queue);
        }
    }
    taken
}

/// The tasks of a server, or of all the replicas that share a database.
///
/// A store is also the queue and the list of timers: both follow from the tasks' heads. An error of
/// the kind `Unavailable` means that the same call may work later. A read that may be large charges a
/// [`Permit`] before it loads anything, and passes on the error if that fails. `contract.rs` tests every store alike.
#[async_trait]
pub trait Store: Send + Sync {
    /// Applies a command atomically. When this returns, the change is stored.
    async fn write(&self, write: &Arc<Write>) -> Result<Committed>;

    /// A task's head and log, as they are now. This never waits for writes.
    async fn head(&self, key: &TaskKey) -> Result<StoredTask>;

    /// The same, but `None` if there is no such task, as after a purge.
    async fn find(&self, key: &TaskKey) -> Result<Option<StoredTask>> {
        Error::unless_not_found(self.head(key).await)
    }

    /// The encoded `Task`, as it is now.
    async fn task(&self, key: &TaskKey, permit: &mut Permit) -> Result<Bytes> {
        loop {
            let StoredTask { id, head, log } = self.head(key).await?.visible()?;
            if let Some(task) = log.final_task() {
                return permit.charge(task.len()).map(|()| task);
            }
            // The task takes the log's place in the permit.
            match log.prefix(head.log_len, permit).await {
                // The log has been compacted meanwhile.
                Err(error) if error.kind == ErrorKind::FellBehind => {}
                log => {
                    let log = log?;
                    let size = head.size() as usize;
                    // The log is freed on the same thread.
                    let fold = move || snapshot::fold(id, &head.context_id, &log, true);
                    return Ok(offload::freed_apart(offload::run(size, fold)));
                }
            }
        }
    }

    /// Whose the task is, for the server's own work. Its error is the one that any unknown task gets.
    async fn owner_of(&self, id: TaskId) -> Result<Owner>;

    /// An encoded `ListTasksResponse`.
    async fn list(&self, owner: &Owner, query: &Query, permit: &mut Permit) -> Result<Bytes>;

    /// The tasks that get an agent's slots next, when `last` had the last one. Its callers take turns in
    /// the order of their names, each with its oldest task. Fewer than `limit` means that there are no more.
    async fn queued(&self, last: &Owner, limit: usize) -> Result<Vec<TaskKey>>;

    /// A context's memo, which is empty if none was set. `None` if nothing at all is kept for the context.
    async fn context_memo(&self, context: ContextKey) -> Result<Option<Bytes>>;

    /// The first tasks by [`Head::due_at`].
    async fn timers(&self, limit: usize) -> Result<Vec<Timer>>;

    /// Removes tasks that ended before `cutoff`, perhaps not all at once. Returns when the oldest
    /// of the remaining ones ended.
    async fn purge(&self, cutoff: Micros) -> Result<Option<Micros>>;

    /// Purges all of `caller`'s finished tasks now, and gives their number.
    async fn erase(&self, caller: &Arc<str>) -> Result<usize>;

    /// Some of the jobs of this kind. They stay until they are finished.
    async fn jobs(&self, kind: JobKind, limit: usize) -> Result<Vec<Job>>;

    async fn finish_jobs(&self, jobs: &[Job]) -> Result<()>;

    /// How long a finished task must stay, so that the calls that waited for its ending can read it.
    fn min_retention(&self) -> Micros;

    async fn counts(&self) -> Result<TaskCounts>;

    /// The names of the agents that have tasks here, in order.
    async fn agents(&self) -> Result<Vec<Arc<str>>>;

    /// From now on, the unfinished tasks of these agents, and of no others, count toward no limit on tasks.
    fn leave_uncounted(&self, agents: &[Arc<str>]);

    /// The tasks whose turns or webhooks this server's predecessor held. With replicas, leases find those.
    async fn orphans(&self) -> Result<Vec<TaskKey>>;

    /// The unfinished tasks that cannot outlive this process.
    fn volatile_tasks(&self) -> Vec<TaskKey>;

    /// Delivers a wake-up that follows from no write to the other replicas, if there are any.
    #[cfg_attr(not(feature = "mcp"), allow(dead_code))]
    async fn tell_replicas(&self, _: Wakeup) -> Result<()> {
        Ok(())
    }

    /// Ends the reads that are still waiting for events.
    fn close(&self);

    /// How long a turn may go without a report, if replicas share this store.
    fn lease(&self) -> Option<Micros>;
}

/// One task's events. Positions are byte offsets, and segments hold whole events.
///
/// The start of a log may give way to a [compacted prefix](crate::task::compaction). A position within it
/// then gets an error of the kind `FellBehind`.
#[async_trait]
pub trait Log: Send + Sync {
    /// The next events from `position` on, waiting if there are none yet.
    async fn read(&self, position: u64, permit: &mut Permit) -> Result<Bytes>;

    /// Like [`read`](Self::read), for a reader that has no use for artifacts. It may move `position` past some
    /// that would be costly to load.
    fn skim<'a>(
        &'a self,
        position: &'a mut u64,
        permit: &'a mut Permit,
    ) -> BoxFuture<'a, Result<Bytes>> {
        self.read(*position, permit)
    }

    /// All events before `position`, perhaps without those that later ones among them make obsolete.
    async fn prefix(&self, position: u64, permit: &mut Permit) -> Result<Vec<Bytes>>;

    /// The skeleton of each segment of a [`prefix`](Self::prefix), where `position` is a head's `log_len`.
    async fn skeletons(&self, position: u64, permit: &mut Permit) -> Result<Vec<Skeleton>>;

    /// Keeps the [`final_task`](Self::final_task) at hand, once there is one, for as long as the hold lasts.
    fn hold_result(&self) -> ResultHold {
        ResultHold::default()
    }

    /// Where the newest compacted prefix ends, or 0. A reader that fell behind can go on from there.
    async fn compacted_to(&self) -> Result<u64>;

    /// Asks the store to keep the events from a reader's position on, for as long as that lives and
    /// is less than `--max-task-bytes` behind.
    fn keep_from(&self, position: &Arc<AtomicU64>);

    /// The encoded `Task` that the whole log folds to, if it is finished and the store has that at hand.
    fn final_task(&self) -> Option<Bytes>;
}

/// A command, and the task that it is for. It is shared so that it can be tried again without a copy.
pub struct Write {
    pub key: TaskKey,
    pub command: Command,
    /// If the store already has this receipt, it gives that receipt's task and applies nothing.
    pub receipt: Option<Receipt>,
    /// About how much the command adds to the store. It is 0 for one that only moves a task along.
    pub bytes: usize,
}

impl Write {
    pub fn new(key: TaskKey, command: Command) -> Arc<Self> {
        Self::with_receipt(key, command, None)
    }

    pub fn with_receipt(key: TaskKey, command: Command, receipt: Option<Receipt>) -> Arc<Self> {
        let bytes = match &command {
            Command::Send(send) => send.message.len() + send.details.encoded_len(),
            Command::Report(report) => report.outputs.iter().map(Output::size).sum(),
            Command::AddWebhook(webhook) => webhook.config.encoded_len(),
            _ => 0,
        };
        Arc::new(Self {
            key,
            command,
            receipt,
            bytes,
        })
    }

    /// For a caller that knows [`bytes`](Self::bytes) already, which is slow to work out for large data.
    pub fn of_size(key: TaskKey, command: Command, bytes: usize) -> Arc<Self> {
        Arc::new(Self {
            key,
            command,
            receipt: None,
            bytes,
        })
    }
}

/// A task at one moment. Its log may grow past `head.log_len` afterwards.
#[derive(Clone)]
pub struct StoredTask {
    pub id: TaskId,
    pub head: Arc<Head>,
    pub log: Arc<dyn Log>,
}

impl StoredTask {
    /// For a client, who must not find a task that is not listed.
    pub fn visible(self) -> Result<Self> {
        match self.head.listed_state() {
            Some(_) => Ok(self),
            None => Err(Error::task_not_found(self.id)),
        }
    }
}

/// The result of a write.
pub struct Committed {
    /// The task as the write left it. For a duplicate message, this is the first message's task.
    pub task: StoredTask,
    /// See [`Change::follow_from`](crate::task::Change::follow_from).
    pub follow_from: u64,
    /// Set if this write ended a task that clients can see.
    pub ended_by: Option<EndedBy>,
    /// See [`Change::cause`](crate::task::Change::cause).
    pub cause: String,
    /// The message had been accepted before.
    pub is_repeat: bool,
}

impl Committed {
    pub(super) fn repeat(task: StoredTask) -> Self {
        Self {
            follow_from: task.head.log_len,
            task,
            ended_by: None,
            cause: String::new(),
            is_repeat: true,
        }
    }
}

/// When a task next needs a [`Tick`](Command::Tick).
#[derive(Debug, PartialEq)]
pub struct Timer {
    pub due_at: Micros,
    pub key: TaskKey,
}

/// How many tasks a store holds, for the metrics.
pub struct TaskCounts {
    pub by_state: Vec<(TaskState, usize)>,
    pub queued: usize,
    /// For each agent that has a queue, since when its oldest task has waited.
    pub queued_since: BTreeMap<Arc<str>, Micros>,
}
