//! The proxy's own connections: to an address that it has checked, or through the operator's proxy.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{HOST, PROXY_AUTHORIZATION};
use http::{Request, Uri};
use http_body_util::Empty;
use hyper::client::conn::http1;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;

use super::rules::{Host, Target};
use super::session::Shared;

/// For all of a connection's start: the lookup, the operator's proxy and TLS.
const DIAL_TIME: Duration = Duration::from_secs(30);
/// An address that is silent for so long gives way to the host's next one.
const ADDRESS_TIME: Duration = Duration::from_secs(3);

/// Programs read each of these in upper or lower case.
pub const PROXY_VARIABLES: [&str; 4] = ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"];

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}
pub type Stream = Box<dyn Duplex>;

/// The operator's own proxies.
#[derive(Clone)]
pub struct Upstream {
    values: [String; 4],
    matcher: Arc<Matcher>,
}

impl Upstream {
    /// Takes the values of the [`PROXY_VARIABLES`].
    pub fn new(values: [String; 4]) -> Result<Self, &'static str> {
        let [http, https, all, no] = values.clone();
        let or_all = |own: String| if own.is_empty() { all.clone() } else { own };
        let (http, https) = (or_all(http), or_all(https));
        if http.starts_with("socks") || https.starts_with("socks") {
            return Err(
                "a2ad's proxy cannot work behind a SOCKS proxy; name an HTTP one in HTTP_PROXY and HTTPS_PROXY",
            );
        }
        let matcher = Matcher::builder()
            .http(http)
            .https(https)
            .no(no)
            .build()
            .into();
        Ok(Self { values, matcher })
    }

    pub(super) fn has_password(&self) -> bool {
        self.values.iter().any(|url| url.contains('@'))
    }

    fn for_host(&self, host: &Host, scheme: &str) -> Option<Intercept> {
        let url: Uri = format!("{scheme}://{host}").parse().ok()?;
        self.matcher.intercept(&url).filter(|_| !host.is_loopback())
    }
}

impl PartialEq for Upstream {
    fn eq(&self, other: &Self) -> bool {
        self.values == other.values
    }
}

/// The values may hold a password.
impl std::fmt::Debug for Upstream {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("***")
    }
}

/// Why a request goes no further. The agent gets the sentence.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{0}")]
    Refused(String),
    #[error("the proxy cannot reach {0}: {1}")]
    Unreachable(String, io::Error),
}

/// How an allowed host is reached.
pub enum Way {
    /// The connection goes to one of the very addresses that were checked, so a second lookup cannot change it.
    Straight(Vec<SocketAddr>),
    Through(Box<Intercept>),
}

impl Shared {
    /// Applies the rules. With no port, any will do.
    pub(super) async fn way_to(
        &self,
        host: &Host,
        port: Option<u16>,
        scheme: &str,
    ) -> Result<Way, Failure> {
        let rules = &self.network.rules;
        let place = || port.map_or(host.to_string(), |port| format!("{host}:{port}"));
        let is_listed = rules.allow(host, port);
        if !is_listed && !rules.may_look_up(host, port) {
            return Err(self.refuse_host(&place()));
        }
        let mut upstream = self.network.upstream.for_host(host, scheme).map(Box::new);
        if let Some(upstream) = upstream.take_if(|_| is_listed) {
            return Ok(Way::Through(upstream));
        }
        let is_allowed =
            |found: &SocketAddr| is_listed || rules.allow(&Target::from(*found).host, port);
        match (self.look_up(host, port.unwrap_or(0)).await, upstream) {
            (Ok(found), None) if found.iter().any(is_allowed) => Ok(Way::Straight(
                found.into_iter().filter(is_allowed).collect(),
            )),
            (Ok(found), Some(upstream)) if found.iter().all(is_allowed) => {
                Ok(Way::Through(upstream))
            }
            (Ok(_), _) => Err(self.refuse_host(&place())),
            // Behind a proxy, often only that can look up public names.
            (Err(_), Some(upstream)) => Ok(Way::Through(upstream)),
            (Err(error), None) => Err(Failure::Unreachable(place(), error)),
        }
    }

    async fn look_up(&self, host: &Host, port: u16) -> io::Result<Vec<SocketAddr>> {
        match host {
            Host::Address(address) => Ok(vec![(*address, port).into()]),
            Host::Name(name) => {
                let _place = self.lookups.acquire().await;
                Ok(lookup_host((name.as_str(), port)).await?.collect())
            }
        }
    }

    /// A stream of bytes to `target`, inside TLS if that is asked for.
    pub(super) async fn tunnel(&self, target: &Target, is_tls: bool) -> Result<Stream, Failure> {
        let way = self
            .way_to(&target.host, Some(target.port), "https")
            .await?;
        let dial = async {
            let stream = match way {
                Way::Straight(addresses) => connect(&addresses).await?,
                Way::Through(proxy) => self.tunnel_through(&proxy, target).await?,
            };
            if is_tls {
                self.secure(stream, &target.host).await
            } else {
                Ok(stream)
            }
        };
        self.in_time(target, dial).await
    }

    /// A stream for plain HTTP. If it leads to the operator's proxy, this gives that too.
    pub(super) async fn plain(
        &self,
        target: &Target,
    ) -> Result<(Stream, Option<Box<Intercept>>), Failure> {
        Ok(
            match self.way_to(&target.host, Some(target.port), "http").await? {
                Way::Straight(addresses) => {
                    (self.in_time(target, connect(&addresses)).await?, None)
                }
                Way::Through(proxy) => (
                    self.in_time(target, self.connect_to_proxy(&proxy)).await?,
                    Some(proxy),
                ),
            },
        )
    }

    async fn in_time(
        &self,
        target: &Target,
        dial: impl Future<Output = io::Result<Stream>>,
    ) -> Result<Stream, Failure> {
        let dialed = timeout(DIAL_TIME, dial)
            .await
            .unwrap_or_else(|late| Err(late.into()));
        let dialed = dialed.map_err(|error| Failure::Unreachable(target.to_string(), error));
        dialed.inspect_err(|failure| self.warn(failure.to_string()))
    }

    async fn secure(&self, stream: Stream, host: &Host) -> io::Result<Stream> {
        let name = ServerName::try_from(host.bare()).map_err(io::Error::other)?;
        Ok(Box::new(
            self.network.trust.connector().connect(name, stream).await?,
        ))
    }

    async fn connect_to_proxy(&self, proxy: &Intercept) -> io::Result<Stream> {
        let Target { host, port } =
            Target::of_url(proxy.uri()).ok_or(io::ErrorKind::InvalidInput)?;
        let stream = connect(&self.look_up(&host, port).await?).await?;
        match proxy.uri().scheme_str() {
            Some("https") => self.secure(stream, &host).await,
            _ => Ok(stream),
        }
    }

    async fn tunnel_through(&self, proxy: &Intercept, target: &Target) -> io::Result<Stream> {
        let stream = TokioIo::new(self.connect_to_proxy(proxy).await?);
        let (mut sender, connection) = http1::handshake(stream).await.map_err(io::Error::other)?;
        self.spawn(connection.with_upgrades());
        let mut request = Request::connect(target.to_string()).header(HOST, target.to_string());
        if let Some(credentials) = proxy.basic_auth() {
            request = request.header(PROXY_AUTHORIZATION, credentials);
        }
        let request = request
            .body(Empty::<Bytes>::new())
            .map_err(io::Error::other)?;
        let response = sender
            .send_request(request)
            .await
            .map_err(io::Error::other)?;
        if !response.status().is_success() {
            let status = response.status();
            return Err(io::Error::other(format!(
                "the upstream proxy in HTTP_PROXY or HTTPS_PROXY answered {status}"
            )));
        }
        let upgraded = hyper::upgrade::on(response)
            .await
            .map_err(io::Error::other)?;
        Ok(Box::new(TokioIo::new(upgraded)))
    }
}

async fn connect(addresses: &[SocketAddr]) -> io::Result<Stream> {
    let (last, others) = addresses.split_last().ok_or(io::ErrorKind::NotFound)?;
    let first_to_answer = async {
        for address in others {
            if let Ok(Ok(stream)) = timeout(ADDRESS_TIME, TcpStream::connect(address)).await {
                return Ok(stream);
            }
        }
        TcpStream::connect(last).await
    };
    let stream = first_to_answer.await?;
    stream.set_nodelay(true)?;
    Ok(Box::new(stream))
}
