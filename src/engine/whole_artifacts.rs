//! Streams for clients that cannot put chunks together.

use std::collections::VecDeque;

use bytes::Bytes;

use super::cursor::Cursor;
use super::recipient::Recipient;
use crate::error::Result;
use crate::task::log::{Event, EventKind, UpdateEncoder};
use crate::task::snapshot::View;
use crate::wire::{self, tag};

/// How a stream sends an artifact that its agent writes in chunks.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Chunks {
    /// Each chunk at once, as A2A intends.
    #[default]
    Streamed,
    /// Each chunk at once, but the closing update replaces them with the whole artifact.
    Repeated,
    /// Only that closing update.
    Held,
}

/// Gives a stream's updates, with each artifact closed by an update that holds all of it. The content
/// comes from the log, so a stream keeps only ids while it waits.
pub struct WholeArtifacts {
    sends_chunks: bool,
    /// The artifacts that have had a chunk since they were last sent whole.
    open: Vec<Vec<u8>>,
    ready: VecDeque<Bytes>,
}

impl WholeArtifacts {
    pub fn new(chunks: Chunks) -> Option<Self> {
        (chunks != Chunks::Streamed).then(|| Self {
            sends_chunks: chunks == Chunks::Repeated,
            open: Vec::new(),
            ready: VecDeque::new(),
        })
    }

    /// The next of the updates that [`advance`](Self::advance) has made.
    pub fn pop(&mut self) -> Option<Bytes> {
        self.ready.pop_front()
    }

    /// Moves the cursor past one event.
    pub async fn advance(
        &mut self,
        cursor: &mut Cursor,
        encoder: &mut UpdateEncoder,
        recipient: &Recipient,
    ) -> Result<()> {
        let read = cursor.next(|event| {
            let (closed, is_sent) = self.note(event);
            (closed, is_sent.then(|| encoder.encode(event)).flatten())
        });
        let (closed, update) = read.await?;
        if !closed.is_empty() {
            let task = cursor.task(View::WHOLE, recipient).await?;
            for (number, artifact) in wire::fields(&task) {
                if number == tag::TASK_ARTIFACTS && closed.contains(&id_of(artifact)) {
                    self.ready.extend(closing_update(artifact, encoder));
                }
            }
        }
        self.ready.extend(update);
        Ok(())
    }

    /// The artifacts that `event` closes, and whether the event itself is sent.
    fn note(&mut self, event: Event<'_>) -> (Vec<Vec<u8>>, bool) {
        if event.kind.is_status() && event.kind != EventKind::Active {
            // The client may stop reading here, so it gets what there is.
            return (std::mem::take(&mut self.open), true);
        }
        if !event.kind.is_artifact() {
            return (Vec::new(), true);
        }
        let id = id_of(wire::field(event.body, tag::UPDATE_BODY).unwrap_or_default());
        self.open.retain(|open| *open != id);
        let is_set = |flag| wire::number(event.body, flag) != 0;
        if !is_set(tag::UPDATE_LAST_CHUNK) {
            self.open.push(id);
            (Vec::new(), self.sends_chunks)
        } else if is_set(tag::UPDATE_APPEND) {
            (vec![id], false)
        } else {
            (Vec::new(), true)
        }
    }
}

fn id_of(artifact: &[u8]) -> Vec<u8> {
    let id = wire::field(artifact, tag::ARTIFACT_ID);
    id.unwrap_or_default().to_vec()
}

fn closing_update(artifact: &[u8], encoder: &mut UpdateEncoder) -> Option<Bytes> {
    let mut body = Vec::new();
    wire::put(&mut body, tag::UPDATE_BODY, artifact);
    wire::put_flag(&mut body, tag::UPDATE_LAST_CHUNK, true);
    encoder.encode(Event {
        kind: EventKind::Artifact,
        body: &body,
    })
}
