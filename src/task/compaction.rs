//! Keeps a task's costs in step with what it holds, and not with its age.
//!
//! A later event can make an earlier one obsolete: a progress note, a memo, or the updates of an artifact
//! that is replaced. A compacted prefix is a log's start without those. It folds to the same task, so a store
//! can put it in that start's place. Positions never change.

use std::collections::HashMap;

use bytes::Bytes;

use super::log::{self, Event, EventKind, split_event};
use super::{Head, announced_attempt};
use crate::wire::{self, tag};

/// A compaction is not worthwhile for fewer obsolete bytes than this.
const MIN_GAIN: u64 = 128 << 10;
/// A store keeps at least this much of the log from before the write that made a compaction due. That
/// covers the readers that are about to start, and the turn that has yet to read a client's answer.
pub const KEPT_BYTES: u64 = 256 << 10;

/// Whether a write has made a compaction worthwhile. That happens each time that the obsolete bytes have grown by about
/// the task's size, so each byte is copied only a few times, however long the task lives.
pub fn is_due(before: &Head, after: &Head) -> bool {
    let step = after.size().max(MIN_GAIN).next_power_of_two();
    before.obsolete.bytes / step != after.obsolete.bytes / step
}

#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub fn may_exist(head: &Head) -> bool {
    head.obsolete.bytes >= MIN_GAIN
}

/// The compacted prefix for `log`, which may itself start with one.
pub fn compact(log: &[Bytes]) -> Bytes {
    // Each event with its position. An event that turns out to be obsolete is replaced by an empty slice.
    let mut kept: Vec<(u64, &[u8])> = Vec::new();
    let (mut note, mut memo, mut was_active) = (None, None, false);
    let mut artifacts: HashMap<&[u8], Vec<usize>> = HashMap::new();
    let mut walk = Walk::new(log);
    for step in &mut walk {
        let (index, event) = (kept.len(), step.event);
        kept.push((step.position, step.encoded));
        let body = || wire::field(event.body, tag::UPDATE_BODY).unwrap_or_default();
        let obsolete = match event.kind {
            EventKind::Memo => memo.replace(index),
            EventKind::Active if was_active && is_progress_note(body()) => note.replace(index),
            kind if kind.is_status() => note.take(),
            kind if kind.is_artifact() => {
                let id = wire::field(body(), tag::ARTIFACT_ID).unwrap_or_default();
                let updates = artifacts.entry(id).or_default();
                if updates.is_empty() || wire::number(event.body, tag::UPDATE_APPEND) != 0 {
                    updates.push(index);
                    continue;
                }
                for older in updates.drain(1..) {
                    kept[older].1 = &[];
                }
                // Artifacts are shown in the order of their first updates, so the replacement takes that one's place.
                kept[updates[0]].1 = step.encoded;
                Some(index)
            }
            _ => None,
        };
        if event.kind.is_status() {
            was_active = event.kind == EventKind::Active;
        }
        if let Some(index) = obsolete {
            kept[index].1 = &[];
        }
    }

    let mut compacted =
        Vec::with_capacity(kept.iter().map(|(_, event)| event.len()).sum::<usize>() + 256);
    for (position, event) in kept {
        if position > 0 && event.first() == Some(&(EventKind::Message as u8)) {
            put_position(&mut compacted, position);
        }
        compacted.extend_from_slice(event);
    }
    put_position(&mut compacted, walk.position);
    compacted.into()
}

/// Whether an encoded status has a message, and not the one that announces an attempt.
fn is_progress_note(status: &[u8]) -> bool {
    wire::field(status, tag::STATUS_MESSAGE).is_some() && announced_attempt(status).is_none()
}

/// The events from the client's message at `position` on, up to the end of their segment.
pub fn from_message(log: &[Bytes], position: u64) -> &[u8] {
    Walk::new(log)
        .find(|step| step.event.kind == EventKind::Message && step.position == position)
        .map_or(&[], |step| step.from_here)
}

/// Yields a log's events with their positions. A compacted prefix records the original positions of messages only, so
/// the positions of its other events must not be used.
struct Walk<'a> {
    segments: std::slice::Iter<'a, Bytes>,
    rest: &'a [u8],
    /// The next event's position, and in the end the log's length.
    position: u64,
}

struct Step<'a> {
    position: u64,
    event: Event<'a>,
    encoded: &'a [u8],
    /// The segment from this event on.
    from_here: &'a [u8],
}

impl<'a> Walk<'a> {
    fn new(log: &'a [Bytes]) -> Self {
        Self {
            segments: log.iter(),
            rest: &[],
            position: 0,
        }
    }
}

impl<'a> Iterator for Walk<'a> {
    type Item = Step<'a>;

    fn next(&mut self) -> Option<Step<'a>> {
        loop {
            let (from_here, position) = (self.rest, self.position);
            let Some(event) = split_event(&mut self.rest) else {
                self.rest = self.segments.next()?;
                continue;
            };
            if event.kind == EventKind::Position {
                self.position = event.body.try_into().map_or(position, u64::from_le_bytes);
                continue;
            }
            let encoded = &from_here[..from_here.len() - self.rest.len()];
            self.position = position.saturating_add(encoded.len() as u64);
            return Some(Step {
                position,
                event,
                encoded,
                from_here,
            });
        }
    }
}

fn put_position(compacted: &mut Vec<u8>, position: u64) {
    log::put_header(compacted, EventKind::Position, size_of::<u64>());
    compacted.extend_from_slice(&position.to_le_bytes());
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pb::Artifact;
    use crate::task::{
        ClientMessage, Command, Ending, Output, Report, Rules, TaskId, apply, snapshot,
    };

    fn random_command(random: &mut fastrand::Rng, head: Option<&Head>, number: u64) -> Command {
        if head.is_none_or(|head| head.turn().is_none()) {
            return Command::Send(Box::new(ClientMessage {
                creates_task: head.is_none(),
                message: vec![10, 1, b'a' + (number % 26) as u8].into(),
                lease: Some(1),
                ..ClientMessage::default()
            }));
        }
        let mut output = || {
            let text = number.to_string().repeat(random.usize(1..30));
            let artifact = Artifact::new(&random.u8(..3).to_string(), text.as_str());
            let (last, replaces) = (random.bool(), random.u8(..4) == 0);
            match random.u8(..14) {
                0..3 => Output::Working(Some(text.as_str().into())),
                3..5 => Output::Artifact(artifact),
                5..8 => Output::Chunk { artifact, last },
                8..11 => Output::JoinedChunk {
                    artifact,
                    last,
                    replaces,
                },
                11..13 => Output::Memo(text.into()),
                _ => Output::End(Ending::input_required("and?")),
            }
        };
        Command::Report(Report {
            known_memo: None,
            lease: 1,
            number,
            outputs: vec![output(), output()],
            input_timeout: None,
        })
    }

    #[test]
    fn the_note_that_announces_an_attempt_is_kept() {
        let rules = Rules {
            max_task_bytes: 1 << 20,
            lease: None,
            queue_entry: None,
            last_replica: None,
            server: 0,
            has_newer_memo: false,
        };
        let message = ClientMessage {
            creates_task: true,
            lease: Some(1),
            retries: 1,
            ..ClientMessage::default()
        };
        let notes = ["first", "second"].map(|note| Output::Working(Some(note.into())));
        let report = Report {
            known_memo: None,
            lease: 2,
            number: 1,
            outputs: notes.into(),
            input_timeout: None,
        };
        let (mut head, mut log) = (None, Vec::new());
        for command in [
            Command::Send(message.into()),
            Command::Orphan,
            Command::Start { lease: 2 },
            Command::Report(report),
        ] {
            let change = apply(TaskId::nil(), head.as_deref(), &command, rules, 1).unwrap();
            head = Some(change.head);
            log.push(change.segment);
        }
        let attempts = |log: &[u8]| -> Vec<_> {
            let statuses = log::events(log).filter(|event| event.kind.is_status());
            statuses
                .filter_map(|event| announced_attempt(wire::field(event.body, tag::UPDATE_BODY)?))
                .collect()
        };
        let compacted = compact(&log);
        assert!(!compacted.windows(5).any(|bytes| bytes == b"first"));
        assert_eq!(attempts(&log.concat()), [2]);
        assert_eq!(attempts(&compacted), [2]);
    }

    #[test]
    fn a_compacted_prefix_stands_in_for_the_log_and_is_as_large_as_the_head_says() {
        let id = TaskId::nil();
        let rules = Rules {
            max_task_bytes: u64::MAX / 2,
            lease: None,
            queue_entry: None,
            last_replica: None,
            server: 0,
            has_newer_memo: false,
        };
        let of_kind = |log: &[Bytes], kind| -> Vec<Vec<u8>> {
            let events = log.iter().flat_map(|segment| log::events(segment));
            let wanted = events.filter(|event| event.kind == kind);
            wanted.map(|event| event.body.to_vec()).collect()
        };
        for seed in 0..60 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut head, mut whole, mut short) = (None, Vec::new(), Vec::new());
            for number in 1..60 {
                let command = random_command(&mut random, head.as_deref(), number);
                let change = apply(id, head.as_deref(), &command, rules, 1).unwrap();
                let head = head.insert(change.head);
                whole.push(change.segment.clone());
                short.push(change.segment);
                if random.u8(..5) == 0 {
                    short = vec![compact(&short)];
                    let markers = of_kind(&short, EventKind::Position).len() * 10;
                    assert_eq!(
                        (short[0].len() - markers) as u64,
                        head.size(),
                        "seed {seed}"
                    );
                }
                let [expected, actual] = [&whole, &short].map(|log| {
                    let input = log::events(from_message(log, head.input_at)).next();
                    let memo = of_kind(log, EventKind::Memo).pop();
                    (snapshot::fold(id, "", log, true), input.unwrap().body, memo)
                });
                assert_eq!(actual, expected, "seed {seed}");
            }
            assert!(head.unwrap().obsolete.bytes > 0);
        }
    }
}
