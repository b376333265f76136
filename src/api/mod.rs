//! The three bindings and the card, on one port. They translate; the rules are the engine's.

pub mod auth;
mod body;
mod browser;
pub mod card;
pub mod codec;
mod grpc;
mod json_call;
mod jsonrpc;
mod reply;
mod rest;

use std::net::SocketAddr;
use std::sync::Arc;

use http::header::{AsHeaderName, CONTENT_TYPE, HOST};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, Request};
use hyper::body::Incoming;
use tonic::Code;

use self::auth::Auth;
use self::body::BodyReader;
use self::card::Publisher;
use self::reply::{Reply, Response};
use crate::engine::{Call, Engine};
use crate::error::{ErrorKind, Result};

const METHODS: [&str; 11] = [
    "SendMessage",
    "SendStreamingMessage",
    "GetTask",
    "ListTasks",
    "CancelTask",
    "SubscribeToTask",
    "CreateTaskPushNotificationConfig",
    "GetTaskPushNotificationConfig",
    "ListTaskPushNotificationConfigs",
    "DeleteTaskPushNotificationConfig",
    "GetExtendedAgentCard",
];
const EXTENSIONS_HEADER: &str = "a2a-extensions";

pub struct Api {
    engine: Arc<Engine>,
    auth: Auth,
    publisher: Publisher,
    /// As an HTTP date. Cards change only with a restart.
    started: String,
    bodies: BodyReader,
    grpc: grpc::Services,
    pub health: tonic_health::server::HealthReporter,
}

pub struct Options {
    pub auth: Auth,
    pub publisher: Publisher,
    pub max_request_bytes: usize,
    pub max_buffered_bytes: usize,
}

/// What is known about a connection.
pub struct Peer {
    pub local: SocketAddr,
    /// The name in a verified client certificate.
    pub certificate_name: Option<Arc<str>>,
    /// Plain text on a TLS port, which may only ask for health: probes cannot speak TLS.
    pub health_only: bool,
}

impl Api {
    pub fn new(engine: Arc<Engine>, options: Options) -> Arc<Self> {
        let Options {
            auth,
            publisher,
            max_request_bytes,
            max_buffered_bytes,
        } = options;
        let health = tonic_health::server::HealthReporter::new();
        let grpc = grpc::Services::new(&engine, &publisher, &health, max_request_bytes);
        let bodies = BodyReader::new(max_request_bytes, max_buffered_bytes);
        let started = httpdate::fmt_http_date(std::time::SystemTime::now());
        Arc::new(Self {
            engine,
            auth,
            publisher,
            started,
            bodies,
            grpc,
            health,
        })
    }

    pub async fn handle(&self, peer: &Peer, request: Request<Incoming>) -> Response {
        let activated = self.activated_extensions(request.headers());
        let is_grpc = header(request.headers(), CONTENT_TYPE)
            .is_some_and(|value| value.starts_with("application/grpc"));
        // No browser speaks HTTP/2 in plain text, so this also keeps web pages away from gRPC.
        let mut response = if is_grpc && request.version() == http::Version::HTTP_2 {
            self.grpc(peer, request).await
        } else {
            Box::pin(self.http(peer, request)).await
        };
        response
            .headers_mut()
            .extend(activated.map(|uris| (http::HeaderName::from_static(EXTENSIONS_HEADER), uris)));
        response
    }

    async fn http(&self, peer: &Peer, request: Request<Incoming>) -> Response {
        let (head, body) = request.into_parts();
        let reply = Reply::to(&head.headers);
        if let Err(error) = require_tls(peer).and_then(|()| self.keep_out_web_pages(peer, &head)) {
            return reply.error(error);
        }
        let (tenant, path) = self.split_tenant(head.uri.path());
        let is_read = head.method == Method::GET || head.method == Method::HEAD;
        let response = match path {
            "/.well-known/agent-card.json" if is_read => self.public_card(peer, &head, tenant),
            "/metrics" if is_read => self.metrics(peer, &head).await,
            "" | "/" if head.method == Method::POST => {
                Ok(self.json_rpc(peer, &head, body, tenant).await)
            }
            _ => self.rest(peer, &head, body, tenant, path).await,
        };
        response.unwrap_or_else(|error| reply.error(error))
    }

    /// Any first segment that is not a route's own names an agent.
    fn split_tenant<'a>(&self, path: &'a str) -> (&'a str, &'a str) {
        let inner = path.strip_prefix('/').unwrap_or(path);
        let (first, rest) = inner.split_at(inner.find('/').unwrap_or(inner.len()));
        let is_tenant = !first.is_empty() && !card::RESERVED_NAMES.contains(&first);
        if is_tenant && (!rest.is_empty() || self.engine.hosted(first).is_ok()) {
            (first, rest)
        } else {
            ("", path)
        }
    }

    async fn metrics(&self, peer: &Peer, head: &Parts) -> Result<Response> {
        self.auth.caller(peer, &head.headers).await?;
        let text = self.engine.render_metrics().await;
        Ok(reply::whole(
            "application/openmetrics-text; version=1.0.0; charset=utf-8",
            text.into(),
        ))
    }

    /// Authenticates, and reads the service parameters.
    async fn call(&self, peer: &Peer, head: &Parts) -> Result<Call> {
        let caller = self.auth.caller(peer, &head.headers).await?;
        let in_query = || {
            let mut pairs = form_urlencoded::parse(head.uri.query()?.as_bytes());
            pairs
                .find(|(name, _)| name.eq_ignore_ascii_case("a2a-version"))
                .map(|(_, value)| value.into_owned())
        };
        let version = head
            .headers
            .get("a2a-version")
            .map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned());
        Ok(Call {
            caller,
            version: version
                .or_else(in_query)
                .filter(|version| !version.is_empty()),
            extensions: extensions(&head.headers).map(str::to_owned).collect(),
            traceparent: header(&head.headers, "traceparent")
                .filter(|value| is_traceparent(value))
                .map(str::to_owned),
        })
    }

    /// Those of the requested extensions that an agent here declares (§4.6.3).
    fn activated_extensions(&self, headers: &HeaderMap) -> Option<HeaderValue> {
        let cards = self
            .engine
            .agents()
            .iter()
            .flat_map(|hosted| &hosted.card.capabilities);
        let declared = cards.flat_map(|capabilities| &capabilities.extensions);
        let uris: Vec<_> = extensions(headers)
            .filter(|uri| declared.clone().any(|one| one.uri == *uri))
            .collect();
        Some(uris)
            .filter(|uris| !uris.is_empty())
            .and_then(|uris| uris.join(",").try_into().ok())
    }

    fn count(&self, binding: &'static str, method: &str, code: Code) {
        let method = METHODS
            .into_iter()
            .find(|known| *known == method)
            .unwrap_or("unknown");
        let labels = [
            ("binding", binding),
            ("method", method),
            ("code", reply::code_name(code)),
        ];
        self.engine.metrics.rpcs.get_or_create(&labels).inc();
    }
}

fn require_tls(peer: &Peer) -> Result<()> {
    match peer.health_only {
        true => Err(ErrorKind::Forbidden
            .error("this port needs TLS for everything but health checks; connect with TLS")),
        false => Ok(()),
    }
}

fn header(headers: &HeaderMap, name: impl AsHeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

/// The `host:port` that the client asked for.
fn authority(head: &Parts) -> Option<http::uri::Authority> {
    head.uri
        .authority()
        .cloned()
        .or_else(|| header(&head.headers, HOST)?.parse().ok())
}

fn extensions(headers: &HeaderMap) -> impl Iterator<Item = &str> {
    let values = headers
        .get_all(EXTENSIONS_HEADER)
        .into_iter()
        .filter_map(|value| value.to_str().ok());
    values.flat_map(|value| value.split(',')).map(str::trim)
}

/// A malformed one is ignored, as W3C Trace Context asks.
fn is_traceparent(value: &str) -> bool {
    value.split('-').map(str::len).eq([2, 32, 16, 2])
        && !value.starts_with("ff")
        && value
            .split('-')
            .skip(1)
            .take(2)
            .all(|id| id.bytes().any(|byte| byte != b'0'))
        && value
            .bytes()
            .all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f' | b'-'))
}
