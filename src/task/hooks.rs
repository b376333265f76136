//! The transitions of a task's webhooks: who delivers, how far, and when to try again.

use super::transition::Step;
use super::{Micros, SECOND, Webhook};
use crate::error::{Error, Result};
use crate::pb::TaskPushNotificationConfig;

const MAX_HOOKS: usize = 10;
/// Longer than one delivery may take.
const COURIER_LEASE: Micros = 15 * SECOND;
const FIRST_PAUSE: Micros = SECOND / 4;
const LONGEST_PAUSE: Micros = 60 * SECOND;
const MAX_TRIES: u32 = 12;

#[derive(Clone, Copy, Debug)]
pub enum Delivery {
    /// Everything before this position has arrived.
    Reached(u64),
    Failed,
}

impl Webhook {
    /// Whether one more failure gives up on the events that are waiting.
    pub fn is_on_last_try(&self) -> bool {
        self.failures + 1 >= MAX_TRIES
    }
}

impl Step {
    /// A config with a known id replaces that one, and keeps its place in the log.
    pub fn add_hook(&mut self, config: &TaskPushNotificationConfig) -> Result<()> {
        let config = TaskPushNotificationConfig {
            task_id: self.id.to_string(),
            ..config.clone()
        };
        let mut hook = Webhook {
            config,
            cursor: self.position(),
            ..Webhook::default()
        };
        let hooks = &mut self.head.webhooks;
        match hooks
            .iter()
            .position(|known| known.config.id == hook.config.id)
        {
            Some(index) => {
                hook.cursor = hooks[index].cursor;
                hook.courier = hooks[index].courier;
                hook.free_at = hook.courier.map_or(0, |_| hooks[index].free_at);
                hooks[index] = hook;
            }
            None if hooks.len() < MAX_HOOKS => hooks.push(hook),
            None => {
                let problem = format_args!(
                    "names a task that already has {MAX_HOOKS} webhooks; delete one first"
                );
                return Err(
                    Error::invalid("taskId", problem).about_task(self.id, self.head.state())
                );
            }
        }
        Ok(())
    }

    /// With no courier free, the webhooks that are due wait a little.
    pub fn claim_hooks(&mut self, courier: Option<u64>) {
        let end = if self.head.hidden { 0 } else { self.position() };
        for hook in self
            .head
            .webhooks
            .iter_mut()
            .filter(|hook| hook.cursor < end && hook.free_at <= self.now)
        {
            hook.courier = courier;
            hook.free_at = self.now
                + if courier.is_some() {
                    COURIER_LEASE
                } else {
                    SECOND
                };
        }
    }

    pub fn release_hooks(&mut self) {
        for hook in self
            .head
            .webhooks
            .iter_mut()
            .filter(|hook| hook.courier.is_some())
        {
            (hook.courier, hook.free_at) = (None, 0);
        }
    }

    pub fn record_delivery(&mut self, courier: u64, hook_id: &str, result: Delivery) {
        let end = self.position();
        let is_held =
            |hook: &&mut Webhook| hook.config.id == hook_id && hook.courier == Some(courier);
        let Some(hook) = self.head.webhooks.iter_mut().find(is_held) else {
            return;
        };
        let cursor = match result {
            Delivery::Reached(cursor) => cursor,
            // Later events get their own tries: the receiver may be back by then.
            Delivery::Failed if hook.is_on_last_try() => end,
            Delivery::Failed => {
                hook.courier = None;
                hook.free_at = self.now + (FIRST_PAUSE << hook.failures).min(LONGEST_PAUSE);
                hook.failures += 1;
                return;
            }
        };
        (hook.cursor, hook.failures) = (cursor, 0);
        (hook.courier, hook.free_at) = if cursor < end {
            (Some(courier), self.now + COURIER_LEASE)
        } else {
            (None, 0)
        };
    }
}
