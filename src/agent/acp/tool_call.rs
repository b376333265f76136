//! A tool call in words, for the person who must allow or deny it.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use similar::algorithms::{Capture, Replace, myers};
use similar::udiff::UnifiedHunkHeader;

use crate::offload;

/// How much of a call's details a question shows.
const SHOWN_CHARS: usize = 12_000;
/// After this, a change is shown in fewer and larger pieces.
const DIFF_TIME: Duration = Duration::from_millis(200);

pub fn title(call: &Value) -> String {
    format!(
        "{:.2000}",
        spelled_out(call["title"].as_str().unwrap_or("a tool"))
    )
}

/// Each file that the call changes, with its change. Empty if it names none.
pub fn changes(call: &Value) -> String {
    let mut lines = Vec::new();
    for diff in items(&call["content"]).filter(|item| item["type"] == "diff") {
        let text = |field: &str| diff[field].as_str().unwrap_or_default();
        let (old, new) = (text("oldText"), text("newText"));
        let patch = offload::run(old.len() + new.len(), || unified_diff(old, new));
        lines.push(format!("File: {}", spelled_out(text("path"))));
        lines.push(indented(&patch));
    }
    cut(lines.join("\n"))
}

/// `TextDiff` would do, but it brings all of its algorithms, which would be a twelfth of this crate's code.
fn unified_diff(old: &str, new: &str) -> String {
    const CONTEXT_LINES: usize = 3;
    let [old, new] = [old, new].map(|text| Vec::from_iter(text.split_inclusive('\n')));
    let (mut edits, deadline) = (
        Replace::new(Capture::new()),
        Some(Instant::now() + DIFF_TIME),
    );
    let Ok(()) =
        myers::diff_deadline_raw(&mut edits, &old, 0..old.len(), &new, 0..new.len(), deadline);
    let mut patch = String::new();
    for hunk in similar::group_diff_ops(edits.into_inner().into_ops(), CONTEXT_LINES) {
        patch += &format!("{}\n", UnifiedHunkHeader::new(&hunk));
        for line in hunk.iter().flat_map(|edit| edit.iter_changes(&old, &new)) {
            patch += &format!("{}{}\n", line.tag(), line.value().trim_end_matches('\n'));
        }
    }
    patch
}

/// All that is known of what the call will do. `changes` are its own, which an earlier update may have brought.
pub fn details(call: &Value, changes: &str) -> String {
    let mut lines = Vec::new();
    let mut input = call["rawInput"].clone();
    let mut take = |name| input.as_object_mut()?.remove(name);
    if let Some(command) = take("command").or_else(|| take("cmd")) {
        let words: Option<Vec<&str>> = command
            .as_array()
            .and_then(|words| words.iter().map(Value::as_str).collect());
        let joined = words.and_then(|words| shlex::try_join(words).ok());
        let text = command
            .as_str()
            .map(str::to_owned)
            .or(joined)
            .unwrap_or_else(|| command.to_string());
        lines.push(format!("Command:\n{}", indented(&text)));
    }
    if changes.is_empty() {
        let paths = items(&call["locations"]).filter_map(|place| place["path"].as_str());
        lines.extend(paths.map(|path| format!("File: {}", spelled_out(path))));
        if !input.is_null() && input != json!({}) {
            lines.push(format!("Input: {}", spelled_out(&input.to_string())));
        }
    }
    let notes = items(&call["content"]).filter_map(|item| item["content"]["text"].as_str());
    lines.extend(notes.map(|note| format!("Note: {}", spelled_out(note))));
    [&cut(lines.join("\n")), changes]
        .join("\n")
        .trim()
        .to_owned()
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// On one line, with the characters that could hide or reorder others as escapes.
pub fn spelled_out(text: &str) -> String {
    let mut shown = String::new();
    for character in text.chars().take(SHOWN_CHARS + 1) {
        let is_invisible = matches!(character, '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if is_invisible || (character.is_control() && character != '\t') {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// So that no line of it can pass for one of the question's own.
fn indented(text: &str) -> String {
    let lines = text.trim_end_matches('\n').split('\n').take(SHOWN_CHARS);
    lines
        .map(|line| format!("    {}", spelled_out(line)))
        .collect::<Vec<_>>()
        .join("\n")
}

fn cut(text: String) -> String {
    match text.char_indices().nth(SHOWN_CHARS) {
        Some((end, _)) => format!(
            "{}\nThis is cut short, and the rest is not shown.",
            &text[..end]
        ),
        None => text,
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_change_is_shown_with_its_place_and_three_lines_around_it() {
        let old = "1\n2\n3\n4\n5\n6\n7\n8\n9\n10\n11\n12\n13";
        let new = old.replace("5\n", "five\n").replace("13", "end");
        let first = "@@ -2,7 +2,7 @@\n 2\n 3\n 4\n-5\n+five\n 6\n 7\n 8\n";
        let second = "@@ -10,4 +10,4 @@\n 10\n 11\n 12\n-13\n+end\n";
        assert_eq!(super::unified_diff(old, &new), [first, second].concat());
    }
}
