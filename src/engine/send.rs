//! `SendMessage` and `SendStreamingMessage`.

use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use bytes::Bytes;
use prost::Message as _;
use tokio::sync::oneshot;

use super::follower::{Cursor, Events, Follower, Until};
use super::scope::Scope;
use super::{Call, Engine, shutdown};
use crate::clock;
use crate::error::{Error, ErrorKind, Result};
use crate::pb::{Message, SendMessageRequest, Struct, value};
use crate::store::{Digest, Receipt, Write};
use crate::task::snapshot::View;
use crate::task::{Command, Input, Micros, Reason, Send, TaskId, TaskKey, check};

impl Engine {
    pub async fn send_message(
        self: &Arc<Self>,
        call: &Call,
        request: SendMessageRequest,
    ) -> Result<Bytes> {
        let scope = self.scope(call, &request.tenant)?;
        let waits = !request
            .configuration
            .as_ref()
            .is_some_and(|config| config.return_immediately);
        let (mut cursor, view, guard) = self.accept(call, scope, request, waits).await?;
        let response = cursor
            .response(view, waits.then_some(Until::ClientIsNeeded))
            .await;
        guard.into_iter().for_each(DisconnectGuard::disarm);
        response
    }

    pub async fn send_streaming(
        self: &Arc<Self>,
        call: &Call,
        request: SendMessageRequest,
    ) -> Result<Events> {
        let scope = self.scope(call, &request.tenant)?;
        scope.require_streaming()?;
        let ticket = self.stream_ticket(call)?;
        let (cursor, view, guard) = self.accept(call, scope, request, true).await?;
        Follower::start(cursor, view, Until::TurnEnds, ticket, guard).await
    }

    async fn accept(
        self: &Arc<Self>,
        call: &Call,
        scope: Scope<'_>,
        request: SendMessageRequest,
        stays_connected: bool,
    ) -> Result<(Cursor, View, Option<DisconnectGuard>)> {
        let config = request.configuration.unwrap_or_default();
        let mut message = request
            .message
            .ok_or_else(|| Error::invalid("message", "is missing; say what to send"))?;
        check::client_message(&message)?;
        check::media_types(&message.parts, &scope.hosted.card.default_input_modes)?;
        check::metadata(&request.metadata)
            .map_err(|problem| Error::invalid("metadata", problem))?;
        let view = check::view("configuration.historyLength", config.history_length)?;
        let wishes = LifecycleOptions::read(&request.metadata)?;
        let hook = match config.task_push_notification_config {
            Some(hook) => Some(
                Box::pin(self.checked_hook(
                    &scope,
                    hook,
                    "configuration.taskPushNotificationConfig.",
                ))
                .await?,
            ),
            None => None,
        };

        let receipt = scope
            .hosted
            .dedupe
            .map(|window| receipt(&scope, &message, window));
        let (task_id, mut context_id) = (
            std::mem::take(&mut message.task_id),
            std::mem::take(&mut message.context_id),
        );
        let creates = task_id.is_empty();
        let key = match creates {
            true => TaskKey {
                owner: scope.owner.clone(),
                id: TaskId::now_v7(),
            },
            false => scope.key("message.taskId", &task_id)?,
        };
        let mut supersedes = Vec::new();
        if creates && wishes.supersede {
            supersedes =
                Box::pin(self.superseded(&scope, &message.reference_task_ids, &context_id)).await?;
        }
        if creates && context_id.is_empty() {
            context_id = TaskId::new_v4().to_string();
        }

        // Counted as a turn before this check, so that a drain either refuses it or waits for it.
        let counted = self.turns.token();
        if self.is_draining() {
            return Err(shutdown::refusal());
        }
        let slot = self.free_slot(scope.hosted);
        let send = Send {
            creates,
            context_id,
            message: message.encode_to_vec().into(),
            input: Input {
                metadata: request.metadata,
                traceparent: call.traceparent.clone(),
            },
            lease: slot.as_ref().map(|slot| slot.lease),
            may_reply: scope.hosted.may_reply,
            timeout: wishes
                .timeout
                .into_iter()
                .chain(scope.hosted.task_timeout)
                .min(),
            supersedes,
            hook,
        };
        drop(message);
        let write = Arc::new(Write {
            key,
            command: Command::Send(Box::new(send)),
            receipt,
        });

        // The call's future is dropped if its client leaves, and a task that was stored must still be run.
        let (engine, hosted, (answer, answered)) =
            (self.clone(), scope.hosted.clone(), oneshot::channel());
        let traceparent = call.traceparent.clone();
        tokio::spawn(async move {
            let _counted = counted;
            let written = match engine.write(&write).await {
                Ok(written) => written,
                Err(error) => return drop(answer.send(Err(error))),
            };
            let key = TaskKey {
                owner: write.key.owner.clone(),
                id: written.id,
            };
            drop(write);
            match traceparent {
                Some(traceparent) => {
                    tracing::info!(task = %key.id, traceparent, "message accepted")
                }
                None => tracing::debug!(task = %key.id, "message accepted"),
            }
            let turn = slot.and_then(|slot| slot.into_turn(&key, &written));
            let guard = (wishes.cancel_on_disconnect && stays_connected)
                .then(|| DisconnectGuard(Some((engine.clone(), key))));
            drop(answer.send(Ok((Cursor::new(written), view, guard))));
            if let Some(turn) = turn {
                engine.run_turn(&hosted, turn).await;
            }
        });
        answered.await.unwrap_or_else(|_| Err(shutdown::refusal()))
    }

    /// The referenced tasks that are unfinished, in `context_id` and the caller's own.
    async fn superseded(
        &self,
        scope: &Scope<'_>,
        references: &[String],
        context_id: &str,
    ) -> Result<Vec<String>> {
        if context_id.is_empty() && !references.is_empty() {
            return Err(Error::invalid(
                "message.contextId",
                "is missing; a2ad.supersede needs the older tasks' context",
            ));
        }
        let mut unfinished = Vec::new();
        for key in references.iter().filter_map(|id| scope.key("", id).ok()) {
            match self.command(&key, Command::Look).await {
                Ok(older) if !older.head.is_finished() && older.head.context_id == context_id => {
                    unfinished.push(key.id.to_string());
                }
                Err(error) if error.kind != ErrorKind::TaskNotFound => return Err(error),
                _ => {}
            }
        }
        Ok(unfinished)
    }
}

fn receipt(scope: &Scope<'_>, message: &Message, window: Micros) -> Receipt {
    let sha256 = |bytes: &[u8]| {
        Digest::try_from(digest(&SHA256, bytes).as_ref()).expect("SHA-256 has 32 bytes")
    };
    // Neither name can hold a control character.
    let key = format!(
        "{}\n{}\n{}",
        scope.owner.agent, scope.owner.caller, message.message_id
    );
    let until = clock::now().saturating_add(window);
    Receipt {
        key: sha256(key.as_bytes()),
        fingerprint: sha256(&message.encode_to_vec()),
        until,
    }
}

/// The lifecycle extension: what a client can ask for in the request's metadata.
#[derive(Default)]
struct LifecycleOptions {
    timeout: Option<Micros>,
    cancel_on_disconnect: bool,
    supersede: bool,
}

impl LifecycleOptions {
    fn read(metadata: &Option<Struct>) -> Result<Self> {
        let mut wishes = Self::default();
        for (key, value) in metadata.iter().flat_map(|metadata| &metadata.fields) {
            let invalid = |problem| Error::invalid(format!("metadata.{key}"), problem);
            match (key.as_str(), &value.kind) {
                (_, Some(value::Kind::NullValue(_))) => {}
                ("a2ad.timeout", Some(value::Kind::StringValue(text)))
                    if let Ok(time) = humantime::parse_duration(text) =>
                {
                    wishes.timeout = Some(clock::micros(time));
                }
                ("a2ad.timeout", _) => {
                    return Err(invalid("must be a string with a unit, such as \"30s\""));
                }
                ("a2ad.cancelOnDisconnect", Some(value::Kind::BoolValue(on))) => {
                    wishes.cancel_on_disconnect = *on
                }
                ("a2ad.supersede", Some(value::Kind::BoolValue(on))) => wishes.supersede = *on,
                ("a2ad.cancelOnDisconnect" | "a2ad.supersede", _) => {
                    return Err(invalid("must be true or false"));
                }
                _ => {}
            }
        }
        Ok(wishes)
    }
}

/// Cancels a task when it is dropped, unless it was disarmed.
pub struct DisconnectGuard(Option<(Arc<Engine>, TaskKey)>);

impl DisconnectGuard {
    pub fn disarm(mut self) {
        self.0 = None;
    }
}

impl Drop for DisconnectGuard {
    fn drop(&mut self) {
        if let (Some((engine, key)), Ok(runtime)) =
            (self.0.take(), tokio::runtime::Handle::try_current())
        {
            runtime.spawn(async move {
                let write = Write::new(key, Command::Stop(Reason::Client));
                super::turn::persist(|| engine.write(&write), || ())
                    .await
                    .ok();
            });
        }
    }
}
