//! One sleeper for everything that happens at a time: deadlines, leases, webhooks, blocked tasks and retention.

use std::sync::Arc;

use futures_util::future::join_all;

use super::webhooks::WebhookDispatcher;
use super::writer::{RETRY_PAUSE, TaskWriter, log_failure};
use crate::clock;
use crate::error::{ErrorKind, Result};
use crate::store::Signals;
use crate::task::{Command, Micros, Phase, Reason, SECOND, TaskId, TaskKey};

const TICKS_AT_ONCE: usize = 256;
/// Tasks that expire close together are purged together.
const PURGE_PAUSE: Micros = SECOND / 4;

/// Sends a [`Command::Tick`] to each task that is due. It keeps no list of its own: the store has that.
pub struct Timers {
    writer: Arc<TaskWriter>,
    signals: Arc<Signals>,
    webhooks: Arc<WebhookDispatcher>,
    /// How long finished tasks are kept.
    retain: Micros,
    next_purge: Micros,
}

impl Timers {
    pub fn new(
        writer: Arc<TaskWriter>,
        signals: Arc<Signals>,
        webhooks: Arc<WebhookDispatcher>,
        retain: Micros,
    ) -> Self {
        let retain = retain.max(writer.store.min_retention());
        Self {
            writer,
            signals,
            webhooks,
            retain,
            next_purge: 0,
        }
    }

    pub async fn run(mut self) {
        loop {
            self.signals.wait_for_alarm().await;
            let next_tick = self.tick_due_tasks().await;
            self.set_alarm("act on a task's timer", next_tick);
            let next_purge = self.purge().await;
            self.set_alarm("purge finished tasks", next_purge);
            // The memory store never waits, and much may be due.
            tokio::task::yield_now().await;
        }
    }

    /// An action that has failed is tried again after a pause.
    fn set_alarm(&self, action: &str, next: Result<Micros>) {
        let time = next.unwrap_or_else(|error| {
            log_failure(action, &error);
            clock::now() + clock::micros(RETRY_PAUSE)
        });
        self.signals.set_alarm(time);
    }

    /// Returns when to look again, which is at once if anything was due.
    async fn tick_due_tasks(&self) -> Result<Micros> {
        let timers = self.writer.store.timers(TICKS_AT_ONCE).await?;
        let now = clock::now();
        let due = timers.iter().take_while(|(time, _)| *time <= now);
        for result in join_all(due.map(|(_, key)| self.tick(key))).await {
            match result {
                Err(error) if error.kind == ErrorKind::TaskNotFound => {}
                result => result?,
            }
        }
        Ok(timers.first().map_or(Micros::MAX, |(time, _)| *time))
    }

    /// Returns when to purge again.
    async fn purge(&mut self) -> Result<Micros> {
        let now = clock::now();
        if self.next_purge <= now {
            let oldest = self
                .writer
                .store
                .purge(now.saturating_sub(self.retain))
                .await?;
            let expiry = oldest.unwrap_or(now).saturating_add(self.retain);
            let has_more = expiry < now;
            self.next_purge = if has_more {
                now
            } else {
                expiry.max(now + PURGE_PAUSE)
            };
        }
        Ok(self.next_purge)
    }

    async fn tick(&self, key: &TaskKey) -> Result<()> {
        let claim = self.webhooks.claim(&key.owner.caller);
        let webhook_lease = claim.as_ref().map(|claim| claim.lease);
        let task = self
            .writer
            .apply(key, Command::Tick { webhook_lease })
            .await?
            .task;
        if let Some(claim) = claim {
            self.webhooks.dispatch(claim, key, &task);
        }
        if let Phase::Blocked { supersedes, .. } = &task.head.phase {
            self.supersede(key, supersedes).await?;
        }
        Ok(())
    }

    /// Stops the older tasks, and lets the new one queue if they have all ended.
    async fn supersede(&self, key: &TaskKey, older: &[TaskId]) -> Result<()> {
        let mut all_ended = true;
        for id in older {
            match self
                .writer
                .apply(&key.owner.key(*id), Command::Stop(Reason::Superseded))
                .await
            {
                Ok(committed) => all_ended &= committed.task.head.is_finished(),
                Err(error) if error.kind == ErrorKind::TaskNotFound => {}
                Err(error) => return Err(error),
            }
        }
        if all_ended {
            self.writer.apply(key, Command::Unblock).await?;
        }
        Ok(())
    }
}
