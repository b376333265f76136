//! What a stream yields. Its readers learn all that they need from here, and leave the bytes as they are.

use bytes::Bytes;

use super::log::EventKind;

/// One item of a task's stream.
pub struct Update {
    pub kind: UpdateKind,
    /// Where in the log the next update starts. A reader that has got this far has missed nothing.
    pub position: u64,
    /// The stream ends here.
    pub is_last: bool,
    /// The encoded `StreamResponse`.
    pub bytes: Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum UpdateKind {
    /// The whole task, or the bare message that stands in for it.
    Snapshot,
    /// A status of a task that is at work or queued.
    Progress,
    /// A status that ends or interrupts the task.
    Pause,
    /// An artifact, or more of one. A joined chunk continues the part before it.
    Artifact { is_joined: bool },
}

impl UpdateKind {
    /// `None` for an event that clients are not told about.
    pub fn of(event: EventKind) -> Option<Self> {
        match event {
            EventKind::Active => Some(Self::Progress),
            kind if kind.is_status() => Some(Self::Pause),
            kind if kind.is_artifact() => Some(Self::Artifact {
                is_joined: kind == EventKind::JoinedChunk,
            }),
            _ => None,
        }
    }
}

impl Update {
    pub fn snapshot(bytes: Bytes, position: u64, is_last: bool) -> Self {
        let kind = UpdateKind::Snapshot;
        Self {
            kind,
            position,
            is_last,
            bytes,
        }
    }
}
