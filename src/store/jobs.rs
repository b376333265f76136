//! Work that must follow a commit. A job is stored in that commit and removed once it is done, so a crash cannot
//! lose it. It may be done twice, or by several replicas at once.

use bytes::Bytes;

use super::{ContextKey, random_id};
use crate::task::TaskId;

/// The numbers are part of the storage format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum JobKind {
    /// A task that the subject waits for has ended.
    Unblock = 1,
    /// The subject's last task has been purged.
    ClearContext = 2,
    /// The subject's parent may be ending.
    CheckParent = 3,
    /// The subject has ended, and the `RemoteTask` in the detail may still run.
    CancelRemote = 4,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Job {
    pub kind: JobKind,
    /// Random, so that finishing one job never removes a later one with the same subject.
    pub id: i64,
    /// A task's id, or a context's key.
    pub subject: [u8; 16],
    /// What the job needs even if its subject has been purged.
    pub detail: Option<Bytes>,
}

impl Job {
    pub fn new(kind: JobKind, subject: [u8; 16]) -> Self {
        let id = random_id().cast_signed();
        Self {
            kind,
            id,
            subject,
            detail: None,
        }
    }

    pub fn task(&self) -> TaskId {
        TaskId::from_bytes(self.subject)
    }

    pub fn context(&self) -> ContextKey {
        ContextKey(self.subject)
    }
}
