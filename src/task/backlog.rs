//! Joins the chunks that wait for a webhook, so that one that lags catches up in a few POSTs.

use super::artifacts::{FoldedArtifact, apply_update};
use super::log::{EventKind, split_event};
use crate::wire::{self, tag};

/// The events that are joined hold about this much. Web frameworks refuse bodies not much larger.
pub const JOINED_BYTES: usize = 64 << 10;
/// The updates are posted under one lease, and all again if one fails.
const MAX_UPDATES: usize = 4;

/// Takes the chunks off the front of `events`, and gives an encoded `TaskArtifactUpdateEvent` for each
/// artifact among them. Those add up to the same content as the chunks.
pub fn join_chunks(events: &mut &[u8]) -> Vec<Vec<u8>> {
    let mut artifacts: Vec<FoldedArtifact<'_>> = Vec::new();
    let mut closed_id = None;
    let waiting = events.len();
    let mut rest = *events;
    while closed_id.is_none()
        && artifacts.len() < MAX_UPDATES
        && let Some(event) = split_event(&mut rest)
        && waiting - rest.len() <= JOINED_BYTES
    {
        let has = |flag| wire::field(event.body, flag).is_some();
        if event.kind.is_artifact() && has(tag::UPDATE_APPEND) {
            apply_update(&mut artifacts, event);
            if has(tag::UPDATE_LAST_CHUNK) {
                let artifact = wire::field(event.body, tag::UPDATE_BODY);
                closed_id = artifact.and_then(|artifact| wire::field(artifact, tag::ARTIFACT_ID));
            }
        } else if event.kind != EventKind::Memo {
            break;
        }
        *events = rest;
    }

    let encode = |artifact: &FoldedArtifact<'_>| {
        let mut update = Vec::new();
        wire::put_header(&mut update, tag::UPDATE_BODY, artifact.len());
        artifact.put(&mut update);
        wire::put_flag(&mut update, tag::UPDATE_APPEND, true);
        wire::put_flag(
            &mut update,
            tag::UPDATE_LAST_CHUNK,
            closed_id == Some(artifact.id),
        );
        update
    };
    artifacts.iter().map(encode).collect()
}
