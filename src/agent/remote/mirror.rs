//! Keeps a task's artifacts the same as those of its remote task, with no gap and no repeat.
//!
//! A server may join or split parts, so an artifact is compared as one run of bytes. Only that run's length and digest
//! are kept here.

use std::borrow::Cow;
use std::collections::HashMap;

use aws_lc_rs::digest::{Context, SHA256};
use prost::Message as _;

use crate::pb::part::Content;
use crate::pb::{Artifact, Part};
use crate::task::Output;
use crate::task::artifacts::PARTIAL_KEY;

/// What has been passed on so far, by the artifacts' ids.
#[derive(Default)]
pub struct Mirror(HashMap<String, Fingerprint>);

struct Fingerprint {
    len: usize,
    digest: Context,
}

/// What brings a task up to a snapshot of the remote one.
#[derive(Default)]
pub struct Difference {
    pub outputs: Vec<Output>,
    /// The snapshot is older than what has been passed on, so the updates that follow it would be repeats.
    pub is_behind: bool,
}

impl Mirror {
    /// For a task that has these artifacts already.
    pub fn of(artifacts: &[Artifact]) -> Self {
        let entry = |one: &Artifact| (one.artifact_id.clone(), Fingerprint::of(&one.parts));
        Self(artifacts.iter().map(entry).collect())
    }

    /// The output that passes an update on.
    pub fn update(&mut self, mut artifact: Artifact, appends: bool, last: bool) -> Output {
        // An update may only close its artifact. An empty piece that is joined does that, and leaves no part.
        let is_empty = artifact.parts.is_empty();
        if is_empty {
            artifact.parts.push("".into());
        }
        let known = self.0.get_mut(&artifact.artifact_id).filter(|_| appends);
        let replaces = known.is_none();
        match known {
            Some(known) => artifact
                .parts
                .iter()
                .for_each(|it| known.add(&bytes_of(it))),
            None => {
                let id = artifact.artifact_id.clone();
                self.0.insert(id, Fingerprint::of(&artifact.parts));
            }
        }
        match (replaces, last) {
            (true, true) => Output::Artifact(artifact),
            (false, _) if !is_empty => Output::Chunk { artifact, last },
            _ => Output::JoinedChunk {
                artifact,
                last,
                replaces,
            },
        }
    }

    /// Appends what a snapshot has beyond what was passed on, and replaces an artifact that has changed.
    ///
    /// A server's store may lag behind its streams, so a shorter artifact counts only if the snapshot `is_current`.
    pub fn catch_up(
        &mut self,
        artifacts: Vec<Artifact>,
        is_current: bool,
        is_complete: bool,
    ) -> Difference {
        let mut difference = Difference::default();
        for mut artifact in artifacts {
            if let Some(metadata) = &mut artifact.metadata {
                metadata.fields.remove(PARTIAL_KEY);
            }
            let len: usize = artifact.parts.iter().map(|it| bytes_of(it).len()).sum();
            let appends = match self.0.get(&artifact.artifact_id) {
                Some(known) if len < known.len && !is_current => {
                    difference.is_behind = true;
                    continue;
                }
                Some(known) => known.strip_from(&mut artifact.parts),
                None => false,
            };
            if !(appends && artifact.parts.is_empty()) {
                let output = self.update(artifact, appends, is_complete);
                difference.outputs.push(output);
            }
        }
        difference
    }
}

impl Fingerprint {
    fn of(parts: &[Part]) -> Self {
        let digest = Context::new(&SHA256);
        let mut fingerprint = Self { len: 0, digest };
        parts.iter().for_each(|it| fingerprint.add(&bytes_of(it)));
        fingerprint
    }

    fn add(&mut self, bytes: &[u8]) {
        self.len += bytes.len();
        self.digest.update(bytes);
    }

    /// If `parts` start with this content, removes it from them and returns true.
    fn strip_from(&self, parts: &mut Vec<Part>) -> bool {
        let mut start = Self::of(&[]);
        // How many parts the content covers, and how many bytes of the next.
        let (mut whole, mut cut) = (0, 0);
        for part in parts.iter() {
            let (bytes, missing) = (bytes_of(part), self.len - start.len);
            start.add(&bytes[..missing.min(bytes.len())]);
            if bytes.len() > missing {
                cut = missing;
                break;
            }
            whole += 1;
        }
        if start.digest.finish().as_ref() != self.digest.clone().finish().as_ref() {
            return false;
        }
        if cut > 0 {
            match &mut parts[whole].content {
                Some(Content::Text(text)) if text.is_char_boundary(cut) => drop(text.drain(..cut)),
                Some(Content::Raw(bytes)) => drop(bytes.drain(..cut)),
                _ => return false,
            }
        }
        parts.drain(..whole);
        true
    }
}

pub fn bytes_of(part: &Part) -> Cow<'_, [u8]> {
    match &part.content {
        Some(Content::Text(text) | Content::Url(text)) => text.as_bytes().into(),
        Some(Content::Raw(bytes)) => bytes.into(),
        Some(Content::Data(data)) => data.encode_to_vec().into(),
        None => Cow::default(),
    }
}
