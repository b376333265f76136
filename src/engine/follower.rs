//! A stream of a task's updates.

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};

use super::cursor::{Cursor, Until};
use super::disconnect::DisconnectGuard;
use super::recipient::Recipient;
use super::whole_artifacts::{Chunks, WholeArtifacts};
use crate::error::Result;
use crate::quota::QuotaPermit;
use crate::task::log::UpdateEncoder;
use crate::task::snapshot::View;

/// Encoded `StreamResponse`s.
pub type Events = BoxStream<'static, Result<Bytes>>;

/// The state of one open stream.
struct Follower {
    cursor: Cursor,
    encoder: UpdateEncoder,
    until: Until,
    /// Set unless the stream sends chunks just as they were written.
    whole: Option<WholeArtifacts>,
    recipient: Recipient,
    guard: DisconnectGuard,
    /// The stream's place under `--max-streams`.
    _permit: QuotaPermit,
}

/// The task as of `cursor`, and then its updates.
pub async fn follow(
    mut cursor: Cursor,
    view: View,
    until: Until,
    chunks: Chunks,
    mut recipient: Recipient,
    permit: QuotaPermit,
    mut guard: DisconnectGuard,
) -> Result<Events> {
    cursor.keep_events();
    let first = cursor.response(view, None, &recipient).await;
    // An error ends the stream from the server's side, which is no disconnect.
    let first = first.inspect_err(|_| guard.disarm())?;
    recipient.may_refuse = false;
    let encoder = cursor.update_encoder();
    let mut follower = Box::new(Follower {
        cursor,
        encoder,
        until,
        whole: WholeArtifacts::new(chunks),
        recipient,
        guard,
        _permit: permit,
    });
    follower.disarm_at_the_end();
    let updates = stream::try_unfold(follower, |mut follower| async {
        let update = follower.next_update().await;
        if update.is_err() {
            follower.guard.disarm();
        }
        Ok(update?.map(|update| (update, follower)))
    });
    Ok(stream::iter([Ok(first)]).chain(updates).boxed())
}

impl Follower {
    async fn next_update(&mut self) -> Result<Option<Bytes>> {
        loop {
            if let Some(update) = self.whole.as_mut().and_then(WholeArtifacts::pop) {
                let room = self.recipient.room(update.len()).await?;
                return Ok(Some(room.attach(self.linked(update))));
            }
            if self.cursor.has_reached(self.until) {
                return Ok(None);
            }
            if let Some(whole) = &mut self.whole {
                Box::pin(whole.advance(&mut self.cursor, &mut self.encoder, &self.recipient))
                    .await?;
                self.disarm_at_the_end();
                continue;
            }
            let len = self.cursor.peek(UpdateEncoder::sent_len).await?;
            let room = self.recipient.room(len).await?;
            let update = self.cursor.next(|event| self.encoder.encode(event)).await?;
            self.disarm_at_the_end();
            if let Some(update) = update {
                return Ok(Some(room.attach(self.linked(update))));
            }
        }
    }

    fn linked(&self, update: Bytes) -> Bytes {
        let links = self.recipient.links.as_ref();
        let linked = links.and_then(|links| links.in_update(&update));
        linked.map_or(update, Bytes::from)
    }

    /// A client that leaves after the last event has not disconnected.
    fn disarm_at_the_end(&mut self) {
        if self.cursor.has_reached(self.until) {
            self.guard.disarm();
        }
    }
}
