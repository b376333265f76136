//! Mentions such as `@notes.txt`, and links to files. Agents read those files for their model without asking,
//! so on a shared server they must not lead out of the working folder.

use std::path::{Path, PathBuf};

use super::dialects::is_space;

/// Agents open the links of these schemes on their own disk.
const LOCAL_SCHEMES: [&str; 2] = ["file", "zed"];

/// `text` with a backslash before each mention that may lead out of `folder`, or `None` if it has no such mention.
///
/// The agent then sees plain words, and needs a tool to read the file. A shell and Markdown both read `\@` as `@`.
pub fn escape(text: &str, folder: &Path) -> Option<String> {
    let (mut escaped, mut copied) = (String::new(), 0);
    let mut starts = mention_starts(text).peekable();
    while let Some(at) = starts.next() {
        let end = starts.peek().copied().unwrap_or(text.len());
        let mention = first_path(&text[at + 1..end], end == text.len());
        if mention.is_none_or(|mention| readings(mention).any(|path| leads_out(path, folder))) {
            escaped.extend([&text[copied..at], "\\"]);
            copied = at;
        }
    }
    (!escaped.is_empty()).then(|| escaped + &text[copied..])
}

/// Whether an agent would leave `url` to its model, and open no file for it.
pub fn is_remote(url: &str) -> bool {
    let has_remote_scheme = |url: reqwest::Url| !LOCAL_SCHEMES.contains(&url.scheme());
    reqwest::Url::parse(url).is_ok_and(has_remote_scheme)
}

/// The offset of each `@` that starts a word.
fn mention_starts(text: &str) -> impl Iterator<Item = usize> {
    // Claude also takes one after the punctuation of scripts that have no spaces.
    let divides_words = |c: char| is_space(c) || !c.is_ascii();
    let offsets = text.match_indices('@').map(|(at, _)| at);
    offsets.filter(move |at| text[..*at].chars().next_back().is_none_or(divides_words))
}

/// The word or the quotation that `piece` starts with. `None` if that runs on into the next mention, or has no end.
fn first_path(piece: &str, is_last: bool) -> Option<&str> {
    match piece.strip_prefix('"') {
        Some(quoted) => Some(quoted.split_once('"')?.0),
        None if is_last => piece.split(is_space).next(),
        None => Some(piece.split_once(is_space)?.0),
    }
}

/// The paths that a mention may stand for. An agent may drop lines such as `#L10`, and the sentence's punctuation.
fn readings(mention: &str) -> impl Iterator<Item = &str> {
    let without_lines = mention.split('#').next().unwrap_or_default();
    let bare = without_lines.trim_end_matches(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let mut paths = vec![mention, without_lines, bare];
    paths.dedup();
    paths.into_iter().map(|path| path.trim_matches(is_space))
}

fn leads_out(path: &str, folder: &Path) -> bool {
    if path.starts_with('~') || path.split('/').any(|name| name == "..") {
        return true;
    }
    let whole = folder.join(path);
    let Ok(inside) = whole.strip_prefix(folder) else {
        return true;
    };
    // The walk ends at the first name that does not exist, so most words cost one system call.
    let mut reached = PathBuf::from(folder);
    for name in inside {
        reached.push(name);
        match reached.symlink_metadata() {
            Ok(file) if file.is_symlink() && !is_inside(&reached, folder) => return true,
            Ok(_) => {}
            Err(_) => break,
        }
    }
    false
}

fn is_inside(link: &Path, folder: &Path) -> bool {
    match (link.canonicalize(), folder.canonicalize()) {
        (Ok(target), Ok(folder)) => target.starts_with(folder),
        _ => false,
    }
}
