//! One connection: how it takes part in a drain, and what it means when its client stops sending.

use std::convert::Infallible;
use std::future::{pending, poll_fn};
use std::io;
use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::task::{Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, stream};
use http::header::{CONNECTION, CONTENT_TYPE};
use http::{HeaderValue, Request, Response, Version};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use hyper_util::server::conn::auto;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};
use tokio_util::sync::CancellationToken;
use tonic::body::Body;

use super::calls::Calls;
use super::cork::Corked;
use crate::api::{Api, Peer};

/// For a request that crosses our GOAWAY, and for a new connection's calls in a drain.
const LAST_CHANCE: Duration = Duration::from_secs(1);
/// A client that half-closes does so right after its request. One that closes later has left.
const HALF_CLOSE_WITHIN: Duration = Duration::from_secs(5);
const PROBE_PAUSE: Duration = Duration::from_millis(250);

/// With TLS or without. One type for both, so that hyper is compiled once.
pub trait Socket: AsyncRead + AsyncWrite + Unpin + Send {}
impl<S: AsyncRead + AsyncWrite + Unpin + Send> Socket for S {}

/// What the requests of one connection share.
pub struct Connection {
    api: Arc<Api>,
    peer: Peer,
    opened: Instant,
    /// Set by the first request.
    version: OnceLock<Version>,
    /// An HTTP/1 client has closed its sending side, and may or may not still be reading.
    half_closed: CancellationToken,
}

impl Connection {
    pub fn new(api: Arc<Api>, peer: Peer, opened: Instant) -> Arc<Self> {
        Arc::new(Self {
            api,
            peer,
            opened,
            version: OnceLock::new(),
            half_closed: CancellationToken::new(),
        })
    }

    /// The connection is closed if it has made no request by `speak_by`.
    pub async fn serve(
        self: Arc<Self>,
        http: impl FnOnce(Calls) -> auto::Builder<Calls>,
        stream: Box<dyn Socket>,
        speak_by: Instant,
    ) -> io::Result<()> {
        let service = service_fn(|request: Request<Incoming>| {
            self.version.get_or_init(|| request.version());
            // Boxed, so that an open stream does not keep the memory of the call that opened it.
            self.clone().answer(request).boxed()
        });
        let silent = async {
            sleep_until(speak_by).await;
            if self.has_spoken() {
                pending::<()>().await;
            }
        };
        let (stream, calls) = (Corked::new(stream), Calls::default());
        let http = http(calls.clone());
        let mut connection = pin!(http.serve_connection(TokioIo::new(stream.clone()), service));
        let serving = async {
            tokio::select! {
                biased;
                result = stream.drive(connection.as_mut(), &calls) => return result,
                () = silent => {}
                () = self.drained() => {}
            }
            connection.as_mut().graceful_shutdown();
            match timeout(LAST_CHANCE, stream.drive(connection.as_mut(), &calls)).await {
                Ok(result) => result,
                Err(_) if self.has_spoken() => stream.drive(connection, &calls).await,
                Err(silence) => Err(silence.into()),
            }
        };
        tokio::select! {
            biased;
            result = serving => result,
            result = self.client_left(&stream) => result,
        }
    }

    fn has_spoken(&self) -> bool {
        self.version.get().is_some()
    }

    fn is_http1(&self) -> bool {
        self.version.get().is_some_and(|v| *v < Version::HTTP_2)
    }

    async fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> Result<Response<Body>, Infallible> {
        let is_http1 = self.is_http1();
        if is_http1 {
            self.peer.client.wants_disconnect.store(false, Relaxed);
        }
        let mut response = self.api.handle(&self.peer, request).await;
        if !is_http1 {
            return Ok(response);
        }
        let headers = response.headers_mut();
        if self.api.drain.begun.is_cancelled() {
            headers.insert(CONNECTION, HeaderValue::from_static("close"));
        }
        if headers
            .get(CONTENT_TYPE)
            .is_some_and(|value| value == "text/event-stream")
        {
            response = response.map(|events| with_probes(events, self.half_closed.clone()));
        }
        Ok(response)
    }

    /// Resolves when a drain wants this connection to take no more calls.
    async fn drained(&self) {
        let drain = &self.api.drain;
        let is_latecomer = drain.begun.is_cancelled();
        drain.begun.cancelled().await;
        // A client that has just connected must get its call in. Requests are read by the task
        // that polls this, so no waker is needed.
        let spoken = poll_fn(|_| {
            if self.has_spoken() {
                Poll::Ready(())
            } else {
                Poll::Pending
            }
        });
        let settled_at = self.opened + LAST_CHANCE;
        let _ = timeout_at(settled_at, spoken).await;
        if self.is_http1() {
            // Closing an idle connection could cut a request that is on its way. Its next response closes it.
            drain.ending.cancelled().await;
        } else if is_latecomer {
            // Its client knows no better server, and would otherwise connect anew for every call.
            let _ = timeout_at(settled_at, drain.ending.cancelled()).await;
        }
    }

    /// Resolves when an HTTP/1 client has gone. HTTP/2 finds that out by itself.
    async fn client_left(&self, stream: &Corked<Box<dyn Socket>>) -> io::Result<()> {
        let end_of_input = poll_fn(|context| {
            if self.is_http1() {
                stream.poll_end_of_input(context)
            } else {
                Poll::Pending
            }
        });
        let quiet_time = end_of_input.await?.elapsed();
        if quiet_time <= HALF_CLOSE_WITHIN {
            self.half_closed.cancel();
            while !self.peer.client.wants_disconnect.load(Relaxed) {
                sleep(PROBE_PAUSE).await;
            }
        }
        Ok(())
    }
}

/// Puts a few comments between the events after a half-close. Only a write shows that no one reads.
fn with_probes(events: Body, half_closed: CancellationToken) -> Body {
    const PROBES: usize = 4;
    let probes = stream::repeat(half_closed)
        .take(PROBES)
        .then(|half_closed| async move {
            half_closed.cancelled().await;
            sleep(PROBE_PAUSE).await;
        });
    let mut probes = probes.fuse().boxed();
    let mut events = events.into_data_stream();
    let mut is_between_events = true;
    Body::new(StreamBody::new(stream::poll_fn(move |context| {
        if let Poll::Ready(next) = events.poll_next_unpin(context) {
            is_between_events = matches!(&next, Some(Ok(text)) if text.ends_with(b"\n\n"));
            return Poll::Ready(next.map(|text| text.map(Frame::data)));
        }
        if is_between_events && ready!(probes.poll_next_unpin(context)).is_some() {
            return Poll::Ready(Some(Ok(Frame::data(Bytes::from_static(b":\n\n")))));
        }
        Poll::Pending
    })))
}
