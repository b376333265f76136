//! The engine's one way to change a task.

use std::sync::Arc;
use std::time::Duration;

use crate::error::{Error, ErrorKind, Result};
use crate::metrics::{Ended, Metrics};
use crate::store::{Committed, Store, Write};
use crate::task::{Command, EndedBy, TaskKey};

/// How long background work waits after the store has failed it.
pub const RETRY_PAUSE: Duration = Duration::from_millis(250);

/// Writes to the store, and counts and logs each ending, whichever part caused it.
pub struct TaskWriter {
    pub store: Arc<dyn Store>,
    pub metrics: Arc<Metrics>,
}

impl TaskWriter {
    pub fn new(store: Arc<dyn Store>, metrics: Arc<Metrics>) -> Arc<Self> {
        Arc::new(Self { store, metrics })
    }

    pub async fn write(&self, write: &Arc<Write>) -> Result<Committed> {
        let committed = self.store.write(write).await?;
        let task = &committed.task;
        if let Some(ended_by) = committed.ended_by {
            let state = task.head.state().short_name();
            let reason = match ended_by {
                EndedBy::Agent => "agent",
                EndedBy::Server(reason) => reason.name(),
            };
            let owner = &write.key.owner;
            let labels = Ended {
                state,
                reason,
                agent: owner.agent.clone(),
            };
            self.metrics.tasks_ended.get_or_create(&labels).inc();
            let cause = Some(committed.cause.as_str()).filter(|cause| !cause.is_empty());
            tracing::info!(task = %task.id, agent = &*owner.agent, caller = owner.named_caller(), state, reason, cause, "task ended");
        }
        Ok(committed)
    }

    pub async fn apply(&self, key: &TaskKey, command: Command) -> Result<Committed> {
        self.write(&Write::new(key.clone(), command)).await
    }
}

/// Repeats `attempt` for as long as the store is unavailable.
pub async fn retry_while_unavailable<T, F: Future<Output = Result<T>>>(
    mut attempt: impl FnMut() -> F,
) -> Result<T> {
    loop {
        match attempt().await {
            Err(error) if error.kind == ErrorKind::Unavailable => {}
            result => return result,
        }
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}

/// Logs an error of the store that no client is waiting to hear. `action` completes "could not …".
pub fn log_failure(action: &str, error: &Error) {
    match error.kind {
        // The store logs an outage once, and a task that has been purged needs nothing more.
        ErrorKind::Unavailable | ErrorKind::Interrupted | ErrorKind::TaskNotFound => {
            tracing::debug!(%error, "could not {action}")
        }
        _ => tracing::error!(%error, "could not {action}"),
    }
}
