//! The argument `files`, with which a model gives files to a tool.

use std::path::Path;

use reqwest::Url;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::pb::Part;
use crate::pb::part::Content;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GivenFile {
    name: Option<String>,
    text: Option<String>,
    base64: Option<String>,
    url: Option<String>,
    path: Option<String>,
}

impl GivenFile {
    /// A `path` becomes a `file:` URL, which the send then reads as it reads a link.
    pub fn into_part(self, reads_paths: bool) -> Result<Part, &'static str> {
        // Models fill what they do not need with empty strings.
        let filled = |field: Option<String>| field.filter(|text| !text.is_empty());
        let is_empty_file = self.text.is_some() || self.base64.is_some();
        let mut name = self.name.unwrap_or_default();
        let content = match [self.text, self.base64, self.url, self.path].map(filled) {
            [Some(text), None, None, None] => Content::Text(text),
            [None, Some(encoded), None, None] => {
                let bytes = data_url::forgiving_base64::decode_to_vec(encoded.as_bytes());
                Content::Raw(bytes.map_err(|_| "has a `base64` that is not valid")?)
            }
            [None, None, Some(url), None] => {
                if !url.starts_with("data:") && Url::parse(&url).is_err() {
                    return Err(
                        "has a `url` that is not a valid URL; give a file's link from an earlier result",
                    );
                }
                // A link's own media type is better than a guess from the name.
                return Ok(Part {
                    filename: name,
                    ..Content::Url(url).into()
                });
            }
            [None, None, None, Some(_)] if !reads_paths => {
                return Err(
                    "has a `path`, which this server does not read; give `text`, `base64` or `url`",
                );
            }
            [None, None, None, Some(path)] => {
                let url = Url::from_file_path(&path).map_err(|()| {
                    "has a `path` that is not absolute; the server runs in another folder than you"
                })?;
                if name.is_empty() {
                    let own = Path::new(&path).file_name().unwrap_or_default();
                    name = own.display().to_string();
                }
                Content::Url(url.into())
            }
            [None, None, None, None] if is_empty_file => Content::Text(String::new()),
            _ if reads_paths => {
                return Err("must have exactly one of `text`, `base64`, `url` and `path`");
            }
            _ => return Err("must have exactly one of `text`, `base64` and `url`"),
        };
        if name.is_empty() {
            return Err("has no `name`; give one with its extension, such as photo.png");
        }
        let media_type = mime_guess::from_path(&name).first_raw();
        Ok(Part {
            media_type: media_type.unwrap_or_default().to_owned(),
            filename: name,
            ..content.into()
        })
    }
}

/// What a tool's description says of files.
pub fn advice(takes_paths: bool, reads_paths: bool) -> String {
    let by_path = if reads_paths {
        "its absolute `path`, "
    } else {
        ""
    };
    let start = if takes_paths {
        "This tool works on files. Give each"
    } else {
        "To give it a file, put that"
    };
    format!(
        "{start} in `files`, with its `name` and {by_path}its `url` from an earlier result, or its `text` or `base64`. \
         A path or a URL in `message` is only text."
    )
}

pub fn schema(reads_paths: bool) -> Value {
    let text = |description: &str| json!({"type": "string", "description": description});
    let mut properties = json!({
        "name": text("The file's name, with its extension."),
        "text": text("Its content, if that is text."),
        "base64": text("Its content, in base64."),
        "url": text("Its link, from a result of any tool of this server. No other URL is fetched."),
    });
    if reads_paths {
        properties["path"] = text("Its absolute path on this machine.");
    }
    json!({
        "type": "array",
        "description": "Files for the agent. Each has a `name`, and exactly one of the other fields.",
        "items": {"type": "object", "properties": properties, "required": ["name"], "additionalProperties": false},
    })
}
