//! Folds a log into an encoded `Task`, and trims one to what a caller asked for.

use bytes::Bytes;
use prost::Message as _;

use super::log::{EventKind, events};
use super::transition::PARTIAL_KEY;
use super::{TaskId, with_text};
use crate::pb::Struct;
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

    pub fn trim(self, task: Bytes) -> Bytes {
        match self.select(&task) {
            [front, []] => task.slice(..front.len()),
            pieces => pieces.concat().into(),
        }
    }

    /// What is left of a task, which [`fold`] lays out with its artifacts and then its history at the end.
    pub fn select(self, task: &[u8]) -> [&[u8]; 2] {
        if self == Self::WHOLE {
            return [task, &[]];
        }
        let artifacts_on = wire::skip_while(task, |tag| tag < tag::TASK_ARTIFACTS);
        let history = wire::skip_while(artifacts_on, |tag| tag == tag::TASK_ARTIFACTS);
        let front_len = task.len()
            - if self.artifacts {
                history.len()
            } else {
                artifacts_on.len()
            };
        let mut too_old = 0..self
            .history
            .map_or(0, |keep| wire::fields(history).count().saturating_sub(keep));
        [
            &task[..front_len],
            wire::skip_while(history, |_| too_old.next().is_some()),
        ]
    }
}

pub fn fold(id: TaskId, context_id: &str, log: &[Bytes], with_artifacts: bool) -> Bytes {
    let mut status: &[u8] = &[];
    let mut history: Vec<&[u8]> = Vec::new();
    let mut artifacts: Vec<Merged<'_>> = Vec::new();
    for event in log.iter().flat_map(|segment| events(segment)) {
        match event.kind {
            EventKind::Message => history.push(event.body),
            EventKind::Active | EventKind::Final => status = update_body(event.body),
            EventKind::Waiting | EventKind::Paused => {
                status = update_body(event.body);
                history.extend(wire::field(status, tag::STATUS_MESSAGE));
            }
            EventKind::Artifact if with_artifacts => merge(&mut artifacts, event.body),
            EventKind::Partial => {
                artifacts
                    .iter_mut()
                    .filter(|artifact| artifact.id == event.body)
                    .for_each(Merged::mark_partial);
            }
            EventKind::Artifact | EventKind::Input | EventKind::Memo | EventKind::Reply => {}
        }
    }

    with_text(id, |id| {
        let front = [
            (tag::TASK_ID, id.as_bytes()),
            (tag::TASK_CONTEXT_ID, context_id.as_bytes()),
            (tag::TASK_STATUS, status),
        ];
        let history = history.iter().map(|message| (tag::TASK_HISTORY, *message));
        // Sized exactly, because a finished task is kept in this very buffer.
        let artifacts_len: usize = artifacts
            .iter()
            .map(|one| wire::field_len(tag::TASK_ARTIFACTS, one.len()))
            .sum();
        let mut out = Vec::with_capacity(
            fields_len(front.into_iter().chain(history.clone())) + artifacts_len,
        );
        front
            .into_iter()
            .for_each(|(tag, content)| wire::put(&mut out, tag, content));
        for artifact in &artifacts {
            wire::put_header(&mut out, tag::TASK_ARTIFACTS, artifact.len());
            artifact
                .fields()
                .for_each(|(tag, content)| wire::put(&mut out, tag, content));
        }
        history.for_each(|(tag, content)| wire::put(&mut out, tag, content));
        out.into()
    })
}

fn update_body(update: &[u8]) -> &[u8] {
    wire::field(update, tag::UPDATE_BODY).unwrap_or_default()
}

fn fields_len<'a>(fields: impl Iterator<Item = (u32, &'a [u8])>) -> usize {
    fields
        .map(|(tag, content)| wire::field_len(tag, content.len()))
        .sum()
}

/// An artifact as slices of the log. Its first update names it; later ones add parts and metadata.
struct Merged<'a> {
    id: &'a [u8],
    first: &'a [u8],
    later_parts: Vec<&'a [u8]>,
    /// Encoded `Struct`s merge by concatenation.
    metadata: Vec<u8>,
}

fn merge<'a>(artifacts: &mut Vec<Merged<'a>>, update: &'a [u8]) {
    let (mut artifact, mut append): (&[u8], bool) = (&[], false);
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
        Some(known) => *known = Merged::new(id, artifact),
        None => artifacts.push(Merged::new(id, artifact)),
    }
}

impl<'a> Merged<'a> {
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
        self.metadata.extend(
            Struct {
                fields: [(PARTIAL_KEY.to_owned(), true.into())].into(),
            }
            .encode_to_vec(),
        );
    }

    fn fields(&self) -> impl Iterator<Item = (u32, &[u8])> {
        wire::fields(self.first)
            .filter(|(tag, _)| *tag != tag::ARTIFACT_METADATA)
            .chain(
                self.later_parts
                    .iter()
                    .map(|part| (tag::ARTIFACT_PARTS, *part)),
            )
            .chain(
                (!self.metadata.is_empty()).then_some((tag::ARTIFACT_METADATA, &self.metadata[..])),
            )
    }

    fn len(&self) -> usize {
        fields_len(self.fields())
    }
}
