//! The transitions of a task's webhooks: who delivers, how far, and when to try again.

use super::transition::Transition;
use super::{Delivery, Micros, NewWebhook, SECOND, Webhook};
use crate::error::{Error, Result};
use crate::pb::TaskPushNotificationConfig;

const MAX_WEBHOOKS: usize = 10;
/// How long a server holds a webhook that it delivers to. This is longer than one POST may take.
const LEASE: Micros = 15 * SECOND;
/// The lease for a delivery that must queue behind others. It is long, because each renewal costs a write.
const WAITING_LEASE: Micros = 300 * SECOND;
const FIRST_PAUSE: Micros = SECOND / 4;
const LONGEST_PAUSE: Micros = 60 * SECOND;
const MAX_TRIES: u32 = 12;

impl Webhook {
    /// Whether one more failure gives up on the events that are waiting.
    pub fn is_on_last_try(&self) -> bool {
        self.failures + 1 >= MAX_TRIES
    }

    fn release(&mut self, not_before: Micros) {
        self.lease = None;
        self.not_before = not_before;
    }
}

impl Transition {
    /// Adds a webhook. If the task has one with the same id, that gets the new config and keeps its place in the log.
    pub fn add_webhook(&mut self, new: &NewWebhook) -> Result<()> {
        let config = TaskPushNotificationConfig {
            task_id: self.id.to_string(),
            ..new.config.clone()
        };
        let cursor = self.position();
        let webhooks = &mut self.head.webhooks;
        if let Some(known) = webhooks
            .iter_mut()
            .find(|known| known.config.id == config.id)
        {
            known.config = config;
            known.body = new.body;
            known.failures = 0;
            if known.lease.is_none() {
                known.not_before = 0;
            }
        } else if webhooks.len() < MAX_WEBHOOKS {
            webhooks.push(Webhook {
                config,
                body: new.body,
                cursor,
                lease: None,
                not_before: 0,
                failures: 0,
            });
        } else {
            let problem =
                format!("names a task that already has {MAX_WEBHOOKS} webhooks; delete one first");
            return Err(Error::invalid("taskId", problem).about_task(self.id, self.head.state()));
        }
        Ok(())
    }

    /// Gives `lease` the webhooks that are due.
    pub fn claim_webhooks(&mut self, lease: u64, must_wait: bool) {
        let end = self.head.announced_len() + self.segment.len() as u64;
        for webhook in &mut self.head.webhooks {
            if webhook.cursor < end && webhook.not_before <= self.now {
                webhook.lease = Some(lease);
                webhook.not_before = self.now + if must_wait { WAITING_LEASE } else { LEASE };
            }
        }
    }

    pub fn release_webhooks(&mut self) {
        for webhook in &mut self.head.webhooks {
            if webhook.lease.is_some() {
                webhook.release(0);
            }
        }
    }

    /// The lease is kept for as long as deliveries succeed and more events are waiting.
    pub fn record_delivery(&mut self, lease: u64, webhook_id: &str, result: Delivery) {
        let end = self.position();
        let mut webhooks = self.head.webhooks.iter_mut();
        let Some(webhook) =
            webhooks.find(|one| one.config.id == webhook_id && one.lease == Some(lease))
        else {
            return;
        };
        match result {
            Delivery::Reached(cursor) => webhook.cursor = cursor,
            Delivery::UnderWay => return webhook.not_before = self.now + LEASE,
            // The waiting events are given up. Later ones get new tries, because the receiver may be back by then.
            Delivery::Failed if webhook.is_on_last_try() => webhook.cursor = end,
            Delivery::Failed => {
                let pause = (FIRST_PAUSE << webhook.failures).min(LONGEST_PAUSE);
                webhook.failures += 1;
                webhook.release(self.now + pause);
                return;
            }
        }
        webhook.failures = 0;
        if webhook.cursor < end {
            webhook.not_before = self.now + LEASE;
        } else {
            webhook.release(0);
        }
    }
}
