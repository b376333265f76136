//! The two-way channel between a running agent and the server.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::pb::Message;
use crate::task::{Output, Reason, check};

/// The agent waits while this much of its output is not yet on its way to the store.
const MAX_PENDING_BYTES: usize = 256 << 10;
const MAX_PENDING_OUTPUTS: usize = 1024;

#[derive(Default)]
pub struct TurnChannel {
    state: Mutex<State>,
    /// Also woken by the store, when the turn has been stopped or sent a message.
    pub to_server: Arc<Notify>,
    to_agent: Notify,
}

#[derive(Default)]
pub(super) struct State {
    outputs: Vec<Output>,
    bytes: usize,
    /// Nothing more is stored.
    closed: bool,
    pub stop: Option<Reason>,
    pub deadline: Option<Instant>,
    pub lock_answer: Option<bool>,
    pub inbox: Option<Message>,
}

impl TurnChannel {
    /// Waits until `ready` gives a value.
    pub(super) async fn until<T>(&self, mut ready: impl FnMut(&mut State) -> Option<T>) -> T {
        loop {
            let changed = self.to_agent.notified();
            if let Some(value) = ready(&mut self.state.lock()) {
                return value;
            }
            changed.await;
        }
    }

    pub(super) fn peek<T>(&self, look: impl FnOnce(&mut State) -> T) -> T {
        look(&mut self.state.lock())
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.state.lock());
        self.to_agent.notify_waiters();
        result
    }

    /// Queues `output` at once, then waits while the queue is full. So dropping the future loses nothing.
    pub(super) async fn send(&self, output: Output) {
        if !self.push(output) {
            self.until(|state| state.has_room().then_some(())).await;
            // Once the link is closed nothing above waits, and an agent's loop must still yield.
            tokio::task::coop::consume_budget().await;
        }
    }

    /// Returns whether there is room for more.
    pub fn push(&self, output: Output) -> bool {
        let output = match check::output(&output) {
            Ok(()) => output,
            Err(error) => output.into_fault(format!("The agent's {error}.")),
        };
        let size = output.size();
        let mut state = self.state.lock();
        if state.closed {
            return false;
        }
        if state.outputs.is_empty() {
            self.to_server.notify_one();
        }
        state.outputs.push(output);
        state.bytes += size;
        state.has_room()
    }

    pub fn take_outputs(&self) -> Vec<Output> {
        self.change(|state| {
            state.bytes = 0;
            std::mem::take(&mut state.outputs)
        })
    }

    /// Tells the agent to stop. The first reason counts.
    pub fn stop(&self, reason: Reason, deadline: Instant) {
        self.change(|state| state.stop = state.stop.or(Some(reason)));
        self.expire_at(deadline);
    }

    /// The earliest deadline counts.
    pub fn expire_at(&self, deadline: Instant) {
        self.change(|state| {
            state.deadline = Some(state.deadline.map_or(deadline, |old| old.min(deadline)))
        });
    }

    /// Resolves when the grace period is over.
    pub async fn expired(&self) {
        let mut deadline = self.until(|state| state.deadline).await;
        loop {
            tokio::select! {
                () = tokio::time::sleep_until(deadline) => return,
                sooner = self.until(|state| state.deadline.filter(|new| *new < deadline)) => deadline = sooner,
            }
        }
    }

    pub fn has_expired(&self) -> bool {
        self.peek(|state| state.deadline)
            .is_some_and(|deadline| deadline <= Instant::now())
    }

    pub fn answer_lock(&self, granted: bool) {
        self.change(|state| state.lock_answer = Some(granted));
    }

    pub fn deliver(&self, message: Message) {
        self.change(|state| state.inbox = Some(message));
    }

    pub fn close(&self) {
        self.change(|state| {
            *state = State {
                closed: true,
                stop: state.stop,
                deadline: state.deadline,
                ..State::default()
            }
        });
    }
}

impl State {
    fn has_room(&self) -> bool {
        self.bytes < MAX_PENDING_BYTES && self.outputs.len() < MAX_PENDING_OUTPUTS
    }

    pub fn is_over(&self) -> bool {
        self.closed || self.stop.is_some()
    }
}
