//! The entry to the state machine: [`apply`] gives each command to the transition that handles it.

use std::sync::Arc;

use bytes::Bytes;

use super::context::{ContextChange, queue_change};
use super::supersede::CLAIM_TIME;
use super::transition::{EndedBy, Rules, Transition, finished_error};
use super::{Activity, Command, Head, Micros, Phase, Reason, RunningTurn, TaskId};
use crate::error::{Error, ErrorKind, Result};

/// What a command does to a task. The store must keep all of it or none.
pub struct Change {
    pub head: Arc<Head>,
    /// The events to append. May be empty.
    pub segment: Bytes,
    /// The position in the log from which the command's sender reads updates. Usually that is the log's new end. For a
    /// message it is just before the turn starts, so that the sender sees the task accepted and then started.
    pub follow_from: u64,
    /// The blocked tasks for which the server must check whether the tasks that they supersede have ended: those that
    /// waited for this task, if it has ended, or this task itself, if its time for a check has come.
    pub to_unblock: Vec<TaskId>,
    /// What [`Head::remote`] was, if this change has ended the task.
    pub remote_to_cancel: Option<Bytes>,
    /// Set if this change ended a task that clients can see.
    pub ended_by: Option<EndedBy>,
    /// The first line of the explanation, if the server ended the task. It holds no user's text, so it may be logged.
    pub cause: String,
    pub context: ContextChange,
    /// What operators are told about the failure that has ended the task, or empty.
    pub stderr: String,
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
            let queued_since = transition.head.queued_since();
            if queued_since.is_some_and(|since| since < *cutoff) {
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
        Command::AddWebhook(webhook) => transition.add_webhook(webhook)?,
        Command::RemoveWebhook { id } => {
            let webhooks = &mut transition.head.webhooks;
            webhooks.retain(|webhook| webhook.config.id != *id);
        }
        Command::Delivered {
            lease,
            webhook_id,
            result,
        } => transition.record_delivery(*lease, webhook_id, *result),
    }
    Ok(transition.into_change(before))
}

impl Transition {
    fn into_change(mut self, before: Option<&Head>) -> Change {
        self.head.log_len = self.position();
        if let Phase::Waiting(_) | Phase::Finished(_) = self.head.phase {
            // No turn runs or will be retried, so the task gives up all that it kept for one.
            self.head.queue_entry = None;
            self.head.offer = None;
            self.head.retries = None;
        }
        self.context.in_queue = queue_change(before, &self.head);
        let mut remote_to_cancel = None;
        if self.head.is_finished() {
            self.to_unblock.append(&mut self.head.awaited_by);
            remote_to_cancel = self.head.remote.take();
        }
        Change {
            context: self.context,
            to_unblock: self.to_unblock,
            remote_to_cancel,
            stderr: self.stderr,
            cause: self.cause,
            follow_from: self.follow_from.unwrap_or(self.head.log_len),
            head: Arc::new(self.head),
            segment: self.segment.into(),
            ended_by: self.ended_by,
        }
    }

    fn cancel(&mut self, reason: Reason) -> Result<()> {
        let (id, state) = (self.id, self.head.state());
        let refusal = ErrorKind::TaskNotCancelable;
        match &self.head.phase {
            Phase::Finished(_) => Err(finished_error(refusal, id, state, "be canceled")),
            Phase::Running(turn) if turn.locked => {
                let message = format!(
                    "task {id} is in a step that must not be interrupted, and runs on; cancel it later"
                );
                Err(refusal.error(message).about_task(id, state))
            }
            _ => {
                self.stop(reason);
                Ok(())
            }
        }
    }

    /// Acts on each of the task's times that has passed. Each is cleared or put later, or else the timers would find
    /// the task due again at once.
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

    /// Ends a turn whose server is gone. It runs again only with `--retries`, because it may have had effects. If it
    /// was already being stopped, as by a cancel, that reason stands.
    fn lose_turn(&mut self) {
        let Some(turn) = self.head.turn_mut() else {
            return;
        };
        match turn.stop.take() {
            Some(stop) => self.retry_or_finish(stop.reason, stop.explanation.into()),
            None => self.retry_or_finish(Reason::Restart, Reason::Restart.explanation().into()),
        }
    }
}
