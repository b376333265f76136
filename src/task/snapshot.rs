//! Folds a log into an encoded `Task`, and trims one to what a caller asked for.
//!
//! Neither decodes anything: a task is put together from slices of its events.

use bytes::Bytes;
use prost::Message as _;

use super::log::{EventKind, events};
use super::{TaskId, id_text};
use crate::pb::Struct;
use crate::wire::{self, tag};

/// The metadata key that marks an unfinished artifact, and lists all such in the final status.
pub(super) const PARTIAL_KEY: &str = "a2ad.partial";

/// Which parts of a task to show.
#[derive(Clone, Copy, PartialEq)]
pub struct View {
    /// How many of the newest messages; `None` for all.
    pub history: Option<usize>,
    pub artifacts: bool,
}

impl View {
    pub const WHOLE: Self = Self {
        history: None,
        artifacts: true,
    };

    /// What [`select`](Self::select) gives, in one piece.
    pub fn trim(self, task: Bytes) -> Bytes {
        match self.select(&task) {
            [front, []] => task.slice(..front.len()),
            pieces => pieces.concat().into(),
        }
    }

    /// The two slices of `task` that the view keeps. [`fold`] puts the artifacts and then the
    /// history at a task's end, so what is left out is one stretch.
    pub fn select(self, task: &[u8]) -> [&[u8]; 2] {
        if self == Self::WHOLE {
            return [task, &[]];
        }
        let from_artifacts = wire::skip_while(task, |tag| tag < tag::TASK_ARTIFACTS);
        let history = wire::skip_while(from_artifacts, |tag| tag == tag::TASK_ARTIFACTS);
        let cut_from = if self.artifacts {
            history
        } else {
            from_artifacts
        };
        let too_old = match self.history {
            Some(keep) => wire::fields(history).count().saturating_sub(keep),
            None => 0,
        };
        [
            &task[..task.len() - cut_from.len()],
            wire::skip(history, too_old),
        ]
    }
}

/// The encoded `Task` that the segments of `log` add up to.
pub fn fold(id: TaskId, context_id: &str, log: &[Bytes], with_artifacts: bool) -> Bytes {
    let mut status: &[u8] = &[];
    let mut history: Vec<&[u8]> = Vec::new();
    let mut artifacts: Vec<FoldedArtifact<'_>> = Vec::new();
    for event in log.iter().flat_map(|segment| events(segment)) {
        match event.kind {
            EventKind::Message => history.push(event.body),
            EventKind::Active | EventKind::Final => status = update_body(event.body),
            EventKind::WaitingInTurn | EventKind::Waiting => {
                status = update_body(event.body);
                if let Some(question) = wire::field(status, tag::STATUS_MESSAGE) {
                    history.push(question);
                }
            }
            EventKind::Artifact if with_artifacts => apply_update(&mut artifacts, event.body),
            EventKind::Partial => {
                if let Some(artifact) = artifacts.iter_mut().find(|one| one.id == event.body) {
                    artifact.mark_partial();
                }
            }
            EventKind::Artifact
            | EventKind::RequestDetails
            | EventKind::Memo
            | EventKind::Reply => {}
        }
    }

    let id = id_text(id);
    let front = [
        (tag::TASK_ID, &id[..]),
        (tag::TASK_CONTEXT_ID, context_id.as_bytes()),
        (tag::TASK_STATUS, status),
    ];
    // The buffer is sized exactly, because the memory store keeps a finished task in it.
    let mut len = fields_len(front.into_iter());
    len += fields_len(history.iter().map(|message| (tag::TASK_HISTORY, *message)));
    for artifact in &artifacts {
        len += wire::field_len(tag::TASK_ARTIFACTS, artifact.len());
    }

    let mut task = Vec::with_capacity(len);
    for (tag, content) in front {
        wire::put(&mut task, tag, content);
    }
    for artifact in &artifacts {
        wire::put_header(&mut task, tag::TASK_ARTIFACTS, artifact.len());
        for (tag, content) in artifact.fields() {
            wire::put(&mut task, tag, content);
        }
    }
    for message in history {
        wire::put(&mut task, tag::TASK_HISTORY, message);
    }
    task.into()
}

/// The status or the artifact of an encoded update.
fn update_body(update: &[u8]) -> &[u8] {
    wire::field(update, tag::UPDATE_BODY).unwrap_or_default()
}

fn fields_len<'a>(fields: impl Iterator<Item = (u32, &'a [u8])>) -> usize {
    fields
        .map(|(tag, content)| wire::field_len(tag, content.len()))
        .sum()
}

/// An artifact as slices of the log. Its first update names it, and later ones add parts and metadata.
struct FoldedArtifact<'a> {
    id: &'a [u8],
    /// The encoded `Artifact` of the first update.
    first: &'a [u8],
    later_parts: Vec<&'a [u8]>,
    /// The metadata of every update, in a row. That is how encoded `Struct`s merge.
    metadata: Vec<u8>,
}

/// Adds, replaces or appends to an artifact, as an encoded `TaskArtifactUpdateEvent` says.
fn apply_update<'a>(artifacts: &mut Vec<FoldedArtifact<'a>>, update: &'a [u8]) {
    let mut artifact: &[u8] = &[];
    let mut append = false;
    for (tag, content) in wire::fields(update) {
        match tag {
            tag::UPDATE_BODY => artifact = content,
            tag::UPDATE_APPEND => append = true,
            _ => {}
        }
    }
    let id = wire::field(artifact, tag::ARTIFACT_ID).unwrap_or_default();
    match artifacts.iter_mut().rfind(|known| known.id == id) {
        Some(known) if append => known.append(artifact),
        Some(known) => *known = FoldedArtifact::new(id, artifact),
        None => artifacts.push(FoldedArtifact::new(id, artifact)),
    }
}

impl<'a> FoldedArtifact<'a> {
    fn new(id: &'a [u8], first: &'a [u8]) -> Self {
        let metadata = wire::field(first, tag::ARTIFACT_METADATA)
            .unwrap_or_default()
            .to_vec();
        Self {
            id,
            first,
            later_parts: Vec::new(),
            metadata,
        }
    }

    fn append(&mut self, chunk: &'a [u8]) {
        for (tag, content) in wire::fields(chunk) {
            match tag {
                tag::ARTIFACT_PARTS => self.later_parts.push(content),
                tag::ARTIFACT_METADATA => self.metadata.extend(content),
                _ => {}
            }
        }
    }

    fn mark_partial(&mut self) {
        let mark = Struct {
            fields: [(PARTIAL_KEY.to_owned(), true.into())].into(),
        };
        self.metadata.extend(mark.encode_to_vec());
    }

    /// The fields of the whole `Artifact`.
    fn fields(&self) -> impl Iterator<Item = (u32, &[u8])> {
        let first = wire::fields(self.first).filter(|(tag, _)| *tag != tag::ARTIFACT_METADATA);
        let later_parts = self
            .later_parts
            .iter()
            .map(|part| (tag::ARTIFACT_PARTS, *part));
        let metadata =
            (!self.metadata.is_empty()).then_some((tag::ARTIFACT_METADATA, &self.metadata[..]));
        first.chain(later_parts).chain(metadata)
    }

    fn len(&self) -> usize {
        fields_len(self.fields())
    }
}
