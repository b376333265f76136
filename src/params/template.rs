//! The placeholders in a command's arguments.

use std::ffi::{OsStr, OsString};

use serde_json::{Map, Value};

use super::param::as_text;

/// Stands only as a whole argument.
pub const INPUT_PLACEHOLDER: &str = "{a2a.input}";
pub const OUTPUT_PLACEHOLDER: &str = "{a2a.output}";
/// The parameter's name and `}` follow.
pub const PARAM_START: &str = "{a2a.param.";

/// A stretch of one argument.
#[derive(Clone, Copy, PartialEq)]
pub enum Piece<'a> {
    /// Never empty.
    Text(&'a str),
    Param(&'a str),
    Output,
}

pub fn pieces(mut rest: &str) -> impl Iterator<Item = Piece<'_>> {
    std::iter::from_fn(move || {
        let first = rest.chars().next()?;
        let named = rest.strip_prefix(PARAM_START);
        let (piece, after) = if let Some((name, after)) = named.and_then(|on| on.split_once('}')) {
            (Piece::Param(name), after)
        } else if let Some(after) = rest.strip_prefix(OUTPUT_PLACEHOLDER) {
            (Piece::Output, after)
        } else {
            let next = rest[first.len_utf8()..].find("{a2a.");
            let (text, after) = rest.split_at(next.map_or(rest.len(), |at| at + first.len_utf8()));
            (Piece::Text(text), after)
        };
        rest = after;
        Some(piece)
    })
}

/// The names of the parameters in `argument`.
pub fn params_in(argument: &str) -> impl Iterator<Item = &str> {
    pieces(argument).filter_map(|piece| match piece {
        Piece::Param(name) => Some(name),
        Piece::Text(_) | Piece::Output => None,
    })
}

/// This is one pass, so a placeholder in a caller's value stays text.
pub fn fill(argument: &str, values: &Map<String, Value>, output: &OsStr) -> OsString {
    let mut filled = OsString::new();
    for piece in pieces(argument) {
        match piece {
            Piece::Text(text) => filled.push(text),
            Piece::Param(name) => filled.push(&*values.get(name).map(as_text).unwrap_or_default()),
            Piece::Output => filled.push(output),
        }
    }
    filled
}
