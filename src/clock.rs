//! Wall-clock time as the state machine and the stores count it, and lengths of time as people write them.

use std::time::Duration;

/// Microseconds: since the Unix epoch for a time, or else a length of time.
pub type Micros = i64;

pub const SECOND: Micros = 1_000_000;

#[cfg(not(test))]
pub fn now() -> Micros {
    micros(std::time::UNIX_EPOCH.elapsed().unwrap_or_default())
}

/// Unit tests pause tokio's clock, so there the wall clock follows it.
#[cfg(test)]
pub fn now() -> Micros {
    thread_local!(static START: tokio::time::Instant = tokio::time::Instant::now());
    1_000_000_000 * SECOND + micros(START.with(tokio::time::Instant::elapsed))
}

/// A length that does not fit becomes the longest that does.
pub fn micros(duration: Duration) -> Micros {
    Micros::try_from(duration.as_micros()).unwrap_or(Micros::MAX)
}

/// How long it is from now to `time`, or zero if that has passed.
pub fn until(time: Micros) -> Duration {
    Duration::from_micros(time.saturating_sub(now()).max(0).unsigned_abs())
}

/// Reads a length such as `30s` or `1h 30m`. `None` if it is malformed or too long to count.
pub fn parse_duration(text: &str) -> Option<Duration> {
    // humantime panics on some sums that overflow, so it gets one term at a time.
    let mut total = Duration::ZERO;
    let mut rest = text;
    loop {
        let unit_start = rest.find(char::is_alphabetic).unwrap_or(rest.len());
        let next_number = rest[unit_start..].find(|c: char| c.is_ascii_digit());
        let (term, later) = rest.split_at(next_number.map_or(rest.len(), |at| unit_start + at));
        // A bare `0` is a length only on its own.
        if term == "0" && term != text {
            return None;
        }
        total = total.checked_add(humantime::parse_duration(term).ok()?)?;
        if later.is_empty() {
            return Some(total);
        }
        rest = later;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_is_read_as_humantime_reads_it_but_without_its_panic() {
        let pieces = [
            "18446744073709551615s",
            "1000ms",
            "0",
            "1",
            "2.5",
            "s",
            "h",
            "ns",
            " ",
            "µs",
            "-",
            "é",
        ];
        let (mut read, mut overflowed) = (0, 0);
        for seed in 0..20_000 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let text: String = (0..rng.usize(..6))
                .map(|_| pieces[rng.usize(..pieces.len())])
                .collect();
            let expected = std::panic::catch_unwind(|| humantime::parse_duration(&text).ok());
            overflowed += usize::from(expected.is_err());
            read += usize::from(matches!(expected, Ok(Some(_))));
            assert_eq!(parse_duration(&text), expected.unwrap_or(None), "{text:?}");
        }
        assert!(read > 500 && overflowed > 5, "{read}, {overflowed}");
    }
}
