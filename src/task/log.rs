//! A task's log. Each event is a kind byte, a varint length and a body. This is part of the
//! storage format.

use bytes::Bytes;

use super::{TaskId, id_text};
use crate::error::{Error, ErrorKind};
use crate::wire::{self, tag};

/// What an event's body holds. Updates are stored without the task and context ids, which
/// [`UpdateEncoder`] adds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub enum EventKind {
    /// A client's `Message`.
    Message = 1,
    /// The [`RequestDetails`](super::RequestDetails) of the message before it.
    RequestDetails = 2,
    /// The agent's memo, as JSON text.
    Memo = 3,
    /// A `TaskArtifactUpdateEvent`.
    Artifact = 4,
    /// A `TaskStatusUpdateEvent` to `SUBMITTED` or `WORKING`.
    Active = 5,
    /// A status update to `AUTH_REQUIRED`, while the turn stays open.
    WaitingInTurn = 6,
    /// Any other status update to an interrupted state.
    Waiting = 7,
    /// A status update to a terminal state. Nothing follows it.
    Final = 8,
    /// The id of an artifact that was left unfinished.
    Partial = 9,
    /// A `Message` that stands in for the whole task. Nothing follows it.
    Reply = 10,
    /// A `TaskArtifactUpdateEvent` whose first part continues the joined chunk before it.
    JoinedChunk = 11,
    /// Only in a [compacted prefix](super::compaction): the position of the next event, as 8 bytes, low one first.
    Position = 12,
    /// The [`Relative`](super::Relative) whose turn sent the task.
    Parent = 13,
    /// A [`Relative`](super::Relative) that a turn of this task has sent.
    Child = 14,
}

impl EventKind {
    /// Whether the body is a `TaskArtifactUpdateEvent`.
    pub fn is_artifact(self) -> bool {
        matches!(self, Self::Artifact | Self::JoinedChunk)
    }

    /// Whether the body is a `TaskStatusUpdateEvent`.
    pub fn is_status(self) -> bool {
        matches!(
            self,
            Self::Active | Self::WaitingInTurn | Self::Waiting | Self::Final
        )
    }
}

/// One event, borrowed from the log.
#[derive(Clone, Copy)]
pub struct Event<'a> {
    pub kind: EventKind,
    pub body: &'a [u8],
}

/// The error for bytes that are not a run of events.
pub fn damaged() -> Error {
    ErrorKind::Internal.error("the task's log is damaged")
}

/// The error for a reader whose next events were obsolete, and have been dropped.
pub fn fell_behind() -> Error {
    ErrorKind::FellBehind.error(
        "this stream fell so far behind that its next updates are gone; subscribe again, or read the task with GetTask",
    )
}

/// Takes the first event off `log`.
#[inline]
pub fn split_event<'a>(log: &mut &'a [u8]) -> Option<Event<'a>> {
    let kind = EventKind::try_from(i32::from(*log.split_off_first()?)).ok()?;
    let body = wire::split_delimited(log)?;
    Some(Event { kind, body })
}

/// The events of a segment, which is any run of whole events.
pub fn events(mut segment: &[u8]) -> impl Iterator<Item = Event<'_>> {
    std::iter::from_fn(move || split_event(&mut segment))
}

/// Starts an event whose body the caller appends.
pub fn put_header(segment: &mut Vec<u8>, kind: EventKind, body_len: usize) {
    segment.reserve(body_len + 8);
    segment.push(kind as u8);
    wire::put_len(segment, body_len);
}

/// Turns one task's events into encoded `StreamResponse`s.
pub struct UpdateEncoder {
    /// The task and context ids, encoded as the first fields of an update.
    ids: Vec<u8>,
}

impl UpdateEncoder {
    pub fn new(id: TaskId, context_id: &str) -> Self {
        let mut ids = Vec::with_capacity(48 + context_id.len());
        wire::put(&mut ids, tag::UPDATE_TASK_ID, &id_text(id));
        wire::put(&mut ids, tag::UPDATE_CONTEXT_ID, context_id.as_bytes());
        Self { ids }
    }

    /// `event` is a status or an artifact.
    #[inline]
    pub fn encode(&self, event: Event<'_>) -> Bytes {
        let tag = if event.kind.is_artifact() {
            tag::RESPONSE_ARTIFACT_UPDATE
        } else {
            tag::RESPONSE_STATUS_UPDATE
        };
        wire::wrap(tag, &[&self.ids, event.body])
    }
}
