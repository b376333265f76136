//! The one listener: accepts connections within their limits, and speaks HTTP/1 or HTTP/2 on each.

use std::convert::Infallible;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use prometheus_client::metrics::gauge::Gauge;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::cork::Corked;
use super::tls;
use crate::api::{Api, Peer};

const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
const WARNING_PAUSE: Duration = Duration::from_secs(5);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(60);
const KEEPALIVE_TIMEOUT: Duration = Duration::from_secs(20);
/// For a request that crosses our GOAWAY.
const LAST_CHANCE: Duration = Duration::from_secs(1);
/// A connection that holds every stream can still read and cancel.
const SPARE_CALLS: usize = 1024;
const TLS_HANDSHAKE_BYTE: u8 = 0x16;

/// Each field is the option of the same name.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ConnectionLimits {
    pub max_connections: usize,
    pub max_streams: usize,
    pub silence_timeout: Duration,
}

/// Accepts connections, and serves HTTP/1 and HTTP/2 on each.
pub struct Listener {
    api: Arc<Api>,
    tls: Option<TlsAcceptor>,
    http: auto::Builder<TokioExecutor>,
    limits: ConnectionLimits,
    connections: TaskTracker,
    open: Gauge,
    /// Connections finish their calls, and take no more.
    closing: CancellationToken,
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
        let mut http = auto::Builder::new(TokioExecutor::new());
        http.http1()
            .timer(TokioTimer::new())
            .header_read_timeout(limits.silence_timeout.max(KEEPALIVE_INTERVAL));
        http.http2()
            .timer(TokioTimer::new())
            .keep_alive_interval(KEEPALIVE_INTERVAL)
            .keep_alive_timeout(KEEPALIVE_TIMEOUT)
            .max_concurrent_streams(
                u32::try_from(limits.max_streams + SPARE_CALLS).unwrap_or(u32::MAX),
            )
            // A client that drops many calls at once is no attacker.
            .max_pending_accept_reset_streams(SPARE_CALLS);
        let (closing, closed) = Default::default();
        let tls = tls.map(TlsAcceptor::from);
        Arc::new(Self {
            api,
            tls,
            http,
            limits,
            connections: TaskTracker::new(),
            open,
            closing,
            closed,
        })
    }

    pub async fn accept(self: Arc<Self>, socket: TcpListener) {
        let mut quiet_until = Instant::now();
        let mut warn = |message: &str| {
            if quiet_until <= Instant::now() {
                tracing::warn!("{message}");
                quiet_until = Instant::now() + WARNING_PAUSE;
            }
        };
        loop {
            match socket.accept().await {
                Ok(_) if self.connections.len() >= self.limits.max_connections => {
                    warn("refusing connections, because --max-connections are open");
                }
                Ok((stream, _)) => {
                    let listener = self.clone();
                    self.connections.spawn(async move {
                        listener.open.inc();
                        if let Some(Err(error)) = listener
                            .closed
                            .run_until_cancelled(listener.greet(stream))
                            .await
                        {
                            tracing::debug!(%error, "a connection failed");
                        }
                        listener.open.dec();
                    });
                }
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    warn(&format!(
                        "cannot accept connections: {error}; raise the limit on file descriptors (ulimit -n)"
                    ));
                    sleep(ACCEPT_PAUSE).await;
                }
            }
        }
    }

    /// Lets the calls under way finish until `deadline`.
    pub async fn close(&self, deadline: Instant) {
        self.closing.cancel();
        self.connections.close();
        let _ = timeout_at(deadline, self.connections.wait()).await;
        self.closed.cancel();
    }

    async fn greet(&self, stream: TcpStream) -> io::Result<()> {
        stream.set_nodelay(true)?;
        let speak_by = Instant::now() + self.limits.silence_timeout;
        let mut peer = Peer {
            local: stream.local_addr()?,
            certificate_name: None,
            health_only: false,
        };
        if let Some(acceptor) = &self.tls {
            let mut first = [0];
            timeout_at(speak_by, stream.peek(&mut first)).await??;
            if first == [TLS_HANDSHAKE_BYTE] {
                let stream = timeout_at(speak_by, Box::pin(acceptor.accept(stream))).await??;
                peer.certificate_name =
                    stream.get_ref().1.peer_certificates().and_then(tls::caller);
                return Box::pin(self.serve(stream, peer, speak_by)).await;
            }
            peer.health_only = true;
        }
        Box::pin(self.serve(stream, peer, speak_by)).await
    }

    async fn serve<S>(&self, stream: S, peer: Peer, speak_by: Instant) -> io::Result<()>
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let shared = Arc::new((self.api.clone(), peer));
        let has_spoken = AtomicBool::new(false);
        let service = service_fn(|request| {
            has_spoken.store(true, Relaxed);
            let shared = shared.clone();
            // Boxed, so that an open stream does not keep the memory of the call that opened it.
            Box::pin(async move { Ok::<_, Infallible>(shared.0.handle(&shared.1, request).await) })
        });
        let silent = async {
            sleep_until(speak_by).await;
            if has_spoken.load(Relaxed) {
                std::future::pending::<()>().await;
            }
        };

        let stream = Corked::new(stream);
        let mut connection = pin!(
            self.http
                .serve_connection(TokioIo::new(stream.clone()), service)
        );
        tokio::select! {
            biased;
            result = stream.drive(connection.as_mut()) => return result,
            () = silent => {}
            () = self.closing.cancelled() => {}
        }
        connection.as_mut().graceful_shutdown();
        match timeout(LAST_CHANCE, stream.drive(connection.as_mut())).await {
            Ok(result) => result,
            Err(_) if has_spoken.load(Relaxed) => stream.drive(connection).await,
            Err(silence) => Err(silence.into()),
        }
    }
}
