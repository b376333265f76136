//! Spans for a call, its turn and its webhooks. Until a tracer is installed, there are none.

use std::collections::{BTreeMap, HashMap};
use std::sync::OnceLock;

use opentelemetry::propagation::TextMapPropagator;
pub use opentelemetry::trace::SpanKind;
use opentelemetry::trace::{Span as _, Status, Tracer as _};
use opentelemetry::{Context, KeyValue};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::SdkTracer;

static TRACER: OnceLock<SdkTracer> = OnceLock::new();

pub fn install(tracer: SdkTracer) {
    let _ = TRACER.set(tracer);
}

pub fn are_on() -> bool {
    TRACER.get().is_some()
}

/// A span that ends when it is dropped. It is boxed, to keep the futures that may hold one small.
pub struct Span(Box<Open>);

struct Open {
    span: opentelemetry_sdk::trace::Span,
    /// The SDK keeps every value that a key is given, so it gets only the last ones, at the end.
    attributes: BTreeMap<&'static str, String>,
}

impl Drop for Open {
    fn drop(&mut self) {
        for (key, value) in std::mem::take(&mut self.attributes) {
            self.span.set_attribute(KeyValue::new(key, value));
        }
    }
}

impl Span {
    /// A child of the span that the two W3C headers name, or else the root of a new trace.
    pub fn start(
        name: &'static str,
        kind: SpanKind,
        traceparent: Option<&str>,
        tracestate: Option<&str>,
    ) -> Option<Self> {
        let tracer = TRACER.get()?;
        let mut headers = HashMap::new();
        for (name, value) in [("traceparent", traceparent), ("tracestate", tracestate)] {
            headers.extend(value.map(|value| (name.to_owned(), value.to_owned())));
        }
        let parent = TraceContextPropagator::new().extract_with_context(&Context::new(), &headers);
        let builder = tracer.span_builder(name).with_kind(kind);
        Some(Self(Box::new(Open {
            span: builder.start_with_context(tracer, &parent),
            attributes: BTreeMap::new(),
        })))
    }

    /// The header that makes another span a child of this one.
    pub fn traceparent(&self) -> String {
        let context = self.0.span.span_context();
        let (trace, span) = (context.trace_id(), context.span_id());
        format!("00-{trace}-{span}-{:02x}", context.trace_flags())
    }

    pub fn set(&mut self, key: &'static str, value: impl ToString) {
        self.0.attributes.insert(key, value.to_string());
    }

    pub fn fail(&mut self, cause: impl ToString) {
        self.0.span.set_status(Status::error(cause.to_string()));
    }
}
