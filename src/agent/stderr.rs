//! What an agent writes for people to read.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

const TAIL_BYTES: usize = 4096;
/// More is kept than is shown, because colours and redrawn lines come to nothing.
const KEPT_BYTES: usize = 4 * TAIL_BYTES;
/// The most of one process's stderr that a [`Transcript`] keeps.
const TRANSCRIPT_BYTES: usize = 1 << 20;
/// Stands where a transcript is cut.
const GAP: &str = "[a2ad: the middle of stderr is left out here]\n";
const BACKSPACE: char = '\u{8}';

/// The end of a process's stderr so far. Clones share it.
#[derive(Clone, Default)]
pub struct StderrTail(Arc<Mutex<Kept>>);

#[derive(Default)]
struct Kept {
    tail: Vec<u8>,
    transcript: Option<Transcript>,
}

impl StderrTail {
    /// One that also keeps a [`Transcript`].
    pub fn with_transcript() -> Self {
        let tail = Self::default();
        tail.0.lock().transcript = Some(Transcript::default());
        tail
    }

    pub fn take_transcript(&self) -> Option<Transcript> {
        self.0.lock().transcript.take()
    }

    pub fn push(&self, bytes: &[u8]) {
        let Kept { tail, transcript } = &mut *self.0.lock();
        if let Some(transcript) = transcript {
            transcript.push(bytes);
        }
        tail.extend(bytes);
        if tail.len() > KEPT_BYTES {
            // A cut after a line's end cannot fall inside an escape sequence.
            let excess = tail.len() - KEPT_BYTES;
            let line_end = memchr::memchr2(b'\n', b'\r', &tail[excess..excess + TAIL_BYTES]);
            tail.drain(..excess + line_end.map_or(0, |at| at + 1));
        }
    }

    /// The last 4 KiB, as [plain text](plain_text).
    pub fn text(&self) -> String {
        let bytes = self.0.lock().tail.clone();
        let text = plain_text(&bytes);
        let start = text.ceil_char_boundary(text.len().saturating_sub(TAIL_BYTES));
        text[start..]
            .trim_start_matches(char::REPLACEMENT_CHARACTER)
            .trim_end()
            .to_owned()
    }
}

/// All of a process's stderr, or else its start and its end. A compiler's first error is the one that
/// matters, and a test runner sums up last.
#[derive(Default)]
pub struct Transcript {
    start: Vec<u8>,
    end: VecDeque<u8>,
    has_gap: bool,
}

impl Transcript {
    fn push(&mut self, bytes: &[u8]) {
        let half = TRANSCRIPT_BYTES / 2;
        let (start, end) = bytes.split_at(bytes.len().min(half - self.start.len()));
        self.start.extend(start);
        self.end.extend(end);
        let excess = self.end.len().saturating_sub(half);
        self.end.drain(..excess);
        self.has_gap |= excess > 0;
    }

    pub fn kept_bytes(&self) -> usize {
        self.start.len() + self.end.len()
    }

    /// As [plain text](plain_text) that fits in `room` bytes, and whether its middle is left out.
    pub fn into_text(mut self, room: usize) -> (String, bool) {
        let max_bytes = room.min(TRANSCRIPT_BYTES);
        self.start.extend(self.end);
        let text = plain_text(&self.start);
        if !self.has_gap && text.len() <= max_bytes {
            return (text, false);
        }
        let (before, after) = if self.has_gap {
            let (start, end) = self.start.split_at(TRANSCRIPT_BYTES / 2);
            (plain_text(start), plain_text(end))
        } else {
            (text.clone(), text)
        };
        let half = max_bytes.saturating_sub(GAP.len() + 1) / 2;
        let before = &before[..before.floor_char_boundary(half)];
        let after = &after[after.ceil_char_boundary(after.len().saturating_sub(half))..];
        // A line that the gap cuts through is dropped, unless it is the only one.
        let before = before.rsplit_once('\n').map_or(before, |(lines, _)| lines);
        let after = match after.split_once('\n') {
            Some((_, lines)) if !lines.is_empty() => lines,
            _ => after,
        };
        (format!("{before}\n{GAP}{after}"), true)
    }
}

/// About what a terminal would be left showing: no escape sequences, no control characters but newlines and tabs,
/// and of a line that is drawn again and again, as by a progress bar, only the last.
pub fn plain_text(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(bytes);
    let last_drawn = |line: &str| {
        let mut drawings = line.rsplit('\r').map(without_controls);
        drawings.find(|text| !text.is_empty()).unwrap_or_default()
    };
    let lines: Vec<String> = text.split('\n').map(last_drawn).collect();
    lines.join("\n")
}

fn without_controls(line: &str) -> String {
    if !line.contains(char::is_control) {
        return line.to_owned();
    }
    let mut plain = String::new();
    for piece in line.split_inclusive(['\t', BACKSPACE]) {
        let stripped = strip_ansi_escapes::strip_str(piece);
        plain.extend(stripped.chars().filter(|c| !c.is_control()));
        if piece.ends_with('\t') {
            plain.push('\t');
        } else if piece.ends_with(BACKSPACE) {
            plain.pop();
        }
    }
    plain
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decoration_is_dropped_and_words_are_kept() {
        for (written, plain) in [
            ("\x1b[1;31merror\x1b[0m:\tné\r\n", "error:\tné\n"),
            (" 10%\r 50%\r100%\r\x1b[K\ndone", "100%\ndone"),
            ("\x1b]0;title\x07a\x07\0\x7f", "a"),
            ("\x1b]8;;http://x\x1b\\link\x1b]8;;\x1b\\", "link"),
            ("wait |\x08/\x08ok, b\x08bold", "wait ok, bold"),
            ("\x1b(B\x1b[?25lcut \x1b[3", "cut "),
            ("\x1b]never closed\nnext", "\nnext"),
        ] {
            assert_eq!(plain_text(written.as_bytes()), plain, "{written:?}");
        }
    }

    #[test]
    fn a_long_tail_never_begins_inside_an_escape_sequence() {
        let tail = StderrTail::default();
        for _ in 0..5000 {
            tail.push(b"\x1b[38;5;196mx\x1b[0m\n");
        }
        assert!(tail.text().lines().all(|line| line == "x"));
    }
}
