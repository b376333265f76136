//! A task's states over time, and the order of its artifacts and messages, as its log tells them.

use prost::Message as _;

use crate::pb::TaskState;
use crate::task::log::{EventKind, events};
use crate::task::{Micros, Relative, SECOND, TaskId, announced_attempt};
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
            let (seconds, nanos) = wire::timestamp(time);
            steps.push(Step {
                state,
                attempt,
                at: seconds * SECOND + Micros::from(nanos / 1000),
            });
        }
    }
    steps.drain(..steps.len().saturating_sub(MAX_STEPS));
    steps
}

/// Where an artifact stands among its task's messages.
#[derive(Clone)]
pub struct ArtifactPlace {
    pub artifact_id: String,
    /// How long the history was when the artifact was begun, or last replaced.
    pub messages_before: usize,
}

/// The places of the artifacts that a later message follows. All others come after the whole history.
pub fn artifact_places(log: &[bytes::Bytes]) -> Vec<ArtifactPlace> {
    let (mut places, mut messages) = (Vec::<(&[u8], usize)>::new(), 0);
    for event in log.iter().flat_map(|segment| events(segment)) {
        let body = || wire::field(event.body, tag::UPDATE_BODY).unwrap_or_default();
        match event.kind {
            EventKind::Message => messages += 1,
            EventKind::Waiting | EventKind::WaitingInTurn => {
                messages += usize::from(wire::field(body(), tag::STATUS_MESSAGE).is_some());
            }
            kind if kind.is_artifact() => {
                let id = wire::field(body(), tag::ARTIFACT_ID).unwrap_or_default();
                match places.iter_mut().rfind(|(known, _)| *known == id) {
                    Some(_) if wire::field(event.body, tag::UPDATE_APPEND).is_some() => {}
                    Some((_, place)) => *place = messages,
                    None => places.push((id, messages)),
                }
            }
            _ => {}
        }
    }
    let early = places.into_iter().filter(|(_, place)| *place < messages);
    let place = |(id, messages_before)| ArtifactPlace {
        artifact_id: String::from_utf8_lossy(id).into_owned(),
        messages_before,
    };
    early.map(place).collect()
}

/// What a finished task's log tells and its `Task` does not. It is small enough to keep for every task.
pub struct FinishedTimeline(
    /// `None` for the usual life: the task had no parent, started at once, had one turn and left no stderr.
    Option<Box<Details>>,
);

struct Details {
    steps: Vec<Step>,
    /// For operators.
    stderr: String,
    /// As the head had it.
    parent: Option<Relative>,
    artifact_places: Vec<ArtifactPlace>,
}

impl FinishedTimeline {
    pub fn of(log: &[bytes::Bytes], stderr: String) -> Self {
        // A parent is noted before the first status.
        let all_events = log.iter().flat_map(|segment| events(segment));
        let parent = all_events
            .take_while(|event| !event.kind.is_status())
            .find(|event| event.kind == EventKind::Parent)
            .and_then(|event| Relative::decode(event.body).ok())
            .filter(|parent| !parent.outlives);
        let mut steps = timeline(log);
        if let [made, started, _] = steps[..]
            && started.state == TaskState::Working
            && started.at - made.at < 1000
            && stderr.is_empty()
            && parent.is_none()
        {
            return Self(None);
        }
        steps.shrink_to_fit();
        let has_asked = steps.iter().any(|step| step.state.is_interrupted());
        Self(Some(Box::new(Details {
            steps,
            stderr,
            parent,
            artifact_places: if has_asked {
                artifact_places(log)
            } else {
                Vec::new()
            },
        })))
    }

    pub fn heap_bytes(&self) -> u64 {
        let Some(details) = &self.0 else { return 0 };
        let parent = details.parent.as_ref().map_or(0, Relative::encoded_len);
        let places = details.artifact_places.iter();
        let places: usize = places
            .map(|place| size_of_val(place) + place.artifact_id.len())
            .sum();
        let steps = size_of_val(&details.steps[..]);
        (size_of::<Details>() + steps + details.stderr.len() + parent + places) as u64
    }

    pub fn stderr(&self) -> Option<String> {
        Some(self.0.as_ref()?.stderr.clone()).filter(|text| !text.is_empty())
    }

    pub fn parent(&self) -> Option<&Relative> {
        self.0.as_ref()?.parent.as_ref()
    }

    pub fn artifact_places(&self) -> &[ArtifactPlace] {
        self.0
            .as_ref()
            .map_or(&[], |details| &details.artifact_places)
    }

    pub fn steps(&self, id: TaskId, ending: TaskState, ended_at: Micros) -> Vec<Step> {
        if let Some(details) = &self.0 {
            return details.steps.clone();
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
