//! The two-way channel between a running agent and the server.

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit};
use tokio::time::Instant;

use super::StderrTail;
use crate::budget::Permit;
use crate::pb::Message;
use crate::task::{Output, Reason, check};

/// The agent waits while this much of its output is not yet on its way to the store.
const MAX_PENDING_BYTES: usize = 256 << 10;
const MAX_PENDING_OUTPUTS: usize = 1024;
/// The most that an output takes in a log beside its content.
const FRAME_BYTES: usize = 16;

/// Outputs travel to the server in a bounded queue. Toward the agent there is no queue, only the
/// latest of each kind of news, so the server never waits for an agent.
#[derive(Default)]
pub struct TurnChannel {
    state: Mutex<State>,
    /// Also woken by the store, when the turn has been stopped or sent a message.
    pub to_server: Arc<Notify>,
    to_agent: Notify,
}

#[derive(Default)]
struct State {
    /// What the server has not taken yet, and its size.
    outputs: Vec<Output>,
    bytes: usize,
    /// Of the large ones among them.
    permits: Vec<Permit>,
    /// What all the outputs with content have added to the task.
    written_bytes: usize,
    /// The turn's place among its agent's `--max-running`.
    slot: Option<OwnedSemaphorePermit>,
    /// The agent has asked a question, and does nothing until the answer.
    is_waiting: bool,
    /// The turn is over in the store, so nothing more is kept.
    closed: bool,
    /// `show_task` has been called, and need not cost another write.
    is_shown: bool,
    /// Why the agent should stop.
    stop: Option<Reason>,
    /// When its grace period ends.
    deadline: Option<Instant>,
    /// Whether the lock that it last asked for was granted.
    lock_answer: Option<bool>,
    /// A client's message that it has not read yet.
    inbox: Option<Message>,
    /// Of the process that works on the turn.
    stderr: Option<StderrTail>,
    /// The context's memo, as the turn last read or wrote it.
    context_memo: Bytes,
}

impl State {
    fn has_room(&self) -> bool {
        self.bytes < MAX_PENDING_BYTES && self.outputs.len() < MAX_PENDING_OUTPUTS
    }

    fn is_over(&self) -> bool {
        self.closed || self.stop.is_some()
    }
}

/// The agent's side.
impl TurnChannel {
    /// Waits until `ready` gives a value.
    async fn wait_for<T>(&self, mut ready: impl FnMut(&mut State) -> Option<T>) -> T {
        loop {
            let changed = self.to_agent.notified();
            if let Some(value) = ready(&mut self.state.lock()) {
                return value;
            }
            changed.await;
        }
    }

    /// Queues `outputs` at once. The future waits while the queue is full, so dropping it loses nothing.
    pub(super) fn send<O: IntoIterator<Item = Output>>(
        &self,
        outputs: O,
    ) -> impl Future<Output = ()> + use<'_, O> {
        self.wait_for_room(self.push_all(outputs))
    }

    async fn wait_for_room(&self, has_room: bool) {
        if !has_room {
            self.wait_for(|state| state.has_room().then_some(())).await;
            // Once the channel is closed nothing above waits, and an agent's loop must still yield.
            tokio::task::coop::consume_budget().await;
        }
    }

    /// Queues `output` without waiting, and returns whether there is room for more.
    pub fn push(&self, output: Output) -> bool {
        self.push_all([output])
    }

    /// The server takes either all of `outputs` or none yet, so they go into one report.
    fn push_all(&self, outputs: impl IntoIterator<Item = Output>) -> bool {
        let state = &mut *self.state.lock();
        if state.closed {
            return false;
        }
        if state.outputs.is_empty() {
            self.to_server.notify_one();
        }
        let known = state.outputs.len();
        state.outputs.extend(outputs);
        for output in &mut state.outputs[known..] {
            if let Err(error) = check::output(output) {
                *output = output.to_fault(format!("The agent's {error}."));
            }
            state.is_waiting = matches!(output, Output::Waiting(..))
                || (state.is_waiting
                    && matches!(
                        output,
                        Output::Memo(_) | Output::ContextMemo(_) | Output::Relay(_)
                    ));
            let size = output.size();
            state.bytes += size;
            if size > 0 {
                state.written_bytes += size + FRAME_BYTES;
            }
        }
        state.has_room()
    }

    /// 0 until the agent writes something.
    pub(super) fn written_bytes(&self) -> usize {
        self.state.lock().written_bytes
    }

    /// Resolves when the server has taken all that is queued.
    pub(super) async fn taken(&self) {
        self.wait_for(|state| state.outputs.is_empty().then_some(()))
            .await;
    }

    /// Keeps `permit` until the outputs that come next are stored.
    pub(super) fn hold(&self, permit: Permit) {
        if permit.is_counted()
            && let mut state = self.state.lock()
            && !state.closed
        {
            state.permits.push(permit);
        }
    }

    pub fn release_slot(&self) {
        self.state.lock().slot = None;
    }

    pub(super) fn is_waiting(&self) -> bool {
        self.state.lock().is_waiting
    }

    /// For a turn that is about to wait behind other tasks. A hidden task then shows, as a queued one
    /// does, so that its send returns and it can be canceled.
    pub fn show_task(&self) {
        let was_shown = std::mem::replace(&mut self.state.lock().is_shown, true);
        if !was_shown {
            self.push(Output::Working(None));
        }
    }

    /// Asks for the lock, and returns whether it was granted.
    pub(super) async fn lock(&self) -> bool {
        self.state.lock().lock_answer = None;
        self.send([Output::Lock]).await;
        self.wait_for(|state| match state.lock_answer {
            None if state.is_over() => Some(false),
            answer => answer,
        })
        .await
    }

    pub(super) fn show_stderr(&self, tail: StderrTail) {
        self.state.lock().stderr = Some(tail);
    }

    pub(super) fn clear_inbox(&self) {
        self.state.lock().inbox = None;
    }

    /// `None` once the turn has been stopped.
    pub(super) async fn next_message(&self) -> Option<Message> {
        self.wait_for(|state| match state.inbox.take() {
            None if !state.is_over() => None,
            message => Some(message),
        })
        .await
    }

    pub async fn stopped(&self) -> Reason {
        self.wait_for(|state| state.stop).await
    }

    pub fn is_stopped(&self) -> bool {
        self.state.lock().stop.is_some()
    }

    /// Resolves when the grace period is over.
    pub async fn expired(&self) {
        let mut deadline = self.wait_for(|state| state.deadline).await;
        loop {
            tokio::select! {
                () = tokio::time::sleep_until(deadline) => return,
                sooner = self.wait_for(|state| state.deadline.filter(|new| *new < deadline)) => deadline = sooner,
            }
        }
    }

    pub fn has_expired(&self) -> bool {
        let deadline = self.state.lock().deadline;
        deadline.is_some_and(|deadline| deadline <= Instant::now())
    }
}

/// The server's side.
impl TurnChannel {
    pub fn holding(slot: OwnedSemaphorePermit) -> Self {
        let mut channel = Self::default();
        channel.state.get_mut().slot = Some(slot);
        channel
    }

    /// Changes the state, and wakes the agent.
    fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.state.lock());
        self.to_agent.notify_waiters();
        result
    }

    /// The end of what the agent's process has written to stderr so far. A worker's is about other
    /// callers' tasks too, so this is for operators only.
    pub fn stderr_tail(&self) -> String {
        let tail = self.state.lock().stderr.clone();
        tail.map(|tail| tail.text()).unwrap_or_default()
    }

    /// Gives the memo that the turn knew before.
    pub fn swap_context_memo(&self, memo: Bytes) -> Bytes {
        std::mem::replace(&mut self.state.lock().context_memo, memo)
    }

    /// The outputs, the sum of their sizes, and the permits of the large ones.
    pub fn take_outputs(&self) -> (Vec<Output>, usize, Vec<Permit>) {
        self.update(|state| {
            // An agent that has filled the queue is likely to fill it again.
            let expected = if state.has_room() {
                0
            } else {
                state.outputs.len()
            };
            let bytes = std::mem::take(&mut state.bytes);
            let outputs = std::mem::replace(&mut state.outputs, Vec::with_capacity(expected));
            (outputs, bytes, std::mem::take(&mut state.permits))
        })
    }

    /// Tells the agent to stop. The first reason counts.
    pub fn stop(&self, reason: Reason, deadline: Instant) {
        self.update(|state| state.stop = state.stop.or(Some(reason)));
        self.expire_at(deadline);
    }

    /// The earliest deadline counts.
    pub fn expire_at(&self, deadline: Instant) {
        self.update(|state| {
            state.deadline = Some(state.deadline.map_or(deadline, |old| old.min(deadline)))
        });
    }

    pub fn answer_lock(&self, granted: bool) {
        self.update(|state| state.lock_answer = Some(granted));
    }

    pub fn deliver(&self, message: Message) {
        self.update(|state| (state.inbox, state.is_waiting) = (Some(message), false));
    }

    pub fn close(&self) {
        self.update(|state| {
            *state = State {
                closed: true,
                slot: state.slot.take(),
                stop: state.stop,
                deadline: state.deadline,
                ..State::default()
            }
        });
    }
}
