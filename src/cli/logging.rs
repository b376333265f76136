//! Logs to stderr, through a bounded buffer that a thread of its own writes out.
//!
//! So a reader that stalls costs lines and never holds up a call, and a busy server writes many
//! lines in one system call.

use std::io::{self, Write};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

use super::log_text::TextLines;
use crate::json::{self, LineReader};
use crate::metrics::DROPPED_LOG_LINES;

const MAX_WAITING_BYTES: usize = 4 << 20;
/// Lines gather for this long after a write.
const WRITE_PAUSE: Duration = Duration::from_millis(2);
/// How long an exit waits for stderr to take the last lines.
const LAST_LINES: Duration = Duration::from_millis(300);

static BUFFER: Mutex<Buffer> = Mutex::new(Buffer {
    lines: Vec::new(),
    is_writing: false,
});
static HAS_LINES: Condvar = Condvar::new();
static IS_WRITTEN: Condvar = Condvar::new();

struct Buffer {
    lines: Vec<u8>,
    /// The thread has taken lines that stderr has not accepted yet.
    is_writing: bool,
}

/// The formatter gives this one whole line at a time.
struct BufferWriter;

impl Write for BufferWriter {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut buffer = BUFFER.lock();
        if buffer.lines.len() + line.len() > MAX_WAITING_BYTES {
            DROPPED_LOG_LINES.inc();
        } else {
            buffer.lines.extend_from_slice(line);
            HAS_LINES.notify_one();
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// For JSON, which tracing prints without the escapes that keep a line whole.
struct JsonWriter;

impl Write for JsonWriter {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        BufferWriter.write_all(&json::escape_line_breaks(line.into(), LineReader::Unicode))?;
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn start(as_json: bool) {
    std::thread::spawn(write_out);
    let levels = levels(&std::env::var("RUST_LOG").unwrap_or_default());
    let logs = tracing_subscriber::registry().with(levels);
    if as_json {
        let json = tracing_subscriber::fmt::layer()
            .json()
            .flatten_event(true)
            .with_target(false);
        logs.with(json.with_writer(|| JsonWriter).log_internal_errors(false))
            .init();
    } else {
        logs.with(TextLines::new(|line| {
            _ = BufferWriter.write(line.as_bytes())
        }))
        .init();
    }
    std::panic::set_hook(Box::new(|panic| {
        tracing::error!(
            at = panic.location().map(ToString::to_string),
            cause = panic.payload_as_str(),
            "panic"
        );
        if std::thread::current().name() == Some("main") {
            flush();
        }
    }));
}

/// Reads a list such as `warn,a2ad=debug`. One that is empty or broken means `info`.
fn levels(list: &str) -> Targets {
    let items = list
        .split(',')
        .map(str::trim)
        .filter(|item| !item.is_empty());
    match Vec::from_iter(items).join(",") {
        list if !list.is_empty()
            && let Ok(levels) = list.parse() =>
        {
            levels
        }
        _ => Targets::new().with_default(LevelFilter::INFO),
    }
}

/// Waits a moment for the buffer to be written, before the process exits.
pub fn flush() {
    let is_busy = |buffer: &mut Buffer| buffer.is_writing || !buffer.lines.is_empty();
    IS_WRITTEN.wait_while_for(&mut BUFFER.lock(), is_busy, LAST_LINES);
}

fn write_out() {
    let mut lines = Vec::new();
    let mut reported = 0;
    loop {
        let mut buffer = BUFFER.lock();
        HAS_LINES.wait_while(&mut buffer, |buffer| buffer.lines.is_empty());
        std::mem::swap(&mut lines, &mut buffer.lines);
        buffer.is_writing = true;
        drop(buffer);

        if io::stderr().write_all(&lines).is_err() {
            DROPPED_LOG_LINES.inc_by(memchr::memchr_iter(b'\n', &lines).count() as u64);
        } else if DROPPED_LOG_LINES.get() > reported {
            let dropped = DROPPED_LOG_LINES.get() - reported;
            reported += dropped;
            tracing::warn!(
                dropped,
                "log lines were dropped, because stderr did not take them"
            );
        }
        lines.clear();
        BUFFER.lock().is_writing = false;
        IS_WRITTEN.notify_all();
        std::thread::sleep(WRITE_PAUSE);
    }
}

#[cfg(test)]
mod tests {
    use tracing::Level;

    #[test]
    fn levels_are_read_as_people_type_them() {
        for (list, most) in [
            ("", Level::INFO),
            ("WARN", Level::WARN),
            ("debug,", Level::DEBUG),
            ("warn, a2ad=debug", Level::DEBUG),
            ("a2ad=loud", Level::INFO),
        ] {
            let levels = super::levels(list);
            let mut all = [Level::TRACE, Level::DEBUG, Level::INFO, Level::WARN].into_iter();
            let found = all.find(|level| levels.would_enable("a2ad::engine", level));
            assert_eq!(found, Some(most), "{list:?}");
        }
    }
}
