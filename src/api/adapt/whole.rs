//! Streams for clients that cannot put chunks together: `/@whole` and `/@adk`.

use std::collections::VecDeque;

use bytes::Bytes;
use futures_util::{StreamExt, stream};

use crate::budget::Permit;
use crate::engine::{Events, TaskStream};
use crate::error::Result;
use crate::offload;
use crate::task::snapshot::View;
use crate::task::{Update, UpdateKind};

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

impl Chunks {
    pub fn adapt(self, stream: TaskStream) -> Events {
        if self == Self::Streamed {
            return stream.updates;
        }
        let whole = WholeArtifacts {
            stream,
            sends_chunks: self == Self::Repeated,
            open: Vec::new(),
            ready: VecDeque::new(),
        };
        let next =
            async |mut whole: WholeArtifacts| Ok(whole.next().await?.map(|update| (update, whole)));
        stream::try_unfold(whole, next).boxed()
    }
}

/// Closes each artifact with an update that holds all of it. The content comes from the store, so a stream keeps only
/// ids while it waits.
struct WholeArtifacts {
    stream: TaskStream,
    sends_chunks: bool,
    /// The artifacts that have had a chunk since they were last sent whole.
    open: Vec<Vec<u8>>,
    ready: VecDeque<Update>,
}

impl WholeArtifacts {
    async fn next(&mut self) -> Result<Option<Update>> {
        while self.ready.is_empty() {
            let Some(update) = self.stream.updates.next().await.transpose()? else {
                return Ok(None);
            };
            let (closed, is_sent) = self.note(&update);
            let position = update.position;
            let update = is_sent.then_some(update);
            if !closed.is_empty() {
                let whole = self.artifacts(position, &closed).await?;
                self.ready.extend(whole);
            }
            self.ready.extend(update);
        }
        Ok(self.ready.pop_front())
    }

    /// An update that holds all of each of these artifacts, as of `position` or later.
    async fn artifacts(&mut self, position: u64, ids: &[Vec<u8>]) -> Result<Vec<Update>> {
        self.stream.source.seek(position);
        let source = &self.stream.source;
        let read = async |permit: &mut Permit| {
            // The task waits for a permit of its own, so none may be held meanwhile.
            permit.shrink_to(0);
            let task = source.clone().current_task(View::WHOLE).await?;
            let cut_out = || source.update_encoder().whole_artifacts(&task, ids);
            let whole = offload::run(task.len(), cut_out);
            drop(task);
            permit.charge(whole.iter().map(Bytes::len).sum())?;
            Ok(whole)
        };
        let (whole, permit) = source.recipient.load(read).await?;
        let update = |bytes| Update {
            kind: UpdateKind::Artifact { is_joined: false },
            position,
            is_last: false,
            bytes,
        };
        Ok(permit.attach_to_all(whole).map(update).collect())
    }

    /// The artifacts that `update` closes, and whether it is itself sent.
    fn note(&mut self, update: &Update) -> (Vec<Vec<u8>>, bool) {
        if update.kind == UpdateKind::Pause {
            // The client may stop reading here, so it gets what there is.
            return (std::mem::take(&mut self.open), true);
        }
        let Some(chunk) = update.chunk() else {
            return (Vec::new(), true);
        };
        self.open.retain(|open| open != chunk.artifact_id);
        if !chunk.is_last {
            self.open.push(chunk.artifact_id.to_vec());
            (Vec::new(), self.sends_chunks)
        } else if chunk.appends {
            (vec![chunk.artifact_id.to_vec()], false)
        } else {
            (Vec::new(), true)
        }
    }
}
