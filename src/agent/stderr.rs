//! What an agent writes for people to read.

use std::sync::Arc;

use parking_lot::Mutex;

const TAIL_BYTES: usize = 4096;
/// More is kept than is shown, because colours and redrawn lines come to nothing.
const KEPT_BYTES: usize = 4 * TAIL_BYTES;
const BACKSPACE: char = '\u{8}';

/// The end of a process's stderr so far. Clones share it.
#[derive(Clone, Default)]
pub struct StderrTail(Arc<Mutex<Vec<u8>>>);

impl StderrTail {
    pub fn push(&self, bytes: &[u8]) {
        let mut tail = self.0.lock();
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
        let bytes = self.0.lock().clone();
        let text = plain_text(&bytes);
        let start = text.ceil_char_boundary(text.len().saturating_sub(TAIL_BYTES));
        text[start..]
            .trim_start_matches(char::REPLACEMENT_CHARACTER)
            .trim_end()
            .to_owned()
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
