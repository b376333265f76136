//! JSON as text: its strings and numbers, and quick passes over it that parse nothing.
//!
//! Every string is printed here, and with its [line breaks escaped](escape_line_breaks). So any JSON that this
//! module prints can stand on a line, whoever writes it out.

use std::borrow::Cow;
use std::io::{self, Write as _};
use std::str::Utf8Error;
use std::time::SystemTime;

use serde::Serialize;
use serde_json::ser::{CompactFormatter, Formatter};
use serde_json::{Serializer, Value};

const PRINTS: &str = "JSON prints to memory";
/// Up to here a double holds every whole number.
pub(super) const MAX_EXACT: f64 = (1_u64 << 53) as f64;
/// From here on a whole number is printed with an exponent, as in JavaScript.
const MAX_WHOLE: f64 = 1e21;
/// Enough digits to name any double.
const MAX_DIGITS: usize = 17;
/// Enough to write any double out in full.
const MAX_EXPANDED_DIGITS: usize = 767;

/// Appends `json` as one line of text, without the line's end.
pub fn print(json: &Value, out: &mut Vec<u8>) {
    put(json, WholeNumbers, out);
}

/// Appends `text` as a string.
pub fn print_str(text: &str, out: &mut Vec<u8>) {
    put(text, CompactFormatter, out);
}

fn put(json: impl Serialize, formatter: impl Formatter, out: &mut Vec<u8>) {
    let start = out.len();
    json.serialize(&mut Serializer::with_formatter(&mut *out, formatter))
        .expect(PRINTS);
    if let Some(escaped) = with_escapes(&out[start..], LineReader::Unicode) {
        out.truncate(start);
        out.extend(escaped);
    }
}

/// Appends a stretch from the inside of a string. Plain ASCII, which is most of it, needs no check
/// and no escape, and is copied many bytes at a time.
pub(super) fn put_unquoted(mut text: &[u8], out: &mut Vec<u8>) -> Result<(), Utf8Error> {
    loop {
        let (plain, rest) = text.split_at(plain_len(text));
        out.extend_from_slice(plain);
        if rest.is_empty() {
            return Ok(());
        }
        let other;
        (other, text) = rest.split_at(rest.iter().take_while(|byte| !is_plain(**byte)).count());
        put(str::from_utf8(other)?, NoQuotes, out);
    }
}

fn is_plain(byte: u8) -> bool {
    (0x20..0x80).contains(&byte) & (byte != b'"') & (byte != b'\\')
}

/// How many plain bytes `text` starts with.
fn plain_len(text: &[u8]) -> usize {
    const ONES: u64 = u64::MAX / 0xff;
    // Eight bytes at once. A subtraction sets the high bit of a byte that is too small, or that was made zero.
    let is_all_plain = |block: &[u8; 8]| {
        let word = u64::from_ne_bytes(*block);
        let equals = |byte: u8| (word ^ (ONES * u64::from(byte))).wrapping_sub(ONES);
        (word | word.wrapping_sub(ONES * 0x20) | equals(b'"') | equals(b'\\')) & (ONES * 0x80) == 0
    };
    let len = 8 * text
        .as_chunks()
        .0
        .iter()
        .take_while(|block| is_all_plain(block))
        .count();
    if text.len() - len < 8 && text.last_chunk().is_some_and(is_all_plain) {
        return text.len();
    }
    len + text[len..]
        .iter()
        .take_while(|byte| is_plain(**byte))
        .count()
}

pub(super) fn put_number(number: f64, out: &mut Vec<u8>) {
    number
        .serialize(&mut Serializer::with_formatter(out, WholeNumbers))
        .expect(PRINTS);
}

/// Prints `3`, not `3.0`: protobuf holds every JSON number as a double.
struct WholeNumbers;

impl Formatter for WholeNumbers {
    fn write_f64<W: ?Sized + io::Write>(&mut self, writer: &mut W, value: f64) -> io::Result<()> {
        let whole = value as i64;
        if (whole as f64).to_bits() == value.to_bits() && value.abs() <= MAX_EXACT {
            CompactFormatter.write_i64(writer, whole)
        } else if value.fract() == 0.0 && value.abs() < MAX_WHOLE {
            write!(writer, "{value}")
        } else {
            CompactFormatter.write_f64(writer, value)
        }
    }
}

struct NoQuotes;

impl Formatter for NoQuotes {
    fn begin_string<W: ?Sized + io::Write>(&mut self, _: &mut W) -> io::Result<()> {
        Ok(())
    }

    fn end_string<W: ?Sized + io::Write>(&mut self, _: &mut W) -> io::Result<()> {
        Ok(())
    }
}

/// Whether ProtoJSON has a form for `time`, which takes a year from 1 to 9999.
pub(super) fn is_valid_time(time: &prost_types::Timestamp) -> bool {
    (-62_135_596_800..=253_402_300_799).contains(&time.seconds)
        && (0..1_000_000_000).contains(&time.nanos)
}

/// Appends a valid `time` as a string, with as few of 0, 3, 6 and 9 decimals as it needs.
pub(super) fn put_timestamp(time: prost_types::Timestamp, out: &mut Vec<u8>) {
    let format = match time.nanos {
        0 => humantime::format_rfc3339_seconds,
        nanos if nanos % 1_000_000 == 0 => humantime::format_rfc3339_millis,
        nanos if nanos % 1000 == 0 => humantime::format_rfc3339_micros,
        _ => humantime::format_rfc3339_nanos,
    };
    // humantime is quicker than prost, but knows no year before 1970.
    match SystemTime::try_from(time) {
        Ok(since) if time.seconds >= 0 => write!(out, "\"{}\"", format(since)),
        _ => write!(out, "\"{time}\""),
    }
    .expect(PRINTS);
}

/// Whether `byte` is in a UTF-8 character, after its first.
pub(super) fn is_continuation(byte: u8) -> bool {
    byte & 0xc0 == 0x80
}

/// How a program may cut JSON text into lines.
#[derive(Clone, Copy, PartialEq)]
pub enum LineReader {
    /// Also at U+0085, U+2028 and U+2029, as Python's `splitlines` does.
    Unicode,
    /// The same, perhaps after reading it as Latin-1, which makes U+0085 of any byte 0x85.
    AnyCharset,
}

/// Escapes the characters at which `reader` might end a line. In JSON they can stand only in strings.
pub fn escape_line_breaks(json: Vec<u8>, reader: LineReader) -> Vec<u8> {
    with_escapes(&json, reader).unwrap_or(json)
}

/// `None` if there is nothing to escape.
fn with_escapes(json: &[u8], reader: LineReader) -> Option<Vec<u8>> {
    let (mut escaped, mut copied) = (Vec::new(), 0);
    // These are the last bytes of the three characters.
    for at in memchr::memchr3_iter(0x85, 0xa8, 0xa9, json) {
        let Some(start) = json[..at].iter().rposition(|byte| !is_continuation(*byte)) else {
            continue;
        };
        let end = json.len().min(start + json[start].leading_ones() as usize);
        let Ok(character) = str::from_utf8(&json[start..end]) else {
            continue;
        };
        let breaks = matches!(character, "\u{85}" | "\u{2028}" | "\u{2029}")
            || (reader == LineReader::AnyCharset && json[at] == 0x85);
        if breaks && start >= copied {
            escaped.extend_from_slice(&json[copied..start]);
            for unit in character.encode_utf16() {
                write!(escaped, "\\u{unit:04x}").expect(PRINTS);
            }
            copied = end;
        }
    }
    if copied == 0 {
        return None;
    }
    escaped.extend_from_slice(&json[copied..]);
    Some(escaped)
}

/// Drops a byte-order mark, and puts U+FFFD for each half of a surrogate pair that stands alone.
/// JavaScript leaves those when it cuts a string, and no UTF-8 can hold them.
pub fn mend(json: &[u8]) -> Cow<'_, [u8]> {
    const ESCAPE_LEN: usize = 6;
    let json = without_mark(json);
    let unit_at = |at: usize| {
        let digits = json.get(at..at + ESCAPE_LEN)?.strip_prefix(b"\\u")?;
        u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
    };
    let (mut mended, mut at) = (Cow::Borrowed(json), 0);
    while let Some(offset) = json.get(at..).and_then(|rest| memchr::memchr(b'\\', rest)) {
        at += offset;
        at += match unit_at(at) {
            Some(0xd800..0xdc00) if matches!(unit_at(at + ESCAPE_LEN), Some(0xdc00..0xe000)) => {
                2 * ESCAPE_LEN
            }
            Some(0xd800..0xe000) => {
                mended.to_mut()[at..at + ESCAPE_LEN].copy_from_slice(b"\\ufffd");
                ESCAPE_LEN
            }
            _ => 2,
        };
    }
    mended
}

pub(super) fn without_mark(json: &[u8]) -> &[u8] {
    json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json)
}

/// The stretches of `json` that lie between its strings.
pub(super) fn outside_strings(mut json: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        if json.is_empty() {
            return None;
        }
        let (outside, rest) = json.split_at(memchr::memchr(b'"', json).unwrap_or(json.len()));
        json = rest.get(1..).unwrap_or_default();
        loop {
            let at = memchr::memchr2(b'"', b'\\', json).unwrap_or(json.len());
            let is_escape = json.get(at) == Some(&b'\\');
            json = json
                .get(at + 1 + usize::from(is_escape)..)
                .unwrap_or_default();
            if !is_escape {
                return Some(outside);
            }
        }
    })
}

/// The numbers in `json` that a double does not hold as exactly as their writer can have meant them.
pub(super) fn inexact_numbers(json: &[u8]) -> impl Iterator<Item = &[u8]> {
    let ends_number = |byte: &u8| !matches!(byte, b'0'..=b'9' | b'.' | b'e' | b'E' | b'+' | b'-');
    outside_strings(json)
        .flat_map(move |outside| outside.split(ends_number))
        .filter(|word| !str::from_utf8(word).is_ok_and(is_exact))
}

/// Makes a string of each of the [`inexact_numbers`] that is not `spared`, so that its digits last. `None` if there is none.
pub(super) fn quote_inexact_numbers(json: &[u8], spared: fn(&[u8]) -> bool) -> Option<Vec<u8>> {
    let (mut quoted, mut copied) = (Vec::new(), 0);
    for number in inexact_numbers(json).filter(|number| !spared(number)) {
        let at = number.as_ptr().addr() - json.as_ptr().addr();
        quoted.extend([&json[copied..at], b"\"", number, b"\""].concat());
        copied = at + number.len();
    }
    (copied > 0).then(|| [&quoted, &json[copied..]].concat())
}

fn is_exact(word: &str) -> bool {
    let Ok(number) = word.parse::<f64>() else {
        // This is no number, but perhaps the end of `true`.
        return true;
    };
    if !word.contains(['.', 'e', 'E']) {
        // Many readers keep every digit of an integer, so it has to print again as it came.
        return number.abs() < MAX_EXACT || number.to_string() == word;
    }
    let mantissa = word.split(['e', 'E']).next().unwrap_or_default();
    let significant = mantissa.trim_matches(['-', '0', '.']);
    let count = digits(significant).count();
    match count {
        0 => true,
        1..=MAX_DIGITS => number != 0.0,
        // It may be a double that was printed with more digits than it needs, as by `%.20g`.
        _ => {
            count <= MAX_EXPANDED_DIGITS
                && digits(&format!("{:.*e}", count - 1, number))
                    .take(count)
                    .eq(digits(significant))
        }
    }
}

fn digits(number: &str) -> impl Iterator<Item = u8> {
    number.bytes().filter(u8::is_ascii_digit)
}
