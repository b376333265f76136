//! Follows a call's task until there is something to tell the model. Meanwhile it sends progress and forms.

use std::future::pending;
use std::time::Duration;

use futures_util::StreamExt;
use prost::Message as _;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until};

use super::{INPUT_KEY, ToolCall};
use crate::api::mcp::form::{self, FormNews, OpenForm, Ticket};
use crate::api::mcp::news::Listener;
use crate::api::mcp::outbox::Outbound;
use crate::api::mcp::question::Question;
use crate::engine::Events;
use crate::error::Result;
use crate::pb::{TaskState, TaskStatus};
use crate::task::{Update, UpdateKind};
use crate::wire::{self, tag};
use crate::{clock, outcome};

/// The official clients fail a call that needs more rounds of input than this.
const MAX_ROUNDS: u32 = 10;
/// With less of a call left than this, a form waits for the next call.
const SHORTEST_FORM: Duration = Duration::from_secs(15);
/// A form expires this long before its call returns, so that the last answer is stored by then.
const FORM_MARGIN: Duration = Duration::from_secs(2);
const PROGRESS_PAUSE: Duration = Duration::from_secs(5);
const MAX_NOTE_CHARS: usize = 1000;

/// Why a call stops following its task.
pub enum Stop {
    /// The task's state is the result.
    Report,
    /// The new revision's result that holds a form.
    Ask(Value),
    Canceled,
}

/// The little that a call needs of a status. The whole may be large, and is not kept while the call waits.
struct Brief {
    /// Without its message.
    status: TaskStatus,
    /// The start of the message, if there is one.
    note: Option<String>,
    may_answer: bool,
    /// Null unless the status asks for input, and the client has forms.
    elicitation: Value,
}

impl ToolCall {
    pub(super) async fn follow(
        &mut self,
        events: Option<Events>,
        cancel: Option<&Listener>,
    ) -> Result<Stop> {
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
                    self.outbox.send_progress();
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
            let Some(brief) = self.brief_of(update).await else {
                continue;
            };
            let Brief {
                status,
                note,
                may_answer,
                elicitation,
            } = brief;
            if form
                .as_ref()
                .is_some_and(|form| form.question.is_asked_by(&status))
            {
                continue;
            }
            // The question may have been answered elsewhere, or have timed out.
            form = None;
            match status.state() {
                state if state.is_interrupted() && self.waits_through(may_answer) => {
                    self.outbox.show(note.unwrap_or_default());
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
                    return Ok(Stop::Ask(self.input_required(&status, elicitation)));
                }
                TaskState::InputRequired => {
                    // A send's stream ends at a question, so the rest comes from a new one.
                    drop(events);
                    form = self.send_form(&status, elicitation).await;
                    match self.calls().subscribe(&self.task_id).await? {
                        Some(rest) if form.is_some() => events = rest,
                        _ => return Ok(Stop::Report),
                    }
                }
                // A form may not ask for a secret, so this goes to the model.
                TaskState::AuthRequired if !is_known => return Ok(Stop::Report),
                state if state.is_terminal() => return Ok(Stop::Report),
                _ if let Some(note) = note => self.outbox.show(note),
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

    /// Whether a question is someone else's to answer. A turn that only waits passes it on to its caller.
    fn waits_through(&self, may_answer: bool) -> bool {
        !may_answer || (self.caller.turn.is_some() && !self.has_message)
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

    fn input_required(&mut self, status: &TaskStatus, elicitation: Value) -> Value {
        json!({
            "resultType": "input_required",
            "inputRequests": {INPUT_KEY: elicitation},
            "requestState": self.next_ticket(status).id(),
        })
    }

    /// `None` if the client does not read.
    async fn send_form(&mut self, status: &TaskStatus, elicitation: Value) -> Option<OpenForm> {
        let ticket = self.next_ticket(status);
        let form = OpenForm::new(ticket, &self.calls(), &self.request, &self.outbox);
        let request = self.print(&form.request(elicitation)).await.ok()?;
        let is_sent = self
            .outbox
            .send(Outbound::Notice(request), PROGRESS_PAUSE)
            .await;
        is_sent.then_some(form)
    }

    /// Also notes the task's id.
    async fn brief_of(&mut self, update: Update) -> Option<Brief> {
        let encoded = match update.kind {
            UpdateKind::Snapshot => {
                let task = wire::field(&update.bytes, tag::RESPONSE_TASK)?;
                self.task_id =
                    String::from_utf8_lossy(wire::field(task, tag::TASK_ID)?).into_owned();
                wire::field(task, tag::TASK_STATUS)?
            }
            _ => wire::field(
                wire::field(&update.bytes, tag::RESPONSE_STATUS_UPDATE)?,
                tag::UPDATE_BODY,
            )?,
        };
        let (composer, caller) = (&self.dispatcher.composer, &self.caller.call.caller);
        let shorten = || Some(self.shorten(TaskStatus::decode(encoded).ok()?));
        composer.convert(caller, encoded.len(), shorten).await
    }

    fn shorten(&self, status: TaskStatus) -> Brief {
        let note = || format!("{:.MAX_NOTE_CHARS$}", outcome::words(&status));
        let has_form = self.forms.are_shown && status.state() == TaskState::InputRequired;
        let elicitation = || form::elicitation(&status, self.request.revision);
        Brief {
            note: status.message.is_some().then(note),
            may_answer: self.caller.may_answer(&status),
            elicitation: has_form.then(elicitation).into(),
            status: TaskStatus {
                message: None,
                ..status
            },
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
