//! The A2A messages, generated from `proto/a2a.proto`.

use std::borrow::Cow;

use data_url::DataUrl;
use data_url::forgiving_base64::InvalidBase64;
pub use prost_types::{ListValue, Struct, Timestamp, Value, value};

include!(concat!(env!("OUT_DIR"), "/lf.a2a.v1.rs"));

pub(crate) const SERVICE: &str = "lf.a2a.v1.A2AService";
pub(crate) const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

impl TaskState {
    /// Whether a task in this state has ended for good.
    pub fn is_terminal(self) -> bool {
        matches!(
            self,
            Self::Completed | Self::Failed | Self::Canceled | Self::Rejected
        )
    }

    /// Whether a task in this state is waiting for its client.
    pub fn is_interrupted(self) -> bool {
        matches!(self, Self::InputRequired | Self::AuthRequired)
    }

    /// `WORKING` for `TASK_STATE_WORKING`.
    pub(crate) fn short_name(self) -> &'static str {
        &self.as_str_name()["TASK_STATE_".len()..]
    }
}

impl From<part::Content> for Part {
    fn from(content: part::Content) -> Self {
        Self {
            content: Some(content),
            ..Self::default()
        }
    }
}

impl From<String> for Part {
    fn from(text: String) -> Self {
        part::Content::Text(text).into()
    }
}

impl From<&str> for Part {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl From<Cow<'_, str>> for Part {
    fn from(text: Cow<'_, str>) -> Self {
        text.into_owned().into()
    }
}

impl<P: Into<Part>> From<P> for Message {
    fn from(part: P) -> Self {
        Self {
            parts: vec![part.into()],
            ..Self::default()
        }
    }
}

/// Marks a part that `a2ad send` has read from a pipe, and that reaches stdin byte for byte.
pub(crate) const PIPED_KEY: &str = "a2ad.piped";
/// In a data part that stands for a JSON file: the file's own text.
pub(crate) const TEXT_KEY: &str = "a2ad.text";
/// Marks a status message that tells of something left out, and is no answer.
pub(crate) const WARNING_KEY: &str = "a2ad.warning";
/// In a final status message: the code that the agent's process exited with, if that is not 0.
pub(crate) const EXIT_CODE_KEY: &str = "a2ad.exitCode";
/// Marks the artifact that holds a program's stderr. Its name cannot, since any agent may use that.
pub(crate) const STDERR_KEY: &str = "a2ad.stderr";

/// Metadata with one key.
pub(crate) fn metadata(key: &str, value: impl Into<Value>) -> Option<Struct> {
    let fields = [(key.to_owned(), value.into())].into();
    Some(Struct { fields })
}

/// The value of `key` in `metadata`.
pub(crate) fn entry<'a>(metadata: &'a Option<Struct>, key: &str) -> Option<&'a value::Kind> {
    metadata.as_ref()?.fields.get(key)?.kind.as_ref()
}

impl Part {
    /// The text of the JSON file that a data part stands for.
    pub(crate) fn source_text(&self) -> Option<&str> {
        match (&self.content, entry(&self.metadata, TEXT_KEY)) {
            (Some(part::Content::Data(_)), Some(value::Kind::StringValue(text))) => Some(text),
            _ => None,
        }
    }

    /// If this is a `data:` URL, as browsers' clients send files: the same as a raw part.
    pub(crate) fn data_url(&self) -> Option<Result<Self, InvalidBase64>> {
        let Some(part::Content::Url(url)) = &self.content else {
            return None;
        };
        // The parser's time grows with the square of the parameters. Only the last counts here, which may be `base64`.
        let (header, content) = url.split_once(',')?;
        let mut pieces = header.split(';');
        let url = match (pieces.next(), pieces.next_back(), pieces.next()) {
            (Some(start), Some(last), Some(_)) => &format!("{start};{last},{content}"),
            _ => url,
        };
        let url = DataUrl::process(url).ok()?;
        let media_type = match self.media_type.as_str() {
            "" => format!("{}/{}", url.mime_type().type_, url.mime_type().subtype),
            given => given.to_owned(),
        };
        Some(url.decode_to_vec().map(|(bytes, _)| Self {
            filename: self.filename.clone(),
            media_type,
            ..part::Content::Raw(bytes).into()
        }))
    }
}

impl Message {
    /// The text parts, joined by newlines.
    pub fn text(&self) -> Cow<'_, str> {
        let texts = self.parts.iter().filter_map(|part| match &part.content {
            Some(part::Content::Text(text)) => Some(text.as_str()),
            _ => None,
        });
        texts
            .map(Cow::from)
            .reduce(|joined, text| joined + "\n" + text)
            .unwrap_or_default()
    }
}

impl AgentCard {
    pub(crate) fn declared_extensions(&self) -> &[AgentExtension] {
        self.capabilities
            .as_ref()
            .map_or(&[], |capabilities| &capabilities.extensions)
    }
}

impl Artifact {
    /// An artifact of one part, with `name` as both its id and its name.
    pub fn new(name: &str, part: impl Into<Part>) -> Self {
        Self {
            artifact_id: name.to_owned(),
            name: name.to_owned(),
            parts: vec![part.into()],
            ..Self::default()
        }
    }
}
