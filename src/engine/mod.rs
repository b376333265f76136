//! The A2A operations and all their rules, for every binding and every store. Responses leave it encoded.

mod courier;
mod follower;
mod operations;
mod queue;
mod scope;
mod send;
mod shutdown;
mod timers;
mod turn;
mod webhooks;

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::Instant;
use tokio_util::task::TaskTracker;

pub use self::follower::Events;
pub use self::scope::Call;
use crate::agent::AnyAgent;
use crate::error::Result;
use crate::metrics::Metrics;
use crate::pb::AgentCard;
use crate::push::{Guard, Pusher};
use crate::quota::Quota;
use crate::store::{Committed, Signals, Store, Write};
use crate::task::{Command, EndedBy, Micros, TaskKey};

/// How long the background jobs wait after the store has failed them.
const RETRY_PAUSE: Duration = Duration::from_millis(250);

pub struct Engine {
    store: Arc<dyn Store>,
    pub signals: Arc<Signals>,
    pub metrics: Metrics,
    agents: Vec<Arc<RegisteredAgent>>,
    policy: Policy,
    pusher: Pusher,
    couriers: Arc<Quota>,
    streams: Arc<Quota>,
    turns: TaskTracker,
    draining: AtomicBool,
    /// Set when the drain time is over: the latest that any turn may run.
    stop_by: OnceLock<Instant>,
}

#[derive(Clone)]
pub struct Policy {
    pub strict_version: bool,
    pub retain: Micros,
    pub max_task_bytes: u64,
    pub max_streams: usize,
    pub drain: Duration,
    pub push_guard: Guard,
}

/// An agent as this server hosts it.
pub struct RegisteredAgent {
    /// The tenant.
    pub name: Arc<str>,
    pub agent: Box<dyn AnyAgent>,
    /// Without interfaces and signatures.
    pub card: AgentCard,
    pub extended_card: Option<AgentCard>,
    pub slots: Arc<Semaphore>,
    pub may_reply: bool,
    pub cancel_grace: Duration,
    /// How long after the grace the agent's future is dropped.
    pub cleanup: Duration,
    pub task_timeout: Option<Micros>,
    pub input_timeout: Option<Micros>,
    pub dedupe: Option<Micros>,
}

impl Engine {
    pub fn new(
        store: Arc<dyn Store>,
        signals: Arc<Signals>,
        agents: Vec<RegisteredAgent>,
        policy: Policy,
    ) -> Arc<Self> {
        let metrics = Metrics::new();
        Arc::new(Self {
            store,
            signals,
            agents: agents.into_iter().map(Arc::new).collect(),
            pusher: Pusher::new(policy.push_guard.clone()),
            couriers: Quota::new(courier::MAX_COURIERS, Default::default()),
            streams: Quota::new(policy.max_streams, metrics.open_streams.clone()),
            metrics,
            policy,
            turns: TaskTracker::new(),
            draining: AtomicBool::new(false),
            stop_by: OnceLock::new(),
        })
    }

    /// Ends what a predecessor left running, then starts the queues and the timers. They run until the set is dropped.
    pub async fn start(self: &Arc<Self>) -> Result<JoinSet<()>> {
        try_join_all(
            self.store
                .orphans()
                .await?
                .iter()
                .map(|key| self.command(key, Command::Orphan)),
        )
        .await?;
        let mut jobs = JoinSet::new();
        for hosted in &self.agents {
            if !self.store.queued(&hosted.name, 1).await?.is_empty() {
                self.signals.backlog(&hosted.name).hint();
            }
            jobs.spawn(self.clone().serve_queue(hosted.clone()));
        }
        jobs.spawn(self.clone().serve_timers());
        Ok(jobs)
    }

    pub fn agents(&self) -> &[Arc<RegisteredAgent>] {
        &self.agents
    }

    /// The counts of tasks are left as they were if the store cannot give them.
    pub async fn render_metrics(&self) -> String {
        if let Ok(counts) = self.store.counts().await {
            for (state, count) in counts.tasks {
                self.metrics
                    .tasks
                    .get_or_create(&[("state", state.short_name())])
                    .set(count as i64);
            }
            self.metrics.queue_depth.set(counts.queued as i64);
        }
        self.metrics.render()
    }

    async fn write(&self, write: &Arc<Write>) -> Result<Committed> {
        let written = self.store.write(write).await?;
        if let Some(ended_by) = written.ended.filter(|_| !written.head.hidden) {
            let state = written.head.state().short_name();
            let reason = if let EndedBy::Server(reason) = ended_by {
                reason.name()
            } else {
                "agent"
            };
            self.metrics
                .tasks_ended
                .get_or_create(&[("state", state), ("reason", reason)])
                .inc();
            tracing::info!(task = %written.id, agent = &*write.key.owner.agent, state, reason, "task ended");
        }
        Ok(written)
    }

    async fn command(&self, key: &TaskKey, command: Command) -> Result<Committed> {
        self.write(&Write::new(key.clone(), command)).await
    }
}
