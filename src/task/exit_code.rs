//! How a final status tells of the code that its agent's process exited with.

use super::transition::set_metadata;
use crate::pb::{EXIT_CODE_KEY, Message};

/// The code in words.
pub fn exit_sentence(code: i32) -> String {
    format!("The agent exited with code {code}.")
}

/// Puts `code` in the message's metadata, and in its text unless that begins with it already.
pub(super) fn tell_exit_code(message: &mut Message, code: i32) {
    let sentence = exit_sentence(code);
    if !message.text().starts_with(&sentence) {
        message.parts.push(sentence.into());
    }
    set_metadata(message, EXIT_CODE_KEY, f64::from(code).into());
}
