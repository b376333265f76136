//! A change to a task while it is being worked out, and the steps that many commands share: starting a turn, stopping
//! it, ending the task and recording events. The files above this one in `mod.rs` add the steps of single commands.

use bytes::Bytes;
use prost::Message as _;

use super::artifacts::PARTIAL_KEY;
use super::context::ContextChange;
use super::log::{self, EventKind};
use super::output::ArtifactUpdate;
use super::{
    Activity, Head, Micros, Outcome, Phase, QueueEntry, Reason, RunningTurn, SECOND, Stop, TaskId,
};
use crate::error::{Error, ErrorKind, excerpt};
use crate::pb::{Artifact, Message, Role, TaskState, TaskStatus, Timestamp, Value};
use crate::storage::ArtifactProgress;
use crate::wire::{self, tag};

/// The metadata key under which a final status names its [`Reason`].
pub(super) const REASON_KEY: &str = "a2ad.reason";

/// What the store tells the transitions, beside the head.
#[derive(Clone, Copy, PartialEq)]
pub struct Rules {
    pub max_task_bytes: u64,
    /// How long a turn may go without a report. Set where replicas share the store.
    pub lease: Option<Micros>,
    /// For a message to a serial context: the place that the context's queue gives its task.
    pub queue_entry: Option<QueueEntry>,
    /// For the same message: the queue's [`last_replica`](super::ContextQueue::last_replica).
    pub last_replica: Option<u64>,
    /// The id of the server that applies the command.
    pub server: u64,
    /// Another turn has changed the context's memo since the reporting turn saw it as
    /// [`known_memo`](super::Report::known_memo).
    pub has_newer_memo: bool,
}

/// Who decided how a task ends.
#[derive(Clone, Copy, Debug)]
pub enum EndedBy {
    Agent,
    Server(Reason),
}

/// The error for a request that a finished task cannot serve. `cannot` completes "so it cannot …".
pub fn finished_error(kind: ErrorKind, id: TaskId, state: TaskState, cannot: &str) -> Error {
    let message = format!(
        "task {id} has ended as {}, so it cannot {cannot}; read it with GetTask, \
         or start a new task in the same context and name this one in referenceTaskIds",
        state.short_name()
    );
    kind.error(message).about_task(id, state)
}

/// One call of [`apply`](super::apply()), in progress.
pub(super) struct Transition {
    pub id: TaskId,
    /// The head so far. Its `log_len` does not count `segment` yet.
    pub head: Head,
    pub rules: Rules,
    pub now: Micros,
    /// The events that this transition has recorded.
    pub segment: Vec<u8>,
    pub follow_from: Option<u64>,
    pub to_unblock: Vec<TaskId>,
    pub cause: String,
    pub ended_by: Option<EndedBy>,
    pub context: ContextChange,
    /// What operators are told about the failure that has ended the task, or empty.
    pub stderr: String,
    /// The context's memo as the reporting turn knows it, if another turn has replaced that.
    pub outdated_memo: Option<Bytes>,
}

impl Transition {
    /// Does nothing unless the task is queued: another server may have started it first.
    pub fn start_turn(&mut self, lease: u64, activity: Activity) {
        self.head
            .offer
            .take_if(|offer| offer.server == self.rules.server);
        if self.head.queued_since().is_none() {
            return;
        }
        self.context.last_replica = self.head.is_sticky.then_some(self.rules.server);
        let resumed = self.head.state() == TaskState::Working;
        self.head.phase = Phase::Running(RunningTurn {
            lease,
            lease_until: self.lease_end(),
            last_report: 0,
            activity,
            locked: false,
            stop: None,
            deferred_stop: None,
            drops_output: false,
            relayed: None,
        });
        // A resumed task has shown as `WORKING` since its answer came.
        if activity == Activity::Working && !resumed {
            self.record_status(None);
        }
    }

    /// Every cancel comes through here. A task with no running turn ends now. Otherwise the stop is noted, and the task
    /// ends once its agent has stopped. If several reasons are given, the first counts.
    pub fn stop(&mut self, reason: Reason) {
        self.call_off_retry(reason);
        match &mut self.head.phase {
            Phase::Finished(_) => {}
            Phase::Running(turn) if turn.locked => {
                // The first reason is kept, unless it is a shutdown. A shutdown lets the task live if its turn ends
                // with a question, and a later cancel must end it even then.
                if matches!(turn.deferred_stop, None | Some(Reason::Shutdown)) {
                    turn.deferred_stop = Some(reason);
                }
            }
            Phase::Running(turn) => {
                if turn.stop.is_none() {
                    turn.stop = Some(Stop {
                        reason,
                        explanation: reason.explanation().into(),
                    });
                }
            }
            Phase::Blocked { .. }
            | Phase::Queued { .. }
            | Phase::BackingOff { .. }
            | Phase::Waiting(_) => {
                self.finish_for(reason, reason.explanation().into());
            }
        }
    }

    /// Forgets a pending stop after which the turn would run again, such as a shutdown's, if `reason` is one that ends
    /// the task for good. The caller can then note `reason` in its place.
    pub fn call_off_retry(&mut self, reason: Reason) {
        if !reason.is_cut_off()
            && self.head.final_stop().is_none()
            && let Some(turn) = self.head.turn_mut()
        {
            turn.stop = None;
        }
    }

    /// Ends the task in a way that its agent did not choose.
    pub fn finish_for(&mut self, reason: Reason, mut message: Message) {
        // What the agent wrote, such as its stderr or its last words, starts on the second line.
        self.cause = excerpt(message.text().lines().next().unwrap_or_default());
        set_metadata(&mut message, REASON_KEY, reason.name().into());
        self.finish(reason.state(), Some(message), EndedBy::Server(reason));
    }

    /// Ends the task in `state`. Unless it has completed, its unfinished artifacts are marked partial.
    pub fn finish(&mut self, state: TaskState, mut message: Option<Message>, ended_by: EndedBy) {
        if state == TaskState::Completed {
            self.clear_stale_artifacts();
        }
        let mut partial_ids: Vec<Value> = Vec::new();
        for artifact in std::mem::take(&mut self.head.artifacts) {
            if !artifact.finished && state != TaskState::Completed {
                self.record(EventKind::Partial, artifact.id.as_bytes());
                partial_ids.push(artifact.id.into());
            }
        }
        if !partial_ids.is_empty() {
            let message =
                message.get_or_insert_with(|| "Some artifacts were left unfinished.".into());
            set_metadata(message, PARTIAL_KEY, partial_ids.into());
        }
        self.head.phase = Phase::Finished(Outcome::Ended(state));
        self.head.deadline = None;
        self.ended_by = Some(ended_by);
        self.record_status(message);
    }

    /// Empties the artifacts that only an earlier attempt wrote. A2A has no way to remove one.
    fn clear_stale_artifacts(&mut self) {
        let stale = self.head.artifacts.iter().filter(|known| known.stale);
        let empty: Vec<_> = stale.map(|known| Artifact::new(&known.id, "")).collect();
        for artifact in empty {
            self.record_artifact(ArtifactUpdate::whole(&artifact), artifact.encoded_len());
        }
    }

    /// The caller passes the artifact's encoded length, because it has it already and it is slow to work out.
    pub fn record_artifact(&mut self, update: ArtifactUpdate<'_>, artifact_len: usize) {
        let (artifact, artifacts) = (update.artifact, &mut self.head.artifacts);
        let known = artifacts
            .iter()
            .rposition(|known| known.id == artifact.artifact_id);
        if known.is_none() {
            artifacts.push(ArtifactProgress {
                id: artifact.artifact_id.clone(),
                ..ArtifactProgress::default()
            });
        }
        let index = known.unwrap_or(artifacts.len() - 1);
        let progress = &mut artifacts[index];
        let append = update.appends && known.is_some() && !progress.stale;
        progress.finished = update.is_last;
        progress.stale = false;
        if !append {
            self.head.obsolete.bytes += std::mem::take(&mut progress.bytes);
        }
        let start = self.segment.len();

        // This is a `TaskArtifactUpdateEvent`, written field by field so that the artifact is not cloned.
        let len = wire::field_len(tag::UPDATE_BODY, artifact_len)
            + wire::flag_len(tag::UPDATE_APPEND, append)
            + wire::flag_len(tag::UPDATE_LAST_CHUNK, update.is_last);
        log::put_header(&mut self.segment, update.kind, len);
        wire::put_message(&mut self.segment, tag::UPDATE_BODY, artifact, artifact_len);
        wire::put_flag(&mut self.segment, tag::UPDATE_APPEND, append);
        wire::put_flag(&mut self.segment, tag::UPDATE_LAST_CHUNK, update.is_last);
        progress.bytes += (self.segment.len() - start) as u64;
    }

    pub fn set_activity(&mut self, activity: Activity, message: Option<Message>) {
        let Some(turn) = self.head.turn_mut() else {
            return;
        };
        turn.relayed = None;
        // A progress note becomes obsolete at the next status. But one that also changes the state is part of the
        // task's timeline, and is kept.
        let is_only_note = std::mem::replace(&mut turn.activity, activity) == activity
            && activity == Activity::Working;
        let start = self.position();
        self.record_status(message);
        if is_only_note {
            self.head.obsolete.note = self.position() - start;
        }
    }

    /// Records the status that goes with the task's present phase.
    pub fn record_status(&mut self, message: Option<Message>) {
        // A task's statuses stay in order even if the clock steps back.
        let at = self.now.max(self.head.status_at + 1);
        let kind = self.head.phase.event_kind();

        let status = TaskStatus {
            state: self.head.state().into(),
            message: message.map(|message| self.as_agent_message(message)),
            timestamp: Some(Timestamp {
                seconds: at / SECOND,
                nanos: (at % SECOND * 1000) as i32,
            }),
        };
        // This is a `TaskStatusUpdateEvent` with no other field.
        let len = status.encoded_len();
        log::put_header(
            &mut self.segment,
            kind,
            wire::field_len(tag::UPDATE_BODY, len),
        );
        wire::put_message(&mut self.segment, tag::UPDATE_BODY, &status, len);
        self.head.status_at = at;
        let obsolete = &mut self.head.obsolete;
        obsolete.bytes += std::mem::take(&mut obsolete.note);
    }

    /// Fills in the role and the ids. The position makes the message's id unique without a random number.
    pub fn as_agent_message(&self, message: Message) -> Message {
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

    /// Where in the log the next event will start.
    pub fn position(&self) -> u64 {
        self.head.log_len + self.segment.len() as u64
    }

    /// Whether the task stays within its size limit with this many more bytes.
    pub fn fits(&self, bytes: usize) -> bool {
        let size = self.position().saturating_sub(self.head.obsolete.bytes);
        size + bytes as u64 <= self.rules.max_task_bytes + self.head.linked_bytes
    }

    /// When a lease runs out that is taken or renewed now.
    pub fn lease_end(&self) -> Option<Micros> {
        self.rules.lease.map(|lease| self.now + lease)
    }
}

pub(super) fn set_metadata(message: &mut Message, key: &str, value: Value) {
    let metadata = message.metadata.get_or_insert_default();
    metadata.fields.insert(key.to_owned(), value);
}
