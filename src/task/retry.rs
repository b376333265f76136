//! The transitions of `--retries`: a turn that the server cut off runs again.

use prost::Message as _;

use super::transition::{Transition, set_metadata};
use super::{Micros, Phase, Reason, SECOND};
use crate::pb::value::Kind;
use crate::pb::{self, Message, Struct};
use crate::storage::Retries;
use crate::wire::{self, tag};

/// The metadata key under which a status names the attempt that comes next.
pub(super) const ATTEMPT_KEY: &str = "a2ad.attempt";
const FIRST_PAUSE: Micros = SECOND / 4;
const LONGEST_PAUSE: Micros = 30 * SECOND;

/// The attempt that an encoded status announces, if it does.
pub fn announced_attempt(status: &[u8]) -> Option<u32> {
    let metadata = wire::field(
        wire::field(status, tag::STATUS_MESSAGE)?,
        tag::MESSAGE_METADATA,
    )?;
    match pb::entry(&Struct::decode(metadata).ok(), ATTEMPT_KEY)? {
        Kind::NumberValue(number) => Some(*number as u32),
        _ => None,
    }
}

impl Transition {
    /// Gives the turn of the message that was just recorded this many retries.
    pub fn allow_retries(&mut self, allowed: u32) {
        self.head.retries = (allowed > 0).then_some(Retries {
            allowed,
            used: 0,
            attempt: 1,
            input_at: self.head.input_at,
        });
    }

    /// Ends the turn for `reason`, and with it the task unless the turn may run again.
    pub fn retry_or_finish(&mut self, reason: Reason, explanation: Message) {
        let Some(mut retries) = self.head.retries.filter(|_| self.head.would_retry(reason)) else {
            return self.finish_for(reason, explanation);
        };
        retries.attempt = retries.attempt.saturating_add(1);
        self.head.phase = if reason == Reason::Shutdown {
            self.queued_again()
        } else {
            // The turn itself may be what crashed its server, so each retry waits twice as long as the last.
            let pause = (FIRST_PAUSE << retries.used.min(16)).min(LONGEST_PAUSE);
            retries.used += 1;
            Phase::BackingOff {
                until: self.now + pause,
            }
        };
        // The retry starts from the turn's first message, and not from an answer that came during the turn.
        self.head.input_at = retries.input_at;
        self.head.retries = Some(retries);

        let mut note = Message::from(match self.head.remote {
            Some(_) => "The turn was cut off, and will attach to its remote task again.",
            None => "The turn was cut off, and will run again.",
        });
        set_metadata(&mut note, ATTEMPT_KEY, f64::from(retries.attempt).into());
        self.record_status(Some(note));
    }

    pub fn queued_again(&self) -> Phase {
        Phase::Queued {
            since: self.now,
            resumed: true,
        }
    }

    /// From now on, the next chunk of each artifact replaces it.
    pub fn start_over(&mut self) {
        for artifact in &mut self.head.artifacts {
            artifact.stale = true;
        }
    }
}
