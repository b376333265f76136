//! Who may answer a question, and the record of who did (`--approvers`, `a2ad.answeredBy`).
//!
//! An approver reaches another caller's task only through [`scope`], and only while the task waits for an answer.

mod view;

use std::sync::Arc;

use prost::Message as _;

use self::view::ApproverView;
pub use self::view::without_artifacts;
use crate::agent::labels::{self, ANSWER_TO_KEY, ANSWERED_BY_KEY};
use crate::engine::{
    Accepted, Call, CheckedSend, Cursor, Engine, RegisteredAgent, Scope, read_message,
};
use crate::error::{Error, ErrorKind, Result};
use crate::pb::value::Kind;
use crate::pb::{self, Task};
use crate::store::StoredTask;
use crate::task::log::damaged;
use crate::task::snapshot::View;
use crate::task::{Head, TaskId, compaction};

pub fn is_approver(call: &Call, agent: &RegisteredAgent) -> bool {
    let mut approvers = agent.settings.access.approvers.iter();
    call.restriction.is_none() && approvers.any(|name| *name == *call.caller)
}

/// Whether the task waits with a question of its own agent's. A relayed one is for the asker's approvers.
pub fn awaits_approver(head: &Head) -> bool {
    head.phase.question().is_some() && head.relayed().is_none()
}

/// The scope in which an approver reads or answers the task `id`. `None` if the call is no approver's at `agent`, or the
/// task is not another caller's there.
pub async fn scope<'a>(
    engine: &Engine,
    call: &'a Call,
    agent: Arc<RegisteredAgent>,
    id: TaskId,
    is_answer: bool,
) -> Result<Option<Scope<'a>>> {
    if !is_approver(call, &agent) {
        return Ok(None);
    }
    let owner = engine.store.owner_of(id).await?;
    if owner.agent != agent.settings.name || owner.caller == call.caller {
        return Ok(None);
    }
    let head = engine.store.head(&owner.key(id)).await?.head;
    if !awaits_approver(&head) {
        let too_late = format!(
            "task {id} is not waiting for an approver; someone else has answered first, or it has ended"
        );
        return Err(match is_answer {
            true => ErrorKind::UnsupportedOperation.error(too_late),
            false => Error::task_not_found(id),
        });
    }
    Ok(Some(Scope {
        call,
        agent,
        owner,
        rewrite: Some(Arc::new(ApproverView)),
    }))
}

/// Stores `send` as the answer to its task's question, if its sender may give that. `parent` is the agent whose turn has
/// sent it, if one has.
pub async fn answer(
    engine: &Engine,
    scope: &Scope<'_>,
    parent: Option<&str>,
    mut send: Box<CheckedSend>,
) -> Result<Accepted> {
    let (agent, caller) = (&scope.agent.settings, &*scope.call.caller);
    let approvers = &agent.access.approvers;
    if !approvers.is_empty() {
        let key = scope.key("message.taskId", &send.message.task_id)?;
        let task = engine.store.head(&key).await?;
        if parent.is_some() || !is_approver(scope.call, &scope.agent) {
            tracing::warn!(task = %key.id, agent = &*agent.name, caller, parent, "refused an answer: not an approver");
            let why = parent.map_or("", |_| ", and never through a turn's token");
            let problem = format!("{}{why} (--approvers)", labels::only(approvers, "only"));
            return Err(ErrorKind::Forbidden.error(problem));
        }
        // Another answer may be stored first, and this one must not go to the question after that.
        send.options.answers.get_or_insert(task.head.status_at);
        refuse_if_unclear(engine, scope.call, &task, &mut send).await?;
        if key.owner.caller != scope.call.caller {
            keep_to_answering(engine, scope, &task, &mut send).await?;
        }
    }
    let sender = [("caller", caller)].into_iter();
    let sender = labels::object(sender.chain(parent.map(|name| ("agent", name))));
    labels::set(&mut send.message, ANSWERED_BY_KEY, sender);
    send.stored.answered_by = Some(match parent {
        Some(parent) => format!("agent {parent}"),
        None => caller.to_owned(),
    });
    engine.accept(scope, send).await
}

/// An approval that names no question is taken only where it cannot be meant for an earlier one: at the task's first
/// question. Even the approver who has answered the one before may only have sent that answer twice.
pub async fn refuse_if_unclear(
    engine: &Engine,
    call: &Call,
    task: &StoredTask,
    send: &mut CheckedSend,
) -> Result<()> {
    // The options will not do, since the server sets theirs too.
    let named = pb::entry(&send.stored.details.metadata, ANSWER_TO_KEY);
    if matches!(named, Some(Kind::StringValue(_))) {
        return Ok(());
    }
    let view = View {
        history: Some(3),
        artifacts: false,
    };
    let mut cursor = Cursor::at_end(task.clone(), engine.recipient_for(&call.caller));
    let read = Task::decode(cursor.current_task(view).await?).map_err(|_| damaged())?;
    if labels::ends_in_later_approval(&read.history) {
        let error = ErrorKind::UnsupportedOperation.error(format!(
            "task {} has gone on to another question, and this answer may be meant for the one before; \
             read the current question, and send the timestamp of its status as {ANSWER_TO_KEY}",
            task.id
        ));
        // The store gives the refusal, because only it knows whether this is a repeat, which must get its task.
        send.stored.refusal = Some(error.about_task(task.id, task.head.state()).into());
    }
    Ok(())
}

/// Keeps an approver from doing more to another caller's task than to answer it.
async fn keep_to_answering(
    engine: &Engine,
    scope: &Scope<'_>,
    task: &StoredTask,
    send: &mut CheckedSend,
) -> Result<()> {
    let options = &send.options;
    if send.stored.webhook.is_some() || options.timeout.is_some() || options.cancel_on_disconnect {
        return Err(ErrorKind::Forbidden.error(
            "an approver may only answer; leave out the webhook, a2ad.timeout and a2ad.cancelOnDisconnect",
        ));
    }
    // The agent would be given the owner's tasks with these ids.
    send.message.reference_task_ids.clear();
    if !scope.agent.settings.may_call.is_empty() {
        // The next turn's calls are still the owner's, and must not gain or lose scopes by who has answered.
        let read = async |permit: &mut _| task.log.prefix(task.head.log_len, permit).await;
        let (log, _permit) = engine.reader(scope).load(read).await?;
        let (_, details) = read_message(compaction::from_message(&log, task.head.input_at))?;
        send.stored.details.scopes = details.scopes;
    }
    Ok(())
}
