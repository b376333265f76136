//! The engine's parts, and the order in which they start and stop.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::agents::{RegisteredAgent, Registry};
use super::queue::AgentQueue;
use super::scheduler::{AwaitedTasks, Scheduler};
use super::services::{Ticker, parents, purging, timers, unblocking};
use super::turn::TurnRunner;
use super::writer::TaskWriter;
use crate::agent::{AgentSettings, AnyAgent};
use crate::budget::{Budget, Permit, SMALL_BYTES};
use crate::error::Result;
use crate::metrics::Metrics;

use crate::store::{Signals, Store};
use crate::task::{Command, Micros, Reason};

/// How long a shutdown waits after the longest grace, for agents to clean up and for their endings to be stored.
const LAST_WRITES: Duration = Duration::from_millis(1100);

/// The settings that hold for every agent. A field without a comment is the option of the same name.
#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    pub retain: Micros,
    pub max_task_bytes: u64,
    pub max_sending_bytes: usize,
    pub max_input_bytes: usize,
    pub max_streams: usize,
    pub drain: Duration,
    /// The server cannot tell its callers apart. A listing must then name a context, whose id only its own caller knows.
    pub lists_need_context: bool,
}

/// An agent to put into service.
pub struct NewAgent {
    pub settings: AgentSettings,
    pub implementation: Box<dyn AnyAgent>,
    /// Whether the turns that run under the agent's earlier settings count toward its limits.
    pub keeps_counts: bool,
}

/// Answers the A2A operations, with the methods in `operations/`. Webhooks and the other extras use its public fields.
pub struct Engine {
    pub agents: Arc<Registry>,
    pub signals: Arc<Signals>,
    pub metrics: Arc<Metrics>,
    pub policy: Policy,
    /// For reads. Writes go through `writer`.
    pub store: Arc<dyn Store>,
    pub writer: Arc<TaskWriter>,
    pub(super) scheduler: Arc<Scheduler>,
    pub(super) runner: Arc<TurnRunner>,
    /// Counts the open streams.
    pub(super) streams: Arc<Budget>,
    /// Counts the large responses that are under way.
    pub(super) sending: Arc<Budget>,
    /// Counts the sends that wait for their tasks, if another replica may be running those. A shutdown waits for them.
    pub(super) senders: TaskTracker,
}

impl Engine {
    pub fn new(store: Arc<dyn Store>, signals: Arc<Signals>, policy: Policy) -> Arc<Self> {
        let metrics = Arc::new(Metrics::new());
        let writer = TaskWriter::new(store.clone(), metrics.clone());
        let busy = "too many large responses are under way (--max-sending-bytes); try again";
        let sending = Budget::new(policy.max_sending_bytes, SMALL_BYTES, busy);
        let full = "too many streams are open (--max-streams); close some, or poll GetTask";
        let runner = TurnRunner::new(
            writer.clone(),
            sending.clone(),
            policy.max_input_bytes,
            policy.max_task_bytes,
        );
        let agents = Arc::new(Registry::default());
        Arc::new(Self {
            scheduler: Scheduler::new(agents.clone(), signals.clone(), runner.clone()),
            agents,
            sending,
            streams: Budget::shown_by(metrics.open_streams.clone(), policy.max_streams, 0, full),
            senders: TaskTracker::new(),
            signals,
            metrics,
            policy,
            store,
            writer,
            runner,
        })
    }

    /// Ends the turns that an earlier server on this store left running, and starts the services. Dropping the set stops
    /// them, and the agents' queues too.
    pub async fn start(&self, ticker: impl Ticker) -> Result<JoinSet<()>> {
        let (store, writer, signals) = (&self.store, &self.writer, &self.signals);
        let orphans = store.orphans().await?;
        try_join_all(orphans.iter().map(|key| writer.apply(key, Command::Orphan))).await?;

        let mut services = JoinSet::new();
        services.spawn(timers::run(store.clone(), signals.clone(), ticker));
        services.spawn(purging::run(store.clone(), self.policy.retain));
        services.spawn(unblocking::run(writer.clone(), signals.clone()));
        services.spawn(parents::run(writer.clone(), signals.clone()));
        let closes_queues = self.runner.closed.clone().drop_guard();
        services.spawn(async move {
            let _until_dropped = closes_queues;
            std::future::pending().await
        });
        Ok(services)
    }

    /// Serves these agents in place of the present ones. A call or a turn that is under way keeps the one that it has.
    pub async fn set_agents(&self, agents: Vec<NewAgent>) {
        self.agents.replace(|present| {
            let register = |agent| self.register(agent, present);
            agents.into_iter().map(register).collect()
        });
        for agent in self.agents.all() {
            self.scheduler.look_at_queue(&agent).await;
        }
    }

    /// Gives `agent` the queue of the `present` one with its name, or else a new queue.
    fn register(&self, agent: NewAgent, present: &[Arc<RegisteredAgent>]) -> Arc<RegisteredAgent> {
        let name = agent.settings.name.clone();
        let is_same = |old: &&Arc<RegisteredAgent>| agent.keeps_counts && old.settings.name == name;
        let queue = match present.iter().find(is_same) {
            Some(old) => old.queue.clone(),
            None => {
                let signal = self.signals.watch_queue(&name);
                let queue = AgentQueue::new(signal, self.policy.max_input_bytes);
                let scheduler = self.scheduler.clone();
                tokio::spawn(scheduler.serve_queue(name.clone(), queue.clone()));
                queue
            }
        };
        queue.resize(agent.settings.max_running);
        let labels = [("agent", name)];
        Arc::new(RegisteredAgent {
            settings: agent.settings,
            implementation: agent.implementation,
            queue,
            turn_seconds: self.metrics.turn_seconds.get_or_create_owned(&labels),
            is_removed: false.into(),
            retired: self.runner.closed.child_token(),
        })
    }

    /// Lets these tasks start in a drain. Only the first call counts.
    pub fn start_in_drain(&self, tasks: Arc<dyn AwaitedTasks>) {
        self.scheduler.awaited.get_or_init(|| tasks);
    }

    /// Is cancelled when the drain begins. From then on, only the tasks that running turns wait for start here.
    pub fn draining(&self) -> &CancellationToken {
        &self.runner.draining
    }

    /// An empty one, of the budget for what agents write.
    pub fn output_permit(&self) -> Permit {
        self.runner.outputs.permit(&Arc::default())
    }

    /// Whether any turn runs here.
    pub fn is_busy(&self) -> bool {
        self.runner.running() > 0
    }

    /// Whether other servers may share the store.
    pub fn has_replicas(&self) -> bool {
        self.store.lease().is_some()
    }

    fn longest_grace(&self) -> Duration {
        let agents = self.agents.with_removed().into_iter();
        agents
            .map(|agent| agent.settings.cancel_grace)
            .max()
            .unwrap_or_default()
    }

    /// Lets running turns have the drain time, then stops them. Returns the time by which the shutdown's last writes must be done.
    pub async fn end_turns(&self) -> Instant {
        self.draining().cancel();
        // The turns that outlast this wait are stopped below.
        let _ = timeout(self.policy.drain, self.runner.idle()).await;
        self.runner.closed.cancel();

        let stop_by = Instant::now() + self.longest_grace();
        let give_up = stop_by + LAST_WRITES;
        self.runner.stop_all(stop_by);
        self.signals.wake_turns();
        if timeout_at(give_up, self.runner.idle()).await.is_err() {
            tracing::error!(
                turns = self.runner.running(),
                "could not store the endings of some turns"
            );
        }
        for key in self.store.volatile_tasks() {
            let stop = Command::Stop(Reason::Shutdown);
            if let Err(error) = self.writer.apply(&key, stop).await {
                tracing::warn!(task = %key.id, %error, "could not end a task at shutdown");
            }
        }
        give_up
    }

    /// Lets the sends that wait for other replicas have what is left of the drain time and the grace,
    /// and then ends every call that still waits.
    pub async fn close(&self, drain_began: Instant) {
        self.senders.close();
        let give_up = drain_began + self.policy.drain + self.longest_grace();
        let _ = timeout_at(give_up, self.senders.wait()).await;
        self.store.close();
    }
}
