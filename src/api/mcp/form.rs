//! A question as a form for the user, which MCP calls an elicitation.
//!
//! In the new revision a form is a call's result, and the client calls again with the reply. In the old ones it is a
//! request on the call's stream, and the reply comes in a request of its own.

use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::news::{self, Listener};
use super::outbox::{self, Outbound, Outbox};
use super::question::{self, Question, Reply};
use super::request::Request;
use super::result;
use super::revision::Revision;
use super::task::AgentCalls;
use crate::api::authenticated::Authenticated;
use crate::api::dispatch::Dispatcher;
use crate::clock::{self, Micros};
use crate::error::Result;
use crate::pb::TaskStatus;

const FIELD: &str = "answer";
/// No ticket of ours is longer, and a call keeps its ticket outside every budget.
const MAX_TICKET_BYTES: usize = 512;
/// A question with more choices than this, or longer ones together, gets a field for text.
const MAX_CHOICES: usize = 250;
const MAX_CHOICE_BYTES: usize = 32 << 10;

/// What the server must know of a form when its reply comes. The client holds it meanwhile, as the `requestState` or
/// as the request's id. It grants nothing that `taskId` does not, so it needs no signature.
pub struct Ticket {
    pub question: Question,
    /// Counts the forms of one call, from 1.
    pub round: u32,
    /// In the old revisions a reply after this time is ignored, because the call may have returned.
    pub expires_at: Micros,
}

impl Ticket {
    pub fn id(&self) -> String {
        let Question {
            agent,
            task_id,
            asked_at,
        } = &self.question;
        let (round, expires_at) = (self.round, self.expires_at);
        format!("{agent}/{task_id}/{asked_at}/{round}/{expires_at}")
    }

    pub fn from_id(id: &str) -> Option<Self> {
        if id.len() > MAX_TICKET_BYTES {
            return None;
        }
        let [agent, task_id, asked_at, round, expires_at] =
            Vec::from_iter(id.splitn(5, '/')).try_into().ok()?;
        Some(Self {
            question: Question {
                agent: agent.to_owned(),
                task_id: task_id.to_owned(),
                asked_at: asked_at.to_owned(),
            },
            round: round.parse().ok()?,
            expires_at: expires_at.parse().ok()?,
        })
    }
}

/// The request that puts the question in `status` to the user. It has no default, so nothing is chosen unless a
/// person does.
pub fn elicitation(status: &TaskStatus, revision: Revision) -> Value {
    let mut message = result::words(status);
    let mut choices = Vec::from_iter(question::choices(status).take(MAX_CHOICES + 1));
    let bytes: usize = choices
        .iter()
        .map(|one| one.answer.len() + one.label.len())
        .sum();
    // A list of only the first choices would keep the user from giving any of the others.
    if choices.len() > MAX_CHOICES || bytes > MAX_CHOICE_BYTES {
        choices.clear();
        message += &result::choices(status);
    }
    let has_labels = choices.iter().any(|one| one.label != one.answer);
    let mut field = json!({"type": "string", "title": "Answer"});
    if has_labels && revision.has_titled_choices() {
        let titled = |one: &question::Choice<'_>| json!({"const": one.answer, "title": one.label});
        field["oneOf"] = choices.iter().map(titled).collect();
    } else if !choices.is_empty() {
        field["enum"] = choices.iter().map(|one| one.answer).collect();
        if has_labels {
            field["enumNames"] = choices.iter().map(|one| one.label).collect();
        }
    }
    let schema = json!({"type": "object", "properties": {FIELD: field}, "required": [FIELD]});
    let params = json!({"mode": "form", "message": message, "requestedSchema": schema});
    json!({"method": "elicitation/create", "params": params})
}

/// Reads an elicitation's result. An error in its place counts as a dismissal.
pub fn read_reply(result: &Value) -> Reply<'_> {
    match (result["action"].as_str(), result["content"][FIELD].as_str()) {
        (Some("accept"), Some(text)) => Reply::Answer(text),
        (Some("decline"), _) => Reply::Decline,
        _ => Reply::Dismissal,
    }
}

/// What a call hears about its open form.
#[derive(Clone, Copy)]
pub enum FormNews {
    /// The answer is on its way to the task.
    Answered,
    /// So is the denial.
    Declined,
    /// The task gets nothing: the form was dismissed, or its reply could not be stored.
    LeftOpen,
}

impl FormNews {
    fn key(self, request: &Request, caller: &Authenticated, id: &Value) -> u64 {
        let kind = match self {
            Self::Answered => "answered",
            Self::Declined => "declined",
            Self::LeftOpen => "left open",
        };
        request.key(&caller.call, kind, id)
    }
}

/// A form that an old revision's client has been sent. If this is dropped before a reply, the form is canceled.
pub struct OpenForm {
    pub question: Question,
    id: Value,
    listeners: [Listener; 3],
    has_reply: bool,
    outbox: mpsc::Sender<Outbound>,
}

impl OpenForm {
    /// `request` is the tool call, and `outbox` its stream.
    pub fn new(ticket: Ticket, agent: &AgentCalls<'_>, request: &Request, outbox: &Outbox) -> Self {
        let id = Value::from(ticket.id());
        let listen = |news: FormNews| {
            Listener::new(
                &agent.dispatcher.engine,
                news.key(request, agent.caller, &id),
            )
        };
        Self {
            question: ticket.question,
            listeners: [FormNews::Answered, FormNews::Declined, FormNews::LeftOpen].map(listen),
            id,
            has_reply: false,
            outbox: outbox.sender.clone(),
        }
    }

    /// Makes `elicitation` the request for this form.
    pub fn request(&self, mut elicitation: Value) -> Value {
        elicitation["jsonrpc"] = "2.0".into();
        elicitation["id"] = self.id.clone();
        elicitation
    }

    pub async fn news(&mut self) -> FormNews {
        let [answered, declined, left_open] = &self.listeners;
        let news = tokio::select! {
            biased;
            () = answered.heard() => FormNews::Answered,
            () = declined.heard() => FormNews::Declined,
            () = left_open.heard() => FormNews::LeftOpen,
        };
        self.has_reply = true;
        news
    }
}

impl Drop for OpenForm {
    fn drop(&mut self) {
        if !self.has_reply {
            let params =
                json!({"requestId": self.id, "reason": "This form no longer takes an answer."});
            let cancel = outbox::notification("notifications/cancelled", params);
            let _ = self.outbox.try_send(cancel);
        }
    }
}

/// Takes an old revision's `response` to a form. The reply to a form that was canceled changes nothing.
pub async fn take_reply(
    dispatcher: &Dispatcher,
    caller: &Authenticated,
    response: &Request,
) -> Result<()> {
    let Some(ticket) = response.id.as_str().and_then(Ticket::from_id) else {
        return Ok(());
    };
    let engine = &dispatcher.engine;
    let key = |news: FormNews| news.key(response, caller, &response.id);
    if clock::now() > ticket.expires_at || !news::may_be_heard(engine, key(FormNews::LeftOpen)) {
        return Ok(());
    }
    let reply = read_reply(&response.params);
    let news = match reply {
        Reply::Answer(_) => FormNews::Answered,
        Reply::Decline => FormNews::Declined,
        Reply::Dismissal => FormNews::LeftOpen,
    };
    // The call hears of the reply first, so that it knows why its task moves on.
    news::tell(engine, key(news)).await?;
    let agent = AgentCalls {
        dispatcher,
        caller,
        agent: &ticket.question.agent,
    };
    if ticket.question.settle(&agent, &reply).await.is_err() {
        news::tell(engine, key(FormNews::LeftOpen)).await?;
    }
    Ok(())
}
