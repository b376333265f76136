//! Regroups a stream's artifact updates, for readers that do not want them chunk by chunk. Webhooks join the chunks
//! that have piled up, and some clients get only whole artifacts.

use bytes::Bytes;

use crate::task::artifacts::{FoldedArtifact, apply_update};
use crate::task::log::{Event, EventKind, UpdateEncoder};
use crate::task::{Update, UpdateKind};
use crate::wire::{self, tag};

/// What an artifact's update says beside its content.
pub struct Chunk<'a> {
    pub artifact_id: &'a [u8],
    pub appends: bool,
    pub is_last: bool,
}

impl Update {
    pub fn chunk(&self) -> Option<Chunk<'_>> {
        let body = self.artifact_event()?.body;
        Some(Chunk {
            artifact_id: wire::field(wire::field(body, tag::UPDATE_BODY)?, tag::ARTIFACT_ID)?,
            appends: wire::number(body, tag::UPDATE_APPEND) != 0,
            is_last: wire::number(body, tag::UPDATE_LAST_CHUNK) != 0,
        })
    }

    fn artifact_event(&self) -> Option<Event<'_>> {
        let kind = match self.kind {
            UpdateKind::Artifact { is_joined: true } => EventKind::JoinedChunk,
            UpdateKind::Artifact { is_joined: false } => EventKind::Artifact,
            _ => return None,
        };
        let body = wire::field(&self.bytes, tag::RESPONSE_ARTIFACT_UPDATE)?;
        Some(Event { kind, body })
    }
}

impl UpdateEncoder {
    /// One update for each artifact among `chunks`, with the same content. All must append, and only the last may close.
    pub fn join(&self, chunks: &[Update]) -> Vec<Bytes> {
        let mut artifacts = Vec::new();
        for event in chunks.iter().filter_map(Update::artifact_event) {
            apply_update(&mut artifacts, event);
        }
        let closing = chunks
            .last()
            .and_then(Update::chunk)
            .filter(|chunk| chunk.is_last);
        let encode = |artifact: &FoldedArtifact<'_>| {
            let mut encoded = Vec::with_capacity(artifact.len());
            artifact.put(&mut encoded);
            let is_last = closing
                .as_ref()
                .is_some_and(|chunk| chunk.artifact_id == artifact.id);
            self.artifact(&encoded, true, is_last)
        };
        artifacts.iter().map(encode).collect()
    }

    /// An update for each of these artifacts of an encoded `Task`, which holds all of it and closes it.
    pub fn whole_artifacts(&self, task: &[u8], ids: &[Vec<u8>]) -> Vec<Bytes> {
        let is_wanted = |(number, artifact): &(u32, &[u8])| {
            let has_id = |id: &Vec<u8>| wire::field(artifact, tag::ARTIFACT_ID) == Some(id);
            *number == tag::TASK_ARTIFACTS && ids.iter().any(has_id)
        };
        let wanted = wire::fields(task).filter(is_wanted);
        wanted
            .map(|(_, artifact)| self.artifact(artifact, false, true))
            .collect()
    }

    fn artifact(&self, artifact: &[u8], appends: bool, is_last: bool) -> Bytes {
        let mut body = Vec::new();
        wire::put(&mut body, tag::UPDATE_BODY, artifact);
        wire::put_flag(&mut body, tag::UPDATE_APPEND, appends);
        wire::put_flag(&mut body, tag::UPDATE_LAST_CHUNK, is_last);
        let kind = EventKind::Artifact;
        self.encode(Event { kind, body: &body })
    }
}
