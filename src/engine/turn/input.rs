//! Reads from the store what an agent is given for a turn.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use prost::Message as _;

use crate::agent::{AgentSettings, ContextInput, TurnInput};
use crate::budget::{Budget, Permit};
use crate::engine::turn::slot::StartedTurn;
use crate::error::{Error, ErrorKind, Result};
use crate::file_name;
use crate::json::ValueCount;
use crate::offload;
use crate::pb::part::Content;
use crate::pb::{ListTasksRequest, Message};
use crate::store::page::Query;
use crate::store::{ContextKey, Store};
use crate::task::check::LOADED_REFERENCES;
use crate::task::{Owner, RequestDetails, TaskId, compaction, log};
use crate::wire::{self, tag};

/// Each byte that a turn loads is in memory twice: as it was stored, and decoded, folded or printed for the agent.
const COPIES: usize = 2;

/// What a turn is given.
pub struct Loaded {
    pub input: Box<TurnInput>,
    /// Counts the input for as long as the turn runs.
    pub _permit: Permit,
}

/// Waits until `budget` has room for the input.
pub async fn load(
    store: &dyn Store,
    agent: &AgentSettings,
    turn: &StartedTurn,
    budget: &Arc<Budget>,
    max_reference_bytes: u64,
) -> Result<Loaded> {
    let mut permit = budget.permit(&turn.key.owner.caller).with_copies(COPIES);
    loop {
        let input = read(store, agent, turn, &mut permit, max_reference_bytes).await;
        if !permit.is_short() {
            // A wait may have taken more room than the load needed.
            permit.shrink_to(usize::MAX);
            let (input, _permit) = (input?, permit);
            return Ok(Loaded { input, _permit });
        }
        turn.slot.channel.show_task();
        permit.wait().await;
    }
}

async fn read(
    store: &dyn Store,
    agent: &AgentSettings,
    turn: &StartedTurn,
    permit: &mut Permit,
    max_bytes: u64,
) -> Result<Box<TurnInput>> {
    let owner = &turn.key.owner;
    let log = turn.log.prefix(turn.log_len, permit).await?;
    let segment = compaction::from_message(&log, turn.input_at);
    permit.charge(decoded_bytes(segment) / COPIES)?;
    let (message, details) = offload::run(segment.len(), || read_message(segment))?;

    let mut context = ContextInput {
        is_serial: agent.serial_contexts,
        ..ContextInput::default()
    };
    if !turn.is_new_context {
        let (id, count) = (&message.context_id, agent.context_history);
        context.memo = store
            .context_memo(ContextKey::new(owner, id))
            .await?
            .unwrap_or_default();
        permit.charge(context.memo.len())?;
        context.tasks = history(store, owner, id, count, permit, max_bytes).await?;
    }
    let mut references = References::default();
    if agent.kind.reads_references() && !message.reference_task_ids.is_empty() {
        references = read_references(store, owner, &message, permit, max_bytes).await?;
    }
    if references.are_cut && !agent.kind.gets_references_as_files() {
        return Err(ErrorKind::TooLarge
            .error("The referenced tasks together pass --max-task-bytes; name fewer."));
    }
    Ok(Box::new(TurnInput {
        id: turn.key.id,
        caller: owner.caller.clone(),
        message,
        details,
        references: references.tasks,
        are_references_cut: references.are_cut,
        log,
        attempt: turn.attempt,
        context,
        max_running: agent.max_running,
        show_stderr: agent.show_stderr,
        has_approvers: !agent.access.approvers.is_empty(),
        lease: turn.slot.lease,
        ..TurnInput::default()
    }))
}

/// How much memory the JSON values take once they are decoded, in the message that `segment` starts with and in its
/// request's metadata.
fn decoded_bytes(segment: &[u8]) -> usize {
    /// No shorter message can decode to much.
    const SHORT_BYTES: usize = 4 << 10;
    if segment.len() <= SHORT_BYTES {
        return 0;
    }
    let mut bodies = log::events(segment).map(|event| event.body);
    let message = bodies.next().unwrap_or_default();
    let metadata = bodies
        .next()
        .and_then(|details| wire::field(details, tag::DETAILS_METADATA));
    offload::run(segment.len(), || {
        ValueCount::of_encoded("Message", message).decoded_bytes()
            + ValueCount::of_encoded("google.protobuf.Struct", metadata.unwrap_or_default())
                .decoded_bytes()
    })
}

/// The context's last `count` finished tasks, oldest first, or as many of them as fit in `max_bytes`.
async fn history(
    store: &dyn Store,
    owner: &Owner,
    context_id: &str,
    count: usize,
    permit: &mut Permit,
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
        let page = store.list(owner, &query, permit).await?;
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

/// Reads the client's message that `segment` starts with, as an agent gets it, and what came with it.
pub fn read_message(segment: &[u8]) -> Result<(Message, RequestDetails)> {
    let mut events = log::events(segment);
    let mut message = events
        .next()
        .and_then(|event| Message::decode(event.body).ok());
    message.iter_mut().for_each(file_name::fill_in);
    let details = events
        .next()
        .and_then(|event| RequestDetails::decode(event.body).ok());
    let (mut message, mut details) = message.zip(details).ok_or_else(log::damaged)?;
    for file in details.files.drain(..) {
        let part = message.parts.get_mut(file.part as usize);
        part.ok_or_else(log::damaged)?.content = Some(Content::Raw(file.content));
    }
    Ok((message, details))
}

/// The tasks that a message references, encoded and in the message's order.
#[derive(Default)]
struct References {
    tasks: Vec<Bytes>,
    /// Older ones were left out for their size.
    are_cut: bool,
}

/// Reads the newest referenced tasks that fit in `max_bytes`. It skips those that are gone or another owner's.
async fn read_references(
    store: &dyn Store,
    owner: &Owner,
    message: &Message,
    permit: &mut Permit,
    max_bytes: u64,
) -> Result<References> {
    let named = message.reference_task_ids.iter().enumerate().rev();
    let places: BTreeMap<TaskId, usize> = named
        .filter_map(|(place, id)| Some((TaskId::try_parse(id).ok()?, place)))
        .collect();
    let (mut tasks, mut bytes, mut are_cut) = (BTreeMap::new(), 0, false);
    // A task's id starts with the time at which it was made, so the newest come first here.
    for (id, place) in places.into_iter().rev().take(LOADED_REFERENCES) {
        let Some(task) = Error::unless_not_found(store.task(&owner.key(id), permit).await)? else {
            continue;
        };
        bytes += task.len() as u64;
        // The first always counts, since a task that failed on `--max-task-bytes` may be a little larger than that.
        if bytes > max_bytes && !tasks.is_empty() {
            are_cut = true;
            break;
        }
        tasks.insert(place, task);
    }
    let tasks = tasks.into_values().collect();
    Ok(References { tasks, are_cut })
}
