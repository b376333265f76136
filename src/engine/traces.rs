//! The spans of a turn and of a webhook's delivery. Both are children of the call that sent the message.

use super::turn_input;
use crate::agent::TurnInput;
use crate::pb::TaskState;
use crate::spans::{self, Span, SpanKind};
use crate::store::Log;
use crate::task::{Ending, EndingKind, RequestDetails, TaskKey};

/// Puts the span in `input`, so that the agent's own spans become its children.
pub fn turn(key: &TaskKey, input: &mut TurnInput) -> Option<Span> {
    let mut span = start("turn", SpanKind::Consumer, key, &input.details)?;
    span.set("a2a.context.id", &input.message.context_id);
    input.details.traceparent = Some(span.traceparent());
    Some(span)
}

pub fn note_ending(span: &mut Span, ending: &Ending) {
    match ending.kind {
        EndingKind::Fault(reason) => span.fail(reason.name()),
        EndingKind::Chosen(TaskState::Failed) => span.fail("the agent failed the task"),
        EndingKind::Chosen(_) | EndingKind::Reply => {}
    }
}

/// What came with the client's message at `input_at`. Nothing is read unless spans are on.
pub async fn parent_of_webhooks(log: &dyn Log, input_at: u64) -> RequestDetails {
    if spans::are_on()
        && let Ok(segment) = log.read(input_at).await
        && let Ok((_, details)) = turn_input::read_message(&segment)
    {
        return details;
    }
    RequestDetails::default()
}

pub fn webhook(key: &TaskKey, parent: &RequestDetails) -> Option<Span> {
    start("webhook", SpanKind::Client, key, parent)
}

fn start(
    name: &'static str,
    kind: SpanKind,
    key: &TaskKey,
    parent: &RequestDetails,
) -> Option<Span> {
    let mut span = Span::start(
        name,
        kind,
        parent.traceparent.as_deref(),
        parent.tracestate.as_deref(),
    )?;
    span.set("a2a.task.id", key.id);
    span.set("a2a.agent", &key.owner.agent);
    Some(span)
}
