//! What probes and scrapers ask over HTTP: the health routes and the metrics.

use http::header::{ACCEPT, CACHE_CONTROL};
use http::request::Parts;
use http::{HeaderValue, Method, StatusCode};
use tokio_util::sync::CancellationToken;

use super::dispatch::Dispatcher;
use super::reply::{self, Response};
use super::{Peer, headers};
use crate::error::Result;
use crate::metrics::Format;

/// How far a shutdown has come.
#[derive(Default)]
pub struct Drain {
    /// The server is not ready, and asks its clients to go elsewhere.
    pub begun: CancellationToken,
    /// The port is closed, and only the calls under way are still answered.
    pub ending: CancellationToken,
}

/// The answer, if `head` asks for a health route. They need no credential, no TLS and no known host name.
pub fn probe(head: &Parts, is_ready: impl FnOnce() -> bool) -> Option<Response> {
    // An agent may have one of these names, and other verbs still reach it.
    if head.method != Method::GET && head.method != Method::HEAD {
        return None;
    }
    let is_healthy = match head.uri.path().trim_end_matches('/') {
        "/healthz" => true,
        "/readyz" | "/ping" => is_ready(),
        _ => return None,
    };
    let (status, text) = if is_healthy {
        (StatusCode::OK, r#"{"status":"Healthy"}"#)
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, r#"{"status":"Unhealthy"}"#)
    };
    let mut response = reply::whole("application/json", text.into());
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    Some(response)
}

pub async fn metrics(dispatcher: &Dispatcher, peer: &Peer, head: &Parts) -> Result<Response> {
    dispatcher.authenticate(peer, head).await?;
    let accepted = headers::text(&head.headers, ACCEPT).unwrap_or_default();
    let (format, media_type) = if accepted.contains("application/openmetrics-text") {
        (
            Format::OpenMetrics,
            "application/openmetrics-text; version=1.0.0; charset=utf-8",
        )
    } else {
        (
            Format::Prometheus,
            "text/plain; version=0.0.4; charset=utf-8",
        )
    };
    let text = dispatcher.engine.render_metrics(format).await;
    Ok(reply::whole(media_type, text.into()))
}
