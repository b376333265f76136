//! The three bindings and the card, on one port. A binding only translates: it turns a request into
//! an [`Operation`](crate::engine::Operation) for the [`Dispatcher`], and the answer into a response.
//!
//! Every route takes its body from `body.rs`, and sends through `outgoing.rs`. What the engine answers counts in the
//! budget already. A response that a route makes itself is counted by `compose.rs`.

mod adapt;
pub mod auth;
mod authenticated;
mod body;
mod browser;
pub mod card;
mod compose;
mod cors;
mod dispatch;
mod endpoint;
mod extensions;
pub mod grpc;
mod headers;
mod json;
mod linked_files;
#[cfg(feature = "mcp")]
mod mcp;
mod outgoing;
mod own_user;
mod peer;
mod questions;
mod reply;
mod routes;
mod send;

use std::sync::Arc;
use std::time::SystemTime;

use futures_util::FutureExt;
use http::header::CONTENT_TYPE;
use http::request::Parts;
use http::{HeaderValue, Method, Request};
use hyper::body::Incoming;
use parking_lot::Mutex;
use tonic_health::server::HealthReporter;

use self::adapt::whole::Chunks;
use self::auth::{Auth, AuthSettings, KeySetError};
use self::body::{BodyReader, Unread};
use self::card::Publisher;
use self::compose::Composer;
use self::cors::Cors;
use self::dispatch::Dispatcher;
use self::endpoint::Endpoint;
use self::extensions::ActiveExtensions;
use self::outgoing::Outgoing;
pub use self::peer::Peer;
use self::reply::{Reply, Response};
use self::routes::grpc::OpenServices;
use self::routes::health::{self, Drain};
use self::routes::{download, files, overview};
use crate::budget::Budget;
use crate::delegation::TurnTokens;
use crate::engine::Engine;
use crate::error::{ErrorKind, Result};
use crate::overview::Overview;
use crate::webhooks::Webhooks;

/// Routes each request to its binding.
pub struct Api {
    dispatcher: Arc<Dispatcher>,
    settings: ApiSettings,
    cards_changed_at: Mutex<SystemTime>,
    bodies: BodyReader,
    outgoing: Outgoing,
    open_services: OpenServices,
    cors: Option<Cors>,
    pub health: HealthReporter,
    pub drain: Drain,
}

/// Each field is the option of the same name.
#[derive(Clone, Debug, PartialEq)]
pub struct ApiSettings {
    pub cors_origins: Vec<HeaderValue>,
    pub console: bool,
    pub mcp: bool,
    pub strict_version: bool,
    pub inline_bytes: Option<usize>,
    pub max_request_bytes: usize,
    pub max_buffered_bytes: usize,
    pub write_timeout: std::time::Duration,
    /// No option: the server is on loopback, with no authentication and no proxy, so it serves only this machine.
    pub has_one_user: bool,
}

impl ApiSettings {
    fn outgoing(&self) -> Outgoing {
        Outgoing {
            write_timeout: self.write_timeout,
        }
    }

    fn request_budget(&self) -> Arc<Budget> {
        body::request_budget(self.max_request_bytes, self.max_buffered_bytes)
    }
}

impl Api {
    pub fn new(
        engine: Arc<Engine>,
        webhooks: Arc<Webhooks>,
        overview: Arc<Overview>,
        auth: Auth,
        publisher: Publisher,
        settings: ApiSettings,
    ) -> Arc<Self> {
        let dispatcher = Dispatcher {
            composer: Composer::new(
                engine.recipient_for(&Arc::default()).budget,
                settings.outgoing(),
            ),
            engine,
            webhooks,
            overview,
            rates: Arc::default(),
            turn_tokens: None,
            auth: Arc::new(auth),
            publisher,
            strict_version: settings.strict_version,
            inline_bytes: settings.inline_bytes,
            requests: settings.request_budget(),
            has_one_user: settings.has_one_user,
        };
        Self::with_dispatcher(dispatcher.into(), settings)
    }

    fn with_dispatcher(dispatcher: Arc<Dispatcher>, settings: ApiSettings) -> Arc<Self> {
        let health = HealthReporter::new();
        Arc::new(Self {
            cards_changed_at: SystemTime::UNIX_EPOCH.into(),
            bodies: BodyReader::new(settings.max_request_bytes, dispatcher.requests.clone()),
            outgoing: settings.outgoing(),
            open_services: OpenServices::new(&health),
            cors: Cors::new(&settings.cors_origins),
            settings,
            drain: Drain::default(),
            dispatcher,
            health,
        })
    }

    /// The same API for the calls of turns, which come on loopback and with `tokens` alone.
    pub fn for_turns(&self, tokens: Arc<TurnTokens>) -> Result<Arc<Self>, KeySetError> {
        let publisher = Publisher {
            public_url: None,
            tls: false,
            names_tenants: true.into(),
            signer: None,
            own_auth: Some(AuthSettings {
                tokens: Some(Default::default()),
                ..Default::default()
            }),
        };
        let public = &self.dispatcher;
        let dispatcher = Dispatcher {
            engine: public.engine.clone(),
            webhooks: public.webhooks.clone(),
            overview: public.overview.clone(),
            rates: public.rates.clone(),
            turn_tokens: Some(tokens),
            auth: Auth::new(Default::default())?.into(),
            publisher,
            strict_version: public.strict_version,
            inline_bytes: public.inline_bytes,
            requests: self.settings.request_budget(),
            composer: public.composer.clone(),
            has_one_user: false,
        };
        let api = Self::with_dispatcher(dispatcher.into(), self.settings.clone());
        *api.cards_changed_at.lock() = SystemTime::now();
        Ok(api)
    }

    pub fn auth(&self) -> &Auth {
        &self.dispatcher.auth
    }

    fn is_ready(&self) -> bool {
        !self.drain.begun.is_cancelled() && *self.dispatcher.engine.signals.healthy.borrow()
    }

    pub async fn handle(&self, peer: &Peer, mut request: Request<Incoming>) -> Response {
        let active = ActiveExtensions::attach(&mut request);
        let content_type = headers::text(request.headers(), CONTENT_TYPE).unwrap_or_default();
        let is_grpc_web = content_type.starts_with("application/grpc-web");
        let is_grpc = content_type.starts_with("application/grpc") && !is_grpc_web;
        // No browser speaks HTTP/2 in plain text, so this also keeps web pages away from gRPC.
        let mut response = if is_grpc && request.version() == http::Version::HTTP_2 {
            self.grpc(peer, request).await
        } else if let Some(cors) = &self.cors {
            let handle = |request| {
                if is_grpc_web {
                    self.grpc_web(peer, request)
                } else {
                    self.http(peer, request).boxed()
                }
            };
            cors.serve(request, handle).await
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
        let response = self.route(peer, &head, body.into(), endpoint, &path).await;
        response.unwrap_or_else(|error| Reply::to(&head.headers).error(error))
    }

    async fn route(
        &self,
        peer: &Peer,
        head: &Parts,
        body: Unread,
        endpoint: Endpoint<'_>,
        path: &str,
    ) -> Result<Response> {
        if let Some(response) = health::probe(head, || self.is_ready(), &self.dispatcher.engine) {
            return Ok(response);
        }
        require_tls(peer)?;
        // A turn gets A2A and MCP, and of the server's own routes only `agent_of_child` and `files`.
        let is_public = self.dispatcher.turn_tokens.is_none();
        if is_public
            && self.settings.console
            && let Some(response) = crate::console::respond(head)
        {
            return Ok(response);
        }
        // The console's files hold no data, and it must load to tell of this refusal.
        self.keep_out_web_pages(peer, head)?;
        #[cfg(feature = "mcp")]
        if !is_public || self.settings.mcp {
            if path == "/mcp" || path == "/@mcp" {
                return Ok(Box::pin(self.mcp(peer, head, body, endpoint.tenant)).await);
            }
            if is_public && let Some(response) = self.protected_resource(peer, head) {
                return response;
            }
        }
        if head.method == Method::GET
            && let Some(names) = files::route(head.uri.path())
        {
            return Box::pin(self.files(peer, head, names)).await;
        }
        if is_public && let Some(path) = head.uri.path().strip_prefix(overview::PREFIX) {
            return Box::pin(self.overview(peer, head, body, path)).await;
        }
        let tenant = endpoint.tenant;
        let is_read = head.method == Method::GET || head.method == Method::HEAD;
        if is_read && let Some(id) = head.uri.path().strip_prefix(overview::TASK_PREFIX) {
            return self.agent_of_child(peer, head, id).await;
        }
        match path {
            "/.well-known/agent-card.json" | "/.well-known/agent.json" if is_read => {
                self.public_card(peer, head, endpoint)
            }
            "/.well-known/agent-card-adk.json" if is_read => {
                let chunks = Chunks::Repeated;
                self.public_card(peer, head, Endpoint { tenant, chunks })
            }
            // Several clients take an agent's URL for that of its card.
            "/" if is_read
                && (endpoint != Endpoint::default()
                    || !headers::accepts(&head.headers, "text/html")) =>
            {
                self.public_card(peer, head, endpoint)
            }
            "/metrics" if is_read && is_public => self.metrics(peer, head).await,
            "/" if head.method == Method::POST => Ok(self.json_rpc(peer, head, body, tenant).await),
            _ if is_read && let Some(ids) = download::route(path) => {
                Box::pin(self.download(peer, head, tenant, ids)).await
            }
            _ => self.rest(peer, head, body, tenant, path).await,
        }
    }
}

fn require_tls(peer: &Peer) -> Result<()> {
    if peer.health_only {
        return Err(ErrorKind::Forbidden
            .error("this port needs TLS for everything but health checks; connect with TLS"));
    }
    Ok(())
}
