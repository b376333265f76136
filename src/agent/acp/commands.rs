//! Slash commands, which reach past the model and the approvals to the agent's own settings.

use super::content;
use super::dialects::is_space;
use crate::error::excerpt;
use crate::pb::Message;

/// No command has a longer name.
const MAX_START_BYTES: usize = 512;

/// Why `message` may not be sent, if an agent could take it for a command that is not `allowed`.
///
/// Agents do not list all their commands, so this goes by the form. Some read one part, some join them all,
/// and some join those before the first file.
pub fn refusal(message: &Message, allowed: &[String]) -> Option<String> {
    let mut joined = String::new();
    for text in message.parts.iter().filter_map(content::as_text) {
        extend_start(&mut joined, &text);
        let mut names = [&*text, &joined].into_iter().filter_map(command_in);
        if let Some(name) = names.find(|name| !allowed.iter().any(|one| one == name)) {
            return Some(format!(
                "The message starts with the command /{}, which callers may not use here. \
                 The operator can name it in --allow-commands. If it was meant as text, start with another word.",
                excerpt(name)
            ));
        }
    }
    None
}

/// Keeps only as much of a text as can name a command. A run of spaces counts as one, so it cannot push the name out.
fn extend_start(start: &mut String, text: &str) {
    for c in text.chars() {
        if start.len() >= MAX_START_BYTES {
            return;
        }
        if !(is_space(c) && start.ends_with(is_space)) {
            start.push(c);
        }
    }
}

fn command_in(text: &str) -> Option<&str> {
    // Rust's `trim` takes one character more than JavaScript's.
    let is_blank = |c: char| is_space(c) || c.is_whitespace();
    let text = text.trim_start_matches(is_blank);
    let name = text
        .strip_prefix(['/', '$'])?
        .split(is_blank)
        .find(|word| !word.is_empty())?;
    let is_command = if text.starts_with('$') {
        // Gemini CLI takes `$memory` too. `$HOME` and `$5` are text.
        name.starts_with(|c: char| c.is_ascii_lowercase())
    } else {
        // `/etc/hosts` is a path, and `/mcp:server:a/b` is a command.
        name.matches(['/', ':']).next() != Some("/")
    };
    is_command.then_some(name)
}
