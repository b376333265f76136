//! The input and output folders of a `text` mode task.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::json::{self, UnknownFields};
use crate::pb::part::Content;
use crate::pb::{Artifact, Part};
use crate::task::check;

const MAX_NAME_BYTES: usize = 200;
/// More than a task may have artifacts, so that passing that limit is reported.
const MAX_ENTRIES: usize = 10_000;

/// A private temporary folder, which is removed when this is dropped.
pub struct Folder(TempDir);

impl Folder {
    pub fn new(prefix: &str) -> io::Result<Self> {
        tempfile::Builder::new()
            .prefix(prefix)
            .permissions(fs::Permissions::from_mode(0o700))
            .tempdir()
            .map(Self)
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// Removes the folder if it is empty, which is quick enough for an async thread. Otherwise gives it back.
    pub fn remove_if_empty(self) -> Option<Self> {
        // The agent may have removed it already.
        if fs::remove_dir(self.path()).is_err_and(|error| error.kind() != io::ErrorKind::NotFound) {
            return Some(self);
        }
        let _ = self.0.keep();
        None
    }

    /// Also removes what the agent made read-only.
    pub fn remove(self) {
        if fs::remove_dir_all(self.path()).is_ok() {
            return;
        }
        let mut folders = vec![self.path().to_owned()];
        while let Some(folder) = folders.pop() {
            let _ = fs::set_permissions(&folder, fs::Permissions::from_mode(0o700));
            let entries = fs::read_dir(folder).into_iter().flatten().flatten();
            folders.extend(
                entries
                    .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
                    .map(|e| e.path()),
            );
        }
    }
}

/// Every regular file, by its path from `root`. Links are not followed.
pub fn list(root: &Path) -> io::Result<Vec<(String, PathBuf)>> {
    let (mut files, mut folders, mut seen) = (Vec::new(), vec![root.to_owned()], 0);
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            let (kind, path) = (entry.file_type()?, entry.path());
            let name = path
                .strip_prefix(root)
                .unwrap_or(&path)
                .to_string_lossy()
                .into_owned();
            seen += 1;
            if seen > MAX_ENTRIES {
                return Err(io::Error::new(
                    io::ErrorKind::QuotaExceeded,
                    format!("it has over {MAX_ENTRIES} entries"),
                ));
            } else if kind.is_dir() {
                folders.push(path);
            } else if kind.is_file() {
                files.push((name, path));
            } else {
                tracing::warn!(file = ?name, "an agent's output is not a regular file, and is left out");
            }
        }
    }
    files.sort();
    Ok(files)
}

/// Saves the raw parts. A name that is taken gets a number in front.
pub fn write_inputs(folder: &Path, parts: &[Part]) -> io::Result<()> {
    for (index, part) in parts.iter().enumerate() {
        let Some(Content::Raw(bytes)) = &part.content else {
            continue;
        };
        let name = safe_name(&part.filename).unwrap_or_else(|| format!("part-{index}"));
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

/// Reads one byte past `max_bytes` at most, which is enough to pass the task's limit.
pub fn read_output(name: &str, path: &Path, max_bytes: usize) -> io::Result<Artifact> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(max_bytes as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| io::Error::new(error.kind(), format!("{name:?}: {error}")))?;
    let is_json = path
        .extension()
        .is_some_and(|extension| extension.eq_ignore_ascii_case("json"));
    let (media_type, content) = match is_json.then(|| as_data(&bytes)).flatten() {
        Some(data) => ("application/json", data),
        None => match String::from_utf8(bytes) {
            Ok(text) if !text.contains('\0') => ("text/plain", Content::Text(text)),
            Ok(text) => ("application/octet-stream", Content::Raw(text.into_bytes())),
            Err(error) => ("application/octet-stream", Content::Raw(error.into_bytes())),
        },
    };
    let part = Part {
        filename: name.to_owned(),
        media_type: media_type.to_owned(),
        ..content.into()
    };
    let mut artifact = Artifact::new(name, part);
    if name == super::STDOUT_ARTIFACT {
        artifact.artifact_id = format!("./{name}");
    }
    Ok(artifact)
}

/// `None` for JSON that is broken or too deep, which then travels as text.
fn as_data(bytes: &[u8]) -> Option<Content> {
    let data = json::to_message(
        "google.protobuf.Value",
        json::parse(bytes).ok()?,
        UnknownFields::Ignore,
    )
    .ok()?;
    check::value(&data).ok().map(|()| Content::Data(data))
}
