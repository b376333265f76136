//! A task's log as typed updates. Every stream and every webhook reads through this.

use std::task::{Poll, ready};

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::stream::{self, BoxStream};

use super::cursor::{Cursor, Until};
use super::disconnect::DisconnectGuard;
use super::recipient::Recipient;
use crate::error::Result;
use crate::offload;
use crate::store::StoredTask;
use crate::task::log::{Event, UpdateEncoder};
use crate::task::snapshot::View;
use crate::task::{Update, UpdateKind};

pub type Events = BoxStream<'static, Result<Update>>;

/// What a streaming operation answers.
pub struct TaskStream {
    /// The task, and then its updates.
    pub updates: Events,
    /// A second cursor on the same log, for a wrapper that must read whole artifacts.
    pub source: Cursor,
}

/// One reader of one task.
pub struct Updates {
    cursor: Cursor,
    pub encoder: UpdateEncoder,
}

impl Updates {
    fn new(cursor: Cursor) -> Self {
        let encoder = cursor.update_encoder();
        Self { cursor, encoder }
    }

    /// Starts at the log's present end.
    pub fn of(task: &StoredTask, recipient: Recipient) -> Self {
        Self::new(Cursor::at_end(task.clone(), recipient))
    }

    pub fn position(&self) -> u64 {
        self.cursor.position
    }

    pub fn seek(&mut self, position: u64) {
        self.cursor.seek(position);
    }

    /// For a reader that has fallen behind: jumps over the updates that are gone.
    pub async fn catch_up(&mut self) -> Result<()> {
        self.cursor.catch_up().await
    }

    /// The encoded `Task` as of the reader's position, or a later one if that is no longer stored.
    pub async fn task(&mut self) -> Result<Bytes> {
        self.cursor.current_task(View::WHOLE).await
    }

    /// The same, as a `StreamResponse`.
    pub async fn snapshot(&mut self) -> Result<Bytes> {
        self.cursor.response(View::WHOLE, None).await
    }

    /// Waits for the next update. `None` once the reader has reached `until`.
    pub async fn next(&mut self, until: Until) -> Result<Option<Update>> {
        while !self.cursor.has_reached(until) {
            let look =
                |event: Event<'_>| offload::copy(event.body.len(), || encode(&self.encoder, event));
            let seen = self.cursor.next(look).await?;
            if let Some(encoded) = seen.value {
                let mut update = self.update(encoded, until);
                if let Some(permit) = seen.permit {
                    update.bytes = permit.attach(update.bytes);
                }
                return Ok(Some(update));
            }
        }
        Ok(None)
    }

    /// The next update, if the cursor has read it ahead. Such an update is small, and needs no permit.
    #[inline]
    fn ready(&mut self, until: Until) -> Option<Update> {
        while !self.cursor.has_reached(until) {
            if let Some(encoded) = self
                .cursor
                .next_read(|event| encode(&self.encoder, event))?
            {
                return Some(self.update(encoded, until));
            }
        }
        None
    }

    #[inline]
    fn update(&self, Encoded { kind, bytes }: Encoded, until: Until) -> Update {
        let rewrite = self.cursor.recipient.rewrite.as_ref();
        let rewritten = rewrite.and_then(|rewrite| rewrite.in_update(&bytes));
        Update {
            kind,
            position: self.cursor.position,
            is_last: self.cursor.has_reached(until),
            bytes: rewritten.map_or(bytes, Bytes::from),
        }
    }
}

/// An event as a `StreamResponse`.
struct Encoded {
    kind: UpdateKind,
    bytes: Bytes,
}

#[inline]
fn encode(encoder: &UpdateEncoder, event: Event<'_>) -> Option<Encoded> {
    let kind = UpdateKind::of(event.kind)?;
    let bytes = encoder.encode(event);
    Some(Encoded { kind, bytes })
}

/// The task as of `cursor`, and then its updates. `held` lives as long as the stream.
pub async fn follow(
    mut cursor: Cursor,
    view: View,
    until: Until,
    held: impl Send + 'static,
    mut guard: DisconnectGuard,
) -> Result<TaskStream> {
    let mut source = cursor.clone();
    cursor.keep_events();
    let first = cursor.response(view, None).await;
    // An error ends the stream from the server's side, which is no disconnect.
    let first = first.inspect_err(|_| guard.disarm())?;
    let mut first = Some(Update::snapshot(
        first,
        cursor.position,
        cursor.has_reached(until),
    ));
    // Once a stream has begun, it waits for room in the budget and is no longer refused.
    (cursor.recipient.may_refuse, source.recipient.may_refuse) = (false, false);

    // Most events have been read ahead, and are sent with no future of their own. The reader is `idle` then. When it has
    // to wait for the log, it moves into the future `waiting`, which gives it back.
    let (mut idle, mut waiting) = (Some(Box::new(Updates::new(cursor))), None);
    let updates = stream::poll_fn(move |context| {
        let _held = &held;
        let mut next = first.take().or_else(|| idle.as_mut()?.ready(until)).map(Ok);
        if next.is_none() {
            if let Some(mut updates) = idle.take() {
                waiting = Some(Box::pin(
                    async move { (updates.next(until).await, updates) },
                ));
            }
            if let Some(wait) = &mut waiting {
                let (update, updates) = ready!(wait.poll_unpin(context));
                (next, waiting) = (update.transpose(), None);
                idle = matches!(next, Some(Ok(_))).then_some(updates);
            }
        }
        // A client that leaves after the last update has not disconnected.
        if !matches!(&next, Some(Ok(update)) if !update.is_last) {
            guard.disarm();
        }
        Poll::Ready(next)
    });
    let updates = Box::pin(updates);
    Ok(TaskStream { updates, source })
}
