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

impl Visit for Fields<'_> {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        let line = &mut *self.0;
        match field.name() {
            "message" => line.push(' '),
            // These say where a library has called the `log` crate.
            name if name.starts_with("log.") => return,
            name => line.extend([" ", name, "="]),
        }
        let start = line.len();
        let _ = write!(line, "{value:?}");
        // No value may start a line of its own, or command a terminal.
        let is_plain = line.as_bytes()[start..]
            .iter()
            .fold(true, |all, byte| all & matches!(byte, b' '..=b'~'));
        if !is_plain && line[start..].contains(char::is_control) {
            let value = line.split_off(start);
            line.extend(value.escape_debug());
        }
    }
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
            tracing::warn!(text = "é \"b\"\n", shown = %"\x1b[2J", count = 3, absent = None::<&str>, "one\ntwo");
        });
        let (time, rest) = LINE.get().unwrap().split_once(' ').unwrap();
        assert!(humantime::parse_rfc3339(time).is_ok(), "{time}");
        let expected = r#" WARN one\ntwo text="é \"b\"\n" shown=\u{1b}[2J count=3"#;
        assert_eq!(rest, format!("{expected}\n"));
    }
}
