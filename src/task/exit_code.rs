//! How a final status tells of the code that its agent's process exited with.

use super::transition::set_metadata;
use crate::pb::{EXIT_CODE_KEY, Message};

/// The code in words.
pub fn exit_sentence(code: i32) -> String {
    format!("The agent exited with code {code}.")
}

/// Puts `code` in the message's metadata. Also adds the sentence about it, unless the message starts with that sentence.
pub(super) fn tell_exit_code(message: &mut Message, code: i32) {
    let (sentence, text) = (exit_sentence(code), message.text());
    if !text.starts_with(&sentence) {
        // Many clients join the parts with nothing between them.
        let is_in_line = !text.is_empty() && !text.ends_with('\n');
        let gap = if is_in_line { "\n" } else { "" };
        message.parts.push(format!("{gap}{sentence}").into());
    }
    set_metadata(message, EXIT_CODE_KEY, f64::from(code).into());
}
