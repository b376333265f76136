//! Wires the parts together, and takes them down in order.

mod cork;
mod listener;
pub mod tls;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpSocket};
use tokio::task::JoinSet;
use tokio::time::Instant;
use tonic_health::ServingStatus;

pub use self::listener::ConnectionLimits;
use self::listener::Listener;
use crate::api::{self, Api};
use crate::engine::{Engine, Policy, RegisteredAgent};
use crate::store::{self, Limits, Location, Signals};

const ACCEPT_BACKLOG: u32 = 4096;
/// The least time that connections get to send their last events.
const LAST_EVENTS: Duration = Duration::from_millis(500);

/// Everything that a server is made from, already checked.
pub struct Plan {
    pub listen: SocketAddr,
    pub tls: Option<Arc<rustls::ServerConfig>>,
    pub connections: ConnectionLimits,
    pub store: Location,
    pub limits: Limits,
    pub policy: Policy,
    pub api: api::Options,
    pub agents: Vec<RegisteredAgent>,
}

/// A server that is bound to its address and has opened its store.
pub struct Server {
    socket: TcpListener,
    address: SocketAddr,
    listener: Arc<Listener>,
    engine: Arc<Engine>,
    api: Arc<Api>,
    drain: Duration,
    jobs: JoinSet<()>,
}

impl Server {
    pub(crate) async fn bind(mut plan: Plan) -> Result<Self, String> {
        let (socket, address) = listen(plan.listen).map_err(|error| {
            format!(
                "cannot listen on {}: {error}; choose another address with --listen",
                plan.listen
            )
        })?;
        let publisher = &mut plan.api.publisher;
        // A signature must not vouch for whatever host a request names.
        if publisher.signer.is_some() && publisher.public_url.is_none() {
            publisher.public_url =
                format!("http{}://{address}", if publisher.tls { "s" } else { "" })
                    .parse()
                    .ok();
        }

        let signals = Arc::new(Signals::new(
            plan.agents.iter().map(|hosted| hosted.name.clone()),
        ));
        let store = store::open(&plan.store, plan.limits, signals.clone()).await?;
        let drain = plan.policy.drain;
        let engine = Engine::new(store, signals, plan.agents, plan.policy);
        let api = Api::new(engine.clone(), plan.api);
        let listener = Listener::new(
            api.clone(),
            plan.tls,
            plan.connections,
            engine.metrics.connections.clone(),
        );
        let jobs = engine
            .start()
            .await
            .map_err(|error| format!("cannot start: {error}"))?;
        Ok(Self {
            socket,
            address,
            listener,
            engine,
            api,
            drain,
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
            api,
            drain,
            mut jobs,
            ..
        } = self;
        let mut healthy = engine.signals.healthy.subscribe();
        let report_health = async {
            loop {
                let is_healthy = *healthy.borrow_and_update();
                set_health(&api, is_healthy).await;
                let _ = healthy.changed().await;
            }
        };
        set_health(&api, true).await;
        jobs.spawn(listener.clone().accept(socket));
        tokio::select! {
            () = report_health => {}
            () = shutdown => {}
        }

        tracing::info!("shutting down");
        let drained_at = Instant::now() + drain;
        engine.refuse_new_work();
        set_health(&api, false).await;
        engine.shut_down().await;
        jobs.shutdown().await;
        listener
            .close(drained_at.max(Instant::now() + LAST_EVENTS))
            .await;
    }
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
