//! The metadata that says who has asked a question, who may answer it and who has. Only the server sets it.

use crate::pb::value::Kind;
use crate::pb::{self, Message, Value};
use crate::task::Output;

/// In a question: the names of the only callers who may answer it.
pub const APPROVERS_KEY: &str = "a2ad.approvers";
/// In a descendant's question, and in the copy of its answer: the `id` and `agent` of the task that asked.
pub const ASKED_BY_KEY: &str = "a2ad.askedBy";
/// In an answer: its `caller`, and the `agent` if a parent's turn gave it.
pub const ANSWERED_BY_KEY: &str = "a2ad.answeredBy";
/// In a request: the timestamp of the status whose question it answers. This one is the client's to set.
pub const ANSWER_TO_KEY: &str = "a2ad.answerTo";
/// In the final status of a task that has failed: the `id` and `agent` of the children that did so before it.
pub const FAILED_CHILDREN_KEY: &str = "a2ad.failedChildren";

/// Takes out what a client or an agent has put under the keys about questions.
pub fn remove_forged(metadata: &mut Option<pb::Struct>) {
    if let Some(metadata) = metadata {
        for key in [APPROVERS_KEY, ASKED_BY_KEY, ANSWERED_BY_KEY] {
            metadata.fields.remove(key);
        }
    }
}

pub fn set(message: &mut Message, key: &str, value: impl Into<Value>) {
    let metadata = message.metadata.get_or_insert_default();
    metadata.fields.insert(key.to_owned(), value.into());
}

/// An object of strings.
pub fn object<'a>(fields: impl IntoIterator<Item = (&'a str, &'a str)>) -> Value {
    let field = |(key, text): (&str, &str)| (key.to_owned(), Value::from(text));
    std::collections::BTreeMap::from_iter(fields.into_iter().map(field)).into()
}

/// Prepares an agent's output for the store. A question names the agent's `approvers`, also in words.
pub fn label(output: &mut Output, approvers: &[String]) {
    let (is_question, message) = match output {
        Output::Working(note) => (false, note.as_mut()),
        Output::Waiting(_, question) if approvers.is_empty() => (false, question.as_mut()),
        Output::Waiting(_, question) => (true, Some(question.get_or_insert_default())),
        Output::End(ending) if ending.interrupts() && !approvers.is_empty() => {
            (true, Some(&mut **ending.message.get_or_insert_default()))
        }
        Output::End(ending) => (false, ending.message.as_deref_mut()),
        _ => return,
    };
    let Some(message) = message else { return };
    remove_forged(&mut message.metadata);
    if is_question {
        add_line(message, &format!("{}.", only(approvers, "Only")));
        let names = approvers.iter().map(|name| Value::from(name.as_str()));
        set(message, APPROVERS_KEY, Vec::from_iter(names));
    }
}

/// Says who may answer. `start` is the word "only", as the sentence needs it.
pub fn only(approvers: &[String], start: &str) -> String {
    format!("{start} {} may answer this", approvers.join(" or "))
}

/// Adds a text part that begins a line, because many clients join the parts with nothing between them.
pub fn add_line(message: &mut Message, line: &str) {
    let text = message.text();
    let is_in_line = !text.is_empty() && !text.ends_with('\n');
    let gap = if is_in_line { "\n" } else { "" };
    message.parts.push(format!("{gap}{line}").into());
}

/// Whether `question` names approvers, and `caller` is none of them. A turn has no name, and is never one.
pub fn is_for_others(question: Option<&Message>, caller: Option<&str>) -> bool {
    let is_caller = |name: &Value| caller.is_some_and(|caller| *name == Value::from(caller));
    match question.and_then(|question| pb::entry(&question.metadata, APPROVERS_KEY)) {
        Some(Kind::ListValue(names)) => !names.values.iter().any(is_caller),
        _ => false,
    }
}

/// The agent that has asked `question`, if that was relayed from a descendant.
pub fn asking_agent(question: &Message) -> Option<&str> {
    field(question, ASKED_BY_KEY, "agent")
}

/// Whether `history` ends with a question for approvers that is not the task's first.
pub fn ends_in_later_approval(history: &[Message]) -> bool {
    matches!(history, [_, _, .., open] if is_for_others(Some(open), None))
}

/// Splits `ID@TIME`, with which commands and tools name one question of a task. Other servers' ids may have an `@` too.
pub fn split_task_and_time(text: &str) -> (&str, Option<&str>) {
    match text.rsplit_once('@') {
        Some((id, time)) if time.parse::<pb::Timestamp>().is_ok() => (id, Some(time)),
        _ => (text, None),
    }
}

/// Reads back a string of an [`object`].
fn field<'a>(message: &'a Message, key: &str, name: &str) -> Option<&'a str> {
    let Kind::StructValue(object) = pb::entry(&message.metadata, key)? else {
        return None;
    };
    match object.fields.get(name)?.kind.as_ref()? {
        Kind::StringValue(text) => Some(text),
        _ => None,
    }
}
