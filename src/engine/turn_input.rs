//! Reads from the store what an agent is given for a turn.

use bytes::Bytes;
use prost::Message as _;

use super::AgentSettings;
use super::slot::StartedTurn;
use crate::agent::{ContextInput, TurnInput};
use crate::error::{ErrorKind, Result};
use crate::pb::{ListTasksRequest, Message};
use crate::store::{ContextKey, Store};
use crate::task::page::Query;
use crate::task::{Owner, RequestDetails, TaskId, checkpoint, log};
use crate::wire::{self, tag};

pub async fn load(
    store: &dyn Store,
    turn: &StartedTurn,
    max_reference_bytes: u64,
) -> Result<TurnInput> {
    let log = turn.log.prefix(turn.log_len).await?;
    let (message, details) = read_message(checkpoint::from_message(&log, turn.input_at))?;
    let owner = &turn.key.owner;
    let references = references(
        store,
        owner,
        &message.reference_task_ids,
        max_reference_bytes,
    )
    .await?;
    Ok(TurnInput {
        id: turn.key.id,
        caller: owner.caller.clone(),
        message,
        details,
        log,
        references,
        attempt: turn.attempt,
        context: ContextInput::default(),
    })
}

/// What `agent`'s options give a turn of its context, the folder aside.
pub async fn load_context(
    store: &dyn Store,
    agent: &AgentSettings,
    turn: &StartedTurn,
    context_id: &str,
    max_history_bytes: u64,
) -> Result<ContextInput> {
    let mut context = ContextInput {
        is_serial: agent.serial_contexts,
        ..ContextInput::default()
    };
    if !turn.is_new_context {
        let owner = &turn.key.owner;
        let memo = store.context_memo(ContextKey::new(owner, context_id));
        context.memo = memo.await?.unwrap_or_default();
        let history = history(
            store,
            owner,
            context_id,
            agent.context_history,
            max_history_bytes,
        );
        context.tasks = Box::pin(history).await?;
    }
    Ok(context)
}

/// The context's last `count` finished tasks, oldest first, or as many of them as fit in `max_bytes`.
async fn history(
    store: &dyn Store,
    owner: &Owner,
    context_id: &str,
    count: usize,
    max_bytes: u64,
) -> Result<Vec<Bytes>> {
    let (mut tasks, mut bytes) = (Vec::new(), 0);
    let mut page_token = String::new();
    while tasks.len() < count && bytes <= max_bytes {
        let mut query = Query::new(ListTasksRequest {
            context_id: context_id.to_owned(),
            page_size: Some((count - tasks.len()) as i32),
            page_token,
            include_artifacts: Some(true),
            ..ListTasksRequest::default()
        })?;
        query.only_finished = true;
        let page = store.list(owner, &query).await?;
        for (_, task) in wire::fields(&page).filter(|(tag, _)| *tag == tag::PAGE_TASKS) {
            bytes += task.len() as u64;
            if bytes <= max_bytes {
                tasks.push(page.slice_ref(task));
            }
        }
        match wire::field(&page, tag::PAGE_NEXT_TOKEN) {
            Some(token) => page_token = String::from_utf8_lossy(token).into_owned(),
            None => break,
        }
    }
    tasks.reverse();
    Ok(tasks)
}

/// Reads the client's message that `segment` starts with, and what came with it.
pub fn read_message(segment: &[u8]) -> Result<(Message, RequestDetails)> {
    let mut events = log::events(segment);
    let message = events
        .next()
        .and_then(|event| Message::decode(event.body).ok());
    let details = events
        .next()
        .and_then(|event| RequestDetails::decode(event.body).ok());
    message.zip(details).ok_or_else(log::damaged)
}

/// Those of the tasks that exist and are the owner's, encoded.
async fn references(
    store: &dyn Store,
    owner: &Owner,
    ids: &[String],
    max_bytes: u64,
) -> Result<Vec<Bytes>> {
    let mut tasks = Vec::new();
    let mut bytes = 0;
    for id in ids.iter().filter_map(|id| TaskId::try_parse(id).ok()) {
        let task = match store.task(&owner.key(id)).await {
            Err(error) if error.kind == ErrorKind::TaskNotFound => continue,
            result => result?,
        };
        bytes += task.len() as u64;
        if bytes > max_bytes {
            return Err(ErrorKind::TooLarge
                .error("The referenced tasks together pass --max-task-bytes; name fewer."));
        }
        tasks.push(task);
    }
    Ok(tasks)
}
