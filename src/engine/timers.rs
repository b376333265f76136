//! One sleeper for everything that happens at a time: deadlines, leases, webhooks, blocked tasks and retention.

use std::sync::Arc;

use futures_util::future::join_all;

use super::jobs::work_off;
use super::writer::{RETRY_PAUSE, TaskWriter, log_failure};
use crate::clock;
use crate::error::{ErrorKind, Result};
use crate::store::{Job, JobKind, Signals};
use crate::task::{Command, Head, Micros, Phase, Reason, SECOND, TaskId, TaskKey};

const TICKS_AT_ONCE: usize = 256;
/// Tasks that expire close together are purged together.
const PURGE_PAUSE: Micros = SECOND / 4;

/// Writes a [`Command::Tick`]. A tick also claims the task's webhooks, so whatever delivers those supplies this.
#[tonic::async_trait]
pub trait Ticker: Send + Sync + 'static {
    async fn tick(&self, key: &TaskKey) -> Result<Arc<Head>>;
}

/// Has each task ticked that is due. It keeps no list of its own: the store has that.
pub struct Timers<T> {
    writer: Arc<TaskWriter>,
    signals: Arc<Signals>,
    ticker: T,
    /// How long finished tasks are kept.
    retain: Micros,
}

impl<T: Ticker> Timers<T> {
    pub fn new(writer: Arc<TaskWriter>, signals: Arc<Signals>, ticker: T, retain: Micros) -> Self {
        let retain = retain.max(writer.store.min_retention());
        Self {
            writer,
            signals,
            ticker,
            retain,
        }
    }

    pub async fn run(&self) {
        let store = &*self.writer.store;
        let unblock = |job: Job| async move {
            let key = store.owner_of(job.task()).await?.key(job.task());
            self.unblock(&key, &store.head(&key).await?.head).await
        };
        tokio::join!(
            self.sleep_and_act(),
            work_off(store, &self.signals, JobKind::Unblock, unblock),
            work_off(store, &self.signals, JobKind::CheckParent, |job| self
                .check_parent(job.task()))
        );
    }

    async fn sleep_and_act(&self) {
        let mut next_purge = 0;
        loop {
            self.signals.wait_for_alarm().await;
            let next_tick = self.tick_due_tasks().await;
            self.set_alarm("act on a task's timer", next_tick);
            self.set_alarm("purge finished tasks", self.purge(&mut next_purge).await);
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
    async fn purge(&self, next_purge: &mut Micros) -> Result<Micros> {
        let now = clock::now();
        if *next_purge <= now {
            let oldest = self
                .writer
                .store
                .purge(now.saturating_sub(self.retain))
                .await?;
            let expiry = oldest.unwrap_or(now).saturating_add(self.retain);
            let has_more = expiry < now;
            *next_purge = if has_more {
                now
            } else {
                expiry.max(now + PURGE_PAUSE)
            };
        }
        Ok(*next_purge)
    }

    async fn tick(&self, key: &TaskKey) -> Result<()> {
        let head = self.ticker.tick(key).await?;
        self.unblock(key, &head).await
    }

    /// Stops the task if its parent is ending, or gone.
    async fn check_parent(&self, id: TaskId) -> Result<()> {
        let store = &self.writer.store;
        let key = store.owner_of(id).await?.key(id);
        let head = store.head(&key).await?.head;
        // Only a child that ends with its parent gets this job, so one that names none has a damaged head.
        if let Some(parent) = &head.parent {
            match store.head(&parent.key(&key.owner)).await {
                Ok(parent) if !parent.head.is_ending() => return Ok(()),
                Err(error) if error.kind != ErrorKind::TaskNotFound => return Err(error),
                _ => {}
            }
        }
        if !head.is_ending() {
            let stop = Command::Stop(Reason::Parent);
            self.writer.apply(&key, stop).await?;
        }
        Ok(())
    }

    /// If the task is blocked: stops the older ones, and lets it queue if they have all ended.
    async fn unblock(&self, key: &TaskKey, head: &Head) -> Result<()> {
        let Phase::Blocked {
            supersedes: older, ..
        } = &head.phase
        else {
            return Ok(());
        };
        let mut all_ended = true;
        for id in older {
            match self
                .writer
                .apply(&key.owner.key(*id), Command::Supersede { by: key.id })
                .await
            {
                Ok(committed) => all_ended &= committed.task.head.is_finished(),
                Err(error) if error.kind == ErrorKind::TaskNotFound => {}
                Err(error) => return Err(error),
            }
        }
        self.writer
            .apply(key, Command::Unblock { all_ended })
            .await?;
        Ok(())
    }
}
