//! Sends a tick to each task whose time has come: for a deadline, a lease, a retry or a webhook.

use std::sync::Arc;

use futures_util::future::join_all;

use crate::clock;
use crate::engine::writer::{RETRY_PAUSE, log_failure};
use crate::error::{ErrorKind, Result};
use crate::store::{Signals, Store};
use crate::task::{Micros, TaskKey};

const TICKS_AT_ONCE: usize = 256;

/// Writes a [`Tick`](crate::task::Command::Tick). A tick also claims the task's webhooks for this server, so the part
/// that delivers webhooks is the one to write it.
#[tonic::async_trait]
pub trait Ticker: Send + Sync + 'static {
    async fn tick(&self, key: &TaskKey) -> Result<()>;
}

pub async fn run(store: Arc<dyn Store>, signals: Arc<Signals>, ticker: impl Ticker) {
    loop {
        signals.wait_for_alarm().await;
        let next = tick_due_tasks(&*store, &ticker).await;
        signals.set_alarm(next.unwrap_or_else(|error| {
            log_failure("act on a task's timer", &error);
            clock::now() + clock::micros(RETRY_PAUSE)
        }));
        // Nothing above waits on the memory store, so a long run of due tasks would keep this thread to itself.
        tokio::task::yield_now().await;
    }
}

/// Returns when to look again, which is at once if anything was due.
async fn tick_due_tasks(store: &dyn Store, ticker: &impl Ticker) -> Result<Micros> {
    let timers = store.timers(TICKS_AT_ONCE).await?;
    let now = clock::now();
    let due = timers.iter().take_while(|timer| timer.due_at <= now);
    for result in join_all(due.map(|timer| ticker.tick(&timer.key))).await {
        match result {
            Err(error) if error.kind == ErrorKind::TaskNotFound => {}
            result => result?,
        }
    }
    Ok(timers.first().map_or(Micros::MAX, |timer| timer.due_at))
}
