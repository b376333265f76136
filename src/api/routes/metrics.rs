//! `GET /metrics`.

use http::header::ACCEPT;
use http::request::Parts;

use crate::api::dispatch::Binding;
use crate::api::reply::{self, Response};
use crate::api::{Api, Peer, headers};
use crate::clock::{self, SECOND};
use crate::engine::{Engine, log_failure};
use crate::error::Result;
use crate::metrics::Format;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const PROMETHEUS: &str = "text/plain; version=0.0.4; charset=utf-8";

impl Api {
    pub async fn metrics(&self, peer: &Peer, head: &Parts) -> Result<Response> {
        self.dispatcher
            .authenticate(Binding::Rest, peer, head)
            .await?;
        let accepted = headers::text(&head.headers, ACCEPT).unwrap_or_default();
        let (format, media_type) = if accepted.contains("application/openmetrics-text") {
            (Format::OpenMetrics, OPEN_METRICS)
        } else {
            (Format::Prometheus, PROMETHEUS)
        };
        let engine = &self.dispatcher.engine;
        // The counts are left as they were if the store cannot give them.
        if let Err(error) = count_tasks(engine).await {
            log_failure("count the tasks", &error);
        }
        let is_up = *engine.signals.healthy.borrow();
        engine.metrics.store_up.set(is_up.into());
        Ok(reply::whole(
            media_type,
            engine.metrics.render(format).into(),
        ))
    }
}

async fn count_tasks(engine: &Engine) -> Result<()> {
    let (metrics, counts) = (&engine.metrics, engine.store.counts().await?);
    for (state, count) in counts.by_state {
        let labels = [("state", state.short_name())];
        metrics.tasks.get_or_create(&labels).set(count as i64);
    }
    metrics.queue_depth.set(counts.queued as i64);
    for name in engine.agents.names() {
        let oldest = counts.queued_since.get(&name);
        let waited = oldest.map_or(0, |since| (clock::now() - since).max(0));
        let gauge = metrics.oldest_waiting.get_or_create(&[("agent", name)]);
        gauge.set(waited as f64 / SECOND as f64);
    }
    Ok(())
}
