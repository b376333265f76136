//! Takes an answer to the task that has asked: the one that it names, or the descendant whose question that one shows.

use super::reader::{TreeReader, pass_status};
use super::relay::asker_key;
use crate::agent::labels;
use crate::approvals;
use crate::engine::{Accepted, Call, CheckedSend, Cursor, Engine, Scope, Until, log_failure};
use crate::error::{Error, ErrorKind, Result};
use crate::media_types;
use crate::pb::{Message, Role};
use crate::store::StoredTask;
use crate::task::{Asker, Command, TaskKey};

/// `parent` is the agent whose turn has sent the answer, if one has. The call goes on to follow the task that it named.
pub async fn answer(
    engine: &Engine,
    scope: &Scope<'_>,
    parent: Option<&str>,
    mut send: Box<CheckedSend>,
) -> Result<Accepted> {
    // An approver answers only what the task's own agent has asked.
    if scope.owner.caller != scope.call.caller {
        return approvals::answer(engine, scope, parent, send).await;
    }
    let key = scope.key("message.taskId", &send.message.task_id)?;
    let root = engine.store.head(&key).await?;
    let mut cursor = Cursor::at_end(root.clone(), engine.recipient(scope));
    if send.receipt.is_some() && was_passed_on(engine, &key, &root, &send.message).await? {
        return Ok(engine.follow_for(&mut send, key)(cursor));
    }
    let Some(asker) = root.head.relayed() else {
        return approvals::answer(engine, scope, parent, send).await;
    };
    check(&root, &send)?;
    // Its sender may have read the question of another child.
    approvals::refuse_if_unclear(engine, scope.call, &root, &mut send).await?;
    // A stream sends events, and so has no use for the result.
    if send.wait == Some(Until::ClientIsNeeded) {
        cursor.keep_result();
    }
    let follow = engine.follow_for(&mut send, key);
    pass_on(engine, scope, parent, send, &root, asker).await?;
    // The root still shows the question, until its turn has heard of the answer.
    let moved_on = match pass_status(&mut cursor, |_| true).await {
        Err(error) if error.kind == ErrorKind::FellBehind => cursor.catch_up().await,
        moved_on => moved_on,
    };
    moved_on.map_err(Error::after_acceptance)?;
    Ok(follow(cursor))
}

/// Whether the root's history has `message` as the answer to a relayed question. Its receipt would name another task.
async fn was_passed_on(
    engine: &Engine,
    key: &TaskKey,
    root: &StoredTask,
    message: &Message,
) -> Result<bool> {
    if root.head.children.is_empty() {
        return Ok(false);
    }
    let reader = TreeReader::new(engine).for_caller(&key.owner.caller);
    Ok(reader.read(root).await?.history.iter().any(|one| {
        one.message_id == message.message_id
            && one.role() == Role::User
            && labels::asking_agent(one).is_some()
    }))
}

/// What the state machine would check, if the answer were the root's own.
fn check(root: &StoredTask, send: &CheckedSend) -> Result<()> {
    let (id, head, context_id) = (root.id, &root.head, &send.message.context_id);
    let refusal =
        |problem: &str| ErrorKind::UnsupportedOperation.error(format!("task {id} {problem}"));
    let error = if !context_id.is_empty() && *context_id != head.context_id {
        let problem = format!("is not the context of task {id}; leave it out");
        Error::invalid("message.contextId", problem)
    } else if head.turn().is_some_and(|turn| turn.stop.is_some()) {
        refusal("is being stopped and takes no message now")
    } else if send.options.answers.is_some_and(|at| at != head.status_at) {
        refusal("has gone on to another question; read that one, and then answer it")
    } else {
        return Ok(());
    };
    Err(error.about_task(id, head.state()))
}

async fn pass_on(
    engine: &Engine,
    scope: &Scope<'_>,
    parent: Option<&str>,
    mut send: Box<CheckedSend>,
    root: &StoredTask,
    asker: &Asker,
) -> Result<()> {
    let key = asker_key(asker, &scope.owner);
    // A turn's token names only its children, and the asker may be further down.
    let call = Call {
        restriction: None,
        ..scope.call.clone()
    };
    let at_asker = Scope {
        call: &call,
        agent: engine.agents.find(&asker.agent)?,
        owner: key.owner,
        rewrite: None,
    };
    let settings = &at_asker.agent.settings;
    media_types::check(&send.message.parts, settings.input_modes())?;
    send.message.task_id = key.id.to_string();
    send.message.context_id.clear();
    send.message.reference_task_ids.clear();
    // The store refuses the answer if the asker has gone on since, so it cannot reach another question.
    send.options.answers = Some(asker.asked_at);
    send.receipt = None;
    send.stored.details.scopes.clone_from(&call.scopes);

    // The webhook is for the root, and must be there before the answer lets that go on.
    let root_key = scope.owner.key(root.id);
    let mut added = None;
    if let Some(webhook) = send.stored.webhook.take() {
        let id = webhook.config.id.clone();
        let is_new = root.head.webhooks.iter().all(|old| old.config.id != id);
        let add = Command::AddWebhook(webhook.into());
        engine.writer.apply(&root_key, add).await?;
        added = is_new.then_some(id);
    }
    let answered = approvals::answer(engine, &at_asker, parent, send).await;
    if answered.is_err()
        && let Some(id) = added
        && let Err(error) = (engine
            .writer
            .apply(&root_key, Command::RemoveWebhook { id }))
        .await
    {
        log_failure("remove the webhook of a refused answer", &error);
    }
    answered.map(drop)
}
