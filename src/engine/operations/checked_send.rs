//! A send request on its way to the store: first checked, and then turned into the message of a command.

use prost::Message as _;

use super::lifecycle_options::LifecycleOptions;
use crate::agent::AgentSettings;
use crate::clock;
use crate::engine::scope::Scope;
use crate::engine::stream::Until;
use crate::error::{Error, Result};
use crate::media_types;
use crate::pb::{Message, SendMessageRequest};
use crate::store::Receipt;
use crate::task::snapshot::View;
use crate::task::{ClientMessage, Micros, NewWebhook, RequestDetails, check};

/// A request that has passed the checks which need no store. The steps in `api/send.rs` may still change the public fields.
pub struct CheckedSend {
    pub message: Message,
    pub options: LifecycleOptions,
    /// Set if a repeat of the message must get the same task.
    pub receipt: Option<Receipt>,
    /// A running turn has sent the message, and so it is taken in a drain too.
    pub is_awaited: bool,
    /// What is known so far of the message that will be stored.
    pub stored: Box<ClientMessage>,
    pub(super) view: View,
    /// How far the call follows the task. `None` if it returns at once.
    pub wait: Option<Until>,
}

impl CheckedSend {
    pub fn new(
        scope: &Scope<'_>,
        request: SendMessageRequest,
        is_stream: bool,
    ) -> Result<Box<Self>> {
        let (agent, call) = (&scope.agent.settings, scope.call);
        let config = request.configuration.unwrap_or_default();
        let missing = || Error::invalid("message", "is missing; say what to send");
        let message = request.message.ok_or_else(missing)?;
        check::client_message(&message)?;
        media_types::check(&message.parts, agent.input_modes())?;
        check::metadata(&request.metadata)
            .map_err(|problem| Error::invalid("metadata", problem))?;
        let view = check::view("configuration.historyLength", config.history_length)?;
        let options = LifecycleOptions::read(&request.metadata)?;

        let wait = if is_stream {
            Some(Until::TurnEnds)
        } else {
            (!config.return_immediately).then_some(Until::ClientIsNeeded)
        };
        let details = RequestDetails {
            metadata: request.metadata,
            traceparent: call.traceparent.clone(),
            tracestate: call.tracestate.clone(),
            accepted_output_modes: config.accepted_output_modes,
            extensions: call.extensions.clone(),
            calls_before: options.calls_before,
            ..RequestDetails::default()
        };
        let webhook = config.task_push_notification_config;
        Ok(Box::new(Self {
            receipt: receipt(scope, &message, &options),
            is_awaited: false,
            stored: Box::new(ClientMessage {
                details,
                webhook: webhook.map(|config| NewWebhook {
                    config,
                    body: call.webhook_body,
                }),
                may_reply: agent.may_reply,
                ..ClientMessage::default()
            }),
            message,
            options,
            view,
            wait,
        }))
    }

    pub fn creates_task(&self) -> bool {
        self.message.task_id.is_empty()
    }

    /// Encodes the message, and adds the agent's settings that the state machine needs for it.
    pub(super) fn into_stored(
        mut self: Box<Self>,
        agent: &AgentSettings,
        has_replicas: bool,
    ) -> Box<ClientMessage> {
        let creates_task = self.creates_task();
        let mut stored = self.stored;
        stored.creates_task = creates_task;
        // The message is stored without its two ids. The state machine adds them, as the task has them.
        self.message.task_id.clear();
        stored.context_id = std::mem::take(&mut self.message.context_id);
        stored.message = self.message.encode_to_vec().into();
        stored.creates_context = creates_task && stored.context_id.is_empty();
        if stored.creates_context {
            // A UUID of version 7 starts with the time, so new contexts lie side by side in the stores' indexes.
            stored.context_id = uuid::Uuid::now_v7().to_string();
        }
        let timeouts = [self.options.timeout, agent.task_timeout];
        stored.timeout = timeouts.into_iter().flatten().min();
        stored.answers = self.options.answers;
        stored.retries = agent.retries;
        stored.has_folder = agent.context_dir.is_some();
        stored.is_serial = agent.serial_contexts;
        stored.is_sticky = agent.serial_contexts && agent.kind.has_workers() && has_replicas;
        stored
    }
}

/// With `a2ad.dedupe` a receipt holds for as long as its task is kept, and with `--dedupe` for that option's time.
fn receipt(scope: &Scope<'_>, message: &Message, options: &LifecycleOptions) -> Option<Receipt> {
    let for_good = options.dedupe.then_some(Micros::MAX);
    let window = for_good.or(scope.agent.settings.dedupe)?;
    let until = clock::now().saturating_add(window);
    // An approver's ids are apart from those of the task's owner.
    let mut sender = scope.owner.clone();
    sender.caller = scope.call.caller.clone();
    Some(Receipt::new(&sender, message, until))
}
