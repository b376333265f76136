//! The state machine. The transitions of a client's message, an agent's outputs, bare replies, retries,
//! offers, superseding and webhooks each have a file beside this one.

use std::sync::Arc;

use bytes::Bytes;
use prost::Message as _;

use super::artifacts::PARTIAL_KEY;
use super::context::{ContextChange, queue_change};
use super::log::{self, EventKind};
use super::supersede::CLAIM_TIME;
use super::{
    Activity, Command, Head, Micros, Outcome, Phase, QueueEntry, Reason, RunningTurn, SECOND, Stop,
    TaskId,
};
use crate::error::{Error, ErrorKind, Result, excerpt};
use crate::pb::{Message, Role, TaskState, TaskStatus, TaskStatusUpdateEvent, Timestamp, Value};

/// The metadata key under which a final status names its [`Reason`].
pub(super) const REASON_KEY: &str = "a2ad.reason";

/// What the store tells the transitions, beside the head.
#[derive(Clone, Copy)]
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
    /// For a report with a [`known_memo`](super::Report::known_memo): the context has another by now.
    pub has_newer_memo: bool,
}

/// What a command does to a task. The store must keep all of it or none.
pub struct Change {
    pub head: Arc<Head>,
    /// The events to append. May be empty.
    pub segment: Bytes,
    /// Where the updates begin that the command's sender follows. That is the log's new end, except
    /// for a message: its sender first sees the task as accepted, and then sees its turn start.
    pub follow_from: u64,
    /// The blocked tasks that must be looked at: those that waited for this one to end, or this one if it is due.
    pub to_unblock: Vec<TaskId>,
    /// Set if this change ended a task that clients can see.
    pub ended_by: Option<EndedBy>,
    /// The server's own sentence for that ending, or empty. It quotes no message, so it may be logged.
    pub cause: String,
    pub context: ContextChange,
    /// What operators are told about the failure that has ended the task, or empty.
    pub stderr: String,
}

/// Who decided how a task ends.
#[derive(Clone, Copy, Debug)]
pub enum EndedBy {
    Agent,
    Server(Reason),
}

/// The one transition function, which every store calls for every write.
///
/// `before` is `None` if there is no such task. The same arguments always give the same result,
/// and an error changes nothing. The caller must not let two calls for one task interleave.
pub fn apply(
    id: TaskId,
    before: Option<&Head>,
    command: &Command,
    rules: Rules,
    now: Micros,
) -> Result<Change> {
    let head = match (before, command) {
        (Some(head), _) => head.clone(),
        (None, Command::Send(message)) if message.creates_task => Head::new(
            message.context_id.clone(),
            Phase::Queued {
                since: now,
                resumed: false,
            },
        ),
        (None, _) => return Err(Error::task_not_found(id)),
    };
    let mut transition = Transition {
        id,
        head,
        rules,
        now,
        segment: Vec::new(),
        follow_from: None,
        to_unblock: Vec::new(),
        cause: String::new(),
        ended_by: None,
        context: ContextChange::default(),
        stderr: String::new(),
        outdated_memo: command
            .known_memo()
            .filter(|_| rules.has_newer_memo)
            .cloned(),
    };
    match command {
        Command::Send(message) => transition.accept(message, before.is_none())?,
        Command::Start { lease } => transition.start_turn(*lease, Activity::Working),
        Command::Report(report) => transition.report(report),
        Command::Cancel(reason) => transition.cancel(*reason)?,
        Command::Stop(reason) => transition.stop(*reason),
        Command::Tick {
            webhook_lease,
            must_wait,
        } => {
            transition.tick();
            transition.claim_webhooks(*webhook_lease, *must_wait);
        }
        Command::Expire(cutoff) => {
            if transition
                .head
                .queued_since()
                .is_some_and(|since| since < *cutoff)
            {
                transition.stop(Reason::Unserved);
            }
        }
        Command::Supersede { by } => transition.supersede(*by),
        Command::Unblock { all_ended } => transition.unblock(*all_ended),
        Command::Advance { last_replica } => transition.advance(*last_replica),
        Command::Adopt { lease, child } => transition.adopt(*lease, child)?,
        Command::HoldOffer => transition.hold_offer(),
        Command::Orphan => {
            transition.lose_turn();
            transition.release_webhooks();
        }
        Command::AddWebhook(config, body) => transition.add_webhook(config, *body)?,
        Command::RemoveWebhook { id } => {
            transition
                .head
                .webhooks
                .retain(|webhook| webhook.config.id != *id);
        }
        Command::Delivered {
            lease,
            webhook_id,
            result,
        } => {
            transition.record_delivery(*lease, webhook_id, *result);
        }
    }
    Ok(transition.into_change(before))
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

/// One call of [`apply`], in progress.
pub(super) struct Transition {
    pub id: TaskId,
    /// The head so far. Its `log_len` does not count `segment` yet.
    pub head: Head,
    pub rules: Rules,
    pub now: Micros,
    /// The events that this transition has recorded.
    pub segment: Vec<u8>,
    pub follow_from: Option<u64>,
    to_unblock: Vec<TaskId>,
    cause: String,
    pub ended_by: Option<EndedBy>,
    pub context: ContextChange,
    /// What operators are told about the failure that has ended the task, or empty.
    pub stderr: String,
    /// The context's memo as the reporting turn knows it, if another turn has replaced that.
    pub outdated_memo: Option<Bytes>,
}

impl Transition {
    fn into_change(mut self, before: Option<&Head>) -> Change {
        self.head.log_len = self.position();
        if let Phase::Waiting(_) | Phase::Finished(_) = self.head.phase {
            // The turn is over for good.
            self.head.queue_entry = None;
            self.head.offer = None;
            self.head.retries = None;
        }
        self.context.in_queue = queue_change(before, &self.head);
        if self.head.is_finished() {
            self.to_unblock.append(&mut self.head.awaited_by);
        }
        Change {
            context: self.context,
            to_unblock: self.to_unblock,
            stderr: self.stderr,
            cause: self.cause,
            follow_from: self.follow_from.unwrap_or(self.head.log_len),
            head: Arc::new(self.head),
            segment: self.segment.into(),
            ended_by: self.ended_by,
        }
    }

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
        });
        // A resumed task has shown as `WORKING` since its answer came.
        if activity == Activity::Working && !resumed {
            self.record_status(None);
        }
    }

    fn advance(&mut self, last_replica: Option<u64>) {
        if self.head.queue_entry == Some(QueueEntry::Behind) {
            self.head.queue_entry = Some(QueueEntry::First);
            self.offer_to(last_replica);
        }
    }

    fn cancel(&mut self, reason: Reason) -> Result<()> {
        let (id, state) = (self.id, self.head.state());
        match &self.head.phase {
            Phase::Finished(_) => Err(finished_error(
                ErrorKind::TaskNotCancelable,
                id,
                state,
                "be canceled",
            )),
            Phase::Running(turn) if turn.locked => {
                let message = format!(
                    "task {id} is in a step that must not be interrupted, and runs on; cancel it later"
                );
                Err(ErrorKind::TaskNotCancelable
                    .error(message)
                    .about_task(id, state))
            }
            _ => {
                self.stop(reason);
                Ok(())
            }
        }
    }

    /// The one path of every cancel. A task with no turn ends now. One with a turn ends when its
    /// agent has stopped, for the first reason that was given.
    pub fn stop(&mut self, reason: Reason) {
        self.call_off_retry(reason);
        match &mut self.head.phase {
            Phase::Finished(_) => {}
            Phase::Running(turn) if turn.locked => {
                // A shutdown spares a turn that ends with a question, so it must not hide a reason
                // that does not.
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

    /// Each time that has passed is cleared or moved on, so that the task is not due again at once.
    fn tick(&mut self) {
        let now = self.now;
        let has_passed = |time: Option<Micros>| time.is_some_and(|time| time <= now);
        if has_passed(self.head.turn().and_then(|turn| turn.lease_until)) {
            self.lose_turn();
        }
        self.head.offer.take_if(|offer| offer.until <= now);
        if has_passed(self.head.deadline) {
            self.head.deadline = None;
            self.stop(Reason::Deadline);
        }
        match &mut self.head.phase {
            Phase::Waiting(question)
            | Phase::Running(RunningTurn {
                activity: Activity::Waiting(question),
                locked: false,
                ..
            }) if has_passed(question.abandon_at) => {
                question.abandon_at = None;
                self.stop(Reason::Abandoned);
            }
            Phase::Blocked { check_at, .. } => {
                *check_at = now + CLAIM_TIME;
                self.to_unblock.push(self.id);
            }
            Phase::BackingOff { until } if *until <= now => self.head.phase = self.queued_again(),
            _ => {}
        }
    }

    /// Without retries the turn is never run again, because it may have had effects. An accepted cancel still counts.
    fn lose_turn(&mut self) {
        let Some(turn) = self.head.turn_mut() else {
            return;
        };
        match turn.stop.take() {
            Some(stop) => self.retry_or_finish(stop.reason, stop.explanation.into()),
            None => self.retry_or_finish(Reason::Restart, Reason::Restart.explanation().into()),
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
        let update = TaskStatusUpdateEvent {
            status: Some(status),
            ..TaskStatusUpdateEvent::default()
        };
        log::put_header(&mut self.segment, kind, update.encoded_len());
        update.encode_raw(&mut self.segment);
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
        size + bytes as u64 <= self.rules.max_task_bytes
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
