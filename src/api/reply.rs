//! HTTP responses: JSON, errors and server-sent events.

use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use http::header::{ACCEPT, CACHE_CONTROL, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderMap, HeaderValue, StatusCode};
use http_body::Frame;
use http_body_util::{Full, StreamBody};
use serde_json::{Value, json};
use tonic::Code;
use tonic::body::Body;

use super::headers;
use crate::engine::Events;
use crate::error::{Error, Result};
use crate::json;

const JSON: &str = "application/json";
const A2A_JSON: &str = "application/a2a+json";
const KEEP_ALIVE: Duration = Duration::from_secs(15);
const EVENTS_PER_WRITE: usize = 64;

pub type Response = http::Response<Body>;

pub fn json_type(media_type: &str) -> Option<&'static str> {
    let essence = media_type.split(';').next()?.trim();
    [JSON, A2A_JSON]
        .into_iter()
        .find(|known| known.eq_ignore_ascii_case(essence))
}

/// Answers in the JSON type that the client used.
#[derive(Clone, Copy)]
pub struct Reply(&'static str);

impl Reply {
    pub fn to(request: &HeaderMap) -> Self {
        let accepted = || {
            headers::text(request, ACCEPT)?
                .split(',')
                .find_map(json_type)
        };
        Self(
            headers::text(request, CONTENT_TYPE)
                .and_then(json_type)
                .or_else(accepted)
                .unwrap_or(JSON),
        )
    }

    pub fn json(self, json: &Value) -> Response {
        whole(self.0, json::to_vec(json).into())
    }

    pub fn error(self, error: Error) -> Response {
        self.failure(error.kind.codes().http, &error, &status(&error))
    }

    pub fn failure(self, status: StatusCode, error: &Error, json: &Value) -> Response {
        let mut response = self.json(json);
        *response.status_mut() = status;
        if let Some(delay) = error.retry_delay() {
            response
                .headers_mut()
                .insert(RETRY_AFTER, delay.as_secs().into());
        }
        if let Some(challenge) = error.kind.challenge() {
            response
                .headers_mut()
                .insert(WWW_AUTHENTICATE, HeaderValue::from_static(challenge));
        }
        response
    }
}

pub fn whole(content_type: &'static str, bytes: Bytes) -> Response {
    let mut response = Response::new(Body::new(Full::new(bytes)));
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

/// The REST form of an error (§11.6).
pub fn status(error: &Error) -> Value {
    let codes = error.kind.codes();
    let (code, status) = (codes.http.as_u16(), code_name(codes.grpc));
    json!({"error": {"code": code, "status": status, "message": error.message, "details": details(error)}})
}

/// The same details that gRPC carries, with `ErrorInfo` first: some clients read only that one.
pub fn details(error: &Error) -> Value {
    let status = json::from_encoded(
        "google.rpc.Status",
        tonic::Status::from(error.clone()).details(),
    );
    let mut details = status
        .map(|mut status| status["details"].take())
        .unwrap_or_default();
    if let Some(details) = details.as_array_mut() {
        details.sort_by_key(|detail| detail.get("reason").is_none());
    }
    details
}

pub fn code_name(code: Code) -> &'static str {
    match code {
        Code::Ok => "OK",
        Code::InvalidArgument => "INVALID_ARGUMENT",
        Code::DeadlineExceeded => "DEADLINE_EXCEEDED",
        Code::NotFound => "NOT_FOUND",
        Code::PermissionDenied => "PERMISSION_DENIED",
        Code::ResourceExhausted => "RESOURCE_EXHAUSTED",
        Code::FailedPrecondition => "FAILED_PRECONDITION",
        Code::OutOfRange => "OUT_OF_RANGE",
        Code::Internal => "INTERNAL",
        Code::Unavailable => "UNAVAILABLE",
        Code::Unauthenticated => "UNAUTHENTICATED",
        _ => "UNKNOWN",
    }
}

/// `frame` gives the JSON for each event, or for the error that ends the stream.
pub fn event_stream(
    events: Events,
    frame: impl Fn(Result<Value>) -> Value + Send + 'static,
) -> Response {
    let batches = events.ready_chunks(EVENTS_PER_WRITE).map(move |batch| {
        let mut text = Vec::new();
        for event in batch {
            let event = event.and_then(|event| json::from_encoded("StreamResponse", &event));
            text.extend_from_slice(if event.is_ok() {
                b"data: "
            } else {
                b"event: error\ndata: "
            });
            json::print(&frame(event), &mut text);
            text.extend_from_slice(b"\n\n");
        }
        Bytes::from(text)
    });
    let ticks = tokio::time::interval_at(tokio::time::Instant::now() + KEEP_ALIVE, KEEP_ALIVE);
    let frames = tokio_stream::StreamExt::timeout_repeating(batches, ticks).map(|batch| {
        Ok::<_, Infallible>(Frame::data(
            batch.unwrap_or(Bytes::from_static(b": keep-alive\n\n")),
        ))
    });

    let mut response = Response::new(Body::new(StreamBody::new(frames)));
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/event-stream"));
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-cache"));
    // Or nginx would hold the events back.
    headers.insert("x-accel-buffering", HeaderValue::from_static("no"));
    response
}
