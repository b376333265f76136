//! A task as a tool's result. Some clients hide `isError`, `_meta` or links from the model, so words say it all again.

use serde_json::{Value, json};

use super::content::{Content, text_block};
use super::question::{self, Question};
use super::revision::Revision;
use crate::agent::{AgentKind, AgentSettings, labels};
use crate::api::authenticated::Authenticated;
use crate::error::{Error, ErrorKind, excerpt};
use crate::outcome::{self, Outcome, Reader};
use crate::pb::{TaskState, TaskStatus};
use crate::task::exit_sentence;
use crate::wire::{self, tag};

/// An approval with its change fits.
const MAX_WORDS_CHARS: usize = 30_000;
const MAX_CHOICES: usize = 20;

/// What a result depends on beside its task.
pub struct Standing<'a> {
    pub agent: &'a AgentSettings,
    pub agent_url: &'a dyn Fn() -> String,
    pub revision: Revision,
    pub forms: &'a Forms,
    pub caller: &'a Authenticated,
}

/// What came of a call's forms.
#[derive(Default)]
pub struct Forms {
    /// Whether the client has forms at all.
    pub are_shown: bool,
    pub declined: Option<Question>,
    pub dismissed: Option<Question>,
}

impl Forms {
    pub fn has_declined(&self, status: &TaskStatus) -> bool {
        self.declined.iter().any(|one| one.is_asked_by(status))
    }

    pub fn has_dismissed(&self, status: &TaskStatus) -> bool {
        self.dismissed.iter().any(|one| one.is_asked_by(status))
    }
}

/// `task` is encoded, and may be large, so only what is shown gets copied.
pub fn of_task(task: &[u8], standing: &Standing<'_>) -> Value {
    let field = |tag| String::from_utf8_lossy(wire::field(task, tag).unwrap_or_default());
    let (id, context) = (field(tag::TASK_ID), field(tag::TASK_CONTEXT_ID));
    let outcome = Outcome::of(task, Reader::TextOnly);
    let (state, exit_code) = (outcome.state(), outcome.exit_code());
    let task_url = || {
        let agent_url = (standing.agent_url)();
        format!("{}/tasks/{id}", agent_url.trim_end_matches('/'))
    };
    let content = Content::of(&outcome, &task_url, standing.revision);

    // A client that shortens a result keeps its end, so the notes come last, and stderr first among them.
    let mut notes = content.notes();
    if standing.forms.declined.is_some() && !standing.forms.has_declined(&outcome.status) {
        notes.push("The user declined the agent's request, which counts as a denial.".to_owned());
    }
    notes.extend(state_note(&outcome, &id, content.has_output(), standing));
    let remembers = standing.agent.serial_contexts
        || !matches!(standing.agent.kind, AgentKind::Text(_) | AgentKind::Demo);
    if remembers && state.is_terminal() {
        notes.push(format!(
            "To go on with this conversation, call the tool with the contextId {}.",
            json!(context)
        ));
    }
    notes.extend(content.links_note());
    let is_success = state == TaskState::Completed && exit_code.is_none();
    let mut blocks = content.into_blocks(is_success);
    blocks.extend((!notes.is_empty()).then(|| text_block(notes.join("\n"))));
    let mut result = json!({
        "isError": state.is_terminal() && !is_success,
        "_meta": {"a2ad/taskId": id, "a2ad/contextId": context, "a2ad/state": state.as_str_name()},
    });
    if let Some(code) = exit_code {
        result["_meta"]["a2ad/exitCode"] = code.into();
    }
    result["content"] = blocks.into();
    result
}

/// For a call that was refused, or that has lost its task. `task_id` is empty if it has none.
pub fn of_error(error: &Error, task_id: &str) -> Value {
    let mut words = format!("The call failed: {error}.");
    if !task_id.is_empty() && error.kind != ErrorKind::TaskNotFound {
        let task_id = excerpt(task_id);
        words += &format!(
            " To see how the task stands, call the tool with only the taskId \"{task_id}\"."
        );
    }
    json!({"content": [text_block(words)], "isError": true})
}

/// For an approver, once another caller's task has gone on.
pub fn of_approval() -> Value {
    let words = "The task waits for no approver any more. Its result is for its own caller.";
    json!({"content": [text_block(words.to_owned())], "isError": false})
}

/// What a status says, as far as a model or a form has room for it.
pub fn words(status: &TaskStatus) -> String {
    format!("{:.MAX_WORDS_CHARS$}", outcome::words(status))
}

/// What the model must know of the task's state.
fn state_note(
    outcome: &Outcome<'_>,
    id: &str,
    has_output: bool,
    standing: &Standing<'_>,
) -> Option<String> {
    let words = format!("{:.MAX_WORDS_CHARS$}", outcome.remark());
    let partial = if has_output {
        "\nWhat is above is only the partial result."
    } else {
        ""
    };
    // An approver's answer names its question, in case another approver is quicker.
    let status = &outcome.status;
    let is_approval = labels::is_for_others(status.message.as_ref(), None);
    let id = &match status.timestamp {
        Some(time) if is_approval && standing.caller.may_answer(status) => format!("{id}@{time}"),
        _ => id.to_owned(),
    };
    Some(match outcome.state() {
        TaskState::Completed => match outcome.exit_code().map(exit_sentence) {
            // The sentence comes last, and so is cut from a long message.
            Some(sentence) if !words.contains(&sentence) => format!("{sentence}\n{words}"),
            Some(_) => words,
            None if words.is_empty() => return None,
            None => format!("The agent adds: {words}"),
        },
        state if state.is_interrupted() && !standing.caller.may_answer(&outcome.status) => format!(
            "The agent waits for an approver: {words}\nYou cannot answer this. To go on waiting, call the tool again with only the taskId \"{id}\"."
        ),
        TaskState::Failed => format!("The task failed: {words}{partial}"),
        TaskState::Rejected => format!("The agent rejected the task: {words}{partial}"),
        TaskState::Canceled => format!("The task was canceled: {words}{partial}"),
        TaskState::AuthRequired => format!(
            "The agent waits for authorization: {words}\n{} To wait for it instead, send no message.",
            how_to_answer(id)
        ),
        TaskState::InputRequired => {
            let next_step = match standing.caller.turn {
                Some(_) => format!(
                    "{} To have your own caller answer instead, and wait for that, send no message.",
                    how_to_answer(id)
                ),
                None => question_note(&outcome.status, id, standing.forms),
            };
            format!(
                "The agent asks: {words}{}\n{next_step}",
                choices(&outcome.status)
            )
        }
        _ => format!(
            "The task is still running.{partial}\nTo wait for it, call the tool again with only the taskId \"{id}\"."
        ),
    })
}

/// What to do about an open question. The server cannot know whether a person has seen a form, so this does not say.
fn question_note(status: &TaskStatus, id: &str, forms: &Forms) -> String {
    if forms.has_declined(status) {
        "The user declined this. Do not answer in the user's place.".to_owned()
    } else if forms.has_dismissed(status) {
        format!(
            "The form brought no answer, which is no approval.\n{}",
            how_to_answer(id)
        )
    } else if forms.are_shown {
        format!(
            "This has no answer yet, which is no approval. To put it to the user, call the tool again with only the taskId \"{id}\"."
        )
    } else {
        how_to_answer(id)
    }
}

fn how_to_answer(id: &str) -> String {
    format!(
        "To answer, call the tool again with the taskId \"{id}\" and the answer as the message."
    )
}

/// A line that lists the first of them, or nothing.
pub fn choices(status: &TaskStatus) -> String {
    let mut choices = question::choices(status);
    let first = choices.by_ref().take(MAX_CHOICES);
    let answers = Vec::from_iter(first.map(|choice| choice.answer)).join(", ");
    match choices.count() {
        _ if answers.is_empty() => answers,
        0 => format!("\nThe choices are: {answers:.2000}."),
        more => format!("\nThe choices are: {answers:.2000}, and {more} more."),
    }
}
