//! A task's question, its choices, and what a user's reply does to the task.

use std::time::Duration;

use prost::Message as _;

use super::task::AgentCalls;
use crate::error::{ErrorKind, Result};
use crate::pb::part::Content;
use crate::pb::value::Kind;
use crate::pb::{self, Message, SendMessageRequest, TaskState, TaskStatus};
use crate::wire::{self, tag};

/// The answers that mean a denial, where a question's options do not have ACP's kinds.
const DENIALS: [&str; 3] = ["deny", "reject", "decline"];
/// A denial is sent outside the budget for requests, so a longer one counts as none.
const MAX_DENIAL_BYTES: usize = 16 << 10;
/// A cancel is stored at once, and then waits for the agent to stop. A reply does not wait for all of that.
const CANCEL_WAIT: Duration = Duration::from_secs(5);

/// Names one question of one task.
#[derive(Clone, PartialEq)]
pub struct Question {
    pub agent: String,
    pub task_id: String,
    /// The timestamp of the status that asked.
    pub asked_at: String,
}

/// What a user did with a form.
pub enum Reply<'a> {
    Answer(&'a str),
    Decline,
    /// The form was closed with no choice, perhaps by a client that has no user.
    Dismissal,
}

/// One of the `options` in a question's data.
pub struct Choice<'a> {
    pub answer: &'a str,
    pub label: &'a str,
    /// As in ACP, such as `allow_once`.
    kind: Option<&'a str>,
}

impl Question {
    pub fn new(agent: &str, task_id: &str, status: &TaskStatus) -> Self {
        Self {
            agent: agent.to_owned(),
            task_id: task_id.to_owned(),
            asked_at: asked_at(status),
        }
    }

    pub fn is_asked_by(&self, status: &TaskStatus) -> bool {
        status.state() == TaskState::InputRequired && self.asked_at == asked_at(status)
    }

    /// Does what `reply` asks for. A question that has closed meanwhile is left alone, and gives false.
    pub async fn settle(&self, agent: &AgentCalls<'_>, reply: &Reply<'_>) -> Result<bool> {
        match reply {
            Reply::Answer(text) => self.answer(agent, text).await,
            Reply::Decline => self.deny(agent).await,
            Reply::Dismissal => Ok(true),
        }
    }

    async fn answer(&self, agent: &AgentCalls<'_>, text: &str) -> Result<bool> {
        let message = Message {
            task_id: self.task_id.clone(),
            ..text.into()
        };
        let send = SendMessageRequest {
            metadata: pb::metadata("a2ad.answerTo", self.asked_at.as_str()),
            ..agent.request(message)
        };
        match agent.submit(send).await {
            Err(error) if error.kind == ErrorKind::UnsupportedOperation => Ok(false),
            sent => sent.map(|()| true),
        }
    }

    /// A declined question must not stay open, or the model could answer it in the user's place. So it gets its own
    /// answer for a denial. If it has none, any words might be taken for consent, and the task is canceled.
    /// The task is also canceled if it refuses the denial, as a full one does.
    async fn deny(&self, agent: &AgentCalls<'_>) -> Result<bool> {
        let (is_open, denial) = {
            let task = agent.get(&self.task_id).await?;
            let status = wire::field(&task, tag::TASK_STATUS).unwrap_or_default();
            let read = || {
                let status = TaskStatus::decode(status).unwrap_or_default();
                let denial = denial(&status).filter(|text| text.len() <= MAX_DENIAL_BYTES);
                (self.is_asked_by(&status), denial.map(str::to_owned))
            };
            let (composer, caller) = (&agent.dispatcher.composer, &agent.caller.call.caller);
            composer.convert(caller, status.len(), read).await
        };
        if !is_open {
            return Ok(false);
        }
        if let Some(text) = &denial
            && let Ok(was_open) = self.answer(agent, text).await
        {
            return Ok(was_open);
        }
        let canceled = tokio::time::timeout(CANCEL_WAIT, agent.cancel(&self.task_id)).await;
        canceled.unwrap_or(Ok(())).map(|()| true)
    }
}

fn asked_at(status: &TaskStatus) -> String {
    status.timestamp.unwrap_or_default().to_string()
}

/// The answer that denies this once. An option that would deny for good is never chosen.
fn denial(status: &TaskStatus) -> Option<&str> {
    let of_kind = |kind| choices(status).find(|one| one.kind == Some(kind));
    let is_denial = |one: &Choice<'_>| {
        one.kind.is_none()
            && DENIALS
                .iter()
                .any(|word| one.answer.eq_ignore_ascii_case(word))
    };
    let choice = of_kind("reject_once").or_else(|| choices(status).find(is_denial));
    // An ACP approval takes `deny` even where it has no option for that.
    let is_approval = of_kind("allow_once").or(of_kind("allow_always")).is_some();
    let answer = choice.map(|one| one.answer);
    answer.or(is_approval.then_some("deny"))
}

/// Those of the first data part that has `options`.
pub fn choices(status: &TaskStatus) -> impl Iterator<Item = Choice<'_>> {
    let mut parts = status.message.iter().flat_map(|message| &message.parts);
    let options = parts.find_map(|part| match &part.content {
        Some(Content::Data(data)) => match &member(data, "options")?.kind {
            Some(Kind::ListValue(options)) => Some(&options.values),
            _ => None,
        },
        _ => None,
    });
    options.into_iter().flatten().filter_map(|option| {
        let field = |keys: &[&str]| keys.iter().find_map(|key| text(member(option, key)?));
        let answer = text(option).or(field(&["optionId", "id", "value"]))?;
        Some(Choice {
            answer,
            label: field(&["name", "label"]).unwrap_or(answer),
            kind: field(&["kind"]),
        })
    })
}

fn member<'a>(object: &'a pb::Value, key: &str) -> Option<&'a pb::Value> {
    match &object.kind {
        Some(Kind::StructValue(object)) => object.fields.get(key),
        _ => None,
    }
}

fn text(value: &pb::Value) -> Option<&str> {
    match &value.kind {
        Some(Kind::StringValue(text)) => Some(text),
        _ => None,
    }
}
