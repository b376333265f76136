//! Runs turns: each is an agent's future beside a [`Pump`], in one tokio task.

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::input::{self, Loaded};
use super::pump::Pump;
use super::slot::StartedTurn;
use crate::agent::Turn;
use crate::budget::{Budget, SMALL_BYTES};
use crate::engine::agents::RegisteredAgent;
use crate::engine::writer::{TaskWriter, retry_while_unavailable};
use crate::error::ErrorKind;
use crate::task::{Ending, Output, Reason};

/// A service manager may send SIGTERM to the server and its agents at once. The server may hear of it this much later.
const SIGNAL_DELAY: Duration = Duration::from_millis(500);

/// An agent's line up to this size does not count toward the budget. It is small, because a turn reads several ahead.
const SMALL_OUTPUT_BYTES: usize = 64 << 10;

/// Runs turns, and sees to it that each has an ending in the store, even if its agent panics or never returns.
pub struct TurnRunner {
    pub writer: Arc<TaskWriter>,
    /// Counts what the running turns have loaded.
    inputs: Arc<Budget>,
    /// Counts what agents have written, until it is stored.
    pub outputs: Arc<Budget>,
    /// Counts a client's answer while it is read for a turn that waits for it.
    sending: Arc<Budget>,
    /// The most that a turn's referenced tasks may hold together, and likewise its context's history.
    max_reference_bytes: u64,
    /// Counts the turns that run or are about to.
    turns: TaskTracker,

    /// Is cancelled when the drain begins.
    pub draining: CancellationToken,
    /// Is cancelled when no more turns may start, not even the children of those that run.
    pub closed: CancellationToken,
    /// Set when the drain time is over: the latest that any turn may run.
    stop_by: OnceLock<Instant>,
}

impl TurnRunner {
    pub fn new(
        writer: Arc<TaskWriter>,
        sending: Arc<Budget>,
        max_input_bytes: usize,
        max_reference_bytes: u64,
    ) -> Arc<Self> {
        let closed = CancellationToken::new();
        Arc::new(Self {
            writer,
            sending,
            // A turn waits for room in these, so they need no text for a refusal.
            inputs: Budget::new(max_input_bytes, SMALL_BYTES, ""),
            outputs: Budget::new(max_input_bytes, SMALL_OUTPUT_BYTES, ""),
            max_reference_bytes,
            turns: TaskTracker::new(),
            draining: closed.child_token(),
            closed,
            stop_by: OnceLock::new(),
        })
    }

    /// Counts as a turn until it is dropped.
    pub fn token(&self) -> TaskTrackerToken {
        self.turns.token()
    }

    pub fn is_draining(&self) -> bool {
        self.draining.is_cancelled()
    }

    pub fn running(&self) -> usize {
        self.turns.len()
    }

    /// Resolves when no turn runs.
    pub async fn idle(&self) {
        self.turns.close();
        self.turns.wait().await;
    }

    /// Has every turn stop for a shutdown, when it is next woken. Even a locked one is cut off at `deadline`.
    pub fn stop_all(&self, deadline: Instant) {
        self.stop_by.get_or_init(|| deadline);
    }

    pub fn spawn(self: &Arc<Self>, agent: Arc<RegisteredAgent>, turn: StartedTurn) {
        let runner = self.clone();
        self.turns
            .spawn(async move { runner.run(&agent, turn).await });
    }

    /// Returns when the agent has stopped and the turn is over in the store.
    pub async fn run(&self, agent: &RegisteredAgent, turn: StartedTurn) {
        let channel = &turn.slot.channel;

        let work = pin!(async {
            let started = Instant::now();
            let ending = self.supervise(agent, &turn).await;
            // The slot is freed before the ending is stored, so that a client who sends again as soon as it sees the ending
            // finds it free. Otherwise that task would be queued, and a queued task cannot get a bare reply. But if tasks
            // are queued already, one would start at once, and clients would see more turns than there are slots.
            if agent.queue.signal.is_clear() {
                turn.slot.release();
            }
            channel.push(Output::End(ending));
            agent.turn_seconds.observe(started.elapsed().as_secs_f64());
        });
        let pump = Pump::new(
            &self.writer,
            &self.sending,
            &agent.settings,
            &turn,
            &self.stop_by,
        );
        let pump = pin!(pump.run());
        // The agent goes first, so that a quick one's outputs and ending are stored together.
        tokio::join!(biased; work, pump);
    }

    /// The agent's ending, or one that stands in for it if the agent panics or does not stop in time.
    async fn supervise(&self, agent: &RegisteredAgent, turn: &StartedTurn) -> Ending {
        let channel = &turn.slot.channel;
        let too_late = async {
            channel.expired().await;
            sleep(agent.settings.kind.cleanup_time()).await;
        };
        let run = pin!(async {
            let (call, too_late) = (pin!(self.call_agent(agent, turn)), pin!(too_late));
            tokio::select! {
                biased;
                ending = call => Some(ending),
                () = too_late => None,
            }
        });
        // This goes around the select, because an agent can also panic as it is dropped.
        let ending = AssertUnwindSafe(run)
            .catch_unwind()
            .await
            .unwrap_or_else(|_| {
                tracing::error!(task = %turn.key.id, agent = &*agent.settings.name, "the agent panicked");
                Some(Ending::fault(Reason::Crash, Reason::Crash.explanation()))
            });
        match ending {
            Some(ending) if !channel.has_expired() && !self.is_shutdown(&ending, turn).await => {
                ending
            }
            // The agent died of the shutdown's SIGTERM, or did not stop within its grace. If a reason to stop has been
            // stored, the task ends for that one. Otherwise the cause is a shutdown, which cuts off even a locked turn.
            _ => Ending::fault(Reason::Shutdown, Reason::Shutdown.explanation()),
        }
    }

    /// Whether the agent died of the SIGTERM that also stops the server, as systemd sends it by default.
    async fn is_shutdown(&self, ending: &Ending, turn: &StartedTurn) -> bool {
        ending.by_sigterm
            && !turn.slot.channel.is_stopped()
            && timeout(SIGNAL_DELAY, self.draining.cancelled())
                .await
                .is_ok()
    }

    async fn call_agent(&self, agent: &RegisteredAgent, turn: &StartedTurn) -> Ending {
        let (store, max_bytes) = (&*self.writer.store, self.max_reference_bytes);
        let inputs = if agent.settings.may_call.is_empty() {
            &self.inputs
        } else {
            &agent.queue.parents_inputs
        };
        let load = || input::load(store, &agent.settings, turn, inputs, max_bytes);
        let loaded = {
            let load = pin!(retry_while_unavailable(load));
            tokio::select! {
                biased;
                loaded = load => loaded,
                // The load may wait long for room in the budget, and a cancel must not wait with it.
                _ = turn.slot.channel.stopped() => return Ending::canceled(),
            }
        };
        match loaded {
            Ok(Loaded { input, _permit }) => {
                let outputs = self.outputs.permit(&input.caller);
                let turn = Turn::new(input, turn.slot.channel.clone(), outputs);
                agent.implementation.run(turn).await
            }
            Err(error) if error.kind == ErrorKind::TooLarge => {
                Ending::fault(Reason::Limit, error.message)
            }
            Err(error) => {
                Ending::fault(Reason::Spawn, format!("The turn could not start: {error}."))
            }
        }
    }
}
