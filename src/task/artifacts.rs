//! Adds a log's artifact updates up to whole artifacts, from slices and without decoding them.

use prost::Message as _;

use super::log::{Event, EventKind};
use crate::pb::Struct;
use crate::wire::{self, tag};

/// The metadata key that marks an unfinished artifact, and lists all such in the final status.
pub const PARTIAL_KEY: &str = "a2ad.partial";

/// An artifact as slices of the log. Its first update names it, and later ones add parts and metadata.
pub struct FoldedArtifact<'a> {
    pub id: &'a [u8],
    /// The encoded `Artifact` of the first update.
    first: &'a [u8],
    parts: Vec<FoldedPart<'a>>,
    /// The encoded metadata of every update, one after another. Protobuf decodes that as one merged `Struct`.
    metadata: Vec<u8>,
}

enum FoldedPart<'a> {
    /// An encoded `Part`, which stays as the agent gave it.
    Whole(&'a [u8]),
    Joined(JoinedPart<'a>),
}

/// The text or the bytes of adjacent joined chunks.
struct JoinedPart<'a> {
    pieces: Vec<&'a [u8]>,
    /// The sum of the pieces' lengths.
    content_len: usize,
    /// One piece of raw bytes makes the whole part raw.
    is_raw: bool,
    /// The encoded fields after the content, such as the file name.
    attributes: &'a [u8],
}

/// Adds, replaces or appends to an artifact, as the `TaskArtifactUpdateEvent` in `event` says.
pub fn apply_update<'a>(artifacts: &mut Vec<FoldedArtifact<'a>>, event: Event<'a>) {
    let mut artifact: &[u8] = &[];
    let mut append = false;
    for (tag, content) in wire::fields(event.body) {
        match tag {
            tag::UPDATE_BODY => artifact = content,
            tag::UPDATE_APPEND => append = true,
            _ => {}
        }
    }
    let id = wire::field(artifact, tag::ARTIFACT_ID).unwrap_or_default();
    let index = match artifacts.iter().rposition(|known| known.id == id) {
        Some(index) if append => index,
        Some(index) => {
            artifacts[index] = FoldedArtifact::new(id, artifact);
            index
        }
        None => {
            artifacts.push(FoldedArtifact::new(id, artifact));
            artifacts.len() - 1
        }
    };
    artifacts[index].append(artifact, event.kind == EventKind::JoinedChunk);
}

impl<'a> FoldedArtifact<'a> {
    fn new(id: &'a [u8], first: &'a [u8]) -> Self {
        Self {
            id,
            first,
            parts: Vec::new(),
            metadata: Vec::new(),
        }
    }

    /// Adds a chunk's parts and metadata. With `joins`, its first part may continue the artifact's last part.
    fn append(&mut self, chunk: &'a [u8], mut joins: bool) {
        for (tag, content) in wire::fields(chunk) {
            match tag {
                tag::ARTIFACT_PARTS => self.add_part(content, std::mem::take(&mut joins)),
                tag::ARTIFACT_METADATA => self.metadata.extend(content),
                _ => {}
            }
        }
    }

    fn add_part(&mut self, part: &'a [u8], joins: bool) {
        let piece = if joins { Piece::of(part) } else { None };
        match (self.parts.last_mut(), piece) {
            (Some(FoldedPart::Joined(open)), Some(piece)) if open.takes(&piece) => open.push(piece),
            // An empty part that only closes the artifact is left out.
            (Some(_), Some(piece)) if piece.content.is_empty() && piece.attributes.is_empty() => {}
            (_, piece) => {
                // An empty part at the start was kept only because an artifact must have a part.
                self.parts.pop_if(|last| last.is_blank());
                self.parts.push(match piece {
                    Some(piece) => FoldedPart::Joined(JoinedPart::new(piece)),
                    None => FoldedPart::Whole(part),
                });
            }
        }
    }

    pub fn mark_partial(&mut self) {
        let mark = Struct {
            fields: [(PARTIAL_KEY.to_owned(), true.into())].into(),
        };
        self.metadata.extend(mark.encode_to_vec());
    }

    /// The fields that only the first update sets, such as the name.
    fn fixed_fields(&self) -> impl Iterator<Item = (u32, &'a [u8])> {
        wire::fields(self.first)
            .filter(|(tag, _)| !matches!(*tag, tag::ARTIFACT_PARTS | tag::ARTIFACT_METADATA))
    }

    /// The length of the encoded `Artifact`.
    pub fn len(&self) -> usize {
        let mut len = wire::fields_len(self.fixed_fields());
        for part in &self.parts {
            len += wire::field_len(tag::ARTIFACT_PARTS, part.len());
        }
        if !self.metadata.is_empty() {
            len += wire::field_len(tag::ARTIFACT_METADATA, self.metadata.len());
        }
        len
    }

    /// Appends the encoded `Artifact`, with its fields in the order of their numbers.
    pub fn put(&self, out: &mut Vec<u8>) {
        let is_before_parts = |(tag, _): &(u32, &[u8])| *tag < tag::ARTIFACT_PARTS;
        for (tag, content) in self.fixed_fields().filter(is_before_parts) {
            wire::put(out, tag, content);
        }
        for part in &self.parts {
            wire::put_header(out, tag::ARTIFACT_PARTS, part.len());
            part.put(out);
        }
        if !self.metadata.is_empty() {
            wire::put(out, tag::ARTIFACT_METADATA, &self.metadata);
        }
        for (tag, content) in self.fixed_fields().filter(|field| !is_before_parts(field)) {
            wire::put(out, tag, content);
        }
    }
}

impl FoldedPart<'_> {
    fn is_blank(&self) -> bool {
        matches!(self, Self::Joined(part) if part.content_len == 0 && part.attributes.is_empty())
    }

    fn len(&self) -> usize {
        match self {
            Self::Whole(part) => part.len(),
            Self::Joined(part) => {
                wire::field_len(part.content_tag(), part.content_len) + part.attributes.len()
            }
        }
    }

    fn put(&self, out: &mut Vec<u8>) {
        match self {
            Self::Whole(part) => out.extend_from_slice(part),
            Self::Joined(part) => {
                wire::put_header(out, part.content_tag(), part.content_len);
                for piece in &part.pieces {
                    out.extend_from_slice(piece);
                }
                out.extend_from_slice(part.attributes);
            }
        }
    }
}

/// The part of one joined chunk.
struct Piece<'a> {
    content: &'a [u8],
    is_raw: bool,
    attributes: &'a [u8],
}

impl<'a> Piece<'a> {
    /// `None` for a URL or data, which cannot be joined. The content is an encoded part's first field.
    fn of(part: &'a [u8]) -> Option<Self> {
        let (tag, content) = wire::fields(part).next()?;
        matches!(tag, tag::PART_TEXT | tag::PART_RAW).then(|| Self {
            content,
            is_raw: tag == tag::PART_RAW,
            attributes: wire::skip(part, 1),
        })
    }
}

impl<'a> JoinedPart<'a> {
    fn new(piece: Piece<'a>) -> Self {
        Self {
            pieces: vec![piece.content],
            content_len: piece.content.len(),
            is_raw: piece.is_raw,
            attributes: piece.attributes,
        }
    }

    /// A piece with attributes of its own starts a new part, so that they are not lost.
    fn takes(&self, piece: &Piece<'_>) -> bool {
        piece.attributes.is_empty() || piece.attributes == self.attributes
    }

    fn push(&mut self, piece: Piece<'a>) {
        if !piece.content.is_empty() {
            self.pieces.push(piece.content);
            self.content_len += piece.content.len();
            self.is_raw |= piece.is_raw;
        }
    }

    fn content_tag(&self) -> u32 {
        if self.is_raw {
            tag::PART_RAW
        } else {
            tag::PART_TEXT
        }
    }
}
