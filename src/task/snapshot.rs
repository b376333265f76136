//! Folds a log into an encoded `Task`, and trims one to what a caller asked for.
//!
//! Neither decodes anything: a task is put together from slices of its events.

use bytes::Bytes;

use super::artifacts::{FoldedArtifact, apply_update};
use super::log::{EventKind, events};
use super::{TaskId, id_text};
use crate::wire::{self, tag};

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

    /// The encoded `task` without what the view leaves out.
    pub fn trim(self, task: Bytes) -> Bytes {
        match self.select(&task) {
            [front, []] => task.slice(..front.len()),
            pieces => pieces.concat().into(),
        }
    }

    /// The two slices of `task` that the view keeps. [`fold`] puts the artifacts and then the
    /// history side by side, so what is left out is one stretch.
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
            Some(keep) => wire::fields(history)
                .filter(|(tag, _)| *tag == tag::TASK_HISTORY)
                .count()
                .saturating_sub(keep),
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
    let mut relatives = Vec::new();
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
            EventKind::Artifact | EventKind::JoinedChunk if with_artifacts => {
                apply_update(&mut artifacts, event)
            }
            EventKind::Parent | EventKind::Child => relatives.push(event),
            EventKind::Partial => {
                if let Some(artifact) = artifacts.iter_mut().find(|one| one.id == event.body) {
                    artifact.mark_partial();
                }
            }
            EventKind::Artifact
            | EventKind::JoinedChunk
            | EventKind::RequestDetails
            | EventKind::Memo
            | EventKind::Position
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
    let mut len = wire::fields_len(front.into_iter());
    len += wire::fields_len(history.iter().map(|message| (tag::TASK_HISTORY, *message)));
    for artifact in &artifacts {
        len += wire::field_len(tag::TASK_ARTIFACTS, artifact.len());
    }

    let metadata = (!relatives.is_empty()).then(|| super::family::metadata(&relatives));
    len += metadata.as_ref().map_or(0, |metadata| {
        wire::field_len(tag::TASK_METADATA, metadata.len())
    });

    let mut task = Vec::with_capacity(len);
    for (tag, content) in front {
        wire::put(&mut task, tag, content);
    }
    for artifact in &artifacts {
        wire::put_header(&mut task, tag::TASK_ARTIFACTS, artifact.len());
        artifact.put(&mut task);
    }
    for message in history {
        wire::put(&mut task, tag::TASK_HISTORY, message);
    }
    if let Some(metadata) = metadata {
        wire::put(&mut task, tag::TASK_METADATA, &metadata);
    }
    task.into()
}

/// The status or the artifact of an encoded update.
fn update_body(update: &[u8]) -> &[u8] {
    wire::field(update, tag::UPDATE_BODY).unwrap_or_default()
}
