//! A host for agents to call, over TLS or plain HTTP. It notes each request's headers.

use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body_util::StreamBody;
use hyper::body::{Frame, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::sync::{Notify, mpsc};
use tokio_rustls::TlsAcceptor;
use tokio_stream::wrappers::UnboundedReceiverStream;

type Body = StreamBody<UnboundedReceiverStream<Result<Frame<Bytes>, Infallible>>>;

#[derive(Clone)]
pub struct Host {
    /// `localhost:PORT`.
    pub name: String,
    pub port: u16,
    /// In PEM. It signs itself.
    pub certificate: String,
    /// Lets `/stream` send its second line.
    pub go_on: Arc<Notify>,
    heard: Arc<Mutex<Vec<HeaderMap>>>,
}

impl Host {
    pub async fn start() -> Self {
        let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
        let key = made.signing_key.serialize_der().try_into().unwrap();
        let config = rustls::ServerConfig::builder_with_provider(
            rustls::crypto::aws_lc_rs::default_provider().into(),
        )
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![made.cert.der().clone()], key);
        let acceptor = TlsAcceptor::from(Arc::new(config.unwrap()));
        let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = socket.local_addr().unwrap().port();
        let host = Self {
            name: format!("localhost:{port}"),
            port,
            certificate: made.cert.pem(),
            go_on: Arc::default(),
            heard: Arc::default(),
        };
        let serving = host.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = socket.accept().await {
                let (host, acceptor, mut first) = (serving.clone(), acceptor.clone(), [0]);
                stream.set_nodelay(true).unwrap();
                tokio::spawn(async move {
                    if stream.peek(&mut first).await.is_err() || first != [0x16] {
                        host.serve(stream).await;
                    } else if let Ok(stream) = acceptor.accept(stream).await {
                        host.serve(stream).await;
                    }
                });
            }
        });
        host
    }

    /// The values of this header in the requests so far.
    pub fn heard(&self, name: &str) -> Vec<String> {
        let heard = self.heard.lock();
        let values = heard.iter().filter_map(|headers| headers.get(name));
        values
            .map(|value| value.to_str().unwrap().to_owned())
            .collect()
    }

    async fn serve(self, stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) {
        let service = service_fn(move |request| {
            std::future::ready(Ok::<_, Infallible>(self.answer(request)))
        });
        let _ = http1::Builder::new()
            .serve_connection(TokioIo::new(stream), service)
            .with_upgrades()
            .await;
    }

    fn answer(&self, request: Request<Incoming>) -> Response<Body> {
        self.heard.lock().push(request.headers().clone());
        let (sender, chunks) = mpsc::unbounded_channel();
        let send =
            move |bytes: &[u8]| drop(sender.send(Ok(Frame::data(Bytes::copy_from_slice(bytes)))));
        let mut response = Response::builder();
        match request.uri().path() {
            "/quote" => {
                let key = &request.headers()["authorization"];
                response = response.header("x-quoted", key);
                key.as_bytes().chunks(5).for_each(send);
            }
            "/stream" => {
                let go_on = self.go_on.clone();
                send(b"first\n");
                tokio::spawn(async move {
                    go_on.notified().await;
                    send(b"second\n");
                });
            }
            "/socket" => {
                response = response
                    .status(101)
                    .header("connection", "upgrade")
                    .header("upgrade", "websocket");
                tokio::spawn(async move {
                    let stream = TokioIo::new(hyper::upgrade::on(request).await.unwrap());
                    let (mut from, mut to) = tokio::io::split(stream);
                    tokio::io::copy(&mut from, &mut to).await
                });
            }
            _ => send(b"hello\n"),
        }
        response.body(StreamBody::new(chunks.into())).unwrap()
    }
}
