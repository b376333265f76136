//! An agent's command as the summary shows it. People paste a summary into tickets, so what looks like a credential is hidden.

use std::borrow::Cow;

use crate::agent::process::{Program, python};
use crate::config::looks_like_credential;

const HIDDEN: &str = "***";

pub fn line(program: &Program) -> String {
    let path = program.path.as_os_str();
    if let Some(target) = python::target(program) {
        return format!("{}, with {}", target.display(), path.display());
    }
    let mut shown = vec![quoted(&path.to_string_lossy())];
    let mut before = Cow::from("");
    for argument in program.args.iter().map(|word| word.to_string_lossy()) {
        // A whole argument may be a credential, spaces and all. Any other may be a script, a header or a URL.
        let is_one_value = argument.starts_with('-') || !argument.contains(char::is_whitespace);
        shown.push(match argument.split_once('=') {
            _ if is_credential_after(&before, &argument) => HIDDEN.to_owned(),
            Some((name, value))
                if is_one_value && !name.contains([' ', ':']) && is_credential(name, value) =>
            {
                format!("{name}={HIDDEN}")
            }
            _ => quoted(&without_credentials(&without_logins(&argument))),
        });
        before = argument;
    }
    shown.join(" ")
}

fn quoted(word: &str) -> String {
    shlex::try_quote(word).map_or_else(|_| word.to_owned(), Cow::into_owned)
}

/// A variable or a placeholder only stands for a value, and the reader wants to know which.
fn is_literal(value: &str) -> bool {
    !(value.is_empty() || value.starts_with('$') || value.starts_with("{a2a."))
}

fn is_credential(name: &str, value: &str) -> bool {
    looks_like_credential(name) && is_literal(value)
}

/// As in `--token WORD`, `x-api-key: WORD`, `Bearer WORD` and `-u NAME:PASSWORD`.
fn is_credential_after(before: &str, word: &str) -> bool {
    let name = match before.strip_suffix([':', '=']) {
        Some(name) => name,
        None if before.starts_with('-') && !before.contains('=') => before,
        None => "",
    };
    let is_login = ["-u", "--user"].contains(&before) && word.contains(':');
    let follows_scheme = is_scheme(before.rsplit(':').next().unwrap_or_default());
    (looks_like_credential(name) || is_login || follows_scheme)
        && is_literal(word)
        && !(word.starts_with('-') || is_scheme(word))
}

fn is_scheme(word: &str) -> bool {
    ["basic", "bearer", "token"]
        .iter()
        .any(|scheme| word.eq_ignore_ascii_case(scheme))
}

fn without_credentials(text: &str) -> String {
    let is_gap = |c: char| c.is_whitespace() || "\"'&;?".contains(c);
    let (mut shown, mut before) = (String::new(), "");
    for piece in text.split_inclusive(is_gap) {
        let word = piece.trim_end_matches(is_gap);
        match word.split_once(['=', ':']) {
            _ if is_credential_after(before, word) => shown += HIDDEN,
            Some((name, value)) if is_credential(name, value) => {
                shown += &word[..=name.len()];
                shown += HIDDEN;
            }
            _ => shown += word,
        }
        shown += &piece[word.len()..];
        if !word.is_empty() {
            before = word;
        }
    }
    shown
}

/// Hides the user and the password of each URL.
fn without_logins(text: &str) -> String {
    let mut pieces = text.split("://");
    let mut shown = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let authority = piece.split(['/', ' ', '\n']).next().unwrap_or_default();
        shown += &match authority.rfind('@') {
            Some(at) => format!("://{HIDDEN}{}", &piece[at..]),
            None => format!("://{piece}"),
        };
    }
    shown
}
