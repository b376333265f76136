//! `--answer-by-context`, for chat clients that keep a context's id and forget the task's.

use crate::agent::labels;
use crate::contexts::latest_task;
use crate::engine::{CheckedSend, Engine, Scope, status_time};
use crate::error::Result;
use crate::pb::{Task, TaskState};

/// If `send` names only a context, and answers the one open question there, this gives it that task's id.
pub async fn find_question(
    engine: &Engine,
    scope: &Scope<'_>,
    send: &mut CheckedSend,
) -> Result<()> {
    let (agent, context_id) = (&scope.agent.settings, &send.message.context_id);
    let names_only_context = send.creates_task() && !context_id.is_empty();
    if agent.answer_by_context
        && names_only_context
        && !send.options.supersede
        && let Some(task) = only_waiting_task(engine, scope, context_id).await?
        && let Some(status) = task.status
        && let Some(asked_at) = status.timestamp
        && let question = status.message.unwrap_or_default()
        // A descendant's question takes what its own agent would.
        && let asker = labels::asking_agent(&question).and_then(|name| engine.agents.find(name).ok())
        && let kind = &asker.as_ref().unwrap_or(&scope.agent).settings.kind
    {
        if kind.takes_as_answer(&question, &send.message) {
            send.message.task_id = task.id;
            // The task may go on to another question before the message is stored, and that one must not get this answer.
            send.options.answers.get_or_insert(status_time(asked_at));
        } else if agent.kind.is_python() {
            // The user has moved on. Left open, this question would keep the next one from being answered by context.
            send.message.reference_task_ids.push(task.id);
            send.options.supersede = true;
        }
    }
    Ok(())
}

async fn only_waiting_task(
    engine: &Engine,
    scope: &Scope<'_>,
    context_id: &str,
) -> Result<Option<Task>> {
    let (mut waiting, mut total) = (None, 0);
    for state in [TaskState::InputRequired, TaskState::AuthRequired] {
        let mut page = latest_task(engine, scope, context_id, state).await?;
        total += page.total_size;
        waiting = waiting.or(page.tasks.pop());
    }
    Ok(waiting.filter(|_| total == 1))
}
