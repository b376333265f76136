//! HTTP servers on loopback that stand for a caller's webhook or an agent's API.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use futures_util::FutureExt;
use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

/// It stops when it is dropped.
pub struct Mock {
    pub addr: SocketAddr,
    _accepting: JoinSet<()>,
}

impl Mock {
    pub async fn start<F>(
        answer: impl Fn(Request<Incoming>) -> F + Copy + Send + 'static,
    ) -> Result<Self>
    where
        F: Future<Output = Response<Full<Bytes>>> + Send + 'static,
    {
        let socket = TcpListener::bind("127.0.0.1:0").await?;
        let addr = socket.local_addr()?;
        let service = service_fn(move |request| answer(request).map(Ok::<_, Infallible>));
        let mut _accepting = JoinSet::new();
        _accepting.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = socket.accept().await {
                connections.spawn(async move {
                    let http = auto::Builder::new(TokioExecutor::new());
                    let _ = http.serve_connection(TokioIo::new(stream), service).await;
                });
            }
        });
        Ok(Self { addr, _accepting })
    }

    /// A receiver of webhooks, which reads and answers each request only after `delay`.
    pub async fn hook(delay: Duration) -> Result<Self> {
        Self::start(move |request| async move {
            tokio::time::sleep(delay).await;
            let _ = request.into_body().collect().await;
            Response::default()
        })
        .await
    }

    pub fn url(&self) -> String {
        format!("http://{}/", self.addr)
    }
}
