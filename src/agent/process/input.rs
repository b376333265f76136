//! How a message reaches a `text` mode process: on stdin, and as files.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use super::media_types;
use crate::json;
use crate::pb::part::Content;
use crate::pb::{Message, Part};

const MAX_NAME_BYTES: usize = 200;

/// All but the raw parts, with a newline between them.
pub fn stdin_of(message: &Message, final_newline: bool) -> Vec<u8> {
    let pieces = message
        .parts
        .iter()
        .filter_map(|part| match part.content.as_ref()? {
            Content::Text(text) | Content::Url(text) => Some(text.clone().into_bytes()),
            Content::Data(data) => json::from_message("google.protobuf.Value", data)
                .ok()
                .map(|data| json::to_vec(&data)),
            Content::Raw(_) => None,
        });
    let mut stdin = pieces.collect::<Vec<_>>().join(&b'\n');
    if final_newline && stdin.last().is_some_and(|last| *last != b'\n') {
        stdin.push(b'\n');
    }
    stdin
}

/// Saves the raw parts. A name that is taken gets a number in front.
pub fn write_files(folder: &Path, parts: &[Part]) -> io::Result<()> {
    for (index, part) in parts.iter().enumerate() {
        let Some(Content::Raw(bytes)) = &part.content else {
            continue;
        };
        let name = safe_name(&part.filename).unwrap_or_else(|| {
            match media_types::extension(&part.media_type) {
                Some(extension) => format!("part-{index}.{extension}"),
                None => format!("part-{index}"),
            }
        });
        let (mut path, mut number) = (folder.join(&name), index);
        while path.exists() {
            path = folder.join(format!("{number}-{name}"));
            // No other part tries this number.
            number += parts.len();
        }
        File::create_new(path)?.write_all(bytes)?;
    }
    Ok(())
}

/// The last component of a client's file name, made harmless.
fn safe_name(given: &str) -> Option<String> {
    let name = given
        .rsplit(['/', '\\'])
        .next()?
        .replace(char::is_control, "_");
    // Keeps the end, which has the extension.
    let name = &name[name.ceil_char_boundary(name.len().saturating_sub(MAX_NAME_BYTES))..];
    // A leading dash would turn `tool *` into an option.
    let guard = if name.starts_with('-') { "_" } else { "" };
    (!matches!(name, "" | "." | "..")).then(|| format!("{guard}{name}"))
}
