//! The log's text format: the time, the level, the message, and then `name=value` for each field.
//!
//! tracing-subscriber's own formatter lets a value break its line, and adds 2% to the instructions of a small call.

use std::fmt::{self, Write};
use std::io::{self, IsTerminal};
use std::time::SystemTime;

use tracing::field::{Field, Visit};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::layer::{Context, Layer};

const USUAL_LINE_BYTES: usize = 256;

pub struct TextLines {
    write: fn(&str),
    has_colours: bool,
}

impl TextLines {
    /// `write` gets each whole line.
    pub fn new(write: fn(&str)) -> Self {
        let has_colours = io::stderr().is_terminal();
        Self { write, has_colours }
    }
}

impl<S: Subscriber> Layer<S> for TextLines {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut line = String::with_capacity(USUAL_LINE_BYTES);
        let now = SystemTime::now().max(SystemTime::UNIX_EPOCH);
        let _ = write!(line, "{} ", humantime::format_rfc3339_micros(now));
        line += match *event.metadata().level() {
            Level::ERROR if self.has_colours => "\x1b[31mERROR\x1b[0m",
            Level::WARN if self.has_colours => "\x1b[33m WARN\x1b[0m",
            Level::WARN => " WARN",
            Level::INFO => " INFO",
            level => level.as_str(),
        };
        event.record(&mut Fields(&mut line));
        line.push('\n');
        (self.write)(&line);
    }
}

struct Fields<'a>(&'a mut String);

impl Fields<'_> {
    /// Starts a field, and gives the line to add its value to. `None` for a field that is left out.
    fn open(&mut self, field: &Field) -> Option<&mut String> {
        let name = field.name();
        // These say where a library has called the `log` crate.
        if name.starts_with("log.") {
            return None;
        }
        self.0.push(' ');
        if name != "message" {
            self.0.push_str(name);
            self.0.push('=');
        }
        Some(self.0)
    }
}

impl Visit for Fields<'_> {
    /// Most texts need no escape, and are much cheaper to copy than to format.
    fn record_str(&mut self, field: &Field, value: &str) {
        let is_plain = |byte| matches!(byte, b' '..=b'~') && byte != b'"' && byte != b'\\';
        if !value.bytes().all(is_plain) {
            self.record_debug(field, &value);
        } else if let Some(line) = self.open(field) {
            line.push('"');
            line.push_str(value);
            line.push('"');
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        let Some(line) = self.open(field) else { return };
        let start = line.len();
        let _ = write!(line, "{value:?}");
        // No value may start a line of its own, or command a terminal.
        if !is_printable(&line.as_bytes()[start..]) && line[start..].contains(char::is_control) {
            let value = line.split_off(start);
            line.extend(value.escape_debug());
        }
    }
}

/// Whether `text` is all printable ASCII. It checks eight bytes at a time, which the compiler makes one step.
fn is_printable(text: &[u8]) -> bool {
    let all = |bytes: &[u8]| {
        bytes
            .iter()
            .fold(true, |all, byte| all & matches!(byte, b' '..=b'~'))
    };
    let (blocks, rest) = text.as_chunks::<8>();
    blocks.iter().all(|block| all(block)) && all(rest)
}

#[cfg(test)]
mod tests {
    use tracing_subscriber::layer::SubscriberExt;

    use super::*;

    #[test]
    fn a_line_has_every_field_and_no_control_character() {
        static LINE: std::sync::OnceLock<String> = std::sync::OnceLock::new();
        let write = |line: &str| _ = LINE.set(line.to_owned());
        let logs = tracing_subscriber::registry().with(TextLines {
            write,
            has_colours: false,
        });
        tracing::subscriber::with_default(logs, || {
            tracing::warn!(text = "é \"b\"\n", shown = %"\x1b[2J", plain = "a b", count = 3, absent = None::<&str>, "one\ntwo");
        });
        let (time, rest) = LINE.get().unwrap().split_once(' ').unwrap();
        assert!(humantime::parse_rfc3339(time).is_ok(), "{time}");
        let expected = r#" WARN one\ntwo text="é \"b\"\n" shown=\u{1b}[2J plain="a b" count=3"#;
        assert_eq!(rest, format!("{expected}\n"));
    }
}
