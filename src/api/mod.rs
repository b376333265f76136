//! The three bindings and the card, on one port. A binding only translates: it turns a request into
//! an [`Operation`](crate::engine::Operation) for the [`Dispatcher`], and the answer into a response.

pub mod auth;
mod body;
mod browser;
pub mod card;
pub mod codec;
mod dispatch;
mod grpc;
mod headers;
mod json_call;
mod jsonrpc;
mod overview;
mod peer;
mod reply;
mod rest;
pub mod signer;

use std::sync::Arc;

use http::header::CONTENT_TYPE;
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, Request};
use hyper::body::Incoming;
use tonic_health::server::HealthReporter;

use self::auth::Auth;
use self::body::BodyReader;
use self::card::Publisher;
use self::dispatch::Dispatcher;
pub use self::peer::Peer;
use self::reply::{Reply, Response};
use crate::engine::Engine;
use crate::error::{ErrorKind, Result};

/// Routes each request to its binding.
pub struct Api {
    dispatcher: Arc<Dispatcher>,
    /// When the server started, as an HTTP date. Cards change only with a restart.
    started: String,
    bodies: BodyReader,
    grpc: grpc::Services,
    pub health: HealthReporter,
}

/// Each field is the option of the same name.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ApiSettings {
    pub strict_version: bool,
    pub max_request_bytes: usize,
    pub max_buffered_bytes: usize,
}

impl Api {
    pub fn new(
        engine: Arc<Engine>,
        auth: Auth,
        publisher: Publisher,
        settings: ApiSettings,
    ) -> Arc<Self> {
        let dispatcher = Arc::new(Dispatcher {
            engine,
            auth,
            publisher,
            strict_version: settings.strict_version,
        });
        let health = HealthReporter::new();
        Arc::new(Self {
            started: httpdate::fmt_http_date(std::time::SystemTime::now()),
            bodies: BodyReader::new(settings.max_request_bytes, settings.max_buffered_bytes),
            grpc: grpc::Services::new(dispatcher.clone(), &health, settings.max_request_bytes),
            dispatcher,
            health,
        })
    }

    pub async fn handle(&self, peer: &Peer, request: Request<Incoming>) -> Response {
        let activated = self.activated_extensions(request.headers());
        let content_type = headers::text(request.headers(), CONTENT_TYPE);
        let is_grpc = content_type.is_some_and(|value| value.starts_with("application/grpc"));
        // No browser speaks HTTP/2 in plain text, so this also keeps web pages away from gRPC.
        let mut response = if is_grpc && request.version() == http::Version::HTTP_2 {
            self.grpc(peer, request).await
        } else {
            Box::pin(self.http(peer, request)).await
        };
        if let Some(uris) = activated {
            response.headers_mut().insert(headers::EXTENSIONS, uris);
        }
        response
    }

    async fn http(&self, peer: &Peer, request: Request<Incoming>) -> Response {
        let (head, body) = request.into_parts();
        let response = self.route(peer, &head, body).await;
        response.unwrap_or_else(|error| Reply::to(&head.headers).error(error))
    }

    async fn route(&self, peer: &Peer, head: &Parts, body: Incoming) -> Result<Response> {
        require_tls(peer)?;
        self.keep_out_web_pages(peer, head)?;
        if let Some(path) = head.uri.path().strip_prefix(overview::PREFIX) {
            return self.overview(peer, head, body, path).await;
        }
        let (tenant, path) = self.split_tenant(head.uri.path());
        let is_read = head.method == Method::GET || head.method == Method::HEAD;
        match path {
            "/.well-known/agent-card.json" if is_read => self.public_card(peer, head, tenant),
            "/metrics" if is_read => self.metrics(peer, head).await,
            "" | "/" if head.method == Method::POST => {
                Ok(self.json_rpc(peer, head, body, tenant).await)
            }
            _ => self.rest(peer, head, body, tenant, path).await,
        }
    }

    /// Any first segment that is not a route's own names an agent.
    fn split_tenant<'a>(&self, path: &'a str) -> (&'a str, &'a str) {
        let inner = path.strip_prefix('/').unwrap_or(path);
        let (first, rest) = inner.split_at(inner.find('/').unwrap_or(inner.len()));
        let may_be_tenant = !first.is_empty() && !card::RESERVED_NAMES.contains(&first);
        if may_be_tenant && (!rest.is_empty() || self.dispatcher.engine.agents.find(first).is_ok())
        {
            (first, rest)
        } else {
            ("", path)
        }
    }

    async fn metrics(&self, peer: &Peer, head: &Parts) -> Result<Response> {
        self.dispatcher.authenticate(peer, head).await?;
        let text = self.dispatcher.engine.render_metrics().await;
        Ok(reply::whole(
            "application/openmetrics-text; version=1.0.0; charset=utf-8",
            text.into(),
        ))
    }

    /// Those of the requested extensions that an agent here declares (§4.6.3).
    fn activated_extensions(&self, headers: &HeaderMap) -> Option<HeaderValue> {
        let is_declared = |uri: &&str| {
            let agents = self.dispatcher.engine.agents.iter();
            agents
                .flat_map(|agent| agent.settings.card.declared_extensions())
                .any(|declared| declared.uri == *uri)
        };
        let uris: Vec<_> = headers::extensions(headers).filter(is_declared).collect();
        if uris.is_empty() {
            return None;
        }
        uris.join(",").try_into().ok()
    }
}

fn require_tls(peer: &Peer) -> Result<()> {
    if peer.health_only {
        return Err(ErrorKind::Forbidden
            .error("this port needs TLS for everything but health checks; connect with TLS"));
    }
    Ok(())
}
