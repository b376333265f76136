//! Spots a chunk that a subscription may send twice, once in its snapshot and once after it.
//!
//! A server that subscribes first and then reads the task does that, as the Python SDK can. Such repeats come before all
//! that is new, so only the first update is in doubt.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::mirror::bytes_of;
use crate::pb::{Artifact, Part, TaskArtifactUpdateEvent};

/// An agent that says the same again and again would otherwise never be followed by a stream.
const MAX_DOUBTS_IN_A_ROW: u8 = 5;

#[derive(Default)]
pub struct Overlap {
    /// The hashes of the snapshot's parts, until the first update has come.
    snapshot: Option<Vec<u64>>,
    doubts: u8,
}

impl Overlap {
    pub fn begin(&mut self, snapshot: &[Artifact]) {
        self.snapshot = Some(snapshot.iter().flat_map(hashes_of_parts).collect());
    }

    /// An update that replaces its artifact is never in doubt, because doing that twice does no harm.
    pub fn may_repeat(&mut self, update: &TaskArtifactUpdateEvent) -> bool {
        let Some(snapshot) = self.snapshot.take() else {
            return false;
        };
        let first = update.artifact.iter().flat_map(hashes_of_parts).next();
        let is_in_doubt = update.append
            && self.doubts < MAX_DOUBTS_IN_A_ROW
            && first.is_some_and(|first| snapshot.contains(&first));
        self.doubts = if is_in_doubt { self.doubts + 1 } else { 0 };
        is_in_doubt
    }
}

/// Leaves out empty parts, which can be repeated without harm.
fn hashes_of_parts(artifact: &Artifact) -> impl Iterator<Item = u64> {
    let hash = |part: &Part| {
        let (bytes, mut hasher) = (bytes_of(part), DefaultHasher::new());
        (&artifact.artifact_id, &bytes).hash(&mut hasher);
        (!bytes.is_empty()).then(|| hasher.finish())
    };
    artifact.parts.iter().filter_map(hash)
}
