//! A2A's parts as ACP's content blocks, and back.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::mentions;
use crate::agent::plain_text;
use crate::agent::process::file_name;
use crate::agent::references::ReferencedFile;
use crate::json::{self, UnknownFields};
use crate::pb::part::Content;
use crate::pb::{self, Message, Part};
use crate::task::check;

const ESCAPED_IN_URI: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');

/// What an agent takes in a prompt. Every agent takes text and links.
#[derive(Clone, Copy)]
pub struct Accepts {
    pub images: bool,
    pub audio: bool,
    pub text_files: bool,
}

/// The blocks of one prompt.
pub struct Blocks<'a> {
    pub accepts: Accepts,
    /// Where a file is saved that the agent would not read as a block.
    pub attachments: &'a Path,
    /// The folder that mentions and links must not lead out of, if there is one.
    pub confined_to: Option<&'a Path>,
    pub list: Vec<Value>,
    /// Whether a mention or a link has been turned into plain text.
    pub has_escaped: bool,
}

impl Blocks<'_> {
    pub fn add(&mut self, part: &Part) -> io::Result<()> {
        let embedded = part.data_url().and_then(Result::ok);
        let part = embedded.as_ref().unwrap_or(part);
        let name = match part.filename.as_str() {
            "" => format!("part-{}", self.list.len()),
            name => name.to_owned(),
        };
        let media_type = match part.media_type.as_str() {
            "" => mime_guess::from_path(&name).first_raw().map(str::to_owned),
            given => Some(given.to_ascii_lowercase()),
        };
        let media_type = media_type.as_deref();
        let block = match &part.content {
            Some(Content::Raw(bytes)) => match self.embed(bytes, &name, media_type) {
                Some(block) => block,
                None => link(&self.save(part, bytes)?, &name, media_type),
            },
            Some(Content::Url(url)) if self.may_link(url) => link(url, &name, media_type),
            content => {
                let text = as_text(part).unwrap_or_default();
                let escaped = self.escape(&text);
                self.has_escaped |= escaped.is_some() || matches!(content, Some(Content::Url(_)));
                json!({"type": "text", "text": escaped.as_deref().unwrap_or(&text)})
            }
        };
        self.list.push(block);
        Ok(())
    }

    fn escape(&self, text: &str) -> Option<String> {
        mentions::escape(text, self.confined_to?)
    }

    /// Agents put a link's address into the prompt as text, so it may hold a mention too.
    fn may_link(&self, url: &str) -> bool {
        self.confined_to.is_none() || (mentions::is_remote(url) && self.escape(url).is_none())
    }

    /// A block that holds the file, if the agent takes such a block.
    fn embed(&self, bytes: &[u8], name: &str, media_type: Option<&str>) -> Option<Value> {
        let Accepts {
            images,
            audio,
            text_files,
        } = self.accepts;
        let family = media_type.and_then(|name| name.split('/').next());
        if (family == Some("image") && images) || (family == Some("audio") && audio) {
            let data = BASE64_STANDARD.encode(bytes);
            return Some(json!({"type": family, "mimeType": media_type, "data": data}));
        }
        // ACP has a block for other bytes too, but agents drop it.
        let text = std::str::from_utf8(bytes).ok()?;
        // Claude follows the mentions in a file too. A file must keep its bytes, so such a one is saved instead.
        if !text_files || text.contains('\0') || self.escape(text).is_some() {
            return None;
        }
        // This is no `file:` URI, so that the agent does not look for the client's file name on its own disk.
        let uri = format!("attachment:{}", utf8_percent_encode(name, ESCAPED_IN_URI));
        Some(
            json!({"type": "resource", "resource": {"uri": uri, "mimeType": media_type, "text": text}}),
        )
    }

    /// Gives the URL of the copy.
    fn save(&self, part: &Part, bytes: &[u8]) -> io::Result<String> {
        // With the prefix, no caller can place a file that the agent reads as its settings.
        let name = file_name(self.list.len(), part);
        let path = self
            .attachments
            .join(format!("attached-{:08x}-{name}", fastrand::u32(..)));
        File::create_new(&path)?.write_all(bytes)?;
        let url = reqwest::Url::from_file_path(std::path::absolute(path)?);
        Ok(url.map_err(|()| io::ErrorKind::InvalidFilename)?.into())
    }
}

/// A referenced task's artifact as a file. Its name tells the model where it is from.
pub fn attachment(file: &ReferencedFile<'_>) -> Part {
    Part {
        filename: format!("task-{}-{}", file.task_id, file.name()),
        media_type: file.media_type().into_owned(),
        ..Content::Raw(file.bytes().into_owned()).into()
    }
}

fn link(uri: &str, name: &str, media_type: Option<&str>) -> Value {
    json!({"type": "resource_link", "uri": uri, "name": name, "mimeType": media_type})
}

/// The words that an agent may put into its prompt for this part. A file has none.
pub fn as_text(part: &Part) -> Option<Cow<'_, str>> {
    match &part.content {
        Some(Content::Raw(_)) => None,
        Some(Content::Url(_)) if matches!(part.data_url(), Some(Ok(_))) => None,
        Some(Content::Text(text) | Content::Url(text)) => Some(text.into()),
        Some(Content::Data(_)) | None => {
            let part = json::from_message("Part", part).unwrap_or_default();
            let text = json::to_vec(&part["data"]);
            Some(String::from_utf8_lossy(&text).into_owned().into())
        }
    }
}

/// A block of the agent's answer that is not plain text. `None` if it is malformed or of an unknown type.
pub fn to_part(block: &Value) -> Option<Part> {
    let (holder, bytes_field) = match block["type"].as_str()? {
        "resource" => (&block["resource"], "blob"),
        _ => (block, "data"),
    };
    let field = |name: &str| holder[name].as_str();
    let content = match (field(bytes_field), field("text")) {
        (Some(encoded), _) => Content::Raw(BASE64_STANDARD.decode(encoded).ok()?),
        (None, Some(text)) => Content::Text(text.to_owned()),
        (None, None) => Content::Url(field("uri")?.to_owned()),
    };
    Some(Part {
        filename: field("name").unwrap_or_default().to_owned(),
        media_type: field("mimeType").unwrap_or_default().to_owned(),
        ..content.into()
    })
}

/// A status message: a sentence for people, and then `data` for programs, if a task can hold it.
pub fn status(sentence: &str, data: Value) -> Message {
    let mut message = Message::from(plain_text(sentence.as_bytes()));
    let data = json::to_message::<pb::Value>("google.protobuf.Value", data, UnknownFields::Refuse);
    if let Some(data) = data.ok().filter(|data| check::value(data).is_ok()) {
        message.parts.push(Content::Data(data).into());
    }
    message
}
