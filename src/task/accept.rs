//! The transition that a client's message causes.

use prost::Message as _;

use super::log::{self, EventKind};
use super::transition::{Transition, finished_error};
use super::{Activity, ClientMessage, Phase, id_text};
use crate::error::{Error, ErrorKind, Result, excerpt};
use crate::wire::{self, tag};

impl Transition {
    pub fn accept(&mut self, message: &ClientMessage, is_new: bool) -> Result<()> {
        if !is_new {
            self.check_takes_answer(message)?;
        }
        if let Some(refusal) = &message.refusal {
            return Err(Error::clone(refusal));
        }
        let (files, limit) = (message.details.files.iter(), self.rules.max_task_bytes);
        self.head.linked_bytes += files.map(|file| file.content.len() as u64).sum::<u64>();
        let len = message.message.len() + message.details.encoded_len();
        if self.head.linked_bytes > limit || !self.fits(len) {
            let error = ErrorKind::TooLarge.error(format!(
                "the message would take the task past {limit} bytes (--max-task-bytes); send less"
            ));
            return Err(if is_new {
                error
            } else {
                error.about_task(self.id, self.head.state())
            });
        }
        if let Some(webhook) = &message.webhook {
            self.add_webhook(webhook)?;
        }
        if let Some(timeout) = message.timeout {
            let deadline = self.now.saturating_add(timeout);
            self.head.deadline = Some(self.head.deadline.map_or(deadline, |old| old.min(deadline)));
        }

        if let Some(turn) = self.head.turn_mut() {
            // The turn was waiting for this message, and goes on.
            turn.activity = Activity::Working;
        } else if message.supersedes.is_empty() {
            self.head.phase = Phase::Queued {
                since: self.now,
                resumed: !is_new,
            };
        } else {
            self.head.phase = Phase::Blocked {
                supersedes: message.supersedes.clone(),
                check_at: self.now,
            };
        }
        self.record_message(message);
        if let Some(parent) = &message.parent {
            self.note_parent(parent);
        }
        if self.head.turn().is_none() {
            self.head.queue_entry = self.rules.queue_entry;
            self.head.is_sticky = message.is_sticky;
            self.context.has_folder = message.has_folder;
            self.allow_retries(message.retries);
        }
        self.record_status(None);
        self.follow_from = Some(self.position());

        let last_replica = self.rules.last_replica.filter(|_| message.is_sticky);
        self.offer_to(last_replica);
        if let Some(lease) = message.lease
            && last_replica.is_none_or(|last_replica| last_replica == self.rules.server)
        {
            self.start_turn(lease, message.first_activity());
        }
        Ok(())
    }

    fn check_takes_answer(&self, message: &ClientMessage) -> Result<()> {
        let (id, state) = (self.id, self.head.state());
        if !message.context_id.is_empty() && message.context_id != self.head.context_id {
            let context = excerpt(&self.head.context_id);
            let problem =
                format!("differs from {context:?}, the context of task {id}; leave it out");
            return Err(Error::invalid("message.contextId", problem).about_task(id, state));
        }
        let unsupported = ErrorKind::UnsupportedOperation;
        let busy = |doing: &str| {
            format!(
                "task {id} is {doing} and takes no message now; wait until it asks for input or ends"
            )
        };
        // The answer to a relayed question goes to its asker, so this one was meant for another.
        let is_outdated = message.answers.is_some_and(|at| at != self.head.status_at)
            || self.head.relayed().is_some();
        let problem = match &self.head.phase {
            Phase::Finished(_) => {
                return Err(finished_error(
                    unsupported,
                    id,
                    state,
                    "take another message",
                ));
            }
            Phase::Running(turn) if turn.stop.is_some() => busy("being stopped"),
            phase if phase.question().is_none() => busy(state.short_name()),
            _ if is_outdated => {
                format!(
                    "task {id} has gone on to another question; read that one, and then answer it"
                )
            }
            _ => return Ok(()),
        };
        Err(unsupported.error(problem).about_task(id, state))
    }

    fn record_message(&mut self, message: &ClientMessage) {
        self.head.input_at = self.position();
        let mut ids = Vec::with_capacity(48 + self.head.context_id.len());
        wire::put(
            &mut ids,
            tag::MESSAGE_CONTEXT_ID,
            self.head.context_id.as_bytes(),
        );
        wire::put(&mut ids, tag::MESSAGE_TASK_ID, &id_text(self.id));
        let len = message.message.len() + ids.len();
        // The extra room is for the statuses that follow, so that a large message is copied once.
        let details_len = message.details.encoded_len();
        self.segment.reserve(len + details_len + 64);
        log::put_header(&mut self.segment, EventKind::Message, len);
        self.segment.extend_from_slice(&message.message);
        self.segment.extend_from_slice(&ids);
        log::put_header(&mut self.segment, EventKind::RequestDetails, details_len);
        message.details.encode_raw(&mut self.segment);
    }
}
