//! One connection from an agent: its tunnels, and the HTTP requests that the proxy reads and passes on.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::header::{
    ACCEPT_ENCODING, CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, HOST, PROXY_AUTHENTICATE,
    PROXY_AUTHORIZATION, TRANSFER_ENCODING, UPGRADE,
};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, Version};
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1 as client;
use hyper::server::conn::http1 as server;
use hyper::service::service_fn;
use hyper_util::client::proxy::matcher::Intercept;
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, BufReader, copy_bidirectional_with_sizes};

use super::dial::{Failure, Stream};
use super::mask::{Mask, Masked};
use super::rules::Target;
use super::session::{Place, Shared};
use crate::digest::sha256;

/// For each direction of HTTP, and so also for a request's or a response's headers.
const HTTP_BUFFER_BYTES: usize = 64 * 1024;
const TUNNEL_BUFFER_BYTES: usize = 16 * 1024;
/// How long a connection may wait for its next request.
const IDLE_TIME: Duration = Duration::from_secs(300);
/// The first byte that a TLS client sends.
const TLS_HANDSHAKE: u8 = 0x16;

type Answer = Response<Either<Masked, Full<Bytes>>>;

#[derive(Clone, PartialEq)]
pub struct Origin {
    target: Target,
    is_tls: bool,
}

/// It has at most one connection onward, so one place bounds both.
pub struct Connection {
    shared: Arc<Shared>,
    onward: Mutex<Option<Onward>>,
    _place: Place,
}

struct Onward {
    origin: Origin,
    sender: client::SendRequest<Incoming>,
    /// Set if the other end is the operator's proxy.
    proxy: Option<Box<Intercept>>,
}

impl Connection {
    pub fn new(shared: Arc<Shared>, place: Place) -> Arc<Self> {
        Arc::new(Self {
            shared,
            onward: Mutex::default(),
            _place: place,
        })
    }

    /// Serves HTTP, as `origin` or else as a proxy. The future is boxed because a tunnel leads back here.
    pub fn serve(
        self: Arc<Self>,
        stream: Stream,
        origin: Option<Origin>,
    ) -> BoxFuture<'static, ()> {
        let service = service_fn(move |request| self.clone().answer(request, origin.clone()));
        let serving = server::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(IDLE_TIME)
            .max_buf_size(HTTP_BUFFER_BYTES)
            .preserve_header_case(true)
            .auto_date_header(false)
            .serve_connection(TokioIo::new(stream), service);
        Box::pin(async {
            let _ = serving.with_upgrades().await;
        })
    }

    /// Carries a stream that the agent takes for one to `target`.
    pub async fn relay(self: Arc<Self>, stream: Stream, target: Target) -> io::Result<()> {
        let network = &self.shared.network;
        if !network.has_secret_for(&target) {
            let onward = self.shared.tunnel(&target, false).await;
            return join(stream, onward.map_err(io::Error::other)?).await;
        }
        let mut stream = BufReader::new(stream);
        let is_tls = stream.fill_buf().await?.first() == Some(&TLS_HANDSHAKE);
        let stream: Stream = if is_tls {
            let accepted = network.trust.acceptor(&target.host)?.accept(stream).await;
            Box::new(accepted.inspect_err(|error| {
                self.shared.warn(format!(
                    "a program broke off TLS with the proxy, for {target}: {error}; it must speak HTTP/1.1, and trust the authorities in $SSL_CERT_FILE"
                ));
            })?)
        } else {
            Box::new(stream)
        };
        self.serve(stream, Some(Origin { target, is_tls })).await;
        Ok(())
    }

    /// An error closes the connection, as the host has closed its own. So the client retries as it would with no proxy.
    async fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
        origin: Option<Origin>,
    ) -> io::Result<Answer> {
        if let Some(origin) = origin {
            return self.forward(request, origin).await;
        }
        if !self.has_credentials(request.headers()) {
            let mut answer = say(
                StatusCode::PROXY_AUTHENTICATION_REQUIRED,
                "this proxy needs the user and the password that are in $HTTPS_PROXY",
            );
            let challenge = HeaderValue::from_static("Basic realm=\"a2ad\"");
            answer.headers_mut().insert(PROXY_AUTHENTICATE, challenge);
            return Ok(answer);
        }
        match (Target::of_url(request.uri()), request.uri().scheme_str()) {
            (Some(target), _) if request.method() == Method::CONNECT => Ok(self
                .open_tunnel(request, target)
                .await
                .unwrap_or_else(explain)),
            (Some(target), Some(scheme @ ("http" | "https"))) => {
                let is_tls = scheme == "https";
                self.forward(request, Origin { target, is_tls }).await
            }
            _ => Ok(say(
                StatusCode::BAD_REQUEST,
                "this is a proxy; send CONNECT, or a whole http URL",
            )),
        }
    }

    fn has_credentials(&self, headers: &HeaderMap) -> bool {
        self.shared.credentials.as_ref().is_none_or(|expected| {
            let given = headers
                .get(PROXY_AUTHORIZATION)
                .and_then(|value| value.to_str().ok()?.split_once(' '));
            given
                .is_some_and(|(_, given)| sha256(given) == sha256(BASE64_STANDARD.encode(expected)))
        })
    }

    async fn open_tunnel(
        self: Arc<Self>,
        request: Request<Incoming>,
        target: Target,
    ) -> Result<Answer, Failure> {
        let shared = self.shared.clone();
        *self.onward.lock() = None;
        // Connecting first lets the answer tell of a refusal or a failure.
        let onward = if shared.network.has_secret_for(&target) {
            None
        } else {
            Some(shared.tunnel(&target, false).await?)
        };
        shared.spawn(async move {
            let stream = upgraded(hyper::upgrade::on(request)).await?;
            match onward {
                Some(onward) => join(stream, onward).await,
                None => self.relay(stream, target).await,
            }
        });
        Ok(Response::new(Either::Right(Full::default())))
    }

    async fn forward(
        self: Arc<Self>,
        mut request: Request<Incoming>,
        origin: Origin,
    ) -> io::Result<Answer> {
        let wants_upgrade = request.headers().contains_key(UPGRADE);
        let upgrade = wants_upgrade.then(|| hyper::upgrade::on(&mut request));
        drop_hop_headers(request.headers_mut(), wants_upgrade);
        let mask = match self.put_secrets_in(&mut request, &origin) {
            Ok(mask) => mask,
            Err(failure) => return Ok(explain(failure)),
        };
        let mut onward = match self.onward_to(origin).await {
            Ok(onward) => onward,
            Err(failure) => return Ok(explain(failure)),
        };
        onward.address(&mut request).map_err(io::Error::other)?;
        let mut response = onward
            .sender
            .send_request(request)
            .await
            .map_err(io::Error::other)?;
        *self.onward.lock() = Some(onward);

        let upgrade = upgrade.filter(|_| response.status() == StatusCode::SWITCHING_PROTOCOLS);
        drop_hop_headers(response.headers_mut(), upgrade.is_some());
        if let Some(of_agent) = upgrade {
            let (of_host, connection) = (hyper::upgrade::on(&mut response), self.clone());
            self.shared.spawn(async move {
                let _keeps_its_place = connection;
                join(upgraded(of_agent).await?, upgraded(of_host).await?).await
            });
        }
        *response.version_mut() = Version::HTTP_11;
        if !mask.is_empty() {
            mask.cover_headers(response.headers_mut());
            response
                .extensions_mut()
                .remove::<hyper::ext::ReasonPhrase>();
        }
        let has = |name| response.headers().contains_key(name);
        let ends_with_connection = !has(CONTENT_LENGTH) && !has(TRANSFER_ENCODING);
        Ok(response.map(|body| {
            Either::Left(Masked {
                body,
                mask,
                ends_with_connection,
            })
        }))
    }

    /// Gives the mask for the response.
    fn put_secrets_in(
        &self,
        request: &mut Request<Incoming>,
        origin: &Origin,
    ) -> Result<Mask, Failure> {
        let (shared, Origin { target, is_tls }) = (&self.shared, origin);
        let mut mask = Mask::default();
        let secrets = shared.network.secrets.iter().zip(&shared.placeholders);
        for (secret, placeholder) in secrets.filter(|(secret, _)| secret.targets.contains(target)) {
            let (name, value) = (&secret.name, secret.source.value());
            mask.add(&value);
            let forms = secret.put_in(request.headers_mut(), placeholder, &value);
            if forms.is_empty() {
                continue;
            }
            if !is_tls && !target.host.is_loopback() {
                return Err(shared.refuse(format!(
                    "--secret sends {name} to {target} only over HTTPS, since that is not on loopback"
                )));
            }
            if !secret.serves(request.method(), request.uri().path()) {
                return Err(shared.refuse(format!(
                    "{name} may be used only to call the model, and not to reach its account's files or keys; --secret {name}={target} allows it for every path"
                )));
            }
            forms.iter().for_each(|form| mask.add(form));
        }
        if !mask.is_empty() {
            // The mask cannot see into a compressed body.
            request
                .headers_mut()
                .insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        }
        Ok(mask)
    }

    async fn onward_to(&self, origin: Origin) -> Result<Onward, Failure> {
        let kept = self.onward.lock().take();
        if let Some(mut kept) = kept.filter(|kept| kept.origin == origin)
            && kept.sender.ready().await.is_ok()
        {
            return Ok(kept);
        }
        let (stream, proxy) = if origin.is_tls {
            (self.shared.tunnel(&origin.target, true).await?, None)
        } else {
            self.shared.plain(&origin.target).await?
        };
        let handshake = client::Builder::new()
            .max_buf_size(HTTP_BUFFER_BYTES)
            .preserve_header_case(true)
            .handshake(TokioIo::new(stream));
        let unreachable =
            |error| Failure::Unreachable(origin.target.to_string(), io::Error::other(error));
        let (sender, connection) = handshake.await.map_err(unreachable)?;
        self.shared.spawn(connection.with_upgrades());
        Ok(Onward {
            origin,
            sender,
            proxy,
        })
    }
}

impl Onward {
    /// The agent's own `Host` does not count: where many sites share an address, it could lead a key to another.
    fn address(&self, request: &mut Request<Incoming>) -> Result<(), http::Error> {
        let authority = self.origin.target.authority(self.origin.is_tls);
        let path = request
            .uri()
            .path_and_query()
            .map_or("/", |path| path.as_str());
        *request.uri_mut() = match self.proxy {
            Some(_) => format!("http://{authority}{path}").parse()?,
            None => http::Uri::builder().path_and_query(path).build()?,
        };
        request.headers_mut().insert(HOST, authority.try_into()?);
        if let Some(credentials) = self.proxy.as_ref().and_then(|proxy| proxy.basic_auth()) {
            request
                .headers_mut()
                .insert(PROXY_AUTHORIZATION, credentials.clone());
        }
        Ok(())
    }
}

/// Removes those that are about one connection, and not about the message.
fn drop_hop_headers(headers: &mut HeaderMap, is_upgrade: bool) {
    for name in ["keep-alive", "proxy-authorization", "proxy-connection"] {
        headers.remove(name);
    }
    if !is_upgrade {
        headers.remove(CONNECTION);
    }
}

async fn upgraded(upgrade: hyper::upgrade::OnUpgrade) -> io::Result<Stream> {
    Ok(Box::new(TokioIo::new(
        upgrade.await.map_err(io::Error::other)?,
    )))
}

async fn join(mut one: Stream, mut other: Stream) -> io::Result<()> {
    let copying = copy_bidirectional_with_sizes(
        &mut one,
        &mut other,
        TUNNEL_BUFFER_BYTES,
        TUNNEL_BUFFER_BYTES,
    );
    copying.await.map(drop)
}

fn explain(failure: Failure) -> Answer {
    let status = match failure {
        Failure::Refused(_) => StatusCode::FORBIDDEN,
        Failure::Unreachable(..) => StatusCode::BAD_GATEWAY,
    };
    say(status, &failure.to_string())
}

fn say(status: StatusCode, sentence: &str) -> Answer {
    let mut answer = Response::new(Either::Right(Full::from(format!("a2ad: {sentence}\n"))));
    *answer.status_mut() = status;
    answer
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static("text/plain"));
    answer
}
