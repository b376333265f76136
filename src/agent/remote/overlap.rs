//! Spots a chunk that a subscription may send twice, once in its snapshot and once after it.
//!
//! A server that subscribes first and then reads the task does that, as the Python SDK can. Such repeats come before all
//! that is new, so only each artifact's first update is in doubt.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use super::mirror::bytes_of;
use crate::pb::{Artifact, Part, TaskArtifactUpdateEvent};

/// An agent that says the same again and again would otherwise never be followed by a stream.
const MAX_DOUBTS: u8 = 5;

#[derive(Default)]
pub struct Overlap {
    /// The hashes of the snapshot's parts, by the ids of the artifacts that have had no update since.
    snapshot: HashMap<String, Vec<u64>>,
    /// How many subscriptions in a row have ended in a doubt.
    doubts: u8,
}

impl Overlap {
    pub fn begin(&mut self, snapshot: &[Artifact]) {
        let entry = |one: &Artifact| (one.artifact_id.clone(), hashes_of_parts(one).collect());
        self.snapshot = snapshot.iter().map(entry).collect();
    }

    /// An update that replaces its artifact is never in doubt, because doing that twice does no harm.
    pub fn may_repeat(&mut self, update: &TaskArtifactUpdateEvent) -> bool {
        let Some(artifact) = &update.artifact else {
            return false;
        };
        let Some(snapshot) = self.snapshot.remove(&artifact.artifact_id) else {
            return false;
        };
        let first = hashes_of_parts(artifact).next();
        let is_in_doubt = update.append
            && self.doubts < MAX_DOUBTS
            && first.is_some_and(|first| snapshot.contains(&first));
        self.doubts += u8::from(is_in_doubt);
        is_in_doubt
    }
}

/// Leaves out empty parts, which can be repeated without harm.
fn hashes_of_parts(artifact: &Artifact) -> impl Iterator<Item = u64> {
    let hash = |part: &Part| {
        let (bytes, mut hasher) = (bytes_of(part), DefaultHasher::new());
        bytes.hash(&mut hasher);
        (!bytes.is_empty()).then(|| hasher.finish())
    };
    artifact.parts.iter().filter_map(hash)
}
