//! Finds a range of an artifact in a log without loading the artifact.
//!
//! The skeleton of a segment is its artifacts' events, with an [`Extent`] in the place of each part's text or bytes.
//! Skeletons fold as the events do, and a joined part then holds its extents in a row. This is part of the storage format.

use std::ops::Range;

use bytes::Bytes;
use tonic::async_trait;

use crate::budget::Permit;
use crate::error::Result;
use crate::offload;
use crate::task::log::{damaged, events, put_header};
use crate::wire::{self, tag};

/// Three numbers of 8 bytes each, low byte first: the segment, the start and the length.
const EXTENT_BYTES: usize = 24;

/// Where some content lies in a log.
pub struct Extent {
    /// The [`Skeleton::end`] of its segment.
    pub segment: u64,
    pub range: Range<usize>,
}

impl Extent {
    /// The extents that stand for the content of a part.
    pub fn all_in(content: &[u8]) -> impl Iterator<Item = Self> {
        content.as_chunks::<EXTENT_BYTES>().0.iter().map(|encoded| {
            let [segment, start, len] =
                [0, 1, 2].map(|index| u64::from_le_bytes(encoded.as_chunks().0[index]));
            let range = start as usize..start.saturating_add(len) as usize;
            Self { segment, range }
        })
    }
}

/// The skeleton of a segment or a compacted prefix, whose events may not have been loaded.
pub struct Skeleton {
    /// Names it, and is higher for each later one.
    pub end: u64,
    pub bytes: Bytes,
    pub events: Box<dyn Events>,
}

impl Skeleton {
    /// Makes the skeleton of `events`. Only the skeleton is charged.
    pub fn loaded(events: Bytes, end: u64, permit: &mut Permit) -> Result<Self> {
        permit.charge(estimated_len(&events))?;
        Ok(Self {
            end,
            bytes: skeleton(&events, end).into(),
            events: Box::new(events),
        })
    }

    /// For a log that is in memory anyway.
    pub fn of_all(log: Vec<Bytes>, permit: &mut Permit) -> Result<Vec<Self>> {
        offload::run(log.iter().map(Bytes::len).sum(), || {
            let numbered = log.into_iter().zip(0..);
            numbered
                .map(|(events, end)| Self::loaded(events, end, permit))
                .collect()
        })
    }
}

/// The events of one segment.
#[async_trait]
pub trait Events: Send + Sync {
    /// Exactly these bytes. An error of the kind `FellBehind` means that they have been removed meanwhile.
    async fn read(&self, range: Range<usize>) -> Result<Bytes>;
}

#[async_trait]
impl Events for Bytes {
    async fn read(&self, range: Range<usize>) -> Result<Bytes> {
        // A slice would keep the whole segment in memory for as long as its reader takes.
        let bytes = self.get(range).ok_or_else(damaged)?;
        Ok(offload::copy(bytes.len(), || Self::copy_from_slice(bytes)))
    }
}

/// The skeleton of `segment`, unless the events are nearly as quick to read.
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub fn worth_storing(segment: &[u8], end: u64) -> Option<Bytes> {
    const SMALLEST_SEGMENT: usize = 4 << 10;
    let len = segment.len();
    let is_worth_it = len >= SMALLEST_SEGMENT && estimated_len(segment) <= len / 4;
    is_worth_it.then(|| skeleton(segment, end).into())
}

/// About how long the [`skeleton`] is. It may be longer than its segment, because it keeps URLs and metadata, and an
/// extent is longer than a tiny part.
fn estimated_len(segment: &[u8]) -> usize {
    let mut len = 0;
    for event in events(segment).filter(|event| event.kind.is_artifact()) {
        len += event.body.len();
        let artifact = wire::field(event.body, tag::UPDATE_BODY).unwrap_or_default();
        for (_, part) in wire::fields(artifact).filter(|field| field.0 == tag::ARTIFACT_PARTS) {
            if let Some((tag::PART_TEXT | tag::PART_RAW | tag::PART_DATA, content)) =
                wire::fields(part).next()
            {
                len = len - content.len() + EXTENT_BYTES;
            }
        }
    }
    len
}

fn skeleton(segment: &[u8], end: u64) -> Vec<u8> {
    let of_part = |part: &[u8]| {
        let mut stripped = Vec::new();
        match wire::fields(part).next()? {
            (kind @ (tag::PART_TEXT | tag::PART_RAW), content) if !content.is_empty() => {
                let start = content.as_ptr().addr() - segment.as_ptr().addr();
                let extent = [end, start as u64, content.len() as u64].map(u64::to_le_bytes);
                wire::put(&mut stripped, kind, extent.as_flattened());
                stripped.extend_from_slice(wire::skip(part, 1));
            }
            // Data is printed for a download, so its bytes are nowhere in the log. Only its place is kept.
            (tag::PART_DATA, _) => wire::put(&mut stripped, tag::PART_DATA, &[]),
            _ => return None,
        }
        Some(stripped)
    };
    let mut skeleton = Vec::new();
    for event in events(segment).filter(|event| event.kind.is_artifact()) {
        let stripped = wire::replace(event.body, tag::UPDATE_BODY, |artifact| {
            wire::replace(artifact, tag::ARTIFACT_PARTS, of_part)
        });
        let body = stripped.as_deref().unwrap_or(event.body);
        put_header(&mut skeleton, event.kind, body.len());
        skeleton.extend_from_slice(body);
    }
    skeleton
}
