//! HTTP responses: JSON, errors and server-sent events.

use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt};
use http::header::{ACCEPT, CACHE_CONTROL, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderMap, HeaderValue, StatusCode};
use http_body::Frame;
use http_body_util::{Full, StreamBody};
use prost::Message as _;
use serde_json::{Value, json};
use tonic::Code;
use tonic::body::Body;

use super::compose::Printed;
use super::headers;
use super::outgoing::{self, Outgoing, Payload};
use crate::engine::Events;
use crate::error::{Error, Result};
use crate::json::{self, Document, LineReader};
use crate::task::Update;

const JSON: &str = "application/json";
const A2A_JSON: &str = "application/a2a+json";
const EVENTS: &str = "text/event-stream";
const KEEP_ALIVE: Duration = Duration::from_secs(15);

pub type Response = http::Response<Body>;

pub fn json_type(media_type: &str) -> Option<&'static str> {
    let end = memchr::memchr(b';', media_type.as_bytes());
    let essence = media_type[..end.unwrap_or(media_type.len())].trim_ascii();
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
            let values = request
                .get_all(ACCEPT)
                .iter()
                .filter_map(|value| value.to_str().ok());
            values
                .flat_map(|value| value.split(','))
                .find_map(json_type)
        };
        Self(
            headers::text(request, CONTENT_TYPE)
                .and_then(json_type)
                .or_else(accepted)
                .unwrap_or(JSON),
        )
    }

    pub fn json(self, text: Printed) -> Response {
        printed(self.0, text)
    }

    pub fn error(self, error: Error) -> Response {
        self.failure(error.kind.codes().http, &error, &status(&error))
    }

    pub fn failure(self, status: StatusCode, error: &Error, json: &Value) -> Response {
        let mut response = whole(self.0, json::to_vec(json).into());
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

pub fn printed(content_type: &'static str, text: Printed) -> Response {
    match text.into_whole() {
        Ok(bytes) => whole(content_type, bytes),
        Err(pieces) => streamed(content_type, pieces),
    }
}

/// This counts in no budget. It is for an error, and for what only the operator's settings can make large.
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
    let status = tonic::Status::from(error.clone());
    let status = tonic_types::Status::decode(status.details()).unwrap_or_default();
    let print = |detail: &prost_types::Any| {
        let name = detail.type_url.rsplit('/').next()?;
        let mut json = json::from_encoded(name, &detail.value).ok()?;
        json["@type"] = detail.type_url.as_str().into();
        Some(json)
    };
    let mut details: Vec<Value> = status.details.iter().filter_map(print).collect();
    details.sort_by_key(|detail| detail.get("reason").is_none());
    details.into()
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

impl Outgoing {
    pub fn json(self, reply: Reply, document: Document) -> Result<Response> {
        if !document.is_large() {
            return Ok(whole(reply.0, document.into_whole()?));
        }
        Ok(streamed(reply.0, self.send(document)))
    }

    /// `put_event` appends the JSON of an event, and `failure` gives that of the error that ends the stream.
    pub fn event_stream(
        self,
        events: Events,
        mut put_event: impl FnMut(&mut Document, Update) -> Result<()> + Send + 'static,
        failure: impl Fn(&Error) -> Value + Send + 'static,
    ) -> Response {
        let batches = outgoing::batches(events, move |document: &mut Document, event| {
            let start = document.size();
            document.raw("data: ");
            if let Err(error) = event.and_then(|event| put_event(document, event)) {
                document.truncate(start);
                document.raw("event: error\ndata: ");
                document.value(&failure(&error));
            }
            document.raw("\n\n");
        });
        // A keep-alive stands between batches, and so never inside an event.
        let ticks = tokio::time::interval_at(tokio::time::Instant::now() + KEEP_ALIVE, KEEP_ALIVE);
        let batches = tokio_stream::StreamExt::timeout_repeating(batches, ticks);
        let text = batches.flat_map(move |batch| {
            self.send(batch.unwrap_or_else(|_| {
                let mut comment = Document::default();
                comment.raw(": keep-alive\n\n");
                comment
            }))
        });
        let text = text
            .map_ok(|text| json::escape_line_breaks(text.into(), LineReader::AnyCharset).into());

        unbuffered(streamed(EVENTS, text))
    }
}

/// `text` is whole server-sent events.
#[cfg(feature = "mcp")]
pub fn events_response(text: Printed) -> Response {
    unbuffered(printed(EVENTS, text))
}

fn unbuffered(mut response: Response) -> Response {
    let headers = response.headers_mut();
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-cache"));
    // Or nginx would hold the events back.
    headers.insert("x-accel-buffering", HeaderValue::from_static("no"));
    response
}

/// An error in `body` breaks the response off, so that the client cannot take it for whole.
pub fn streamed(
    content_type: &'static str,
    body: impl Stream<Item = Result<Bytes>> + Send + 'static,
) -> Response {
    let mut response = Response::new(Body::new(StreamBody::new(body.map_ok(Frame::data))));
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
