//! Cuts a stream of bytes into the contents of parts.

use crate::pb::part::Content;

/// The size of a chunk of a long stream.
pub const PIECE_BYTES: usize = 64 << 10;

/// Gives text for as long as the stream is UTF-8, and raw bytes from then on.
pub struct Cutter {
    buffer: Vec<u8>,
    is_text: bool,
}

impl Cutter {
    pub fn new(may_be_text: bool) -> Self {
        Self {
            buffer: Vec::with_capacity(PIECE_BYTES),
            is_text: may_be_text,
        }
    }

    /// Where to append the next bytes.
    pub fn buffer(&mut self) -> &mut Vec<u8> {
        &mut self.buffer
    }

    /// Takes what has been appended, but for a character that more input may still complete.
    pub fn cut(&mut self, is_last: bool) -> Content {
        let whole = match str::from_utf8(&self.buffer) {
            Err(error) if self.is_text && !is_last && error.error_len().is_none() => {
                error.valid_up_to()
            }
            _ => self.buffer.len(),
        };
        let bytes = self.buffer[..whole].to_vec();
        self.buffer.drain(..whole);
        if !self.is_text {
            return Content::Raw(bytes);
        }
        match String::from_utf8(bytes) {
            Ok(text) => Content::Text(text),
            Err(error) => {
                self.is_text = false;
                Content::Raw(error.into_bytes())
            }
        }
    }
}

pub fn is_empty(content: &Content) -> bool {
    match content {
        Content::Text(text) => text.is_empty(),
        Content::Raw(bytes) => bytes.is_empty(),
        Content::Url(_) | Content::Data(_) => false,
    }
}
