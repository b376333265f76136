//! The transitions that an agent's outputs cause.

use prost::Message as _;
use prost::encoding;

use super::head::{ArtifactProgress, Stop};
use super::log::{self, EventKind};
use super::transition::{PARTIAL_KEY, REASON_KEY, Step};
use super::{Ending, EndingKind, Micros, Output, Reason, Report};
use crate::pb::{Artifact, Message, TaskState};
use crate::wire::tag;

const MAX_ARTIFACTS: usize = 1000;

impl Step {
    pub fn report(&mut self, report: &Report) {
        let lease_until = self.lease_end();
        let Some(turn) = self
            .head
            .turn
            .as_mut()
            .filter(|turn| turn.lease == report.lease)
        else {
            return;
        };
        turn.lease_until = lease_until;
        if report.outputs.is_empty() || report.serial <= turn.serial {
            return;
        }
        turn.serial = report.serial;
        for output in &report.outputs {
            if self.head.turn.is_some() {
                self.output(output, report.input_timeout);
            }
        }
    }

    fn output(&mut self, output: &Output, input_timeout: Option<Micros>) {
        let kept = self.admit(output);
        let Some(turn) = &mut self.head.turn else {
            return;
        };
        let stopping = turn.stop.is_some();
        if self.head.hidden {
            match output {
                Output::End(Ending {
                    kind: EndingKind::Reply,
                    message: Some(message),
                }) if !stopping => {
                    return self.reply(message);
                }
                _ => self.show(),
            }
        }
        match output {
            Output::End(ending) => self.end_turn(ending, kept, input_timeout),
            Output::Stop(reason) => self.stop(*reason),
            Output::Fault(reason, sentence) => self.fault(*reason, sentence.clone()),
            Output::Lock => self.set_lock(!stopping),
            Output::Unlock => self.set_lock(false),
            _ if !kept => {}
            Output::Working(None) if self.head.state() == TaskState::Working => {}
            Output::Working(message) => {
                self.head.abandon_at = None;
                self.set_status(EventKind::Active, TaskState::Working, from_agent(message));
            }
            Output::Waiting(_) if stopping => {}
            Output::Waiting(message) => {
                self.interrupt(
                    EventKind::Waiting,
                    TaskState::AuthRequired,
                    from_agent(message),
                    input_timeout,
                );
            }
            Output::Artifact(artifact) => self.artifact(artifact, false, true),
            Output::Chunk { artifact, last } => self.artifact(artifact, true, *last),
            Output::Memo(json) => self.record(EventKind::Memo, json),
        }
    }

    /// Whether the content of `output` may be stored. Passing the size limit fails the task.
    fn admit(&mut self, output: &Output) -> bool {
        let is_the_servers = matches!(
            output,
            Output::End(Ending {
                kind: EndingKind::Fault(_),
                ..
            })
        );
        let size = output.size();
        // A status takes room even with no message.
        let takes_room = size > 0 || matches!(output, Output::Waiting(_));
        if takes_room && !is_the_servers && !self.fits(size) {
            let limit = self.rules.max_task_bytes;
            self.fault(
                Reason::Limit,
                format!("The task passed {limit} bytes (--max-task-bytes); the rest was cut."),
            );
        }
        self.head.turn.as_ref().is_some_and(|turn| !turn.muted)
    }

    fn fault(&mut self, reason: Reason, sentence: String) {
        let Some(turn) = self.head.turn.as_mut().filter(|turn| !turn.muted) else {
            return;
        };
        turn.muted = true;
        match &mut turn.stop {
            Some(earlier) => earlier.sentence = format!("{} {sentence}", earlier.sentence),
            None => {
                turn.stop = Some(Stop {
                    reason: reason.into(),
                    sentence,
                })
            }
        }
    }

    fn show(&mut self) {
        self.head.hidden = false;
        self.set_status(EventKind::Active, TaskState::Working, None);
    }

    fn reply(&mut self, message: &Message) {
        let message = Message {
            task_id: String::new(),
            ..self.addressed(message.clone())
        };
        self.record(EventKind::Reply, &message.encode_to_vec());
        self.head.set_state(TaskState::Completed);
        self.head.webhooks.clear();
        self.clear_work();
    }

    fn set_lock(&mut self, locked: bool) {
        let Some(turn) = &mut self.head.turn else {
            return;
        };
        turn.locked = locked;
        if let Some(reason) = turn
            .deferred
            .take_if(|_| !locked)
            .and_then(|reason| reason.try_into().ok())
        {
            self.stop(reason);
        }
    }

    fn artifact(&mut self, artifact: &Artifact, is_chunk: bool, last: bool) {
        let marks = &mut self.head.artifacts;
        let append = match marks
            .iter()
            .rposition(|mark| mark.id == artifact.artifact_id)
        {
            Some(index) => {
                marks[index].finished = last;
                is_chunk
            }
            None if marks.len() == MAX_ARTIFACTS => {
                let sentence = format!(
                    "The task passed {MAX_ARTIFACTS} artifacts; put the rest in an archive."
                );
                return self.fault(Reason::Limit, sentence);
            }
            None => {
                marks.push(ArtifactProgress {
                    id: artifact.artifact_id.clone(),
                    finished: last,
                });
                false
            }
        };
        // A `TaskArtifactUpdateEvent`, written field by field so that the artifact is not cloned.
        let flags = [(tag::UPDATE_APPEND, append), (tag::UPDATE_LAST_CHUNK, last)];
        let flags = flags.into_iter().filter(|(_, on)| *on).map(|(tag, _)| tag);
        let flags_len: usize = flags
            .clone()
            .map(|tag| encoding::bool::encoded_len(tag, &true))
            .sum();
        let len = encoding::message::encoded_len(tag::UPDATE_BODY, artifact) + flags_len;
        log::put_header(&mut self.segment, EventKind::Artifact, len);
        encoding::message::encode(tag::UPDATE_BODY, artifact, &mut self.segment);
        flags.for_each(|tag| encoding::bool::encode(tag, &true, &mut self.segment));
    }

    fn interrupt(
        &mut self,
        kind: EventKind,
        state: TaskState,
        message: Option<Message>,
        timeout: Option<Micros>,
    ) {
        self.head.abandon_at = timeout.map(|timeout| self.now.saturating_add(timeout));
        self.set_status(kind, state, message);
    }

    fn end_turn(&mut self, ending: &Ending, keep_message: bool, input_timeout: Option<Micros>) {
        let Some(turn) = self.head.turn.take() else {
            return;
        };
        let message = from_agent(&ending.message).filter(|_| keep_message);
        let canceled = EndingKind::Chosen(TaskState::Canceled);
        if let Some(stop) = turn.stop {
            let (reason, mut status) = (stop.reason(), Message::from(stop.sentence));
            if let Some(farewell) = message.filter(|_| ending.kind == canceled) {
                status.parts.extend(farewell.parts);
                status.metadata = farewell.metadata;
            }
            return self.finish_for(reason, status);
        }
        match ending.kind {
            kind if kind == canceled => {
                let sentence = "The agent said `canceled`, but no one had canceled the task; use `failed` or `rejected`.";
                self.finish_for(Reason::Protocol, sentence.into());
            }
            EndingKind::Fault(reason) => {
                self.finish_for(reason, message.unwrap_or_else(|| reason.sentence().into()))
            }
            EndingKind::Reply => self.finish(TaskState::Completed, message),
            EndingKind::Chosen(state) if state.is_terminal() => self.finish(state, message),
            EndingKind::Chosen(state) => match turn.deferred.map(|_| turn.deferred()) {
                // The end of a turn releases its lock. An interrupted task has nothing to lose in a shutdown.
                Some(reason) if reason != Reason::Shutdown => self.stop(reason),
                _ => self.interrupt(EventKind::Paused, state, message, input_timeout),
            },
        }
    }
}

/// Clients rely on the server's own metadata keys, so an agent cannot set them.
fn from_agent(message: &Option<Message>) -> Option<Message> {
    let mut message = message.clone()?;
    if let Some(metadata) = &mut message.metadata {
        metadata
            .fields
            .retain(|key, _| key != REASON_KEY && key != PARTIAL_KEY);
    }
    Some(message)
}
