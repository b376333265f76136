//! The server's side of a running turn.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::input;
use crate::agent::{AgentKind, AgentSettings, TurnChannel, labels};
use crate::budget::{Budget, Permit};
use crate::engine::turn::slot::StartedTurn;
use crate::engine::writer::{RETRY_PAUSE, TaskWriter, log_failure};
use crate::error::{ErrorKind, Result};
use crate::offload;
use crate::store::Write;
use crate::task::{Command, Ending, Head, Output, Reason, Report};

/// A lease is renewed this many times within its length.
const RENEWALS_PER_LEASE: u32 = 4;

/// Stores whatever the agent has produced as one [`Report`], again and again. The head that each
/// write gives back tells what the agent must hear: a stop, a lock's answer or a client's message.
pub struct Pump<'a> {
    writer: &'a TaskWriter,
    sending: &'a Arc<Budget>,
    agent: &'a AgentSettings,
    turn: &'a StartedTurn,
    channel: &'a TurnChannel,
    /// Is set when a shutdown stops all turns: the time at which even a locked one is cut off.
    stop_by: &'a OnceLock<Instant>,
    has_reported_shutdown: bool,
    /// Set where replicas share the store.
    lease_length: Option<Duration>,
    renewed_at: Instant,
    /// The position of the last client message that the agent has been given.
    input_at: u64,
    /// Whether the turn runs again if this server loses it. Taking the lock ends that.
    may_be_retried: bool,
}

impl<'a> Pump<'a> {
    pub fn new(
        writer: &'a TaskWriter,
        sending: &'a Arc<Budget>,
        agent: &'a AgentSettings,
        turn: &'a StartedTurn,
        stop_by: &'a OnceLock<Instant>,
    ) -> Self {
        let lease = writer.store.lease();
        Self {
            writer,
            sending,
            agent,
            turn,
            channel: &turn.slot.channel,
            stop_by,
            has_reported_shutdown: false,
            lease_length: lease.map(|lease| Duration::from_micros(lease.unsigned_abs())),
            renewed_at: Instant::now(),
            input_at: turn.input_at,
            may_be_retried: agent.retries > 0,
        }
    }

    /// Returns when the turn is over in the store.
    pub async fn run(mut self) {
        let lease = self.turn.slot.lease;
        for number in 1.. {
            let (mut outputs, bytes, permits) = self.next_outputs().await;
            let memo = outputs.iter().rev().find_map(Output::context_memo);
            let known_memo = memo.map(|memo| self.channel.swap_context_memo(memo.to_vec().into()));
            // A remote agent's memo only names a context, so of two that race either will do.
            let is_remote = matches!(self.agent.kind, AgentKind::Remote(_));
            let known_memo = known_memo.filter(|_| !is_remote);
            for output in &mut outputs {
                labels::label(output, &self.agent.access.approvers);
                if let Output::End(ending) = output
                    && ending.is_failure()
                {
                    self.add_details(ending);
                }
            }
            let asks_for_lock = outputs.iter().any(|output| matches!(output, Output::Lock));
            let ends_turn = outputs
                .iter()
                .any(|output| matches!(output, Output::End(_)));
            let report = Report {
                lease,
                number,
                outputs,
                input_timeout: self.agent.input_timeout,
                known_memo,
            };
            let write = Write::of_size(self.turn.key.clone(), Command::Report(report), bytes);

            let committed = self.retry(|| self.writer.write(&write)).await;
            offload::discard(bytes, (write, permits));
            match committed.map(|committed| committed.task.head) {
                Ok(head) if head.turn_of(lease).is_some() => {
                    self.renewed_at = Instant::now();
                    self.tell_agent(&head, asks_for_lock).await;
                    continue;
                }
                Ok(_) if ends_turn => break,
                Ok(_) => {
                    tracing::warn!(task = %self.turn.key.id, "the turn lost its lease, and its agent is stopped")
                }
                Err(error) => log_failure("store a turn's output", &error),
            }
            self.stop_lost_agent();
            break;
        }
        // The turn is over in the store, but the agent may still be running. It gets the grace to clean up.
        self.channel.close();
        self.channel
            .expire_at(Instant::now() + self.agent.cancel_grace);
    }

    /// Operators get the details of every failure, and callers only with `--show-stderr`.
    fn add_details(&self, ending: &mut Ending) {
        if self.agent.show_stderr {
            ending.disclose();
        }
        if ending.details.is_empty() {
            ending.details = self.channel.stderr_tail();
        }
    }

    /// Waits until the agent or the store has something new, or the lease needs renewing.
    async fn next_outputs(&mut self) -> (Vec<Output>, usize, Vec<Permit>) {
        if self.unreported_shutdown().is_none() {
            let woken = self.channel.to_server.notified();
            match self.lease_length {
                // At the timeout, an empty report renews the lease.
                Some(length) => timeout(length / RENEWALS_PER_LEASE, woken)
                    .await
                    .unwrap_or_default(),
                None => woken.await,
            }
        }
        let (mut outputs, bytes, permits) = self.channel.take_outputs();
        if let Some(deadline) = self.unreported_shutdown() {
            self.has_reported_shutdown = true;
            outputs.push(Output::Stop(Reason::Shutdown));
            self.channel.expire_at(deadline);
        }
        (outputs, bytes, permits)
    }

    fn unreported_shutdown(&self) -> Option<Instant> {
        self.stop_by
            .get()
            .copied()
            .filter(|_| !self.has_reported_shutdown)
    }

    /// Repeats `attempt` for as long as the store is unavailable.
    async fn retry<T, F: Future<Output = Result<T>>>(&self, attempt: impl Fn() -> F) -> Result<T> {
        let mut has_stopped_agent = false;
        loop {
            match attempt().await {
                Err(error) if error.kind == ErrorKind::Unavailable => {}
                result => return result,
            }
            // Once the lease has run out, another replica may have ended the task, and the work must
            // not go on unseen.
            let has_run_out = self
                .lease_length
                .is_some_and(|length| self.renewed_at.elapsed() > length);
            if has_run_out && !has_stopped_agent {
                has_stopped_agent = true;
                self.channel.push(Output::Fault(
                    Reason::Restart,
                    "The server could not reach its database for longer than --lease, so it stopped the agent.".into(),
                ));
                self.stop_lost_agent();
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    async fn tell_agent(&mut self, head: &Head, asked_for_lock: bool) {
        let Some(turn) = head.turn() else { return };
        self.may_be_retried = head.retries.is_some();
        if asked_for_lock {
            self.channel.answer_lock(turn.locked);
        }
        if let Some(stop) = &turn.stop
            && !turn.locked
        {
            self.stop_agent(stop.reason);
        }
        if head.input_at != self.input_at {
            self.deliver(head.input_at).await;
        }
    }

    /// Gives the agent the client's message at `position`. If the store is away or the budget is full, this does not
    /// wait, which would hold up the turn's outputs and its lease. It asks for another report, and is called again then.
    async fn deliver(&mut self, position: u64) {
        let mut permit = self.sending.permit(&self.turn.key.owner.caller);
        let segment = self.turn.log.read(position, &mut permit).await;
        match segment.and_then(|segment| input::read_message(&segment)) {
            Ok((message, _)) => self.channel.deliver(message),
            Err(error) if permit.is_short() || error.kind == ErrorKind::Unavailable => {
                sleep(RETRY_PAUSE).await;
                return self.channel.to_server.notify_one();
            }
            Err(error) => {
                _ = self
                    .channel
                    .push(Output::Fault(Reason::Crash, error.message))
            }
        }
        self.input_at = position;
    }

    /// Stops the agent of a turn that this server no longer holds. If the turn may be retried, the agent gets no grace,
    /// because the next attempt may be about to start on another replica.
    fn stop_lost_agent(&self) {
        self.stop_agent(Reason::Restart);
        if self.may_be_retried {
            self.channel.expire_at(Instant::now());
        }
    }

    fn stop_agent(&self, reason: Reason) {
        self.channel
            .stop(reason, Instant::now() + self.agent.cancel_grace);
    }
}
