//! The three bindings and the card, on one port. A binding only translates: it turns a request into
//! an [`Operation`](crate::engine::Operation) for the [`Dispatcher`], and the answer into a response.

pub mod auth;
mod body;
mod browser;
pub mod card;
pub mod codec;
mod dispatch;
mod endpoint;
mod extensions;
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
use http::{Method, Request};
use hyper::body::Incoming;
use tonic_health::server::HealthReporter;

use self::auth::Auth;
use self::body::BodyReader;
use self::card::Publisher;
use self::dispatch::Dispatcher;
use self::endpoint::Endpoint;
use self::extensions::ActiveExtensions;
pub use self::peer::Peer;
use self::reply::{Reply, Response};
use crate::engine::{Chunks, Engine};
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

    pub async fn handle(&self, peer: &Peer, mut request: Request<Incoming>) -> Response {
        let active = ActiveExtensions::attach(&mut request);
        let content_type = headers::text(request.headers(), CONTENT_TYPE);
        let is_grpc = content_type.is_some_and(|value| value.starts_with("application/grpc"));
        // No browser speaks HTTP/2 in plain text, so this also keeps web pages away from gRPC.
        let mut response = if is_grpc && request.version() == http::Version::HTTP_2 {
            self.grpc(peer, request).await
        } else {
            Box::pin(self.http(peer, request)).await
        };
        if let Some(active) = active {
            active.echo(response.headers_mut());
        }
        response
    }

    async fn http(&self, peer: &Peer, request: Request<Incoming>) -> Response {
        let (mut head, body) = request.into_parts();
        let uri = head.uri.clone();
        let is_agent = |name: &str| self.dispatcher.engine.agents.find(name).is_ok();
        let (endpoint, path) = Endpoint::split(uri.path(), is_agent);
        if endpoint.chunks != Chunks::default() {
            head.extensions.insert(endpoint.chunks);
        }
        let response = self.route(peer, &head, body, endpoint, &path).await;
        response.unwrap_or_else(|error| Reply::to(&head.headers).error(error))
    }

    async fn route(
        &self,
        peer: &Peer,
        head: &Parts,
        body: Incoming,
        endpoint: Endpoint<'_>,
        path: &str,
    ) -> Result<Response> {
        require_tls(peer)?;
        self.keep_out_web_pages(peer, head)?;
        if let Some(path) = head.uri.path().strip_prefix(overview::PREFIX) {
            return self.overview(peer, head, body, path).await;
        }
        let tenant = endpoint.tenant;
        let is_read = head.method == Method::GET || head.method == Method::HEAD;
        match path {
            "/.well-known/agent-card.json" | "/.well-known/agent.json" if is_read => {
                self.public_card(peer, head, endpoint)
            }
            "/.well-known/agent-card-adk.json" if is_read => {
                let chunks = Chunks::Repeated;
                self.public_card(peer, head, Endpoint { tenant, chunks })
            }
            "/metrics" if is_read => self.metrics(peer, head).await,
            "/" if head.method == Method::POST => Ok(self.json_rpc(peer, head, body, tenant).await),
            _ => self.rest(peer, head, body, tenant, path).await,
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
}

fn require_tls(peer: &Peer) -> Result<()> {
    if peer.health_only {
        return Err(ErrorKind::Forbidden
            .error("this port needs TLS for everything but health checks; connect with TLS"));
    }
    Ok(())
}
