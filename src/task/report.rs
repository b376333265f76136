//! The transitions that an agent's outputs cause.

use super::artifacts::PARTIAL_KEY;
use super::context::{MAX_MEMO_BYTES, is_same_memo};
use super::exit_code::tell_exit_code;
use super::log::EventKind;
use super::output::ArtifactUpdate;
use super::retry::ATTEMPT_KEY;
use super::transition::{REASON_KEY, Transition};
use super::{
    Activity, EndedBy, Ending, EndingKind, Micros, Output, Phase, Question, Reason, Report, Stop,
};
use crate::pb::{Message, TaskState};

const MAX_ARTIFACTS: usize = 1000;
/// About what an event takes beside its content.
const EVENT_BYTES: usize = 12;
/// Room for the statuses that begin and end a turn.
const STATUS_BYTES: usize = 48;

impl Transition {
    pub fn report(&mut self, report: &Report) {
        let lease_until = self.lease_end();
        let Some(turn) = self
            .head
            .turn_mut()
            .filter(|turn| turn.lease == report.lease)
        else {
            return;
        };
        turn.lease_until = lease_until;
        if report.outputs.is_empty() || report.number <= turn.last_report {
            return;
        }
        turn.last_report = report.number;
        let abandon_at = report
            .input_timeout
            .map(|timeout| self.now.saturating_add(timeout));
        let sizes: Vec<usize> = report.outputs.iter().map(Output::size).collect();
        let content: usize = sizes.iter().map(|size| size + EVENT_BYTES).sum();
        self.segment.reserve(content + STATUS_BYTES);
        for (output, size) in report.outputs.iter().zip(sizes) {
            self.apply_output(output, size, abandon_at);
        }
    }

    /// `size` is [`Output::size`]. If the output asks a question, `abandon_at` is when that times out.
    fn apply_output(&mut self, output: &Output, size: usize, abandon_at: Option<Micros>) {
        self.enforce_size_limit(output, size);
        if let Output::End(ending) = output {
            self.apply_memos(ending);
        }
        // Whatever follows the end of the turn is dropped.
        let Some(turn) = self.head.turn() else {
            return;
        };
        let is_stopping = turn.stop.is_some();
        let drops_content = turn.drops_output;

        if self.reply_or_reveal(output) {
            return;
        }
        match output {
            Output::End(ending) => {
                self.end_turn(ending, abandon_at);
                if matches!(self.head.state(), TaskState::Failed | TaskState::Completed) {
                    self.stderr.clone_from(&ending.details);
                }
            }
            Output::Stop(reason) => self.stop(*reason),
            Output::Fault(reason, explanation) => self.fault(*reason, explanation.clone()),
            Output::Lock => self.set_lock(!is_stopping),
            Output::Unlock => self.set_lock(false),
            Output::Remote(task) => self.head.remote.clone_from(task),
            _ if drops_content => {}
            Output::Relay(relay) => self.relay(relay),
            // A note would take the place of the descendant's question.
            Output::Working(_) if self.head.relayed().is_some() => {}
            Output::Working(None) if self.head.state() == TaskState::Working => {}
            Output::Working(note) => {
                self.set_activity(Activity::Working, without_server_keys(note.as_ref()))
            }
            Output::Waiting(..) if is_stopping => {}
            Output::Waiting(state, request) => {
                let question = Question {
                    state: *state,
                    abandon_at,
                };
                self.set_activity(
                    Activity::Waiting(question),
                    without_server_keys(request.as_ref()),
                );
            }
            Output::Artifact(_) | Output::Chunk { .. } | Output::JoinedChunk { .. } => {
                if let Some(update) = output.artifact_update() {
                    self.add_artifact(update, size);
                }
            }
            Output::Memo(json) => self.record_memo(json),
            Output::ContextMemo(json) if json.len() > MAX_MEMO_BYTES => {
                let explanation = "The context's memo passed 1 MiB; keep more than that in a file (--context-dir).";
                self.fault(Reason::Limit, explanation.into());
            }
            Output::ContextMemo(json) => match &self.outdated_memo {
                None => self.context.memo = Some(json.clone().into()),
                // The turn only hands back what it was given, so the newer memo stands.
                Some(known) if is_same_memo(known, json) => {}
                Some(_) => self.fault(Reason::Conflict, Reason::Conflict.explanation().into()),
            },
            Output::StartOver => self.start_over(),
        }
    }

    /// Stores the memos that come with an ending. If the turn is being stopped, any ending but `canceled` is overruled.
    /// Its memos are then dropped too, or later turns would read of a result that the task never had.
    fn apply_memos(&mut self, ending: &Ending) {
        let is_stopping = self.head.turn().is_some_and(|turn| turn.stop.is_some());
        if !is_stopping || ending.kind == EndingKind::Chosen(TaskState::Canceled) {
            for memo in &ending.memos {
                self.apply_output(memo, memo.size(), None);
            }
        }
    }

    /// Fails the task if `output` does not fit in it.
    fn enforce_size_limit(&mut self, output: &Output, size: usize) {
        let counts = match output {
            // The server's own explanation must get through.
            Output::End(Ending {
                kind: EndingKind::Fault(_),
                ..
            }) => false,
            // A status takes room even with no message.
            Output::Waiting(..) => true,
            _ => size > 0,
        };
        let fits_in_place =
            || self.fits(size.saturating_sub(self.made_obsolete_by(output) as usize));
        if counts && !self.fits(size) && !fits_in_place() {
            let limit = self.rules.max_task_bytes;
            self.fault(
                Reason::Limit,
                format!("The task passed {limit} bytes (--max-task-bytes); the rest was cut."),
            );
        }
    }

    /// How many bytes of the log `output` would make obsolete, by replacing a note, a memo or an artifact.
    fn made_obsolete_by(&self, output: &Output) -> u64 {
        if let Some(update) = output.artifact_update() {
            let mut artifacts = self.head.artifacts.iter();
            let known = artifacts.rfind(|known| known.id == update.artifact.artifact_id);
            let replaced = known.filter(|known| !update.appends || known.stale);
            return replaced.map_or(0, |known| known.bytes);
        }
        match output {
            Output::Working(_) => self.head.obsolete.note,
            Output::Memo(_) => self.head.obsolete.memo,
            Output::End(Ending { memos, .. }) => {
                memos.iter().map(|memo| self.made_obsolete_by(memo)).sum()
            }
            _ => 0,
        }
    }

    fn record_memo(&mut self, json: &[u8]) {
        let start = self.position();
        self.record(EventKind::Memo, json);
        let memo = self.position() - start;
        let obsolete = &mut self.head.obsolete;
        obsolete.bytes += std::mem::replace(&mut obsolete.memo, memo);
    }

    /// Drops all further content, and fails the task unless its ending is already decided.
    fn fault(&mut self, reason: Reason, explanation: String) {
        if self.head.turn().is_some_and(|turn| !turn.drops_output) {
            self.call_off_retry(reason);
        }
        let Some(turn) = self.head.turn_mut().filter(|turn| !turn.drops_output) else {
            return;
        };
        turn.drops_output = true;
        match &mut turn.stop {
            Some(earlier) => earlier.explanation = format!("{} {explanation}", earlier.explanation),
            None => {
                turn.stop = Some(Stop {
                    reason,
                    explanation,
                })
            }
        }
    }

    fn set_lock(&mut self, locked: bool) {
        let Some(turn) = self.head.turn_mut() else {
            return;
        };
        turn.locked = locked;
        if locked {
            // The locked step may have effects that must not be repeated, so this turn is never retried from now on.
            self.head.retries = None;
        } else if let Some(reason) = turn.deferred_stop.take() {
            self.stop(reason);
        }
    }

    /// Records the update, unless it would give the task too many artifacts.
    fn add_artifact(&mut self, update: ArtifactUpdate<'_>, artifact_len: usize) {
        let (artifacts, id) = (&self.head.artifacts, &update.artifact.artifact_id);
        if artifacts.len() >= MAX_ARTIFACTS && artifacts.iter().all(|known| known.id != *id) {
            let explanation =
                format!("The task passed {MAX_ARTIFACTS} artifacts; put the rest in an archive.");
            return self.fault(Reason::Limit, explanation);
        }
        self.record_artifact(update, artifact_len);
    }

    fn end_turn(&mut self, ending: &Ending, abandon_at: Option<Micros>) {
        let Some(turn) = self.head.turn_mut() else {
            return;
        };
        let mut message = if turn.drops_output {
            None
        } else {
            without_server_keys(ending.message.as_deref())
        };
        let says_canceled = ending.kind == EndingKind::Chosen(TaskState::Canceled);

        // A decision to stop holds, whatever the agent says. It may only add its last words.
        if let Some(stop) = turn.stop.take() {
            let mut status = Message::from(stop.explanation);
            if says_canceled && let Some(last_words) = message {
                status.parts.extend(last_words.parts);
                status.metadata = last_words.metadata;
            }
            if let Some(code) = ending.exit_code {
                tell_exit_code(&mut status, code);
            }
            // An agent that gives the job up is taken at its word, and is not asked again.
            if let EndingKind::Chosen(TaskState::Failed | TaskState::Rejected) = ending.kind {
                return self.finish_for(stop.reason, status);
            }
            return self.retry_or_finish(stop.reason, status);
        }
        if let Some(code) = ending.exit_code {
            tell_exit_code(message.get_or_insert_default(), code);
        }
        match ending.kind {
            _ if says_canceled => {
                let explanation = "The agent said `canceled`, but no one had canceled the task; use `failed` or `rejected`.";
                self.finish_for(Reason::Protocol, explanation.into());
            }
            EndingKind::Fault(reason) => {
                self.retry_or_finish(
                    reason,
                    message.unwrap_or_else(|| reason.explanation().into()),
                );
            }
            EndingKind::Reply => self.finish(TaskState::Completed, message, EndedBy::Agent),
            EndingKind::Chosen(state) if state.is_terminal() => {
                self.finish(state, message, EndedBy::Agent)
            }
            // The end of a turn releases its lock, so a stop that waited for that takes effect.
            EndingKind::Chosen(state) => match turn.deferred_stop {
                // A task that waits for its client has nothing to lose in a shutdown.
                None | Some(Reason::Shutdown) => {
                    self.head.phase = Phase::Waiting(Question { state, abandon_at });
                    self.record_status(message);
                }
                Some(reason) => self.finish_for(reason, reason.explanation().into()),
            },
        }
    }
}

/// Clients rely on the server's own metadata keys, so an agent cannot set them.
fn without_server_keys(message: Option<&Message>) -> Option<Message> {
    let mut message = message?.clone();
    if let Some(metadata) = &mut message.metadata {
        metadata.fields.remove(REASON_KEY);
        metadata.fields.remove(PARTIAL_KEY);
        metadata.fields.remove(ATTEMPT_KEY);
    }
    Some(message)
}
