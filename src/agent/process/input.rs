//! How a message reaches a `text` mode process: on stdin, and as files.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use bytes::Bytes;

use super::{Program, media_types};
use crate::json;
use crate::params::template::{self, INPUT_PLACEHOLDER};
use crate::params::{self, Values};
use crate::pb::part::Content;
use crate::pb::{self, Message, PIPED_KEY, Part};

const MAX_NAME_BYTES: usize = 200;

/// A message, as a program gets it.
#[derive(Default)]
pub struct Input {
    pub stdin: Bytes,
    pub files: Vec<InputFile>,
    /// The names of the files that came as URLs. The program gets only the URL.
    pub unfetched: Vec<String>,
    names: HashSet<String>,
}

pub struct InputFile {
    name: String,
    bytes: Bytes,
    /// The program has its content without opening it.
    pub is_on_stdin: bool,
}

/// Why a program cannot be given a message.
#[derive(Debug, thiserror::Error)]
pub enum BadInput {
    #[error("The `data:` URL in `parts[{0}]` is not valid base64.")]
    DataUrl(usize),
    #[error(
        "The agent works on files, and got only a URL, which is not fetched. Send the file itself, or a download link of this server."
    )]
    OnlyUrl,
}

impl Input {
    /// If the program takes paths, a message that has no file gets one that holds its text.
    pub fn new(message: &Message, program: &Program, values: &Values) -> Result<Self, BadInput> {
        let (final_newline, as_file) = (program.final_newline, program.takes_paths());
        let mut input = Self::default();
        let mut pieces: Vec<Bytes> = Vec::new();
        let mut ends_in_typed_text = false;
        for (index, part) in message.parts.iter().enumerate() {
            if !values.is_empty() && params::are_in(part) {
                continue;
            }
            let embedded = part.data_url().transpose();
            let embedded = embedded.map_err(|_| BadInput::DataUrl(index))?;
            let part = embedded.as_ref().unwrap_or(part);
            let bytes = content(part);
            let is_piped = pb::entry(&part.metadata, PIPED_KEY).is_some();
            let is_url = matches!(part.content, Some(Content::Url(_)));
            let is_raw = matches!(part.content, Some(Content::Raw(_)));
            let is_file = is_raw || (!is_url && !part.filename.is_empty());
            if is_url && (as_file || !part.filename.is_empty() || !part.media_type.is_empty()) {
                input.unfetched.push(file_name(index, part));
            }
            if is_piped || !is_file {
                pieces.push(bytes.clone());
                ends_in_typed_text = !is_piped;
            }
            if is_file {
                // No other part tries these numbers.
                let numbers = (index..).step_by(message.parts.len());
                input.add_file(file_name(index, part), numbers, bytes, is_piped);
            }
        }

        // Chat clients send an empty text with a file that has no caption.
        if let [only] = &mut input.files[..]
            && pieces.iter().all(Bytes::is_empty)
        {
            only.is_on_stdin = true;
            input.stdin = only.bytes.clone();
            return Ok(input);
        }
        let mut stdin = pieces.join(&b'\n');
        if final_newline && ends_in_typed_text && stdin.last().is_some_and(|last| *last != b'\n') {
            stdin.push(b'\n');
        }
        input.stdin = stdin.into();
        if as_file && input.files.is_empty() {
            if !input.unfetched.is_empty() {
                return Err(BadInput::OnlyUrl);
            }
            input.add_file("message.txt".to_owned(), 0.., input.stdin.clone(), true);
        }
        Ok(input)
    }

    /// A name that is taken gets the first of `numbers` in front that makes it free.
    fn add_file(
        &mut self,
        given: String,
        mut numbers: impl Iterator<Item = usize>,
        bytes: Bytes,
        is_on_stdin: bool,
    ) {
        let mut name = given.clone();
        while !self.names.insert(name.clone()) {
            name = format!("{}-{given}", numbers.next().unwrap_or_default());
        }
        self.files.push(InputFile {
            name,
            bytes,
            is_on_stdin,
        });
    }

    /// Gives the path of each of [`files`](Self::files).
    pub fn write_files(&self, folder: &Path) -> io::Result<Vec<PathBuf>> {
        let write = |file: &InputFile| {
            let path = folder.join(&file.name);
            File::create_new(&path)?.write_all(&file.bytes)?;
            Ok(path)
        };
        self.files.iter().map(write).collect()
    }
}

/// Puts the parameters' values, the paths of the input files and that of the output folder in their places.
pub fn fill_arguments(
    arguments: &[OsString],
    values: &Values,
    files: &[PathBuf],
    output: &Path,
) -> Vec<OsString> {
    let mut filled = Vec::new();
    for argument in arguments {
        match argument.to_str() {
            Some(INPUT_PLACEHOLDER) => filled.extend(files.iter().map(OsString::from)),
            Some(text) => filled.push(template::fill(text, values, output.as_os_str())),
            None => filled.push(argument.clone()),
        }
    }
    filled
}

fn content(part: &Part) -> Bytes {
    match &part.content {
        Some(Content::Text(text) | Content::Url(text)) => text.clone().into(),
        Some(Content::Raw(bytes)) => bytes.clone().into(),
        // A client may have changed the data, and left the text.
        Some(Content::Data(data))
            if let Some(text) = part.source_text()
                && json::read_exact(text.as_bytes()).as_ref() == Some(data) =>
        {
            text.to_owned().into()
        }
        Some(Content::Data(data)) => {
            let data = json::from_message("google.protobuf.Value", data);
            json::to_vec(&data.unwrap_or_default()).into()
        }
        None => Bytes::new(),
    }
}

/// A harmless name for the part at `index` of its message.
pub fn file_name(index: usize, part: &Part) -> String {
    safe_name(&part.filename).unwrap_or_else(|| match media_types::extension(&part.media_type) {
        Some(extension) => format!("part-{index}.{extension}"),
        None => format!("part-{index}"),
    })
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
