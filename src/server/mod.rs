//! Wires the parts together, and takes them down in order.

mod agents;
mod call_graph;
mod calls;
mod connection;
mod cork;
mod listener;
mod names;
mod pools;
mod reload;
mod remotes;
mod settings;
pub mod tls;
mod unserved;
mod write_timeout;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::Mutex;
use tokio::task::JoinSet;
use tokio::time::Instant;
use tonic_health::ServingStatus;

pub use self::agents::Host;
pub use self::listener::ConnectionLimits;
use self::listener::Listener;
pub use self::settings::{CardKey, Settings};
use self::unserved::Unserved;
use crate::agent::AnyAgent;
use crate::api::Api;
use crate::api::auth::{Auth, KeySetError, TokenFile};
use crate::api::card::signer::UnusableKey;
use crate::engine::Engine;
use crate::overview::{LiveStderr, Overview};
use crate::store::{self, Signals};
use crate::webhooks::{Pusher, Webhooks};

const ACCEPT_BACKLOG: u32 = 4096;
const LAST_WEBHOOKS: Duration = Duration::from_secs(1);
/// The least time that connections get to send their last events.
const LAST_EVENTS: Duration = Duration::from_millis(500);
/// On a shared store, the time that balancers get to notice a drain and to use up their idle connections.
const LINGER: Duration = Duration::from_millis(500);
/// For the requests that were on their way when the port closed.
const LAST_REQUESTS: Duration = Duration::from_millis(250);

/// Why a server with good settings could not start.
#[derive(Debug, thiserror::Error)]
pub enum BindError {
    #[error("cannot listen on {0}: {1}; choose another address with --listen")]
    Listen(SocketAddr, std::io::Error),
    #[error(transparent)]
    Store(#[from] store::OpenError),
    #[error(transparent)]
    Names(#[from] names::OtherNames),
    #[error(transparent)]
    Circle(#[from] call_graph::CircleInUse),
    #[error("cannot start: {0}")]
    Engine(#[from] crate::error::Error),
    #[error("cannot use the key set: {0}")]
    KeySet(#[from] KeySetError),
    #[error("cannot serve TLS: {0}")]
    Tls(#[from] tls::TlsError),
    #[error("cannot use the card's key: {0}")]
    CardKey(#[from] UnusableKey),
}

/// A server that is bound to its address and has opened its store.
pub struct Server {
    socket: TcpListener,
    address: SocketAddr,
    listener: Arc<Listener>,
    engine: Arc<Engine>,
    webhooks: Arc<Webhooks>,
    api: Arc<Api>,
    pub(crate) host: Arc<Mutex<Host>>,
    /// The queues, the timers and the watches on files. They end when this is dropped.
    jobs: JoinSet<()>,
}

impl Server {
    /// Builds everything that the settings describe. `rust_agents` has one for each agent of that kind, in order.
    pub(crate) async fn bind(
        settings: Settings,
        rust_agents: Vec<Box<dyn AnyAgent>>,
    ) -> Result<Self, BindError> {
        for warning in &settings.warnings {
            tracing::warn!("{warning}");
        }
        let (socket, address) =
            listen(settings.listen).map_err(|error| BindError::Listen(settings.listen, error))?;
        let tls = settings.tls.as_ref().map(tls::config).transpose()?;
        let serves_tls = tls.is_some();
        let mut publisher = settings.publisher()?;
        // A signature must not vouch for whatever host a request names.
        if publisher.signer.is_some() && publisher.public_url.is_none() {
            let scheme = if publisher.tls { "https" } else { "http" };
            publisher.public_url = format!("{scheme}://{address}").parse().ok();
        }
        let auth = Auth::new(settings.auth.clone())?;

        let _ = tokio::task::spawn_blocking(crate::agent::process::remove_stale_folders).await;
        let file = match &settings.store {
            store::Location::Sqlite(path) => Some(path),
            _ => None,
        };
        let note = file
            .filter(|path| !path.exists())
            .map(|_| "the store is new and empty");
        let signals = Arc::new(Signals::new());
        let store = store::open(&settings.store, settings.limits, signals.clone()).await?;
        let engine = Engine::new(store.shared(), signals, settings.policy);
        let webhooks = Webhooks::new(engine.clone(), Pusher::new(settings.push_allow));
        let live_stderr = LiveStderr::default();
        let homes = Arc::<crate::context_folders::homes::TemporaryHomes>::default();
        let overview = Arc::new(Overview::new(
            engine.clone(),
            store,
            settings.operators,
            live_stderr.clone(),
            homes.clone(),
        ));
        let api = Api::new(
            engine.clone(),
            webhooks.clone(),
            overview,
            auth,
            publisher,
            settings.api,
        );
        let mut host = Host::new(
            engine.clone(),
            api.clone(),
            live_stderr,
            homes,
            settings.connections,
            settings.store.digest(),
        );
        let mut jobs = engine.start(webhooks.clone()).await?;
        host.serve(settings.agents, rust_agents).await?;
        host.note_outcome(true);
        let unserved = Unserved::new(engine.clone(), host.call_graph.clone());
        jobs.spawn(unserved.await?.run());
        let listener = Listener::new(
            api.clone(),
            tls,
            settings.connections,
            engine.metrics.connections.clone(),
        );

        watch_files(
            &mut jobs,
            &api,
            settings.auth.tokens.clone(),
            &listener,
            settings.tls,
        );

        tracing::info!(
            version = env!("CARGO_PKG_VERSION"),
            %address,
            store = settings.store.kind(),
            path = file.map(|path| path.display().to_string()),
            note,
            agents = engine.agents.names().join(","),
            authentication = settings.auth.kinds(),
            tls = serves_tls,
            "started"
        );
        Ok(Self {
            socket,
            address,
            listener,
            engine,
            webhooks,
            api,
            host: Arc::new(host.into()),
            jobs,
        })
    }

    /// The address in use, which tells the port if port 0 was asked for.
    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// Serves until `shutdown` resolves, then drains.
    pub async fn run(self, shutdown: impl Future<Output = ()>) {
        let Self {
            socket,
            listener,
            engine,
            webhooks,
            api,
            host,
            mut jobs,
            ..
        } = self;
        let drain = engine.policy.drain;
        let mut healthy = engine.signals.healthy.subscribe();
        let is_healthy = *healthy.borrow_and_update();
        set_health(&api, is_healthy).await;
        let report_health = async {
            loop {
                let _ = healthy.changed().await;
                let is_healthy = *healthy.borrow_and_update();
                set_health(&api, is_healthy).await;
            }
        };
        let mut accepting = JoinSet::new();
        accepting.spawn(listener.clone().accept(socket));
        tokio::select! {
            () = report_health => {}
            () = shutdown => {}
        }

        tracing::info!("shutting down");
        let began = Instant::now();
        engine.draining().cancel();
        set_health(&api, false).await;
        api.drain.begun.cancel();
        let linger = if engine.has_replicas() {
            LINGER.min(drain)
        } else {
            Duration::ZERO
        };
        let end_work = async {
            let give_up = engine.end_turns().await.min(Instant::now() + LAST_WEBHOOKS);
            // A durable store keeps what is not delivered by then for the next server.
            let deliveries = tokio::time::timeout_at(give_up, webhooks.idle());
            let cancels = async { host.lock().await.remotes.cancel_last().await };
            let _ = tokio::join!(deliveries, cancels);
        };
        tokio::join!(end_work, listener.idle(began + linger));

        api.drain.ending.cancel();
        accepting.join_all().await;
        if engine.has_replicas() {
            listener.idle(Instant::now() + LAST_REQUESTS).await;
        }
        engine.close(began).await;
        jobs.shutdown().await;
        listener
            .idle((began + drain).max(Instant::now() + LAST_EVENTS))
            .await;
        listener.close();
        host.lock().await.close().await;
    }
}

/// Keeps the tokens, the key set and the certificates current.
fn watch_files(
    jobs: &mut JoinSet<()>,
    api: &Arc<Api>,
    tokens: Option<TokenFile>,
    listener: &Arc<Listener>,
    tls: Option<tls::TlsSettings>,
) {
    if let Some(TokenFile { path, text, .. }) = tokens {
        let api = api.clone();
        let apply = move |texts: &[String]| {
            api.auth().replace_tokens(&texts[0]);
            Ok::<_, std::convert::Infallible>(())
        };
        jobs.spawn(reload::watch("--tokens", vec![path], vec![text], apply));
    }
    if let Some(settings) = tls {
        let (listener, paths, texts) = (listener.clone(), settings.paths.clone(), settings.texts());
        let apply = move |texts: &[String]| {
            tls::config(&settings.with_texts(texts)).map(|config| listener.renew(config))
        };
        jobs.spawn(reload::watch("--tls-cert", paths, texts, apply));
    }
    let api = api.clone();
    jobs.spawn(async move { api.auth().fetch_keys().await });
}

fn listen(address: SocketAddr) -> std::io::Result<(TcpListener, SocketAddr)> {
    let socket = if address.is_ipv4() {
        TcpSocket::new_v4()
    } else {
        TcpSocket::new_v6()
    }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    let address = socket.local_addr()?;
    Ok((socket.listen(ACCEPT_BACKLOG)?, address))
}

async fn set_health(api: &Api, serving: bool) {
    let status = if serving {
        ServingStatus::Serving
    } else {
        ServingStatus::NotServing
    };
    for service in ["", crate::pb::SERVICE] {
        api.health.set_service_status(service, status).await;
    }
}
