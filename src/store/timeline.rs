//! A task's states over time, as its log tells them.

use crate::pb::TaskState;
use crate::task::log::events;
use crate::task::{Micros, SECOND, TaskId, announced_attempt};
use crate::wire::{self, tag};

/// A timeline keeps this many of its newest steps.
const MAX_STEPS: usize = 100;
/// A task's entry into a state, or into another attempt.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Step {
    pub state: TaskState,
    pub at: Micros,
    /// From 1, and more only under `--retries`. Each turn counts anew.
    pub attempt: u32,
}

/// When the task was made, which its id tells to the millisecond.
pub fn created_at(id: TaskId) -> Micros {
    let (seconds, nanos) = id.get_timestamp().map_or((0, 0), |time| time.to_unix());
    seconds as Micros * SECOND + Micros::from(nanos / 1000)
}

/// Each change of state in a log. Progress notes change none.
pub fn timeline(log: &[bytes::Bytes]) -> Vec<Step> {
    let mut steps: Vec<Step> = Vec::new();
    let all_events = log.iter().flat_map(|segment| events(segment));
    for event in all_events.filter(|event| event.kind.is_status()) {
        let status = wire::field(event.body, tag::UPDATE_BODY).unwrap_or_default();
        let announced = announced_attempt(status);
        let state = wire::number(status, tag::STATUS_STATE) as i32;
        let (state, last) = (TaskState::try_from(state).unwrap_or_default(), steps.last());
        let so_far = last.filter(|last| !last.state.is_interrupted());
        let attempt = announced.or(so_far.map(|last| last.attempt));
        let attempt = attempt.unwrap_or(1);
        if last.is_none_or(|last| (last.state, last.attempt) != (state, attempt)) {
            let time = wire::field(status, tag::STATUS_TIMESTAMP).unwrap_or_default();
            let [seconds, nanos] = [tag::TIMESTAMP_SECONDS, tag::TIMESTAMP_NANOS]
                .map(|tag| wire::number(time, tag) as Micros);
            steps.push(Step {
                state,
                attempt,
                at: seconds * SECOND + nanos / 1000,
            });
        }
    }
    steps.drain(..steps.len().saturating_sub(MAX_STEPS));
    steps
}

/// A finished task's timeline, and the stderr that it keeps for operators. It is small enough to keep for every task.
pub struct FinishedTimeline(
    /// `None` for the usual life: the task started at once, had one turn and left no stderr.
    Option<Box<(Vec<Step>, String)>>,
);

impl FinishedTimeline {
    pub fn of(log: &[bytes::Bytes], stderr: String) -> Self {
        let mut steps = timeline(log);
        if let [made, started, _] = steps[..]
            && started.state == TaskState::Working
            && started.at - made.at < 1000
            && stderr.is_empty()
        {
            return Self(None);
        }
        steps.shrink_to_fit();
        Self(Some(Box::new((steps, stderr))))
    }

    pub fn heap_bytes(&self) -> u64 {
        let bytes = |(steps, stderr): &(Vec<Step>, String)| size_of_val(&steps[..]) + stderr.len();
        self.0.as_deref().map_or(0, bytes) as u64
    }

    pub fn stderr(&self) -> Option<String> {
        Some(self.0.as_ref()?.1.clone()).filter(|text| !text.is_empty())
    }

    pub fn steps(&self, id: TaskId, ending: TaskState, ended_at: Micros) -> Vec<Step> {
        if let Some((steps, _)) = self.0.as_deref() {
            return steps.clone();
        }
        let began_at = created_at(id).min(ended_at);
        let step = |state, at| Step {
            state,
            at,
            attempt: 1,
        };
        vec![
            step(TaskState::Submitted, began_at),
            step(TaskState::Working, began_at),
            step(ending, ended_at),
        ]
    }
}
