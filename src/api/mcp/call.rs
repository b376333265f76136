//! One tool call: it sends or finds a task, and follows that until there is something to tell the model.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::StreamExt;
use prost::Message as _;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use super::arguments::Arguments;
use super::form::{self, FormNews, OpenForm, Ticket};
use super::news::{self, Listener};
use super::question::{Question, Reply};
use super::request::Request;
use super::result::{self, Forms, Standing};
use super::task::AgentCalls;
use crate::agent::labels;
use crate::api::dispatch::{Authenticated, Binding, Dispatcher};
use crate::approvals::is_approver;
use crate::budget::Permit;
use crate::clock;
use crate::engine::{Events, Method, RegisteredAgent};
use crate::error::{ErrorKind, Result};
use crate::pb::{Message, TaskState, TaskStatus};
use crate::task::{Update, UpdateKind};
use crate::wire::{self, tag};

/// The official TypeScript client cancels a call after 60 s, whatever progress it has had.
const LONGEST_CALL: Duration = Duration::from_secs(50);
/// The official clients fail a call that needs more rounds of input than this.
const MAX_ROUNDS: u32 = 10;
/// With less of a call left than this, a form waits for the next call.
const SHORTEST_FORM: Duration = Duration::from_secs(15);
/// A form expires this long before its call returns, so that the last answer is stored by then.
const FORM_MARGIN: Duration = Duration::from_secs(2);
const PROGRESS_PAUSE: Duration = Duration::from_secs(5);
/// Progress beyond this is dropped for a client that does not read.
const MAX_UNREAD: usize = 8;
/// What the question is called among a new revision's `inputRequests`.
const INPUT_KEY: &str = "question";
/// The kind of news that cancels a call.
const CANCEL: &str = "cancel";

pub struct ToolCall {
    dispatcher: Arc<Dispatcher>,
    caller: Authenticated,
    agent: Arc<RegisteredAgent>,
    request: Request,
    /// What goes to the client. Null only keeps the connection alive.
    outbox: mpsc::Sender<Value>,
    deadline: Instant,
    /// Empty until it is known.
    task_id: String,
    /// Whether the arguments make a message. Without one, the call only waits.
    has_message: bool,
    /// How many forms the call has had, in earlier requests too.
    rounds: u32,
    forms: Forms,
    progress_token: Value,
    /// The agent's latest.
    note: String,
    notes_sent: u64,
}

/// Why a call stops following its task.
enum Stop {
    /// The task's state is the result.
    Report,
    /// The new revision's result that holds a form.
    Ask(Value),
    Canceled,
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
        body: Arc<Permit>,
    ) -> mpsc::Receiver<Value> {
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
        let (outbox, messages) = mpsc::channel(MAX_UNREAD);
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
            progress_token: request.progress_token(),
            note: String::new(),
            notes_sent: 0,
            request,
        };
        tokio::spawn(call.run(body, cancel));
        messages
    }

    async fn run(mut self, body: Arc<Permit>, cancel: Option<Listener>) {
        let opened = self.open().await;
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
            Ok(Stop::Report) => self.result().await,
            Ok(Stop::Ask(result)) => Ok(result),
            Ok(Stop::Canceled) => {
                if self.has_message || self.has_session_started_task().await {
                    // No one waits for the outcome. A task that has ended or is locked goes its way.
                    let _ = self.calls().cancel(&self.task_id).await;
                }
                return;
            }
            Err(error) => Err(error),
        };
        let result = result.unwrap_or_else(|error| result::of_error(&error, &self.task_id));
        let response = self.request.response(result);
        let _ = self.outbox.send_timeout(response, LONGEST_CALL).await;
    }

    /// Sends what there is to send, and gives the task's stream unless the task has ended.
    async fn open(&mut self) -> Result<Option<Events>> {
        // The parameters may be large, and are not kept while the call waits.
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

    async fn follow(&mut self, events: Option<Events>, cancel: Option<&Listener>) -> Result<Stop> {
        let Some(mut events) = events else {
            return Ok(Stop::Report);
        };
        let mut next_progress = Instant::now() + PROGRESS_PAUSE;
        let mut form: Option<OpenForm> = None;
        // The first update names the task, and without that nothing can be canceled or reported.
        let mut is_first = true;
        loop {
            let update = tokio::select! {
                biased;
                () = self.canceled(cancel), if !is_first => return Ok(Stop::Canceled),
                (question, news) = news_of(&mut form) => {
                    match news {
                        FormNews::Answered => {}
                        FormNews::Declined => self.forms.declined = Some(question),
                        FormNews::LeftOpen => {
                            self.forms.dismissed = Some(question);
                            return Ok(Stop::Report);
                        }
                    }
                    continue;
                }
                () = sleep_until(self.deadline), if !is_first => return Ok(Stop::Report),
                () = sleep_until(next_progress) => {
                    next_progress = Instant::now() + PROGRESS_PAUSE;
                    self.send_progress();
                    continue;
                }
                update = events.next() => update.transpose()?,
            };
            let Some(update) = update else {
                return Ok(Stop::Report);
            };
            // A model that calls only to wait for a task has been told what the task waits for.
            let is_known = std::mem::take(&mut is_first) && !self.has_message && self.rounds == 0;
            let is_last = update.is_last;
            let Some(status) = self.status_in(update) else {
                continue;
            };
            if form
                .as_ref()
                .is_some_and(|form| form.question.is_asked_by(&status))
            {
                continue;
            }
            // The question may have been answered elsewhere, or have timed out.
            form = None;
            match status.state() {
                state if state.is_interrupted() && self.waits_through(&status) => {
                    self.show(&status);
                    if is_last {
                        drop(events);
                        match self.calls().subscribe(&self.task_id).await? {
                            Some(rest) => events = rest,
                            None => return Ok(Stop::Report),
                        }
                    }
                }
                TaskState::InputRequired if !self.may_ask(&status) => return Ok(Stop::Report),
                TaskState::InputRequired if self.request.revision.is_new() => {
                    return Ok(Stop::Ask(self.input_required(&status)));
                }
                TaskState::InputRequired => {
                    form = self.send_form(&status).await;
                    // A send's stream ends at a question, so the rest comes from a new one.
                    drop(events);
                    match self.calls().subscribe(&self.task_id).await? {
                        Some(rest) if form.is_some() => events = rest,
                        _ => return Ok(Stop::Report),
                    }
                }
                // A form may not ask for a secret, so this goes to the model.
                TaskState::AuthRequired if !is_known => return Ok(Stop::Report),
                state if state.is_terminal() => return Ok(Stop::Report),
                _ if status.message.is_some() => self.show(&status),
                _ => {}
            }
        }
    }

    /// An old revision's call listens for its cancel. In the new one, the client cancels by leaving.
    async fn canceled(&self, cancel: Option<&Listener>) {
        match cancel {
            Some(cancel) => cancel.heard().await,
            None => self.outbox.closed().await,
        }
    }

    /// Whether the question in `status` is someone else's to answer. A turn that only waits passes it on to its caller.
    fn waits_through(&self, status: &TaskStatus) -> bool {
        !self.caller.may_answer(status) || (self.caller.turn.is_some() && !self.has_message)
    }

    fn show(&mut self, status: &TaskStatus) {
        self.note = format!("{:.1000}", result::words(status));
        self.send_progress();
    }

    /// Whether this call can put the question in `status` to the user.
    fn may_ask(&self, status: &TaskStatus) -> bool {
        let has_room = if self.request.revision.is_new() {
            self.rounds < MAX_ROUNDS
        } else {
            Instant::now() + SHORTEST_FORM < self.deadline
        };
        let has_reply = self.forms.has_declined(status) || self.forms.has_dismissed(status);
        self.forms.are_shown && has_room && !has_reply
    }

    fn next_ticket(&mut self, status: &TaskStatus) -> Ticket {
        self.rounds += 1;
        let left = self.deadline.duration_since(Instant::now() + FORM_MARGIN);
        Ticket {
            question: Question::new(&self.agent.settings.name, &self.task_id, status),
            round: self.rounds,
            expires_at: clock::now() + clock::micros(left),
        }
    }

    fn input_required(&mut self, status: &TaskStatus) -> Value {
        json!({
            "resultType": "input_required",
            "inputRequests": {INPUT_KEY: form::elicitation(status, self.request.revision)},
            "requestState": self.next_ticket(status).id(),
        })
    }

    /// `None` if the client does not read.
    async fn send_form(&mut self, status: &TaskStatus) -> Option<OpenForm> {
        let ticket = self.next_ticket(status);
        let form = OpenForm::new(ticket, &self.calls(), &self.request, &self.outbox);
        let request = form.request(form::elicitation(status, self.request.revision));
        let sent = self.outbox.send_timeout(request, PROGRESS_PAUSE).await;
        sent.ok().map(|()| form)
    }

    /// Also notes the task's id.
    fn status_in(&mut self, update: Update) -> Option<TaskStatus> {
        let status = match update.kind {
            UpdateKind::Snapshot => {
                let task = wire::field(&update.bytes, tag::RESPONSE_TASK)?;
                self.task_id =
                    String::from_utf8_lossy(wire::field(task, tag::TASK_ID)?).into_owned();
                wire::field(task, tag::TASK_STATUS)
            }
            _ => wire::field(
                wire::field(&update.bytes, tag::RESPONSE_STATUS_UPDATE)?,
                tag::UPDATE_BODY,
            ),
        };
        TaskStatus::decode(status?).ok()
    }

    fn send_progress(&mut self) {
        // The last place is kept for the cancel of a form.
        if self.outbox.capacity() <= 1 {
            return;
        }
        self.notes_sent += 1;
        let _ = self.outbox.try_send(match &self.progress_token {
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

    async fn result(&self) -> Result<Value> {
        let task = match self.calls().get(&self.task_id).await {
            // The call has followed the task, so it was there while it waited for this approver.
            Err(error)
                if error.kind == ErrorKind::TaskNotFound
                    && is_approver(&self.caller.call, &self.agent) =>
            {
                return Ok(result::of_approval());
            }
            task => task?,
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
            revision: self.request.revision,
            forms: &self.forms,
            caller: &self.caller,
        };
        Ok(crate::offload::run(task.len(), || {
            result::of_task(&task, &standing)
        }))
    }

    fn calls(&self) -> AgentCalls<'_> {
        AgentCalls {
            dispatcher: &self.dispatcher,
            caller: &self.caller,
            agent: &self.agent.settings.name,
        }
    }
}

async fn news_of(form: &mut Option<OpenForm>) -> (Question, FormNews) {
    let Some(form) = form else {
        return pending().await;
    };
    let news = form.news().await;
    (form.question.clone(), news)
}
