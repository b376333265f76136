//! Exports spans by OTLP, if the standard `OTEL_*` variables ask for it. The SDK reads most of them itself.

use std::time::Duration;

use opentelemetry::trace::TracerProvider as _;
use opentelemetry_otlp::{ExporterBuildError, SpanExporter};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::SdkTracerProvider;

use crate::spans;

/// How long an exit waits for the collector to take the last spans.
const LAST_SPANS: Duration = Duration::from_millis(500);

/// Sends the spans that are still waiting when it is finished.
pub struct Exporter(SdkTracerProvider);

impl Exporter {
    /// `None` if no variable asks for spans. It needs a tokio runtime.
    pub fn start() -> Result<Option<Self>, ExporterBuildError> {
        if !is_asked_for() {
            return Ok(None);
        }
        // The exporter makes its own HTTP client, which takes the process's provider.
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let names_service = variable("OTEL_SERVICE_NAME").is_some()
            || variable("OTEL_RESOURCE_ATTRIBUTES")
                .is_some_and(|all| all.contains("service.name="));
        let mut resource = Resource::builder();
        if !names_service {
            resource = resource.with_service_name("a2ad");
        }
        let provider = SdkTracerProvider::builder()
            .with_batch_exporter(SpanExporter::builder().build()?)
            .with_resource(resource.build())
            .build();
        spans::install(provider.tracer("a2ad"));
        Ok(Some(Self(provider)))
    }

    pub async fn finish(self) {
        let flush = move || self.0.shutdown_with_timeout(LAST_SPANS);
        if let Ok(Err(cause)) = tokio::task::spawn_blocking(flush).await {
            tracing::warn!(%cause, "could not export the last spans");
        }
    }
}

fn is_asked_for() -> bool {
    if variable("OTEL_SDK_DISABLED").is_some_and(|value| value == "true") {
        return false;
    }
    match variable("OTEL_TRACES_EXPORTER") {
        Some(names) => names.split(',').any(|name| name.trim() == "otlp"),
        None => [
            "OTEL_EXPORTER_OTLP_ENDPOINT",
            "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT",
        ]
        .into_iter()
        .any(|name| variable(name).is_some()),
    }
}

/// In lower case. An empty variable counts as unset.
fn variable(name: &str) -> Option<String> {
    let value = std::env::var(name).ok()?.trim().to_ascii_lowercase();
    (!value.is_empty()).then_some(value)
}
