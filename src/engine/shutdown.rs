//! The orderly end of the engine.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::Engine;
use crate::clock;
use crate::error::{Error, ErrorKind};
use crate::task::{Command, Reason};

/// After the longest grace: for agents to clean up, and for their endings to be stored.
const LAST_WRITES: Duration = Duration::from_millis(1100);
const LAST_WEBHOOKS: Duration = Duration::from_secs(1);

pub fn refusal() -> Error {
    ErrorKind::Unavailable
        .error("the server is shutting down; send the message again, to its successor")
}

impl Engine {
    pub fn is_draining(&self) -> bool {
        self.draining.load(SeqCst)
    }

    pub fn refuse_new_work(&self) {
        self.draining.store(true, SeqCst);
    }

    /// Lets running turns have the drain time, then stops them. When this returns, every stream can end.
    pub async fn shut_down(&self) {
        self.refuse_new_work();
        self.turns.close();
        let _ = timeout(self.policy.drain, self.turns.wait()).await;

        let grace = self
            .agents
            .iter()
            .map(|hosted| hosted.cancel_grace)
            .max()
            .unwrap_or_default();
        let give_up = *self.stop_by.get_or_init(|| Instant::now() + grace) + LAST_WRITES;
        self.signals.wake_turns();
        if timeout_at(give_up, self.turns.wait()).await.is_err() {
            tracing::error!(
                turns = self.turns.len(),
                "could not store the endings of some turns"
            );
        }
        for key in self.store.volatile_tasks() {
            let _ = self.command(&key, Command::Stop(Reason::Shutdown)).await;
        }
        let _ = timeout_at(
            give_up.min(Instant::now() + LAST_WEBHOOKS),
            self.webhooks_delivered(),
        )
        .await;
        self.store.close();
    }

    async fn webhooks_delivered(&self) {
        let is_due = |timers: Vec<(i64, _)>| {
            timers
                .first()
                .is_some_and(|(time, _)| *time <= clock::now())
        };
        while self.store.timers(1).await.is_ok_and(is_due) || self.couriers.taken() > 0 {
            sleep(Duration::from_millis(5)).await;
        }
    }
}
