//! Finds a file's name where clients put it when they do not set `filename`.

use percent_encoding::percent_decode_str;

use crate::pb::part::Content;
use crate::pb::value::Kind;
use crate::pb::{self, Message, Part};

/// The keys under which clients give a file's name. Of several, the first counts.
pub const KEYS: &[&str] = &[
    "filename",
    "fileName",
    "file_name",
    "name",
    "displayName",
    "display_name",
    "originalFilename",
    "original_filename",
];

/// Gives each raw or URL part that has no `filename` the name that it has elsewhere.
///
/// Text and data are left alone. Clients label those with a `name` too, and a `filename` would make files of them.
pub fn fill_in(message: &mut Message) {
    for part in &mut message.parts {
        let url = match &part.content {
            _ if !part.filename.is_empty() => continue,
            Some(Content::Url(url)) => url,
            Some(Content::Raw(_)) => "",
            _ => continue,
        };
        part.filename = in_metadata(part)
            .or_else(|| in_media_type(&part.media_type))
            .or_else(|| in_data_url(url))
            .unwrap_or_default();
    }
}

fn in_metadata(part: &Part) -> Option<String> {
    KEYS.iter()
        .find_map(|key| match pb::entry(&part.metadata, key)? {
            Kind::StringValue(name) if !name.is_empty() => Some(name.clone()),
            _ => None,
        })
}

/// As in `application/pdf; name="report.pdf"`, or with `filename*=UTF-8''r%C3%A9sum%C3%A9.pdf`.
fn in_media_type(media_type: &str) -> Option<String> {
    let find = |keys: [&str; 2]| keys.into_iter().find_map(|key| parameter(media_type, key));
    match find(["filename*", "name*"]).and_then(|value| value.splitn(3, '\'').nth(2)) {
        Some(encoded) => Some(decoded(encoded)),
        None => find(["filename", "name"]).map(str::to_owned),
    }
}

/// As in `data:image/png;name=my%20chart.png;base64,…`.
pub fn in_data_url(url: &str) -> Option<String> {
    let (media_type, _) = url.strip_prefix("data:")?.split_once(',')?;
    in_media_type(media_type).map(|name| decoded(&name))
}

/// Parsers of media types drop a value that is not Latin-1, as many names are not.
fn parameter<'a>(media_type: &'a str, wanted: &str) -> Option<&'a str> {
    let mut is_quoted = false;
    let pieces = media_type.split(|character| {
        is_quoted ^= character == '"';
        character == ';' && !is_quoted
    });
    pieces
        .filter_map(|piece| piece.split_once('='))
        .find(|(key, _)| key.trim().eq_ignore_ascii_case(wanted))
        .map(|(_, value)| value.trim().trim_matches('"'))
        .filter(|value| !value.is_empty())
}

fn decoded(name: &str) -> String {
    percent_decode_str(name).decode_utf8_lossy().into_owned()
}
