//! One sleeper for everything that happens at a time: deadlines, leases, webhooks, refinements and retention.

use std::sync::Arc;

use futures_util::future::join_all;

use super::{Engine, RETRY_PAUSE};
use crate::clock;
use crate::error::{ErrorKind, Result};
use crate::task::{Command, Micros, Reason, SECOND, TaskId, TaskKey};

const TICKS_AT_ONCE: usize = 256;
/// Tasks that expire close together are purged together.
const PURGE_PAUSE: Micros = SECOND / 4;

fn retry_time() -> Micros {
    clock::now() + clock::micros(RETRY_PAUSE)
}

impl Engine {
    pub(super) async fn serve_timers(self: Arc<Self>) {
        let mut purge_at = 0;
        loop {
            self.signals.alarm().await;
            if self.fire(&mut purge_at).await.is_err() {
                self.signals.set_alarm(retry_time());
            }
            // The memory store never waits, and much may be due.
            tokio::task::yield_now().await;
        }
    }

    async fn fire(self: &Arc<Self>, purge_at: &mut Micros) -> Result<()> {
        let timers = self.store.timers(TICKS_AT_ONCE).await?;
        let now = clock::now();
        let due = timers.iter().take_while(|(time, _)| *time <= now);
        let results = join_all(due.map(|(_, key)| self.tick(key))).await;
        let has_failed = results.iter().any(|result| {
            result
                .as_ref()
                .is_err_and(|error| error.kind != ErrorKind::TaskNotFound)
        });
        // If the first was due, this looks again at once. A task that fails must not stop the purge below.
        let next = if has_failed {
            Some(retry_time())
        } else {
            timers.first().map(|(time, _)| *time)
        };
        next.into_iter()
            .for_each(|time| self.signals.set_alarm(time));

        if *purge_at <= now {
            let retain = self.policy.retain.max(self.store.min_retention());
            let oldest = self.store.purge(now.saturating_sub(retain)).await?;
            let expiry = oldest.unwrap_or(now).saturating_add(retain);
            *purge_at = if expiry < now {
                now
            } else {
                expiry.max(now + PURGE_PAUSE)
            };
        }
        self.signals.set_alarm(*purge_at);
        Ok(())
    }

    async fn tick(self: &Arc<Self>, key: &TaskKey) -> Result<()> {
        let courier = self.free_courier(key);
        let written = self
            .command(
                key,
                Command::Tick {
                    courier: courier.as_ref().map(|courier| courier.id),
                },
            )
            .await?;
        if let Some(courier) = courier {
            self.dispatch(courier, key, &written);
        }
        match written.head.supersedes {
            Some(older) => self.supersede(key, &older.ids).await,
            None => Ok(()),
        }
    }

    /// Stops the older tasks, and lets the new one start if they have all ended.
    async fn supersede(&self, key: &TaskKey, older: &[String]) -> Result<()> {
        let mut all_ended = true;
        for id in older.iter().filter_map(|id| TaskId::try_parse(id).ok()) {
            match self
                .command(
                    &TaskKey {
                        owner: key.owner.clone(),
                        id,
                    },
                    Command::Stop(Reason::Superseded),
                )
                .await
            {
                Ok(written) => all_ended &= written.head.is_finished(),
                Err(error) if error.kind == ErrorKind::TaskNotFound => {}
                Err(error) => return Err(error),
            }
        }
        if all_ended {
            self.command(key, Command::Unblock).await?;
        }
        Ok(())
    }
}
