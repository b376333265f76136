//! One task in the table.

use std::sync::Arc;

use bytes::Bytes;
use prost::Message as _;

use super::log::MemoryLog;
use crate::digest::Digest;
use crate::error::Result;
use crate::offload;
use crate::pb::TaskState;
use crate::store::timeline::FinishedTimeline;
use crate::task::{Head, Micros, Outcome, Phase, TaskId, snapshot};
use crate::wire::{self, tag};

/// What the table's own structures take for a finished task, a webhook and a receipt.
const TASK_OVERHEAD: u64 = 320;
const WEBHOOK_OVERHEAD: u64 = 200;
const RECEIPT_OVERHEAD: u64 = 200;

/// An unfinished task has `live`, and a finished one has `archived`, which is far smaller. A finished task keeps `live`
/// as well while something needs its head or its log, as webhooks do.
#[derive(Default)]
pub struct Entry {
    pub live: Option<Box<LiveTask>>,
    pub archived: Option<ArchivedTask>,
    /// The keys of the receipts that go when this task goes.
    pub receipts: Box<[Digest]>,
}

/// A task that commands can be applied to.
#[derive(Clone)]
pub struct LiveTask {
    pub head: Arc<Head>,
    pub log: Arc<MemoryLog>,
}

/// A finished task, as the one buffer that clients get.
pub struct ArchivedTask {
    /// The encoded `Task`.
    pub task: Bytes,
    /// `Unspecified` if it is not listed.
    pub state: TaskState,
    pub status_at: Micros,
    pub timeline: FinishedTimeline,
}

/// What it takes to encode a task after the table's lock is released.
pub enum Source {
    Archived(Bytes),
    Live(LiveTask),
}

impl Source {
    /// How much [`render`](Self::render) may copy off the runtime's threads, where only a budget bounds how many copies
    /// are made at once.
    pub fn folded_bytes(&self, with_artifacts: bool) -> usize {
        match self {
            Self::Live(live) if with_artifacts => live.head.size() as usize,
            _ => 0,
        }
    }

    pub fn render(self, id: TaskId, with_artifacts: bool) -> Result<Bytes> {
        let bytes = self.folded_bytes(with_artifacts);
        match self {
            Self::Archived(task) => Ok(task),
            Self::Live(LiveTask { head, log }) => {
                let events = log.before(head.log_len)?;
                let fold = || snapshot::fold(id, &head.context_id, &events, with_artifacts);
                Ok(offload::run(bytes, fold))
            }
        }
    }
}

impl ArchivedTask {
    pub fn context_id(&self) -> &[u8] {
        wire::field(&self.task, tag::TASK_CONTEXT_ID).unwrap_or_default()
    }

    /// Makes a head and an empty log for the task, so that commands can be applied to it. Most will be refused because
    /// it has finished, but a webhook can still be added.
    pub fn reopen(&self) -> LiveTask {
        let context_id = String::from_utf8_lossy(self.context_id()).into_owned();
        let mut head = Head::new(context_id, Phase::Finished(Outcome::Ended(self.state)));
        head.status_at = self.status_at;
        LiveTask {
            head: head.into(),
            log: MemoryLog::new(Some(self.task.clone())),
        }
    }
}

impl Entry {
    pub fn source(&self) -> Option<Source> {
        match &self.archived {
            Some(archived) => Some(Source::Archived(archived.task.clone())),
            None => self.live.as_deref().cloned().map(Source::Live),
        }
    }

    /// What this entry counts toward `--retain-bytes`.
    pub fn retained_bytes(&self) -> u64 {
        let Some(archived) = &self.archived else {
            return 0;
        };
        let mut bytes = TASK_OVERHEAD + archived.task.len() as u64 + archived.timeline.heap_bytes();
        bytes += RECEIPT_OVERHEAD * self.receipts.len() as u64;
        if let Some(live) = &self.live {
            bytes += live.head.size();
            for webhook in &live.head.webhooks {
                bytes += WEBHOOK_OVERHEAD + webhook.config.encoded_len() as u64;
            }
        }
        bytes
    }
}
