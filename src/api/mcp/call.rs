//! One tool call: it sends or finds a task, and follows that until there is something to tell the model.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use prost::Message as _;
use serde_json::{Value, json};
use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, sleep_until, timeout};

use super::question::{self, Question};
use super::request::Request;
use super::result::{self, Standing};
use super::tools::Arguments;
use crate::api::dispatch::{Answer, Authenticated, Binding, Dispatcher};
use crate::api::reply::{self, Response};
use crate::budget::Permit;
use crate::engine::{Events, Method, Operation, RegisteredAgent};
use crate::error::{ErrorKind, Result};
use crate::json::{self, LineReader};
use crate::pb::{
    CancelTaskRequest, GetTaskRequest, Message, SubscribeToTaskRequest, TaskState, TaskStatus,
};
use crate::store::Signals;
use crate::task::UpdateKind;
use crate::wire::{self, tag};

/// Clients give up after five minutes.
const LONGEST_CALL: Duration = Duration::from_secs(240);
const PROGRESS_PAUSE: Duration = Duration::from_secs(5);
/// A result that comes this soon is plain JSON. Otherwise the headers of a stream go out.
const QUICK_CALL: Duration = Duration::from_millis(20);
/// Progress beyond this is dropped for a client that does not read.
const MAX_UNREAD: usize = 8;
/// What the question is called among a new revision's `inputRequests`.
const INPUT_KEY: &str = "question";

pub struct ToolCall {
    dispatcher: Arc<Dispatcher>,
    caller: Authenticated,
    agent: Arc<RegisteredAgent>,
    request: Request,
    /// Empty until it is known.
    task_id: String,
    /// The question that has been put to the user.
    asked: Option<Question>,
    /// The agent's latest.
    note: String,
    notes_sent: u64,
}

/// What goes to the client. Null only keeps the connection alive.
type Outbox = mpsc::Sender<Value>;

/// Hears a [`Wakeup::Call`](crate::store::Wakeup::Call) for as long as it lives.
struct Listening(Arc<Signals>, u64, Arc<Notify>);

impl Drop for Listening {
    fn drop(&mut self) {
        let mut calls = self.0.calls.lock();
        if calls
            .get(&self.1)
            .is_some_and(|other| Arc::ptr_eq(other, &self.2))
        {
            calls.remove(&self.1);
        }
    }
}

async fn heard(listening: &Option<Listening>) {
    match listening {
        Some(listening) => listening.2.notified().await,
        None => pending().await,
    }
}

impl ToolCall {
    pub fn new(
        dispatcher: Arc<Dispatcher>,
        caller: Authenticated,
        agent: Arc<RegisteredAgent>,
        request: Request,
    ) -> Self {
        Self {
            dispatcher,
            caller,
            agent,
            request,
            task_id: String::new(),
            asked: None,
            note: String::new(),
            notes_sent: 0,
        }
    }

    /// A call that waits gets a tokio task of its own, because it must outlive its connection to cancel or to hear a cancel.
    pub async fn respond(self, body: Permit) -> Response {
        if self.request.is_new
            && let Some(client) = &self.caller.call.client
        {
            client
                .wants_disconnect
                .store(true, std::sync::atomic::Ordering::Relaxed);
        }
        let (outbox, mut messages) = mpsc::channel(MAX_UNREAD);
        crate::offload::until_it_waits(self.run(outbox, body)).map(tokio::spawn);
        let first = timeout(QUICK_CALL, messages.recv()).await.ok().flatten();
        if let Some(response) = first.as_ref().filter(|first| first.get("result").is_some()) {
            return super::json_response(response);
        }
        let rest = stream::poll_fn(move |context| messages.poll_recv(context));
        reply::events_response(stream::iter([first.unwrap_or_default()]).chain(rest).map(
            |message| {
                Ok(match message {
                    Value::Null => Bytes::from_static(b": keep-alive\n\n"),
                    message => {
                        let event = [b"data: ", &json::to_vec(&message)[..], b"\n\n"].concat();
                        json::escape_line_breaks(event, LineReader::AnyCharset).into()
                    }
                })
            },
        ))
    }

    async fn run(mut self, outbox: Outbox, body: Permit) {
        let cancel = (!self.request.is_new).then(|| self.listen_for(&self.request.id));
        let opened = self.open().await;
        drop(body);
        let code = opened
            .as_ref()
            .map_or_else(|error| error.kind.codes().grpc, |_| tonic::Code::Ok);
        self.dispatcher
            .count(Binding::Mcp, Some(Method::SendMessage), code);
        let outcome = match opened {
            Ok(events) => self.follow(events, &outbox, cancel).await,
            Err(error) => Err(error),
        };
        if let Some(result) =
            outcome.unwrap_or_else(|error| Some(result::of_error(&error, &self.task_id)))
        {
            let _ = outbox
                .send_timeout(self.request.response(result), LONGEST_CALL)
                .await;
        }
    }

    /// Sends what there is to send, and gives the task's stream unless the task has ended.
    async fn open(&mut self) -> Result<Option<Events>> {
        if let Some(state) = self.request.params["requestState"].as_str() {
            let question = Question::from_id(state)
                .filter(|question| question.agent == *self.agent.settings.name);
            let question = question.ok_or_else(|| {
                ErrorKind::InvalidParams.error("the requestState is not one of this tool's")
            })?;
            let reply = &self.request.params["inputResponses"][INPUT_KEY];
            match question.answer(&self.dispatcher, &self.caller, reply).await {
                // The question has closed, and the result tells what came of it.
                Err(error) if error.kind == ErrorKind::UnsupportedOperation => {}
                answered => answered?,
            }
            self.task_id.clone_from(&question.task_id);
            self.asked = (!reply.is_null()).then_some(question);
            return self.subscribe().await;
        }
        let arguments = Arguments::read(self.request.params["arguments"].take())?;
        let task_id = arguments.task_id.unwrap_or_default();
        let Some(text) = arguments.message else {
            self.task_id = task_id;
            return self.subscribe().await;
        };
        let message = Message {
            task_id,
            context_id: arguments.context_id.unwrap_or_default(),
            ..text.into()
        };
        let send = question::send_request(&self.agent.settings.name, message);
        self.stream(Operation::SendStreamingMessage(send.into()))
            .await
    }

    /// Gives the call's result, or `None` if the client has canceled it.
    async fn follow(
        &mut self,
        mut events: Option<Events>,
        outbox: &Outbox,
        cancel: Option<Listening>,
    ) -> Result<Option<Value>> {
        let (give_up, mut next_progress) = (
            Instant::now() + LONGEST_CALL,
            Instant::now() + PROGRESS_PAUSE,
        );
        let mut reply = None;
        let mut is_first = true;
        while let Some(stream) = &mut events {
            // The first update names the task, and without that nothing can be canceled.
            let update = tokio::select! {
                biased;
                () = heard(&cancel), if !is_first => return self.cancel().await,
                () = outbox.closed(), if !is_first && self.request.is_new => return self.cancel().await,
                () = sleep_until(give_up), if !is_first => break,
                () = sleep_until(next_progress) => {
                    next_progress = Instant::now() + PROGRESS_PAUSE;
                    self.send_progress(outbox);
                    continue;
                }
                () = heard(&reply) => {
                    // If there was an answer, it is stored by now, and a new stream starts after it.
                    (reply, events) = (None, self.subscribe().await?);
                    continue;
                }
                update = stream.next() => update.transpose()?,
            };
            is_first = false;
            let Some(update) = update else { break };
            let Some(status) = self.status_in(update.kind, &update.bytes) else {
                continue;
            };
            match status.state() {
                TaskState::InputRequired if self.request.has_forms => {
                    let question = Question::new(&self.agent.settings.name, &self.task_id, &status);
                    if self.asked.as_ref() == Some(&question) {
                        // Either the user has dismissed it, or this is a new stream while the form is open.
                        if reply.is_none() {
                            break;
                        }
                        continue;
                    }
                    let mut request = question::elicitation(&status, &result::words(&status));
                    if self.request.is_new {
                        let requests = json!({INPUT_KEY: request});
                        return Ok(Some(
                            json!({"resultType": "input_required", "inputRequests": requests, "requestState": question.id()}),
                        ));
                    }
                    (request["jsonrpc"], request["id"]) = ("2.0".into(), question.id().into());
                    (reply, self.asked) = (Some(self.listen_for(&request["id"])), Some(question));
                    if outbox.send_timeout(request, PROGRESS_PAUSE).await.is_err() {
                        break;
                    }
                    // The question may also be answered elsewhere, or time out.
                    events = self.subscribe().await?;
                }
                // A form may not ask for a secret, so `AUTH_REQUIRED` goes to the model.
                state if state.is_terminal() || state.is_interrupted() => break,
                _ if status.message.is_some() => {
                    self.note = format!("{:.1000}", result::words(&status));
                    self.send_progress(outbox);
                }
                _ => {}
            }
        }
        drop((events, cancel));
        self.result().await.map(Some)
    }

    /// Also notes the task's id.
    fn status_in(&mut self, kind: UpdateKind, update: &[u8]) -> Option<TaskStatus> {
        let status = match kind {
            UpdateKind::Snapshot => {
                let task = wire::field(update, tag::RESPONSE_TASK)?;
                self.task_id =
                    String::from_utf8_lossy(wire::field(task, tag::TASK_ID)?).into_owned();
                wire::field(task, tag::TASK_STATUS)
            }
            _ => wire::field(
                wire::field(update, tag::RESPONSE_STATUS_UPDATE)?,
                tag::UPDATE_BODY,
            ),
        };
        TaskStatus::decode(status?).ok()
    }

    fn send_progress(&mut self, outbox: &Outbox) {
        self.notes_sent += 1;
        let _ = outbox.try_send(match &self.request.params["_meta"]["progressToken"] {
            Value::Null => Value::Null,
            token => {
                let note = if self.note.is_empty() {
                    "The agent is at work."
                } else {
                    &self.note
                };
                let params =
                    json!({"progressToken": token, "progress": self.notes_sent, "message": note});
                json!({"jsonrpc": "2.0", "method": "notifications/progress", "params": params})
            }
        });
    }

    fn listen_for(&self, request_id: &Value) -> Listening {
        let (signals, notify) = (
            self.dispatcher.engine.signals.clone(),
            Arc::<Notify>::default(),
        );
        let key = self.request.key(&self.caller.call, request_id);
        signals.calls.lock().insert(key, notify.clone());
        Listening(signals, key, notify)
    }

    async fn subscribe(&self) -> Result<Option<Events>> {
        let request = SubscribeToTaskRequest {
            tenant: self.tenant(),
            id: self.task_id.clone(),
        };
        match self
            .stream(Operation::SubscribeToTask(request.into()))
            .await
        {
            Err(error) if error.kind == ErrorKind::UnsupportedOperation => Ok(None),
            events => events,
        }
    }

    /// No one waits for the outcome. A task that has ended or is locked goes its way.
    async fn cancel(&self) -> Result<Option<Value>> {
        let request = CancelTaskRequest {
            tenant: self.tenant(),
            id: self.task_id.clone(),
            metadata: None,
        };
        let _ = self
            .dispatcher
            .dispatch(&self.caller, Operation::CancelTask(request.into()))
            .await;
        Ok(None)
    }

    async fn result(&self) -> Result<Value> {
        let request = GetTaskRequest {
            tenant: self.tenant(),
            id: self.task_id.clone(),
            history_length: Some(0),
        };
        let Answer::One(task) = self
            .dispatcher
            .dispatch(&self.caller, Operation::GetTask(request.into()))
            .await?
        else {
            return Err(ErrorKind::Internal.error("a unary method gave a stream"));
        };
        let agent_url = || {
            self.dispatcher
                .publisher
                .agent_url(&self.agent.settings.name, &self.caller.address())
                .unwrap_or_default()
        };
        let standing = Standing {
            agent: &self.agent.settings,
            agent_url: &agent_url,
            was_asked: self.asked.is_some(),
        };
        Ok(crate::offload::run(task.len(), || {
            result::of_task(&task, &standing)
        }))
    }

    async fn stream(&self, operation: Operation) -> Result<Option<Events>> {
        Ok(
            match self.dispatcher.dispatch(&self.caller, operation).await? {
                Answer::Stream(events) => Some(events),
                Answer::One(_) => None,
            },
        )
    }

    fn tenant(&self) -> String {
        self.agent.settings.name.to_string()
    }
}
