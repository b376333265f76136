//! Cuts a stream of bytes into lines of bounded length.

use std::ops::Range;

use super::pipes::OutputPipe;
use crate::budget::Permit;
use crate::json::ValueCount;
use crate::offload;

/// How much of a line that is too long is kept, to tell whose it was.
const KEPT_BYTES: usize = 1024;
const READ_BYTES: usize = 16 << 10;
/// A longer line lets other tasks run between its reads, and is handed on in the buffer that it was read into.
const LONG_BYTES: usize = 16 * READ_BYTES;
/// A line is in memory as text, as JSON and as an output.
const COPIES: usize = 3;
/// No shorter line can decode to much.
const SHORT_BYTES: usize = 1 << 10;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

#[derive(Debug, PartialEq)]
pub enum Line {
    /// Never blank, and without a byte-order mark, LF or CRLF.
    Whole(Vec<u8>),
    /// The start of a line that passed the limit. The rest of it is skipped.
    TooLong(Vec<u8>),
}

pub struct Lines {
    buffer: Vec<u8>,
    /// Where the next line starts, and how far it is known to have no end.
    start: usize,
    searched: usize,
    skipping: bool,
    ended: bool,
    max_bytes: usize,
    /// For the line that is being read.
    permit: Permit,
    /// A line that waits for this much room.
    ready: Option<(Line, usize)>,
}

impl Lines {
    pub fn new(max_bytes: usize, permit: Permit) -> Self {
        Self {
            permit,
            ready: None,
            buffer: Vec::new(),
            start: 0,
            searched: 0,
            skipping: false,
            ended: false,
            max_bytes,
        }
    }

    /// The next line of a pipe with the permit for it, or `None` at its end. Dropping the future loses nothing.
    pub async fn read(&mut self, stdout: &mut OutputPipe) -> Option<(Line, Permit)> {
        loop {
            if let Some((_, bytes)) = self.ready {
                self.permit.grow_to(bytes).await;
                let next = self.permit.sibling();
                return Some((
                    self.ready.take()?.0,
                    std::mem::replace(&mut self.permit, next),
                ));
            }
            match self.next() {
                Some(Line::Whole(text)) if text.len() > SHORT_BYTES => {
                    let decoded =
                        offload::run(text.len(), || ValueCount::of(&text).decoded_bytes());
                    let bytes = COPIES * text.len() + decoded;
                    self.ready = Some((Line::Whole(text), bytes));
                    if bytes > LONG_BYTES {
                        self.buffer();
                    }
                }
                Some(line) => self.ready = Some((line, 0)),
                None if self.ended => return None,
                None => {
                    let so_far = self.buffer().len();
                    self.permit.grow_to(COPIES * so_far).await;
                    if so_far > LONG_BYTES {
                        tokio::task::yield_now().await;
                    }
                    if !stdout.read(&mut self.buffer).await {
                        self.end();
                    }
                }
            }
        }
    }

    /// Where to append the next bytes, once [`next`](Self::next) has given `None`.
    pub fn buffer(&mut self) -> &mut Vec<u8> {
        let has_drained = self.start > 0;
        self.buffer.drain(..self.start);
        (self.start, self.searched) = (0, self.searched - self.start);
        if has_drained {
            self.buffer.shrink_to(READ_BYTES * 4);
        }
        if self.buffer.capacity() - self.buffer.len() < READ_BYTES {
            offload::copy(self.buffer.len(), || self.buffer.reserve(READ_BYTES));
        }
        &mut self.buffer
    }

    /// The stream has ended, perhaps in mid-line.
    pub fn end(&mut self) {
        self.buffer.push(b'\n');
        self.ended = true;
    }

    /// Whether the line just read had no line end, so that the process may have died while writing it.
    pub fn may_be_torn(&self) -> bool {
        self.ended
    }

    pub fn next(&mut self) -> Option<Line> {
        loop {
            let newline = memchr::memchr(b'\n', &self.buffer[self.searched..]);
            let end = newline.map_or(self.buffer.len(), |offset| self.searched + offset);
            let line = &self.buffer[self.start..end];
            let too_long = line.len() > self.max_bytes;
            self.searched = end + usize::from(newline.is_some());
            if newline.is_none() && !too_long && !self.skipping {
                return None;
            }
            self.start = self.searched;
            match std::mem::replace(&mut self.skipping, newline.is_none()) {
                true if newline.is_none() => return None,
                true => {}
                false if too_long => {
                    return Some(Line::TooLong(
                        line[..KEPT_BYTES.min(self.max_bytes)].to_vec(),
                    ));
                }
                false => match line
                    .strip_prefix(BYTE_ORDER_MARK)
                    .unwrap_or(line)
                    .trim_ascii()
                {
                    [] => {}
                    line if line.len() > LONG_BYTES => {
                        let start = line.as_ptr().addr() - self.buffer.as_ptr().addr();
                        return Some(Line::Whole(self.split_off(start..start + line.len())));
                    }
                    line => return Some(Line::Whole(line.to_vec())),
                },
            }
        }
    }

    /// Gives the buffer away, cut down to `line`. Only what has been read beyond that line is copied.
    fn split_off(&mut self, line: Range<usize>) -> Vec<u8> {
        let rest = self.buffer.split_off(self.start);
        let mut text = std::mem::replace(&mut self.buffer, rest);
        (self.start, self.searched) = (0, 0);
        text.truncate(line.end);
        if line.start > 0 {
            offload::copy(line.len(), || drop(text.drain(..line.start)));
        }
        text
    }
}
