//! The background work of remote agents: it keeps their cards current, and cancels the remote tasks that are left over.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use prost::Message as _;
use tokio::sync::{Semaphore, oneshot};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, sleep, timeout};

use crate::agent::remote::Remote;
use crate::agent::{AgentKind, AgentSettings};
use crate::api::Api;
use crate::engine::{Engine, log_failure};
use crate::pb::TaskState;
use crate::storage::RemoteTask;
use crate::store::{Job, JobKind};

/// How long a start or a reload waits for the remote cards, and a shutdown for its last cancels.
const SHORT_WAIT: Duration = Duration::from_secs(1);
const CARD_LIFETIME: Duration = Duration::from_secs(300);
/// The pause after a failure doubles from the first of these to the second.
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// How long a cancel is tried before it is given up and logged.
const CANCEL_PATIENCE: Duration = Duration::from_secs(600);
/// More jobs than this stay in the store until others are done.
const MAX_JOBS: usize = 10_000;
/// For each agent, so that a server that hangs holds up only its own.
const CANCELS_AT_ONCE: usize = 32;
/// The least time between two reads of the jobs, which may be many while a server is away.
const READ_PAUSE: Duration = Duration::from_millis(50);

/// By the agents' names and URLs. One that a reload removes or leads elsewhere stays, because its tasks may still have to
/// be canceled.
type Served = Arc<Mutex<HashMap<(String, String), Arc<Entry>>>>;

struct Entry {
    remote: Arc<Remote>,
    cancels: Semaphore,
}

pub struct Remotes {
    engine: Arc<Engine>,
    api: Arc<Api>,
    served: Served,
    card_readers: JoinSet<()>,
    /// Runs once there has been a remote agent.
    canceler: JoinSet<()>,
}

impl Remotes {
    pub fn new(engine: Arc<Engine>, api: Arc<Api>) -> Self {
        Self {
            engine,
            api,
            served: Served::default(),
            card_readers: JoinSet::new(),
            canceler: JoinSet::new(),
        }
    }

    /// Takes on the remote ones among `agents`. One that is unchanged keeps its card and its connections.
    pub async fn serve(&mut self, agents: &mut [AgentSettings]) {
        let mut remotes = Vec::new();
        for agent in agents {
            let AgentKind::Remote(remote) = &mut agent.kind else {
                continue;
            };
            let mut served = self.served.lock();
            let key = (remote.name.to_string(), remote.target().url.to_string());
            match served.get(&key) {
                Some(known) if known.remote == *remote => remote.clone_from(&known.remote),
                _ => {
                    let entry = Entry {
                        remote: remote.clone(),
                        cancels: Semaphore::new(CANCELS_AT_ONCE),
                    };
                    served.insert(key, entry.into());
                }
            }
            remotes.push(remote.clone());
        }
        if !remotes.is_empty() && self.canceler.is_empty() {
            let canceler = cancel_leftovers(self.engine.clone(), self.served.clone());
            self.canceler.spawn(canceler);
        }
        self.card_readers = JoinSet::new();
        let mut first_reads = Vec::new();
        for remote in remotes {
            let (has_read, first_read) = oneshot::channel();
            first_reads.push(first_read);
            let reader = read_cards(remote, self.api.clone(), has_read);
            self.card_readers.spawn(reader);
        }
        let _ = timeout(SHORT_WAIT, join_all(first_reads)).await;
    }

    /// Tries each cancel that is left once more, since the memory store keeps no job for the next server.
    pub async fn cancel_last(&mut self) {
        self.card_readers.abort_all();
        if self.canceler.is_empty() {
            return;
        }
        self.canceler.shutdown().await;
        let (store, served) = (&self.engine.store, &self.served);
        let last_round = async {
            let jobs = store.jobs(JobKind::CancelRemote, MAX_JOBS).await;
            let cancel = |job| async move { try_cancel(served, &task_of(&job), &job).await };
            join_all(jobs.into_iter().flatten().map(cancel)).await
        };
        if !timeout(SHORT_WAIT, last_round)
            .await
            .is_ok_and(|outcomes| outcomes.iter().all(Result::is_ok))
        {
            tracing::warn!("some remote tasks could not be canceled before the shutdown");
        }
    }
}

/// Reads an agent's card for ever. `has_read` is dropped after the first attempt.
async fn read_cards(remote: Arc<Remote>, api: Arc<Api>, has_read: oneshot::Sender<()>) {
    let (mut has_read, mut pause) = (Some(has_read), FIRST_PAUSE);
    let mut published = remote.card();
    loop {
        let outcome = remote.discover().await;
        if published != remote.card() {
            published = remote.card();
            api.renew_cards();
        }
        has_read.take();
        let Err(error) = outcome else {
            pause = FIRST_PAUSE;
            sleep(CARD_LIFETIME).await;
            continue;
        };
        if pause == FIRST_PAUSE {
            let (agent, cause) = (&*remote.name, remote.describe(&error));
            tracing::warn!(agent, cause, "cannot read the remote card; trying again");
        }
        sleep(pause).await;
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}

/// Does the jobs that endings leave. Each goes at its own pace, so a server that is away holds up no other's.
async fn cancel_leftovers(engine: Arc<Engine>, served: Served) {
    let mut stored = engine.signals.jobs.subscribe();
    let mut cancels = JoinSet::new();
    let mut under_way: HashMap<i64, AbortHandle> = HashMap::new();
    loop {
        stored.mark_unchanged();
        // A job that is still stored after its worker has finished is begun again.
        while cancels.try_join_next().is_some() {}
        under_way.retain(|_, worker| !worker.is_finished());
        match engine.store.jobs(JobKind::CancelRemote, MAX_JOBS).await {
            Ok(jobs) => {
                for job in jobs {
                    if under_way.len() < MAX_JOBS {
                        let (id, work) = (job.id, cancel(engine.clone(), served.clone(), job));
                        under_way.entry(id).or_insert_with(|| cancels.spawn(work));
                    }
                }
            }
            Err(error) => log_failure("read the remote tasks to cancel", &error),
        }
        sleep(READ_PAUSE).await;
        // No signal tells of a job that an older replica's write has made.
        let _ = timeout(LONGEST_PAUSE, stored.changed()).await;
    }
}

/// Does one job, or gives it up.
async fn cancel(engine: Arc<Engine>, served: Served, job: Job) {
    let (task, started, mut pause) = (task_of(&job), Instant::now(), FIRST_PAUSE);
    let (agent, remote_task) = (&task.agent, task.id.as_str());
    while let Err(cause) = try_cancel(&served, &task, &job).await {
        if started.elapsed() > CANCEL_PATIENCE {
            tracing::error!(task = %job.task(), agent, remote_task, cause, "gave up canceling a remote task, which may still run");
            break;
        }
        if pause == FIRST_PAUSE {
            tracing::warn!(task = %job.task(), agent, remote_task, cause, "cannot cancel a remote task; trying again for 10 minutes");
        }
        sleep(pause).await;
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
    if let Err(error) = engine.store.finish_jobs(&[job]).await {
        log_failure("finish a stored job", &error);
    }
}

fn task_of(job: &Job) -> RemoteTask {
    RemoteTask::decode(job.detail.clone().unwrap_or_default()).unwrap_or_default()
}

/// The error says why the remote task may still run.
async fn try_cancel(served: &Served, task: &RemoteTask, job: &Job) -> Result<(), String> {
    let entry = served
        .lock()
        .get(&(task.agent.clone(), task.url.clone()))
        .cloned();
    let unknown = || format!("this server has no agent of that name for {}", task.url);
    let entry = entry.ok_or_else(unknown)?;
    let _place = entry.cancels.acquire().await;
    let aftermath = entry.remote.cancel(&task.id).await;
    let aftermath = aftermath.map_err(|error| entry.remote.describe(&error))?;
    match aftermath.state() {
        None | Some(TaskState::Canceled) => {}
        Some(state) if state.is_terminal() => {
            let (remote_task, state) = (task.id.as_str(), state.short_name());
            tracing::info!(task = %job.task(), remote_task, state, "the remote task had ended before its cancel");
        }
        Some(state) => return Err(format!("it is still {}", state.short_name())),
    }
    Ok(())
}
