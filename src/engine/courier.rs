//! Delivers webhooks. A courier lives only while a task's webhooks have events to get; the task's head keeps
//! their cursors and pauses, so any replica can carry on.

use std::sync::Arc;

use futures_util::future::join_all;

use super::Engine;
use crate::error::Result;
use crate::quota::QuotaPermit;
use crate::store::{Committed, Log};
use crate::task::log::{UpdateEncoder, split_event};
use crate::task::{Command, Delivery, TaskKey, Webhook};

/// How many tasks may have deliveries under way at once.
pub const MAX_COURIERS: usize = 1024;

pub struct Courier {
    pub id: u64,
    _ticket: QuotaPermit,
}

impl Engine {
    pub(super) fn free_courier(&self, key: &TaskKey) -> Option<Courier> {
        let ticket = self.couriers.take(&key.owner.caller, 1)?;
        Some(Courier {
            id: crate::store::random_id(),
            _ticket: ticket,
        })
    }

    /// Starts on the webhooks that `courier` has just claimed.
    pub(super) fn dispatch(self: &Arc<Self>, courier: Courier, key: &TaskKey, written: &Committed) {
        let hooks: Vec<_> = written
            .head
            .webhooks
            .iter()
            .filter(|hook| hook.courier == Some(courier.id))
            .cloned()
            .collect();
        if hooks.is_empty() {
            return;
        }
        let (engine, key, log, context_id) = (
            self.clone(),
            key.clone(),
            written.log.clone(),
            written.head.context_id.clone(),
        );
        tokio::spawn(async move {
            let envelope = || UpdateEncoder::new(key.id, &context_id);
            // After a failure of the store, the lease runs out and another courier starts at the cursor.
            join_all(
                hooks
                    .into_iter()
                    .map(|hook| engine.deliver(courier.id, &key, &*log, envelope(), hook)),
            )
            .await;
            drop(courier);
        });
    }

    async fn deliver(
        &self,
        courier: u64,
        key: &TaskKey,
        log: &dyn Log,
        mut envelope: UpdateEncoder,
        mut hook: Webhook,
    ) -> Result<()> {
        loop {
            let segment = log.read(hook.cursor).await?;
            let (end, mut rest) = (hook.cursor + segment.len() as u64, &segment[..]);
            while !rest.is_empty() {
                let update = std::iter::from_fn(|| split_event(&mut rest))
                    .find_map(|event| envelope.wrap(event));
                let arrived = match update {
                    Some(update) => self.post(key, &hook, &update).await,
                    None => {
                        rest = &[];
                        true
                    }
                };
                let result = if arrived {
                    Delivery::Reached(end - rest.len() as u64)
                } else {
                    Delivery::Failed
                };
                let hook_id = hook.config.id.clone();
                let hooks = self
                    .command(
                        key,
                        Command::Delivery {
                            courier,
                            hook_id,
                            result,
                        },
                    )
                    .await?
                    .head
                    .webhooks;
                // It may have been deleted or replaced meanwhile.
                match hooks
                    .into_iter()
                    .find(|next| next.config.id == hook.config.id && next.courier == Some(courier))
                {
                    Some(next) => hook = next,
                    None => return Ok(()),
                }
            }
        }
    }

    async fn post(&self, key: &TaskKey, hook: &Webhook, update: &[u8]) -> bool {
        let posted = self.pusher.post(&hook.config, update).await;
        let (task, webhook) = (key.id, &hook.config.id);
        let result = match &posted {
            Ok(()) => "delivered",
            Err(cause) if hook.is_on_last_try() => {
                tracing::error!(%task, webhook, cause, "gave up on the events that a webhook has not got yet");
                "given_up"
            }
            Err(cause) => {
                tracing::warn!(%task, webhook, cause, "a webhook failed, and will be tried again");
                "failed"
            }
        };
        self.metrics
            .webhook_posts
            .get_or_create(&[("result", result)])
            .inc();
        posted.is_ok()
    }
}
