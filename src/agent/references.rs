//! The artifacts of the tasks that a message references, as files.

use std::borrow::Cow;

use super::Turn;
use crate::artifact_file::{File, PartView, repeated};
use crate::wire::{self, tag};

/// An artifact of a referenced task, finished or partial. It borrows from the turn's input.
pub struct ReferencedFile<'a> {
    pub task_id: Cow<'a, str>,
    /// An agent chose it, so it is no safe path. The same goes for the [name](Self::name).
    pub artifact_id: Cow<'a, str>,
    file: File<'a>,
}

impl Turn {
    /// The artifacts of each referenced task, in the message's order.
    pub(super) fn referenced_files(&self) -> impl Iterator<Item = ReferencedFile<'_>> {
        let tasks = self.encoded_references().iter();
        tasks.flat_map(|task| ReferencedFile::all_of(task))
    }

    /// What the caller must be told if some of those files are missing.
    pub(super) fn references_warning(&self) -> Option<String> {
        let warning = "The agent got only the newest of the referenced tasks, because together they are larger than --max-task-bytes.";
        self.input.are_references_cut.then(|| warning.to_owned())
    }
}

impl<'a> ReferencedFile<'a> {
    /// The artifacts of an encoded `Task`.
    pub fn all_of(task: &'a [u8]) -> impl Iterator<Item = Self> {
        let text =
            |message, tag| String::from_utf8_lossy(wire::field(message, tag).unwrap_or_default());
        repeated(task, tag::TASK_ARTIFACTS).filter_map(move |artifact| {
            let (links, content): (Vec<_>, Vec<_>) = repeated(artifact, tag::ARTIFACT_PARTS)
                .map(PartView::of)
                .partition(PartView::is_url);
            // A download has only the content. Where there is none, the links are all there is to pass on.
            let parts = if content.is_empty() { links } else { content };
            (!parts.is_empty()).then(|| Self {
                task_id: text(task, tag::TASK_ID),
                artifact_id: text(artifact, tag::ARTIFACT_ID),
                file: File { parts, artifact },
            })
        })
    }

    /// The file name of its first part, or else the artifact's name or id.
    pub fn name(&self) -> Cow<'a, str> {
        self.file.name()
    }

    pub fn media_type(&self) -> Cow<'a, str> {
        if self.file.parts[0].is_url() {
            return "text/uri-list".into();
        }
        self.file.media_type()
    }

    /// What a download of it gives. An artifact of only URLs has one on each line.
    pub fn bytes(&self) -> Cow<'a, [u8]> {
        match self.file.parts[..] {
            [only] if !only.is_data() && !only.is_url() => only.content.into(),
            // Stored data has passed the checks, so it prints.
            _ => self.file.print().unwrap_or_default().into(),
        }
    }
}
