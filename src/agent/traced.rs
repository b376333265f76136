//! The span of a turn. It is a child of the call that sent the message, and the parent of the agent's own spans.

use std::sync::Arc;

use super::{Agent, AnyAgent, Turn};
use crate::pb::TaskState;
use crate::spans::{Span, SpanKind};
use crate::task::{Ending, EndingKind};

/// Wraps an agent on a server that exports spans.
pub struct Traced {
    pub name: Arc<str>,
    pub agent: Box<dyn AnyAgent>,
}

impl Agent for Traced {
    async fn run(&self, mut turn: Turn) -> Ending {
        let span = Span::start(
            "turn",
            SpanKind::Consumer,
            turn.traceparent(),
            turn.tracestate(),
        );
        let Some(mut span) = span else {
            return self.agent.run(turn).await;
        };
        span.set("a2a.task.id", turn.input.id);
        span.set("a2a.agent", &self.name);
        span.set("a2a.context.id", &turn.message().context_id);
        span.set("gen_ai.operation.name", "invoke_agent");
        span.set("gen_ai.agent.name", &self.name);
        span.set("gen_ai.conversation.id", &turn.message().context_id);
        turn.input.details.traceparent = Some(span.traceparent());
        let ending = self.agent.run(turn).await;
        match ending.kind {
            EndingKind::Fault(reason) => {
                span.set("error.type", reason.name());
                span.fail(reason.name());
            }
            EndingKind::Chosen(TaskState::Failed) => {
                span.set("error.type", "agent");
                span.fail("the agent failed the task");
            }
            EndingKind::Chosen(_) | EndingKind::Reply => {}
        }
        ending
    }
}
