//! What an approver sees of another caller's task: all of it while it asks, and afterwards only its state and the history.

use futures_util::{TryStreamExt, future};
use prost::Message as _;

use crate::agent::labels;
use crate::engine::{Events, Rewrite};
use crate::pb::stream_response::Payload;
use crate::pb::{StreamResponse, TaskStatus};
use crate::task::UpdateKind;
use crate::wire::{self, tag};

pub struct ApproverView;

/// A stream for an approver. Its statuses have been through the [`ApproverView`].
pub fn without_artifacts(updates: Events) -> Events {
    let is_shown = |kind| !matches!(kind, UpdateKind::Artifact { .. });
    Box::pin(updates.try_filter(move |update| future::ready(is_shown(update.kind))))
}

fn asks(status: &TaskStatus) -> bool {
    let asker = status.message.as_ref().and_then(labels::asking_agent);
    status.state().is_interrupted() && asker.is_none()
}

impl Rewrite for ApproverView {
    fn in_task(&self, task: &[u8], _: &dyn Fn(&[u8]) -> bool) -> Option<Vec<u8>> {
        let status = wire::field(task, tag::TASK_STATUS).unwrap_or_default();
        let mut status = TaskStatus::decode(status).unwrap_or_default();
        if asks(&status) {
            return None;
        }
        status.message = None;
        let mut shown = Vec::new();
        for (field, content) in wire::fields(task) {
            match field {
                tag::TASK_STATUS => wire::put(&mut shown, field, &status.encode_to_vec()),
                tag::TASK_ID | tag::TASK_CONTEXT_ID | tag::TASK_HISTORY => {
                    wire::put(&mut shown, field, content)
                }
                _ => {}
            }
        }
        Some(shown)
    }

    /// An approver has no `ListTasks` of another caller's.
    fn in_page(&self, _: &[u8]) -> Option<Vec<u8>> {
        Some(Vec::new())
    }

    fn in_update(&self, response: &[u8]) -> Option<Vec<u8>> {
        wire::field(response, tag::RESPONSE_STATUS_UPDATE)?;
        let mut response = StreamResponse::decode(response).unwrap_or_default();
        if let Some(Payload::StatusUpdate(update)) = &mut response.payload
            && let Some(status) = update.status.as_mut().filter(|status| !asks(status))
        {
            status.message = None;
        }
        Some(response.encode_to_vec())
    }
}
