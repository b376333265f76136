//! Reads from the store what an agent is given for a turn.

use bytes::Bytes;
use prost::Message as _;

use super::slot::StartedTurn;
use crate::agent::TurnInput;
use crate::error::{ErrorKind, Result};
use crate::pb::Message;
use crate::store::Store;
use crate::task::{Owner, RequestDetails, TaskId, log};

pub async fn load(
    store: &dyn Store,
    turn: &StartedTurn,
    max_reference_bytes: u64,
) -> Result<TurnInput> {
    let log = turn.log.prefix(turn.log_len).await?;
    let (message, details) = read_message(segment_from(&log, turn.input_at))?;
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
    })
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

/// The rest of the segment that holds `position`.
fn segment_from(log: &[Bytes], position: u64) -> &[u8] {
    let mut offset = position as usize;
    for segment in log {
        if offset < segment.len() {
            return &segment[offset..];
        }
        offset -= segment.len();
    }
    &[]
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
