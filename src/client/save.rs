//! `--save`: artifacts as files. The agent chooses their names, so none may leave the folder or replace a file.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Component, Path, PathBuf};

use prost::Message as _;

use super::failure::{Failure, Result};
use crate::artifact_file::PartView;
use crate::outcome;
use crate::pb::{Artifact, Part};

/// Gives the paths that were written. An artifact is one file, unless its parts name several.
pub fn save(folder: &Path, artifacts: &[Artifact]) -> Result<Vec<PathBuf>> {
    let same_file = |first: &PartView<'_>, part: &PartView<'_>| match first.filename {
        [] => part.filename.is_empty(),
        _ => part.continues(first),
    };
    let mut saved = Vec::new();
    for artifact in artifacts {
        let encoded = Vec::from_iter(artifact.parts.iter().map(Part::encode_to_vec));
        let views = Vec::from_iter(encoded.iter().map(|part| PartView::of(part)));
        let mut rest = &views[..];
        while let Some((first, others)) = rest.split_first() {
            let more = others.iter().take_while(|part| same_file(first, part));
            let parts = rest.split_off(..=more.count()).unwrap_or_default();
            let filename = String::from_utf8_lossy(first.filename).into_owned();
            // An output file in a subfolder has its whole path as the artifact's name.
            let has_path = artifact.name.ends_with(&format!("/{filename}"));
            let filename = if has_path { &artifact.name } else { &filename };
            let names = [filename, &artifact.name, &artifact.artifact_id];
            let name = names.into_iter().find_map(|name| inside(name));
            let path = folder.join(name.unwrap_or_else(|| "artifact".into()));
            saved.push(write(&path, parts).map_err(|cause| Failure::Save { path, cause })?);
        }
    }
    Ok(saved)
}

/// `name` without a root and without `..`, if anything is left.
fn inside(name: &str) -> Option<PathBuf> {
    let name = name.replace(char::is_control, "_");
    let components = Path::new(&name).components();
    let path: PathBuf = components
        .filter(|one| matches!(one, Component::Normal(_)))
        .collect();
    (path != Path::new("")).then_some(path)
}

/// If `path` is taken, this uses `path.1` and so on.
fn write(path: &Path, parts: &[PartView<'_>]) -> io::Result<PathBuf> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    let (mut free, mut number) = (path.to_owned(), 0);
    let mut file = loop {
        match File::create_new(&free) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                number += 1;
                free = path.with_added_extension(number.to_string());
            }
            file => break file?,
        }
    };
    for part in parts {
        file.write_all(&outcome::printed(part))?;
    }
    Ok(free)
}
