//! Fills `A2A_REFERENCE_DIR`, which has the referenced tasks' artifacts at `TASK_ID/ARTIFACT_ID`.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::Path;

use bytes::Bytes;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::agent::references::ReferencedFile;

/// What file systems allow in one name.
const MAX_NAME_BYTES: usize = 255;
/// This leaves room for a number after the name.
const MAX_ESCAPED_BYTES: usize = 240;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');

/// `tasks` are encoded. `root` is new and no process has it yet, so it holds no link that could lead elsewhere.
pub fn write(root: &Path, tasks: &[Bytes]) -> io::Result<()> {
    for task in tasks {
        let mut files: Vec<_> = ReferencedFile::all_of(task).collect();
        // An escaped name must not take the place of an id that needs no escape.
        files.sort_by_key(|file| !is_plain_path(&file.artifact_id));
        let mut displaced = Vec::new();
        for file in files {
            let path = root.join(&*file.task_id).join(&*file.artifact_id);
            if !(is_plain_path(&file.artifact_id) && write_new(&path, &file)?) {
                displaced.push(file);
            }
        }
        for file in displaced {
            let (folder, name) = (root.join(&*file.task_id), escape(&file.artifact_id));
            let (mut path, mut number) = (folder.join(&name), 0);
            while !write_new(&path, &file)? {
                number += 1;
                path = folder.join(format!("{name}.{number}"));
            }
        }
    }
    Ok(())
}

/// Whether `id` is a path that stays in its folder, and that no other id can spell differently.
fn is_plain_path(id: &str) -> bool {
    let is_plain = |name: &str| !matches!(name, "" | "." | "..") && name.len() <= MAX_NAME_BYTES;
    // A leading dash would turn `tool *` into an option.
    !id.starts_with('-') && !id.contains(char::is_control) && id.split('/').all(is_plain)
}

/// Any id as a single name, which is neither hidden nor an option.
fn escape(id: &str) -> String {
    let mut name = utf8_percent_encode(id, ESCAPED).to_string();
    if let Some(first @ (b'.' | b'-')) = name.bytes().next() {
        name.replace_range(..1, &format!("%{first:02X}"));
    }
    name.truncate(MAX_ESCAPED_BYTES);
    name
}

/// False if another artifact is in the way, as `a` is for `a/b`.
fn write_new(path: &Path, file: &ReferencedFile<'_>) -> io::Result<bool> {
    let parent = path.parent().unwrap_or(path);
    match fs::create_dir_all(parent).and_then(|()| File::create_new(path)) {
        Ok(mut created) => created.write_all(&file.bytes()).map(|()| true),
        Err(error) => match error.kind() {
            ErrorKind::AlreadyExists | ErrorKind::NotADirectory => Ok(false),
            _ => Err(error),
        },
    }
}
