//! The state machine.

use bytes::Bytes;
use prost::Message as _;

use super::head::{RunningTurn, Stop, Supersedes};
use super::log::{self, EventKind};
use super::{Command, Head, Micros, Reason, SECOND, Send, TaskId, with_text};
use crate::error::{Error, ErrorKind, Result, excerpt};
use crate::pb::{
    ListValue, Message, Role, TaskState, TaskStatus, TaskStatusUpdateEvent, Timestamp, Value, value,
};
use crate::wire::{self, tag};

pub(super) const PARTIAL_KEY: &str = "a2ad.partial";
pub(super) const REASON_KEY: &str = "a2ad.reason";

/// How often a task looks whether those that it supersedes have ended.
const SUPERSEDE_CHECK: Micros = SECOND / 10;

#[derive(Clone, Copy)]
pub struct Rules {
    pub max_task_bytes: u64,
    /// How long a turn may go without a report. Set where replicas share the store.
    pub lease: Option<Micros>,
}

pub struct Change {
    pub head: Head,
    /// The events to append. May be empty.
    pub segment: Bytes,
    /// Where in the log the sender's first view of the task ends and its updates begin.
    pub mark: u64,
    /// Set if this change ended the task.
    pub ended: Option<EndedBy>,
}

#[derive(Clone, Copy, Debug)]
pub enum EndedBy {
    Agent,
    Server(Reason),
}

/// The one transition function. `before` is `None` if there is no such task. An error changes nothing.
pub fn apply(
    id: TaskId,
    before: Option<&Head>,
    command: &Command,
    rules: Rules,
    now: Micros,
) -> Result<Change> {
    let head = match (before, command) {
        (Some(head), _) => head.clone(),
        (None, Command::Send(send)) if send.creates => Head {
            context_id: send.context_id.clone(),
            ..Head::default()
        },
        (None, _) => return Err(Error::task_not_found(id)),
    };
    let mut step = Step {
        id,
        head,
        rules,
        now,
        segment: Vec::new(),
        mark: None,
        reason: None,
    };
    match command {
        Command::Look => {}
        Command::Send(send) => step.send(send)?,
        Command::Start { lease } => step.start_queued(*lease),
        Command::Report(report) => step.report(report),
        Command::Cancel => step.cancel()?,
        Command::Stop(reason) => step.stop(*reason),
        Command::Tick { courier } => step.tick(*courier),
        Command::Unblock => step.unblock(),
        Command::Orphan => step.orphan(),
        Command::AddWebhook(config) => step.add_hook(config)?,
        Command::RemoveWebhook { id } => step.head.webhooks.retain(|hook| hook.config.id != *id),
        Command::Delivery {
            courier,
            hook_id,
            result,
        } => step.record_delivery(*courier, hook_id, *result),
    }
    let log_len = step.position();
    let Step {
        head,
        segment,
        mark,
        reason,
        ..
    } = step;
    let ends = head.is_finished() && !before.is_some_and(Head::is_finished);
    let ended = ends.then(|| reason.map_or(EndedBy::Agent, EndedBy::Server));
    Ok(Change {
        head: Head { log_len, ..head },
        segment: segment.into(),
        mark: mark.unwrap_or(log_len),
        ended,
    })
}

/// What a finished task answers. `cannot` completes "so it cannot …".
pub fn finished_error(kind: ErrorKind, id: TaskId, state: TaskState, cannot: &str) -> Error {
    let message = format!(
        "task {id} has ended as {}, so it cannot {cannot}; read it with GetTask, \
         or start a new task in the same context and name this one in referenceTaskIds",
        state.short_name()
    );
    kind.error(message).about_task(id, state)
}

/// A transition in progress.
pub(super) struct Step {
    pub id: TaskId,
    pub head: Head,
    pub rules: Rules,
    pub now: Micros,
    pub segment: Vec<u8>,
    mark: Option<u64>,
    reason: Option<Reason>,
}

impl Step {
    fn send(&mut self, send: &Send) -> Result<()> {
        let is_new = self.head.state() == TaskState::Unspecified;
        if !is_new {
            self.check_resumable(send)?;
        }
        if !self.fits(send.message.len() + send.input.encoded_len()) {
            let limit = self.rules.max_task_bytes;
            let message = format!(
                "the message would take the task past {limit} bytes (--max-task-bytes); send less"
            );
            let error = ErrorKind::TooLarge.error(message);
            return Err(if is_new {
                error
            } else {
                error.about_task(self.id, self.head.state())
            });
        }
        if let Some(config) = &send.hook {
            self.add_hook(config)?;
        }

        self.record_message(send);
        self.set_status(
            EventKind::Active,
            if is_new {
                TaskState::Submitted
            } else {
                TaskState::Working
            },
            None,
        );
        self.mark = Some(self.position());
        self.head.abandon_at = None;
        let deadline = send.timeout.map(|timeout| self.now.saturating_add(timeout));
        self.head.deadline = self.head.deadline.into_iter().chain(deadline).min();

        if self.head.turn.is_some() {
            // The turn was waiting for this message, and goes on.
        } else if !send.supersedes.is_empty() {
            self.head.supersedes = Some(Supersedes {
                ids: send.supersedes.clone(),
                check_at: self.now,
            });
        } else if let Some(lease) = send.lease {
            self.head.hidden = is_new && send.may_reply;
            self.start(lease);
        } else {
            self.head.queued_at = Some(self.now);
        }
        Ok(())
    }

    fn check_resumable(&self, send: &Send) -> Result<()> {
        let (id, state) = (self.id, self.head.state());
        if !send.context_id.is_empty() && send.context_id != self.head.context_id {
            let context = excerpt(&self.head.context_id);
            let problem =
                format_args!("differs from {context:?}, the context of task {id}; leave it out");
            return Err(Error::invalid("message.contextId", problem).about_task(id, state));
        }
        if state.is_terminal() {
            return Err(finished_error(
                ErrorKind::UnsupportedOperation,
                id,
                state,
                "take another message",
            ));
        }
        let busy = match &self.head.turn {
            Some(RunningTurn { stop: Some(_), .. }) => "being stopped",
            _ if !state.is_interrupted() => state.short_name(),
            _ => return Ok(()),
        };
        let message = format!(
            "task {id} is {busy} and takes no message now; wait until it asks for input or ends"
        );
        Err(ErrorKind::UnsupportedOperation
            .error(message)
            .about_task(id, state))
    }

    fn record_message(&mut self, send: &Send) {
        self.head.input_at = self.position();
        let mut ids = Vec::with_capacity(48 + self.head.context_id.len());
        wire::put(
            &mut ids,
            tag::MESSAGE_CONTEXT_ID,
            self.head.context_id.as_bytes(),
        );
        with_text(self.id, |id| {
            wire::put(&mut ids, tag::MESSAGE_TASK_ID, id.as_bytes())
        });
        self.segment.reserve(send.message.len() + ids.len() + 64);
        log::put_header(
            &mut self.segment,
            EventKind::Message,
            send.message.len() + ids.len(),
        );
        self.segment.extend_from_slice(&send.message);
        self.segment.extend_from_slice(&ids);
        self.record(EventKind::Input, &send.input.encode_to_vec());
    }

    fn start_queued(&mut self, lease: u64) {
        if self.head.queued_at.take().is_some() {
            self.start(lease);
        }
    }

    fn start(&mut self, lease: u64) {
        self.head.turn = Some(RunningTurn {
            lease,
            lease_until: self.lease_end(),
            ..RunningTurn::default()
        });
        if !self.head.hidden && self.head.state() != TaskState::Working {
            self.set_status(EventKind::Active, TaskState::Working, None);
        }
    }

    fn unblock(&mut self) {
        if self.head.supersedes.take().is_some() {
            self.head.queued_at = Some(self.now);
        }
    }

    fn cancel(&mut self) -> Result<()> {
        let (id, state) = (self.id, self.head.state());
        if state.is_terminal() {
            return Err(finished_error(
                ErrorKind::TaskNotCancelable,
                id,
                state,
                "be canceled",
            ));
        }
        if self.head.turn.as_ref().is_some_and(|turn| turn.locked) {
            let message = format!(
                "task {id} is in a step that must not be interrupted, and runs on; cancel it later"
            );
            return Err(ErrorKind::TaskNotCancelable
                .error(message)
                .about_task(id, state));
        }
        self.stop(Reason::Client);
        Ok(())
    }

    /// The one cancel path. The first reason wins.
    pub fn stop(&mut self, reason: Reason) {
        let finished = self.head.is_finished();
        match &mut self.head.turn {
            None if finished => {}
            None => self.finish_for(reason, reason.sentence().into()),
            Some(turn) if turn.locked => turn.deferred = turn.deferred.or(Some(reason.into())),
            Some(turn) => {
                turn.stop.get_or_insert_with(|| Stop {
                    reason: reason.into(),
                    sentence: reason.sentence().into(),
                });
            }
        }
    }

    fn tick(&mut self, courier: Option<u64>) {
        let now = self.now;
        if self
            .head
            .turn
            .as_ref()
            .and_then(|turn| turn.lease_until)
            .is_some_and(|end| end <= now)
        {
            self.lose_turn();
        }
        if self.head.deadline.take_if(|at| *at <= now).is_some() {
            self.stop(Reason::Deadline);
        }
        if self.head.abandon_at.take_if(|at| *at <= now).is_some() {
            self.stop(Reason::Abandoned);
        }
        if let Some(older) = &mut self.head.supersedes {
            older.check_at = now + SUPERSEDE_CHECK;
        }
        self.claim_hooks(courier);
    }

    fn orphan(&mut self) {
        self.lose_turn();
        self.release_hooks();
    }

    /// The turn is never run again: it may have had effects. An accepted cancel still counts.
    fn lose_turn(&mut self) {
        if let Some(turn) = self.head.turn.take() {
            match turn.stop {
                Some(stop) => self.finish_for(stop.reason(), stop.sentence.into()),
                None => self.finish_for(Reason::Restart, Reason::Restart.sentence().into()),
            }
        }
    }

    pub fn finish_for(&mut self, reason: Reason, mut message: Message) {
        message
            .metadata
            .get_or_insert_default()
            .fields
            .insert(REASON_KEY.into(), reason.name().into());
        self.reason = Some(reason);
        self.finish(reason.state(), Some(message));
    }

    pub fn finish(&mut self, state: TaskState, mut message: Option<Message>) {
        let mut partial = std::mem::take(&mut self.head.artifacts);
        partial.retain(|artifact| !artifact.finished && state != TaskState::Completed);
        if !partial.is_empty() {
            partial
                .iter()
                .for_each(|artifact| self.record(EventKind::Partial, artifact.id.as_bytes()));
            let values = partial
                .into_iter()
                .map(|artifact| artifact.id.into())
                .collect();
            let ids = Value {
                kind: Some(value::Kind::ListValue(ListValue { values })),
            };
            let message =
                message.get_or_insert_with(|| "Some artifacts were left unfinished.".into());
            message
                .metadata
                .get_or_insert_default()
                .fields
                .insert(PARTIAL_KEY.into(), ids);
        }
        self.set_status(EventKind::Final, state, message);
        self.head.hidden = false;
        self.clear_work();
    }

    pub fn clear_work(&mut self) {
        let head = &mut self.head;
        (head.turn, head.queued_at, head.supersedes) = (None, None, None);
        (head.deadline, head.abandon_at) = (None, None);
    }

    pub fn set_status(&mut self, kind: EventKind, state: TaskState, message: Option<Message>) {
        // A task's statuses stay in order even if the clock steps back.
        let at = self.now.max(self.head.status_at + 1);
        let timestamp = Timestamp {
            seconds: at / SECOND,
            nanos: (at % SECOND * 1000) as i32,
        };
        let message = message.map(|message| self.addressed(message));
        let status = TaskStatus {
            state: state.into(),
            message,
            timestamp: Some(timestamp),
        };
        let update = TaskStatusUpdateEvent {
            status: Some(status),
            ..TaskStatusUpdateEvent::default()
        };
        log::put_header(&mut self.segment, kind, update.encoded_len());
        update.encode_raw(&mut self.segment);
        self.head.set_state(state);
        self.head.status_at = at;
    }

    pub fn addressed(&self, message: Message) -> Message {
        Message {
            message_id: format!("{}-{}", self.id, self.position()),
            task_id: self.id.to_string(),
            context_id: self.head.context_id.clone(),
            role: Role::Agent.into(),
            ..message
        }
    }

    pub fn record(&mut self, kind: EventKind, body: &[u8]) {
        log::put_header(&mut self.segment, kind, body.len());
        self.segment.extend_from_slice(body);
    }

    pub fn position(&self) -> u64 {
        self.head.log_len + self.segment.len() as u64
    }

    pub fn fits(&self, bytes: usize) -> bool {
        self.position() + bytes as u64 <= self.rules.max_task_bytes
    }

    pub fn lease_end(&self) -> Option<Micros> {
        self.rules.lease.map(|lease| self.now + lease)
    }
}
