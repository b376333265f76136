//! What the state machine needs to know about a task.

use bytes::Bytes;

use super::log::EventKind;
use super::{Micros, QueueEntry, Reason, Relative, TaskId, WebhookBody};
use crate::pb::{TaskPushNotificationConfig, TaskState};
use crate::storage::{ArtifactProgress, Asker, Obsolete, Offer, Retries};

/// The part of a task that the rules read. Its messages and artifacts are in its log, so a head
/// stays small however much the task holds.
#[derive(Clone, Debug, PartialEq)]
pub struct Head {
    pub context_id: String,
    pub phase: Phase,
    /// The time of the newest status. Listings are sorted by it.
    pub status_at: Micros,
    /// The log's length in bytes. A position in the log is a byte offset.
    pub log_len: u64,
    /// How many of the log's bytes later events have replaced. See [`compaction`](super::compaction).
    pub obsolete: Obsolete,
    /// How many of them are files that came by reference. Those have a bound of their own, so that they leave room for output.
    pub linked_bytes: u64,
    /// The position of the newest client message, which is what a turn works on.
    pub input_at: u64,
    /// When the task is canceled if it has not ended. It is cleared when it passes, so that it fires only once.
    pub deadline: Option<Micros>,
    /// The artifacts so far, and whether each has had its last chunk. Emptied when the task ends.
    pub artifacts: Vec<ArtifactProgress>,
    pub webhooks: Vec<Webhook>,
    /// Set while the task has a turn in a serial context, or wants one.
    pub queue_entry: Option<QueueEntry>,
    /// Whether its turn should run on the replica that ran the context's previous turn.
    pub is_sticky: bool,
    /// Set while only that replica may start the task. `offer.rs` has the rules.
    pub offer: Option<Offer>,
    /// Set while the turn may run again if it is cut off. It is cleared when the agent locks the turn.
    pub retries: Option<Retries>,
    /// The blocked tasks to wake when this one ends.
    pub awaited_by: Vec<TaskId>,
    /// The task that sent this one, if this one must stop when that one ends.
    pub parent: Option<Box<Relative>>,
    pub children: Vec<Relative>,
    /// An encoded `RemoteTask` that may still run. It is canceled when this task ends.
    pub remote: Option<Bytes>,
}

/// Where a task is in its life. The A2A state that clients see follows from it.
#[derive(Clone, Debug, PartialEq)]
pub enum Phase {
    /// Older tasks must end before this one may queue.
    Blocked {
        supersedes: Vec<TaskId>,
        /// When to check whether they have ended, in case none of them wakes this task as it ends.
        check_at: Micros,
    },
    /// It waits for a free slot, on any server that shares the store.
    Queued {
        since: Micros,
        /// Whether it has had a turn before. It then shows as `WORKING`, not `SUBMITTED`.
        resumed: bool,
    },
    /// An agent has a turn.
    Running(RunningTurn),
    /// Its turn was cut off, and is queued again at this time.
    BackingOff { until: Micros },
    /// The agent has ended its turn with a question, and the client's answer starts the next.
    Waiting(Question),
    /// The task has ended. Only its webhooks can still change.
    Finished(Outcome),
}

/// A turn that some server is running.
#[derive(Clone, Debug, PartialEq)]
pub struct RunningTurn {
    /// A random number that the server running the turn holds. Only reports that carry it count.
    pub lease: u64,
    /// When the turn counts as lost, unless a report comes first. Set where replicas share the store.
    pub lease_until: Option<Micros>,
    /// The number of the last report that was applied, so that sending one again is harmless.
    pub last_report: u64,
    pub activity: Activity,
    /// The agent is in a step that must not be interrupted.
    pub locked: bool,
    /// How the task will end, whatever the agent says next.
    pub stop: Option<Stop>,
    /// A reason to stop that came during the lock, and takes effect at the unlock.
    pub deferred_stop: Option<Reason>,
    /// One output was refused, so all later ones are too. That way a result has no gaps.
    pub drops_output: bool,
    /// Set while the task's status shows a descendant's question.
    pub relayed: Option<Box<Asker>>,
}

/// What clients see of a running turn.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activity {
    /// Clients cannot see the task yet, because the agent may still answer with a bare message, which leaves no task.
    Hidden,
    Working,
    /// The agent has asked a question and keeps its turn open for the answer.
    Waiting(Question),
}

/// Something that the agent needs from its client.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Question {
    /// `INPUT_REQUIRED` or `AUTH_REQUIRED`.
    pub state: TaskState,
    /// When the task is canceled if no answer has come.
    pub abandon_at: Option<Micros>,
}

/// A decision to end a task, which takes effect when its turn ends.
#[derive(Clone, Debug, PartialEq)]
pub struct Stop {
    pub reason: Reason,
    /// The text of the final status message.
    pub explanation: String,
}

/// A webhook, and how far in the task's log it has been served. This is stored, so any server can carry on.
#[derive(Clone, Debug, PartialEq)]
pub struct Webhook {
    pub config: TaskPushNotificationConfig,
    pub body: WebhookBody,
    /// The events before this position have arrived, or were given up on.
    pub cursor: u64,
    /// The random number that the server now delivering holds. Only its results count.
    pub lease: Option<u64>,
    /// No one may claim the webhook before this: the lease's end, or the pause after a failure.
    pub not_before: Micros,
    /// How many tries in a row have failed.
    pub failures: u32,
}

/// How a task has finished.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    /// In this terminal state.
    Ended(TaskState),
    /// With a bare message. No client sees the task, which is kept only to answer a retried send.
    Replied,
}

impl Phase {
    pub fn state(&self) -> TaskState {
        match self {
            Self::Blocked { .. } | Self::Queued { resumed: false, .. } => TaskState::Submitted,
            Self::Queued { resumed: true, .. } | Self::BackingOff { .. } => TaskState::Working,
            Self::Running(turn) => match turn.activity {
                Activity::Hidden => TaskState::Submitted,
                Activity::Working => TaskState::Working,
                Activity::Waiting(question) => question.state,
            },
            Self::Waiting(question) => question.state,
            Self::Finished(Outcome::Ended(state)) => *state,
            Self::Finished(Outcome::Replied) => TaskState::Completed,
        }
    }

    /// The kind of event that puts a task in this phase.
    pub fn event_kind(&self) -> EventKind {
        match self {
            // The agent may get its authorization by another way than a message, so the sender's stream stays open.
            Self::Running(_) if self.state() == TaskState::AuthRequired => EventKind::WaitingInTurn,
            _ if self.question().is_some() => EventKind::Waiting,
            Self::Finished(Outcome::Ended(_)) => EventKind::Final,
            Self::Finished(Outcome::Replied) => EventKind::Reply,
            _ => EventKind::Active,
        }
    }

    /// The question that is open, whether or not its turn still runs.
    pub fn question(&self) -> Option<&Question> {
        match self {
            Self::Waiting(question)
            | Self::Running(RunningTurn {
                activity: Activity::Waiting(question),
                ..
            }) => Some(question),
            _ => None,
        }
    }
}

impl Head {
    /// A head with an empty log.
    pub fn new(context_id: String, phase: Phase) -> Self {
        Self {
            context_id,
            phase,
            status_at: 0,
            log_len: 0,
            obsolete: Obsolete::default(),
            linked_bytes: 0,
            input_at: 0,
            deadline: None,
            artifacts: Vec::new(),
            webhooks: Vec::new(),
            queue_entry: None,
            is_sticky: false,
            offer: None,
            retries: None,
            awaited_by: Vec::new(),
            parent: None,
            children: Vec::new(),
            remote: None,
        }
    }

    pub fn state(&self) -> TaskState {
        self.phase.state()
    }

    /// The state that clients find the task under. `None` if they cannot see it.
    pub fn listed_state(&self) -> Option<TaskState> {
        match &self.phase {
            Phase::Running(turn) if turn.activity == Activity::Hidden => None,
            Phase::Finished(Outcome::Replied) => None,
            phase => Some(phase.state()),
        }
    }

    /// How much of the log may be sent to webhooks: none while the task is hidden, and otherwise all of it.
    pub fn announced_len(&self) -> u64 {
        self.listed_state().map_or(0, |_| self.log_len)
    }

    /// How many bytes the task holds: its log, without what is obsolete.
    pub fn size(&self) -> u64 {
        self.log_len.saturating_sub(self.obsolete.bytes)
    }

    pub fn is_finished(&self) -> bool {
        matches!(self.phase, Phase::Finished(_))
    }

    /// Set if nothing but a free slot keeps the task from starting, on any server.
    pub fn queued_since(&self) -> Option<Micros> {
        match self.phase {
            Phase::Queued { since, .. }
                if self.queue_entry != Some(QueueEntry::Behind) && self.offer.is_none() =>
            {
                Some(since)
            }
            _ => None,
        }
    }

    /// How often the turn has been started, counting the start that is under way or comes next.
    pub fn attempt(&self) -> u32 {
        self.retries.map_or(1, |retries| retries.attempt)
    }

    /// Whether a turn that ends for `reason` runs again. A shutdown uses up no retry.
    pub fn would_retry(&self, reason: Reason) -> bool {
        self.retries.is_some_and(|retries| {
            reason.is_cut_off() && (reason == Reason::Shutdown || retries.used < retries.allowed)
        })
    }

    /// The running turn's stop, if it will end the task. `None` also if the turn will be retried after it.
    pub fn final_stop(&self) -> Option<&Stop> {
        let stop = self.turn()?.stop.as_ref();
        stop.filter(|stop| !self.would_retry(stop.reason))
    }

    pub fn turn(&self) -> Option<&RunningTurn> {
        match &self.phase {
            Phase::Running(turn) => Some(turn),
            _ => None,
        }
    }

    pub fn relayed(&self) -> Option<&Asker> {
        self.turn()?.relayed.as_deref()
    }

    pub(super) fn turn_mut(&mut self) -> Option<&mut RunningTurn> {
        match &mut self.phase {
            Phase::Running(turn) => Some(turn),
            _ => None,
        }
    }

    /// The running turn, if `lease` still holds it.
    pub fn turn_of(&self, lease: u64) -> Option<&RunningTurn> {
        self.turn().filter(|turn| turn.lease == lease)
    }

    /// When the task next needs a [`Tick`](super::Command::Tick).
    pub fn due_at(&self) -> Option<Micros> {
        let of_phase = match &self.phase {
            Phase::Blocked { check_at, .. } => Some(*check_at),
            Phase::Running(turn) => turn.lease_until,
            Phase::BackingOff { until } => Some(*until),
            Phase::Queued { .. } => self.offer.map(|offer| offer.until),
            _ => None,
        };
        // A locked turn cannot be stopped, so its question does not time out while the lock lasts.
        let is_locked = self.turn().is_some_and(|turn| turn.locked);
        let question = self.phase.question().filter(|_| !is_locked);
        let abandon_at = question.and_then(|question| question.abandon_at);
        let lagging = self
            .webhooks
            .iter()
            .filter(|webhook| webhook.cursor < self.announced_len());
        let next_delivery = lagging.map(|webhook| webhook.not_before).min();
        let sooner = |first: Option<Micros>, second: Option<Micros>| match (first, second) {
            (Some(first), Some(second)) => Some(first.min(second)),
            _ => first.or(second),
        };
        sooner(
            sooner(self.deadline, of_phase),
            sooner(abandon_at, next_delivery),
        )
    }
}
