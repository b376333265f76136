//! The gRPC binding, on encoded messages.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use futures_util::{StreamExt, stream};
use http::header::{CONTENT_TYPE, TE};
use http::{HeaderMap, StatusCode};
use http_body_util::{BodyExt, Full, StreamBody};
use tokio::time::timeout;
use tonic::body::Body;
use tonic::client::Grpc;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::metadata::MetadataMap;
use tonic::transport::Channel;
use tonic::{Request, Status, Streaming};
use tower::ServiceExt;

use super::bounds::Bounds;
use super::error::{CallError, Result, root_cause};
use super::method::Method;
use crate::budget::Permit;
use crate::pb;

const PROBE_TIMEOUT: Duration = Duration::from_secs(10);
/// A frame that holds a message with no fields.
const EMPTY_MESSAGE: &[u8] = &[0; 5];

/// On the wire, a call with one response is a stream of one.
pub async fn call(
    channel: &Channel,
    method: Method,
    request: Bytes,
    headers: HeaderMap,
    max_bytes: usize,
    budget: Arc<Permit>,
) -> Result<Streaming<Bytes>> {
    let codec = Encoded::default();
    let undecoded = codec.undecoded.clone();
    let count = move |response: http::Response<Body>| {
        let bounds = Bounds::new(max_bytes, budget.sibling());
        response.map(|body| counted(body, bounds, undecoded))
    };
    let service = channel.clone().map_response(count);
    let mut grpc = Grpc::new(service).max_decoding_message_size(max_bytes);
    let ready = grpc.ready().await;
    ready.map_err(|error| CallError::Unreachable(root_cause(&error)))?;
    let mut request = Request::new(request);
    *request.metadata_mut() = MetadataMap::from_headers(headers);
    let path = format!("/{}/{method:?}", pb::SERVICE).parse();
    let path = path.expect("the names of methods are plain text");
    let response = grpc.server_streaming(request, path, codec).await?;
    Ok(response.into_inner())
}

/// The same body, of which no more is read until the budget has room for what is still `undecoded`.
fn counted(body: Body, bounds: Bounds, undecoded: Arc<AtomicUsize>) -> Body {
    let state = (body, bounds, undecoded);
    let frames = stream::unfold(state, |(mut body, mut bounds, undecoded)| async move {
        bounds.hold(undecoded.load(Ordering::Relaxed)).await;
        let frame = body.frame().await?;
        let data = frame.as_ref().ok().and_then(|frame| frame.data_ref());
        undecoded.fetch_add(data.map_or(0, Bytes::len), Ordering::Relaxed);
        Some((frame, (body, bounds, undecoded)))
    });
    Body::new(StreamBody::new(StreamExt::fuse(frames)))
}

/// Whether gRPC gets through. Any answer in it will do, even a refusal.
pub async fn is_spoken(channel: &Channel, headers: &HeaderMap) -> bool {
    let probe = async {
        // Health leaves no trace in a server's metrics, but a proxy may pass on only A2A's own service.
        let get_task = format!("/{}/GetTask", pb::SERVICE);
        for path in ["/grpc.health.v1.Health/Check", &get_task] {
            let request = http::Request::post(path).header(CONTENT_TYPE, "application/grpc");
            let request = request.header(TE, "trailers");
            let Ok(response) = send(channel, request, headers.clone(), EMPTY_MESSAGE.into()).await
            else {
                return false;
            };
            let media_type = response.headers().get(CONTENT_TYPE);
            if media_type.is_some_and(|name| name.as_bytes().starts_with(b"application/grpc")) {
                return true;
            }
        }
        false
    };
    timeout(PROBE_TIMEOUT, probe).await.unwrap_or(false)
}

/// A plain request over the same connection.
pub async fn http(
    channel: &Channel,
    verb: http::Method,
    path: &str,
    headers: HeaderMap,
    body: Bytes,
) -> Result<(StatusCode, Bytes)> {
    let request = http::Request::builder().method(verb).uri(path);
    let request = request.header(CONTENT_TYPE, "application/json");
    // A server that speaks only gRPC resets the stream.
    let response = send(channel, request, headers, body).await;
    let response = response.map_err(|error| CallError::Nonsense(error.to_string()))?;
    let (head, body) = response.into_parts();
    Ok((head.status, body.collect().await?.to_bytes()))
}

async fn send(
    channel: &Channel,
    request: http::request::Builder,
    headers: HeaderMap,
    body: Bytes,
) -> Result<http::Response<Body>> {
    let request = request.body(Body::new(Full::new(body)));
    let mut request = request.map_err(|error| CallError::Settings(error.to_string()))?;
    request.headers_mut().extend(headers);
    let response = channel.clone().oneshot(request).await;
    response.map_err(|error| CallError::Broken(root_cause(&error)))
}

/// Leaves messages as they are, so that a response's values can be counted before it is decoded.
#[derive(Clone, Default)]
struct Encoded {
    /// How many bytes have come since the last whole message.
    undecoded: Arc<AtomicUsize>,
}

impl Codec for Encoded {
    type Encode = Bytes;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        self.clone()
    }

    fn decoder(&mut self) -> Self {
        self.clone()
    }
}

impl Encoder for Encoded {
    type Item = Bytes;
    type Error = Status;

    fn encode(&mut self, item: Bytes, out: &mut EncodeBuf<'_>) -> std::result::Result<(), Status> {
        out.put(item);
        Ok(())
    }
}

impl Decoder for Encoded {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, source: &mut DecodeBuf<'_>) -> std::result::Result<Option<Bytes>, Status> {
        self.undecoded.store(0, Ordering::Relaxed);
        Ok(Some(source.copy_to_bytes(source.remaining())))
    }
}
