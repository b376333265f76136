//! One tool call: it sends or finds a task, [follows](follow) that, and tells the model how it stands.

mod follow;

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use serde_json::Value;
use tokio::sync::mpsc;
use tokio::time::Instant;

use self::follow::Stop;
use super::arguments::Arguments;
use super::form::{self, Ticket};
use super::news::{self, Listener};
use super::outbox::{self, Outbound, Outbox};
use super::question::Reply;
use super::request::Request;
use super::result::{self, Forms, Standing};
use super::task::AgentCalls;
use crate::agent::labels;
use crate::api::authenticated::Authenticated;
use crate::api::body::Share;
use crate::api::compose::Printed;
use crate::api::dispatch::{Binding, Dispatcher};
use crate::approvals::is_approver;
use crate::engine::{Events, Method, RegisteredAgent};
use crate::error::{ErrorKind, Result};
use crate::pb::Message;

/// The official TypeScript client cancels a call after 60 s, whatever progress it has had.
const LONGEST_CALL: Duration = Duration::from_secs(50);
/// What the question is called among a new revision's `inputRequests`.
const INPUT_KEY: &str = "question";
/// The kind of news that cancels a call.
const CANCEL: &str = "cancel";

pub struct ToolCall {
    dispatcher: Arc<Dispatcher>,
    caller: Authenticated,
    agent: Arc<RegisteredAgent>,
    request: Request,
    outbox: Outbox,
    deadline: Instant,
    /// Empty until it is known.
    task_id: String,
    /// Whether the arguments make a message. Without one, the call only waits.
    has_message: bool,
    /// How many forms the call has had, in earlier requests too.
    rounds: u32,
    forms: Forms,
}

/// Takes an old revision's `notifications/cancelled`. One that might hit another client's call is ignored.
pub async fn take_cancel(
    dispatcher: &Dispatcher,
    caller: &Authenticated,
    notification: &Request,
) -> Result<()> {
    let key = notification.key(&caller.call, CANCEL, &notification.params["requestId"]);
    if notification.session.is_none() && news::may_be_for_another(&dispatcher.engine, key) {
        return Ok(());
    }
    news::tell(&dispatcher.engine, key).await
}

impl ToolCall {
    /// Gives the call's messages. It runs as a tokio task of its own, because it must outlive its connection to
    /// cancel or to hear a cancel.
    pub fn start(
        dispatcher: Arc<Dispatcher>,
        mut caller: Authenticated,
        agent: Arc<RegisteredAgent>,
        request: Request,
        body: Share,
    ) -> mpsc::Receiver<Outbound> {
        request.join_trace(&mut caller.call);
        if request.revision.is_new()
            && let Some(client) = &caller.call.client
        {
            client.wants_disconnect.store(true, Relaxed);
        }
        // It listens from now on, because the cancel may be the next message of a batch.
        let cancel = (!request.revision.is_new()).then(|| {
            let key = request.key(&caller.call, CANCEL, &request.id);
            Listener::new(&dispatcher.engine, key)
        });
        // A turn has no user to show a form to.
        let are_shown = request.has_forms && caller.turn.is_none();
        let (outbox, messages) = Outbox::new(request.progress_token());
        let call = Self {
            dispatcher,
            caller,
            agent,
            outbox,
            deadline: Instant::now() + LONGEST_CALL,
            task_id: String::new(),
            has_message: false,
            rounds: 0,
            forms: Forms {
                are_shown,
                ..Forms::default()
            },
            request,
        };
        tokio::spawn(call.run(body, cancel));
        messages
    }

    async fn run(mut self, body: Share, cancel: Option<Listener>) {
        let opened = body.cover(pin!(self.open())).await;
        drop(body);
        let code = opened
            .as_ref()
            .map_or_else(|error| error.kind.codes().grpc, |_| tonic::Code::Ok);
        self.dispatcher
            .count(Binding::Mcp, Some(Method::SendMessage), code);
        let stop = match opened {
            Ok(events) => self.follow(events, cancel.as_ref()).await,
            Err(error) => Err(error),
        };
        if let Some(cancel) = cancel
            && self.request.session.is_none()
            && !matches!(stop, Ok(Stop::Canceled))
        {
            cancel.expect_late_cancel();
        }
        let result = match stop {
            Ok(Stop::Report) => tokio::select! {
                biased;
                () = self.outbox.closed() => return,
                result = self.result() => result,
            },
            Ok(Stop::Ask(result)) => self.print(&self.request.response(result)).await,
            Ok(Stop::Canceled) => {
                if self.has_message || self.has_session_started_task().await {
                    // No one waits for the outcome. A task that has ended or is locked goes its way.
                    let _ = self.calls().cancel(&self.task_id).await;
                }
                return;
            }
            Err(error) => Err(error),
        };
        let response = result.unwrap_or_else(|error| {
            outbox::short(
                &self
                    .request
                    .response(result::of_error(&error, &self.task_id)),
            )
        });
        self.outbox
            .send(Outbound::Response(response), LONGEST_CALL)
            .await;
    }

    /// Sends what there is to send, and gives the task's stream unless the task has ended.
    async fn open(&mut self) -> Result<Option<Events>> {
        // The parameters count in the budget only until this returns, so the call must keep none of them.
        let mut params = self.request.params.take();
        let arguments = Arguments::read(
            params["arguments"].take(),
            &self.agent.settings.params,
            self.dispatcher.reads_paths(),
        );
        self.has_message = arguments
            .as_ref()
            .is_ok_and(|given| !given.parts.is_empty());
        if self.request.revision.is_new()
            && let Some(state) = params["requestState"].as_str()
        {
            let reply = &params["inputResponses"][INPUT_KEY];
            Box::pin(self.resume(state, reply)).await?;
            return self.calls().subscribe(&self.task_id).await;
        }
        drop(params);
        let arguments = arguments?;
        let (task_id, asked_at) = labels::split_task_and_time(&arguments.task_id);
        let task_id = task_id.to_owned();
        if arguments.parts.is_empty() {
            self.task_id = task_id;
            return self.calls().subscribe(&self.task_id).await;
        }
        let mark = self.request.session_mark(&self.caller.call);
        let message = Message {
            message_id: mark.unwrap_or_default(),
            task_id,
            context_id: arguments.context_id,
            parts: arguments.parts,
            ..Message::default()
        };
        self.calls().send(message, asked_at).await
    }

    /// A long task takes several calls, and the user who interrupts a later one means the task. Any other client
    /// that waits for it only looks on.
    async fn has_session_started_task(&self) -> bool {
        let Some(mark) = self.request.session_mark(&self.caller.call) else {
            return false;
        };
        let first = self.calls().first_message_id(&self.task_id).await;
        first.is_ok_and(|id| id.starts_with(&mark))
    }

    /// Goes on with a new revision's call, whose last request ended with a form. Without a reply, that comes again.
    async fn resume(&mut self, state: &str, reply: &Value) -> Result<()> {
        let ticket = Ticket::from_id(state)
            .filter(|ticket| ticket.question.agent == *self.agent.settings.name)
            .ok_or_else(|| {
                ErrorKind::InvalidParams.error("the requestState is not one of this tool's")
            })?;
        self.task_id.clone_from(&ticket.question.task_id);
        self.rounds = ticket.round;
        if reply.is_null() {
            return Ok(());
        }
        let reply = form::read_reply(reply);
        let settled = ticket.question.settle(&self.calls(), &reply).await;
        match reply {
            Reply::Answer(_) => return settled.map(drop),
            // The question had been answered elsewhere, perhaps with an approval.
            Reply::Decline if matches!(settled, Ok(false)) => {}
            // If the denial has failed, the result finds the question open, and says that it was declined.
            Reply::Decline => self.forms.declined = Some(ticket.question),
            Reply::Dismissal => self.forms.dismissed = Some(ticket.question),
        }
        Ok(())
    }

    /// The response that tells how the task stands.
    async fn result(&self) -> Result<Printed> {
        let (composer, caller) = (&self.dispatcher.composer, &self.caller.call.caller);
        let text_of = |result| outbox::text_of(&self.request.response(result));
        let make = || async {
            let task = match self.calls().get(&self.task_id).await {
                // The call has followed the task, so it was there while it waited for this approver.
                Err(error)
                    if error.kind == ErrorKind::TaskNotFound
                        && is_approver(&self.caller.call, &self.agent) =>
                {
                    return Ok(text_of(result::of_approval()));
                }
                task => task?,
            };
            let convert = || text_of(self.result_of(&task));
            Ok(composer.convert(caller, task.len(), convert).await)
        };
        composer.print(caller, make).await
    }

    fn result_of(&self, task: &[u8]) -> Value {
        let agent_url = || {
            self.dispatcher
                .publisher
                .agent_url(&self.agent.settings.name, &self.caller.address())
                .unwrap_or_default()
        };
        let standing = Standing {
            agent: &self.agent.settings,
            agent_url: &agent_url,
            revision: self.request.revision,
            forms: &self.forms,
            caller: &self.caller,
        };
        result::of_task(task, &standing)
    }

    async fn print(&self, message: &Value) -> Result<Printed> {
        let make = || std::future::ready(Ok(outbox::text_of(message)));
        self.dispatcher
            .composer
            .print(&self.caller.call.caller, make)
            .await
    }

    fn calls(&self) -> AgentCalls<'_> {
        AgentCalls {
            dispatcher: &self.dispatcher,
            caller: &self.caller,
            agent: &self.agent.settings.name,
        }
    }
}
