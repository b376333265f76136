//! The one listener: accepts connections within their limits, and speaks HTTP/1 or HTTP/2 on each.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use hyper_util::rt::TokioTimer;
use hyper_util::server::conn::auto;
use parking_lot::RwLock;
use prometheus_client::metrics::gauge::Gauge;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{Instant, sleep, timeout_at};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::calls::Calls;
use super::connection::{Connection, Socket};
use super::tls;
use super::write_timeout::WriteTimeout;
use crate::api::{Api, Peer};
use crate::engine::Client;

const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
const WARNING_PAUSE: Duration = Duration::from_secs(5);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(60);
const KEEPALIVE_TIMEOUT: Duration = Duration::from_secs(20);
/// A connection that holds every stream can still read and cancel.
const SPARE_CALLS: usize = 1024;
/// A connection keeps this buffer while it is idle. It also bounds a request's headers.
const HTTP1_BUFFER_BYTES: usize = 32 << 10;
/// What an HTTP/2 stream may have waiting for the socket. More only takes memory while its reader is slow.
const STREAM_BUFFER_BYTES: usize = 64 << 10;
const TLS_HANDSHAKE_BYTE: u8 = 0x16;

/// Each field is the option of the same name.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ConnectionLimits {
    pub max_connections: usize,
    pub max_streams: usize,
    pub silence_timeout: Duration,
    pub write_timeout: Duration,
    pub idle_timeout: Duration,
}

/// Accepts connections, and serves HTTP/1 and HTTP/2 on each.
pub struct Listener {
    api: Arc<Api>,
    /// Replaced when the certificate is renewed.
    tls: Option<RwLock<TlsAcceptor>>,
    limits: ConnectionLimits,
    connections: TaskTracker,
    open: Gauge,
    /// Connections are cut.
    closed: CancellationToken,
}

impl Listener {
    pub fn new(
        api: Arc<Api>,
        tls: Option<Arc<rustls::ServerConfig>>,
        limits: ConnectionLimits,
        open: Gauge,
    ) -> Arc<Self> {
        let tls = tls.map(|config| RwLock::new(config.into()));
        Arc::new(Self {
            api,
            tls,
            limits,
            connections: TaskTracker::new(),
            open,
            closed: CancellationToken::new(),
        })
    }

    /// Connections that are open keep the certificate that they began with.
    pub fn renew(&self, config: Arc<rustls::ServerConfig>) {
        if let Some(acceptor) = &self.tls {
            *acceptor.write() = config.into();
        }
    }

    /// Returns at the end of a drain, with the port closed.
    pub async fn accept(self: Arc<Self>, socket: TcpListener) {
        let mut quiet_until = Instant::now();
        let mut warn = |message: &str| {
            if quiet_until <= Instant::now() {
                tracing::warn!("{message}");
                quiet_until = Instant::now() + WARNING_PAUSE;
            }
        };
        let ending = &self.api.drain.ending;
        while let Some(accepted) = ending.run_until_cancelled(socket.accept()).await {
            match accepted {
                Ok(_) if self.connections.len() >= self.limits.max_connections => {
                    warn("refusing connections, because --max-connections are open");
                }
                Ok((stream, address)) => self.spawn(stream, address),
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    warn(&format!(
                        "cannot accept connections: {error}; raise the limit on file descriptors (ulimit -n)"
                    ));
                    sleep(ACCEPT_PAUSE).await;
                }
            }
        }
        // Closing the port resets the connections that wait in its backlog, and they may hold requests.
        let Ok(socket) = socket.into_std() else {
            return;
        };
        let room = self
            .limits
            .max_connections
            .saturating_sub(self.connections.len());
        let waiting: Vec<_> = std::iter::from_fn(|| socket.accept().ok())
            .take(room)
            .collect();
        drop(socket);
        for (stream, address) in waiting {
            if let Ok(stream) = stream
                .set_nonblocking(true)
                .and_then(|()| TcpStream::from_std(stream))
            {
                self.spawn(stream, address);
            }
        }
    }

    fn spawn(self: &Arc<Self>, stream: TcpStream, address: SocketAddr) {
        let listener = self.clone();
        self.connections.spawn(async move {
            listener.open.inc();
            let served = listener
                .closed
                .run_until_cancelled(listener.greet(stream, address));
            if let Some(Err(error)) = served.await {
                tracing::debug!(peer = %address, %error, "a connection failed");
            }
            listener.open.dec();
        });
    }

    /// Returns when no connection is open, or at `deadline`.
    pub async fn idle(&self, deadline: Instant) {
        self.connections.close();
        let _ = timeout_at(deadline, self.connections.wait()).await;
    }

    /// Cuts the connections that are left.
    pub fn close(&self) {
        self.closed.cancel();
    }

    fn http(&self, calls: Calls) -> auto::Builder<Calls> {
        let (mut http, limits) = (auto::Builder::new(calls), &self.limits);
        http.http1()
            .timer(TokioTimer::new())
            .half_close(true)
            .max_buf_size(HTTP1_BUFFER_BYTES)
            .header_read_timeout(limits.silence_timeout.max(limits.idle_timeout));
        http.http2()
            .timer(TokioTimer::new())
            .max_send_buf_size(STREAM_BUFFER_BYTES)
            .keep_alive_interval(KEEPALIVE_INTERVAL)
            .keep_alive_timeout(KEEPALIVE_TIMEOUT)
            .max_concurrent_streams(
                u32::try_from(limits.max_streams + SPARE_CALLS).unwrap_or(u32::MAX),
            )
            // A client that drops many calls at once is no attacker.
            .max_pending_accept_reset_streams(SPARE_CALLS);
        http
    }

    async fn greet(&self, stream: TcpStream, address: SocketAddr) -> io::Result<()> {
        stream.set_nodelay(true)?;
        let opened = Instant::now();
        let speak_by = opened + self.limits.silence_timeout;
        let mut peer = Peer {
            client: Arc::new(Client::new(address)),
            local: stream.local_addr()?,
            certificate_name: None,
            health_only: false,
        };
        let stream = WriteTimeout::new(stream, self.limits.write_timeout);
        if self.tls.is_some() {
            let mut first = [0];
            timeout_at(speak_by, stream.socket.peek(&mut first)).await??;
            peer.health_only = first != [TLS_HANDSHAKE_BYTE];
        }
        let stream: Box<dyn Socket> = match &self.tls {
            Some(acceptor) if !peer.health_only => {
                let handshake = Box::pin(acceptor.read().accept(stream));
                let stream = timeout_at(speak_by, handshake).await??;
                peer.certificate_name =
                    stream.get_ref().1.peer_certificates().and_then(tls::caller);
                Box::new(stream)
            }
            _ => Box::new(stream),
        };
        let connection = Connection::new(self.api.clone(), peer, opened);
        Box::pin(connection.serve(|calls| self.http(calls), stream, speak_by)).await
    }
}
