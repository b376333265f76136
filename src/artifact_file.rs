//! An artifact as a file.

use std::borrow::Cow;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use prost::Message as _;

use crate::error::Result;
use crate::json;
use crate::pb::part::Content;
use crate::pb::{Part, TEXT_KEY};
use crate::wire::{self, tag};

/// All but the characters that a URL never has to escape.
pub const URL_RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

/// The download of the artifact `id`, or of one of its parts.
///
/// Proxies and clients tidy a path, so that `./output` would give the artifact `output`, and `..` would leave the route.
/// Such an id is given in the query too, and one that would leave the route only there.
pub fn download_url(task_url: &str, id: &str, part: Option<usize>) -> String {
    let mut encoded = utf8_percent_encode(id, URL_RESERVED).to_string();
    let mut query = Vec::new();
    if id.split('/').any(|step| matches!(step, "" | "." | "..")) {
        query.push(format!("id={encoded}"));
    }
    if id.split('/').any(|step| step == "..") || id == "." {
        encoded = "-".to_owned();
    }
    query.extend(part.map(|index| format!("part={index}")));
    let mark = if query.is_empty() { "" } else { "?" };
    format!("{task_url}/artifacts/{encoded}{mark}{}", query.join("&"))
}

/// The id of the artifact that a download's URL names, from the end of its path and its query.
pub fn downloaded_id<'a>(in_path: &'a str, query: &'a str) -> Cow<'a, str> {
    let mut pairs = form_urlencoded::parse(query.as_bytes());
    let in_query = pairs.find_map(|(name, value)| (name == "id").then_some(value));
    in_query.unwrap_or_else(|| percent_decode_str(in_path).decode_utf8_lossy())
}

/// An encoded `Part`, taken apart.
#[derive(Clone, Copy, Default)]
pub struct PartView<'a> {
    /// The number of the field that holds the content.
    kind: u32,
    pub content: &'a [u8],
    pub filename: &'a [u8],
    media_type: &'a [u8],
    metadata: &'a [u8],
}

impl<'a> PartView<'a> {
    pub fn of(encoded: &'a [u8]) -> Self {
        let mut part = Self::default();
        for (tag, content) in wire::fields(encoded) {
            match tag {
                tag::PART_METADATA => part.metadata = content,
                tag::PART_FILENAME => part.filename = content,
                tag::PART_MEDIA_TYPE => part.media_type = content,
                _ => (part.kind, part.content) = (tag, content),
            }
        }
        // A JSON file is its own text, and not what its data would print as.
        if part.is_data()
            && let Some(text) = source_text(part.metadata)
        {
            (part.kind, part.content, part.metadata) = (tag::PART_TEXT, text, &[]);
        }
        part
    }

    /// Whether the content is an encoded `google.protobuf.Value`, and not text or bytes.
    pub fn is_data(&self) -> bool {
        self.kind == tag::PART_DATA
    }

    pub fn is_raw(&self) -> bool {
        self.kind == tag::PART_RAW
    }

    pub fn is_url(&self) -> bool {
        self.kind == tag::PART_URL
    }

    /// The one that is given, or else the usual one for this kind of part.
    fn media_type(&self) -> &'a [u8] {
        match (self.media_type, self.kind) {
            ([], tag::PART_DATA) => b"application/json",
            ([], tag::PART_TEXT) => b"text/plain",
            ([], _) => b"application/octet-stream",
            (given, _) => given,
        }
    }

    /// Whether this is more of the same file, so that nothing is lost by putting the two in a row.
    pub fn continues(&self, first: &Self) -> bool {
        let agrees = |own: &[u8], first: &[u8]| own.is_empty() || own == first;
        // Text that follows an image is its caption, but an empty part only closes the file.
        let is_closing = self.content.is_empty() && !self.is_data() && !first.is_data();
        !self.is_url()
            && (self.kind == first.kind || is_closing)
            && agrees(self.filename, first.filename)
            && agrees(self.media_type, first.media_type())
            && agrees(self.metadata, first.metadata)
    }
}

/// Parts that are downloaded together: text and bytes in a row, and each piece of data as a line of JSON.
pub struct File<'a> {
    /// Never empty. Those of a download have no URL among them.
    pub parts: Vec<PartView<'a>>,
    pub artifact: &'a [u8],
}

impl<'a> File<'a> {
    /// The artifact called `artifact_id` in an encoded `Task`, or only its part with the index `part`.
    pub fn find(task: &'a [u8], artifact_id: &str, part: Option<usize>) -> Option<Self> {
        let mut artifacts = repeated(task, tag::TASK_ARTIFACTS);
        let artifact = artifacts
            .find(|one| wire::field(one, tag::ARTIFACT_ID) == Some(artifact_id.as_bytes()))?;
        let parts = repeated(artifact, tag::ARTIFACT_PARTS)
            .map(PartView::of)
            .enumerate();
        let wanted =
            parts.filter(|(index, one)| !one.is_url() && part.is_none_or(|part| part == *index));
        let parts: Vec<_> = wanted.map(|(_, one)| one).collect();
        (!parts.is_empty()).then_some(Self { parts, artifact })
    }

    /// The first part's file name, or else the artifact's name or id.
    pub fn name(&self) -> Cow<'a, str> {
        let of_artifact = |tag| wire::field(self.artifact, tag).unwrap_or_default();
        let names = [
            self.parts[0].filename,
            of_artifact(tag::ARTIFACT_NAME),
            of_artifact(tag::ARTIFACT_ID),
        ];
        String::from_utf8_lossy(
            names
                .into_iter()
                .find(|name| !name.is_empty())
                .unwrap_or_default(),
        )
    }

    pub fn media_type(&self) -> Cow<'a, str> {
        let all_are = |kind| self.parts.iter().all(|part| part.kind == kind);
        match self.parts[0].media_type {
            _ if self.parts.len() > 1 && all_are(tag::PART_DATA) => "application/x-ndjson".into(),
            [] if !all_are(self.parts[0].kind) => "application/octet-stream".into(),
            _ => String::from_utf8_lossy(self.parts[0].media_type()),
        }
    }

    /// Whether the bytes are known to be UTF-8.
    pub fn is_text(&self) -> bool {
        self.parts.iter().all(|part| !part.is_raw())
    }

    /// All of its bytes. Data and URLs take a line each.
    pub fn print(&self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        for part in &self.parts {
            if part.is_data() {
                json::print_encoded("google.protobuf.Value", part.content, &mut bytes)?;
            } else {
                bytes.extend_from_slice(part.content);
            }
            if part.is_data() || part.is_url() {
                bytes.push(b'\n');
            }
        }
        Ok(bytes)
    }

    /// An encoded `Part` that names this file's `url`.
    pub fn link(&self, url: String) -> Vec<u8> {
        let first = self.parts[0];
        let link = Part {
            filename: String::from_utf8_lossy(first.filename).into_owned(),
            media_type: self.media_type().into_owned(),
            ..Content::Url(url).into()
        };
        let mut link = link.encode_to_vec();
        if !first.metadata.is_empty() {
            wire::put(&mut link, tag::PART_METADATA, first.metadata);
        }
        link
    }
}

/// The string under [`TEXT_KEY`] in an encoded `Struct`.
fn source_text(metadata: &[u8]) -> Option<&[u8]> {
    let mut entries = repeated(metadata, tag::STRUCT_FIELDS);
    let entry =
        entries.find(|one| wire::field(one, tag::ENTRY_KEY) == Some(TEXT_KEY.as_bytes()))?;
    wire::field(wire::field(entry, tag::ENTRY_VALUE)?, tag::VALUE_STRING)
}

pub fn repeated(message: &[u8], wanted: u32) -> impl Iterator<Item = &[u8]> {
    wire::fields(message).filter_map(move |(tag, content)| (tag == wanted).then_some(content))
}
