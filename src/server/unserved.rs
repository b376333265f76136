//! The stored tasks of agents that have been renamed or removed.

use std::sync::Arc;
use std::time::Duration;

use super::call_graph::CallGraph;
use crate::clock;
use crate::engine::{Engine, log_failure};
use crate::error::Result;
use crate::task::{Command, Micros, Owner};

const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const EXPIRED_AT_ONCE: usize = 256;

/// Keeps such tasks from counting toward the limits, and cancels those that stay queued for `timeout`.
pub struct Unserved {
    engine: Arc<Engine>,
    call_graph: Arc<CallGraph>,
    timeout: Micros,
}

impl Unserved {
    /// Warns of each such agent.
    pub async fn new(engine: Arc<Engine>, call_graph: Arc<CallGraph>) -> Result<Self> {
        let first = engine.agents.find("")?;
        let timeouts = [first.settings.input_timeout, first.settings.task_timeout];
        let timeout = timeouts.into_iter().flatten().min();
        let timeout = timeout.unwrap_or(engine.policy.retain.max(clock::SECOND));
        let unserved = Self {
            engine,
            call_graph,
            timeout,
        };
        for agent in unserved.find().await? {
            tracing::warn!(%agent, "the store has tasks of an agent that is not served; only operators can reach them");
        }
        Ok(unserved)
    }

    /// The names of those agents. Replicas with other settings may add some at any time.
    async fn find(&self) -> Result<Vec<Arc<str>>> {
        // These come first, so that an agent is not missed if its parent sends to it and ends in between.
        let mut in_use = self.call_graph.callees();
        let mut agents = self.engine.store.agents().await?;
        in_use.extend(agents.iter().cloned());
        self.engine.agents.forget_removed(&in_use);
        agents.retain(|agent| self.engine.agents.find(agent).is_err());
        self.engine.store.leave_uncounted(&agents);
        Ok(agents)
    }

    pub async fn run(self) {
        // An agent that was left out by mistake can be put back in this time, and loses nothing.
        let not_before = clock::now().saturating_add(self.timeout);
        let timeout = Duration::from_micros(self.timeout.unsigned_abs());
        loop {
            tokio::time::sleep(LONGEST_PAUSE.min(timeout)).await;
            if let Err(error) = self.look(clock::now() >= not_before).await {
                log_failure(
                    "cancel the tasks of an agent that is no longer served",
                    &error,
                );
            }
        }
    }

    async fn look(&self, may_expire: bool) -> Result<()> {
        for agent in self.find().await? {
            let anyone = Owner::anyone_at(agent);
            while may_expire && self.expire_oldest(&anyone).await? {}
        }
        Ok(())
    }

    /// Returns whether any task has ended.
    async fn expire_oldest(&self, anyone: &Owner) -> Result<bool> {
        let cutoff = clock::now().saturating_sub(self.timeout);
        let keys = self.engine.store.queued(anyone, EXPIRED_AT_ONCE).await?;
        let writes = keys
            .iter()
            .map(|key| self.engine.writer.apply(key, Command::Expire(cutoff)));
        let written = futures_util::future::try_join_all(writes).await?;
        Ok(written.iter().any(|committed| committed.ended_by.is_some()))
    }
}
