//! `SendMessage` and `SendStreamingMessage`.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;

use prost::Message as _;
use tokio::sync::oneshot;

use super::lifecycle_options::LifecycleOptions;
use crate::digest::sha256;
use crate::engine::parts::Engine;
use crate::engine::scope::Scope;
use crate::engine::stream::{Cursor, DisconnectGuard, TaskStream, Until, follow};
use crate::error::{Error, ErrorKind, Result};
use crate::pb::{Message, SendMessageRequest};
use crate::store::{Receipt, Write};
use crate::task::snapshot::View;
use crate::task::{
    ClientMessage, Command, Micros, Parent, Relative, RequestDetails, TaskId, TaskKey, check,
};
use crate::{clock, offload};

/// A request that has passed every check that needs no write.
struct CheckedSend {
    key: TaskKey,
    message: Box<ClientMessage>,
    receipt: Option<Receipt>,
    view: View,
    cancel_on_disconnect: bool,
}

impl Engine {
    pub async fn send_message(
        &self,
        scope: &Scope<'_>,
        request: Box<SendMessageRequest>,
    ) -> Result<Bytes> {
        let _waiting = self.has_replicas().then(|| self.senders.token());
        let returns_immediately = request
            .configuration
            .as_ref()
            .is_some_and(|config| config.return_immediately);
        let mut send = self.check_send(scope, request).await?;
        let view = send.view;
        let mut wait = Some(Until::ClientIsNeeded);
        if returns_immediately {
            wait = None;
            send.cancel_on_disconnect = false;
        }
        let (mut cursor, mut guard) = self.store_and_run(scope, send).await?;
        let response = cursor.response(view, wait).await;
        guard.disarm();
        response.map_err(Error::after_acceptance)
    }

    pub async fn send_streaming(
        &self,
        scope: &Scope<'_>,
        request: Box<SendMessageRequest>,
    ) -> Result<TaskStream> {
        scope.require_streaming()?;
        let waiting = self.has_replicas().then(|| self.senders.token());
        let permit = self.stream_permit(scope)?;
        let send = self.check_send(scope, request).await?;
        let view = send.view;
        let (cursor, guard) = self.store_and_run(scope, send).await?;
        let stream = follow(cursor, view, Until::TurnEnds, (permit, waiting), guard);
        stream.await.map_err(Error::after_acceptance)
    }

    async fn check_send(
        &self,
        scope: &Scope<'_>,
        request: Box<SendMessageRequest>,
    ) -> Result<CheckedSend> {
        let agent = &scope.agent.settings;
        let config = request.configuration.unwrap_or_default();
        let mut message = request
            .message
            .ok_or_else(|| Error::invalid("message", "is missing; say what to send"))?;
        check::client_message(&message)?;
        check::media_types(&message.parts, agent.input_modes())?;
        check::metadata(&request.metadata)
            .map_err(|problem| Error::invalid("metadata", problem))?;
        let view = check::view("configuration.historyLength", config.history_length)?;
        let mut options = LifecycleOptions::read(&request.metadata)?;
        // Two parents may use the same id, and each knows its own repeats.
        let receipt = (options.dedupe.then_some(Micros::MAX))
            .or(agent.dedupe)
            .filter(|_| scope.call.parent.is_none())
            .map(|window| {
                Receipt::new(&scope.owner, &message, clock::now().saturating_add(window))
            });
        if agent.answer_by_context
            && message.task_id.is_empty()
            && !message.context_id.is_empty()
            && !options.supersede
            && scope.call.parent.is_none()
            && let Some((task_id, asked_at)) = Box::pin(self.open_question(scope, &message)).await?
        {
            message.task_id = task_id;
            options.answers.get_or_insert(asked_at);
        }

        let webhook = config
            .task_push_notification_config
            .map(|config| (config, scope.call.webhook_body));
        let creates_task = message.task_id.is_empty();
        let key = if creates_task {
            scope.require_access()?;
            scope.owner.key(TaskId::now_v7())
        } else {
            scope.key("message.taskId", &message.task_id)?
        };
        let mut supersedes = Vec::new();
        if creates_task && options.supersede {
            // This is boxed, so that it does not add to the size of every send's future.
            supersedes = Box::pin(self.superseded_by(scope, &message)).await?;
        }
        let mut parent = None;
        if let Some(turn) = &scope.call.parent {
            turn.head.require_running(turn.lease)?;
            message
                .reference_task_ids
                .retain(|id| scope.key("", id).is_ok());
            if creates_task {
                Box::pin(self.check_context(scope, turn, &message.context_id)).await?;
                let child = Relative {
                    id: key.id.into_bytes().into(),
                    agent: agent.name.to_string(),
                    message_digest: sha256(&message.message_id)[..16].into(),
                    outlives: options.outlive_parent,
                };
                let (key, lease) = (turn.key.clone(), turn.lease);
                parent = Some(Box::new(Parent { key, lease, child }));
            }
        }

        // The state machine puts both ids back, as the task has them.
        message.task_id.clear();
        let mut context_id = std::mem::take(&mut message.context_id);
        let creates_context = creates_task && context_id.is_empty();
        if creates_context {
            // Ids that follow the clock land side by side in the stores' indexes.
            context_id = uuid::Uuid::now_v7().to_string();
        }
        let message = Box::new(ClientMessage {
            creates_task,
            creates_context,
            context_id,
            message: message.encode_to_vec().into(),
            details: RequestDetails {
                metadata: request.metadata,
                traceparent: scope.call.traceparent.clone(),
                tracestate: scope.call.tracestate.clone(),
                accepted_output_modes: config.accepted_output_modes,
                extensions: scope.call.extensions.clone(),
                scopes: if agent.may_call.is_empty() {
                    Vec::new()
                } else {
                    scope.call.scopes.clone()
                },
                calls_before: options.calls_before,
            },
            lease: None,
            // A child must be a task, for its parent's caller to find.
            may_reply: agent.may_reply && parent.is_none() && !scope.call.is_translated,
            timeout: [options.timeout, agent.task_timeout]
                .into_iter()
                .flatten()
                .min(),
            supersedes,
            is_serial: agent.serial_contexts,
            is_sticky: agent.serial_contexts && agent.kind.has_workers() && self.has_replicas(),
            has_folder: agent.context_dir.is_some(),
            retries: agent.retries,
            webhook,
            parent,
            answers: options.answers,
            refusal: None,
        });
        Ok(CheckedSend {
            key,
            message,
            receipt,
            view,
            cancel_on_disconnect: options.cancel_on_disconnect,
        })
    }

    /// Stores the message, and starts its turn in the same write if a slot is free.
    async fn store_and_run(
        &self,
        scope: &Scope<'_>,
        send: CheckedSend,
    ) -> Result<(Cursor, DisconnectGuard)> {
        let CheckedSend {
            key,
            mut message,
            receipt,
            cancel_on_disconnect,
            ..
        } = send;
        let is_new_context = message.creates_context;
        let admitted = self.scheduler.admit(scope.call.parent.is_some());
        let slot = match admitted {
            Some(_) => self.scheduler.free_slot(&scope.agent, &key.owner.caller),
            // A draining replica queues the message for the others.
            None if self.has_replicas() => None,
            None => return Err(shutting_down()),
        };
        let client = scope.call.client.clone();
        if cancel_on_disconnect && let Some(client) = &client {
            client.wants_disconnect.store(true, Relaxed);
        }
        message.lease = slot.as_ref().map(|slot| slot.lease);
        let mut charged = (scope.agent.settings.rate.as_ref()).filter(|_| message.creates_task);
        if let Some(Err(refusal)) = charged.map(|rate| self.rates.charge(&key.owner.caller, rate)) {
            (charged, message.refusal) = (None, Some(refusal.into()));
        }
        let write = Arc::new(Write {
            key,
            command: Command::Send(message),
            receipt,
        });

        // The call's future is dropped if its client leaves, and a task that was stored must still be
        // run. So once they have to wait, the write and the turn get a tokio task of their own.
        let (writer, runner) = (self.writer.clone(), self.runner.clone());
        let (agent, traceparent) = (scope.agent.clone(), scope.call.traceparent.clone());
        let ((answer, answered), recipient) = (oneshot::channel(), self.recipient(scope));
        let rest = offload::until_it_waits(async move {
            let _admitted = admitted;
            let mut turn = None;
            let result = writer.write(&write).await.map(|committed| {
                let is_repeat = committed.is_repeat;
                let key = write.key.owner.key(committed.task.id);
                tracing::info!(
                    task = %key.id,
                    agent = &*key.owner.agent,
                    caller = key.owner.named_caller(),
                    peer = client.as_ref().map(|client| &client.address),
                    traceparent,
                    "message accepted"
                );
                turn = slot.and_then(|slot| slot.into_turn(&key, &committed.task));
                let guard = if cancel_on_disconnect {
                    DisconnectGuard::new(writer.clone(), key)
                } else {
                    DisconnectGuard::default()
                };
                (Cursor::after(committed, recipient), guard, is_repeat)
            });
            // The message may be large, and the turn long.
            drop(write);
            // If the client has left, the guard is dropped here.
            let _ = answer.send(result);
            if let Some(mut turn) = turn {
                turn.is_new_context = is_new_context;
                if agent.settings.kind.may_block() {
                    tokio::task::yield_now().await;
                }
                runner.run(&agent, turn).await;
            }
        });
        rest.map(tokio::spawn);
        let lost = |_| ErrorKind::Internal.error("the server failed while it stored the message");
        let stored = answered.await.map_err(lost)?;
        if let Some(rate) = charged.filter(|_| !matches!(stored, Ok((.., false)))) {
            self.rates.refund(&scope.owner.caller, rate);
        }
        stored.map(|(cursor, guard, _)| (cursor, guard))
    }

    /// The tasks that `message` references and that are unfinished, in its context and the caller's own.
    async fn superseded_by(&self, scope: &Scope<'_>, message: &Message) -> Result<Vec<TaskId>> {
        let references = &message.reference_task_ids;
        if message.context_id.is_empty() && !references.is_empty() {
            return Err(Error::invalid(
                "message.contextId",
                "is missing; a2ad.supersede needs the older tasks' context",
            ));
        }
        if references.len() > check::LOADED_REFERENCES {
            let problem = format_args!(
                "may hold {} ids at most with a2ad.supersede",
                check::LOADED_REFERENCES
            );
            return Err(Error::invalid("message.referenceTaskIds", problem));
        }
        let mut unfinished = Vec::new();
        for key in references.iter().filter_map(|id| scope.key("", id).ok()) {
            let head = match self.store.head(&key).await {
                Err(error) if error.kind == ErrorKind::TaskNotFound => continue,
                result => result?.head,
            };
            if !head.is_finished() && head.context_id == message.context_id {
                unfinished.push(key.id);
            }
        }
        Ok(unfinished)
    }
}

fn shutting_down() -> Error {
    ErrorKind::Unavailable
        .error("the server is shutting down; send the message again, to its successor")
}
