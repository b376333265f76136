//! The server that the operator has named, what it may be sent, and the connections to it.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use http::header::HOST;
use http::{HeaderMap, HeaderName, HeaderValue};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use reqwest::Url;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::redirect::{Attempt, Policy};
use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};

use super::error::{CallError, Result, root_cause};
use crate::outbound;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A quiet stream is pinged this often, so that a dead server is noticed. Stock gRPC servers take no more.
const PING_INTERVAL: Duration = Duration::from_secs(300);
/// A host that has gone is noticed after four of these.
const TCP_KEEPALIVE: Duration = Duration::from_secs(15);
/// Servers close idle connections after as little as 2 s. A message that crossed such a close would have an unknown fate.
const IDLE_TIME: Duration = Duration::from_secs(1);
/// The streams that wait for a budget keep their part of this. It is so large that they never hold up the others.
const CONNECTION_WINDOW: u32 = (1 << 31) - 1;
const MAX_REDIRECTS: usize = 5;

#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    pub url: Url,
    /// These may be credentials. They go only to the scheme, host and port of `url`.
    pub headers: HeaderMap,
    pub tls: Tls,
    pub max_response_bytes: usize,
    /// Whether `HTTPS_PROXY`, `ALL_PROXY` and `NO_PROXY` apply.
    pub may_use_proxy: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tls {
    /// In PEM. They take the place of the system's.
    pub authorities: Option<Vec<u8>>,
    /// A client certificate and its key, in PEM.
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
    /// The name that the server's certificate must have, if that is not the host's.
    pub name: Option<String>,
}

/// An HTTP client for one target.
#[derive(Clone)]
pub(super) struct Http {
    client: reqwest::Client,
    tls_name: Option<String>,
}

/// An `http` or `https` URL with no credentials in it.
pub fn parse_url(text: &str) -> Option<Url> {
    Url::parse(text).ok().filter(|url| {
        matches!(url.scheme(), "http" | "https")
            && url.username().is_empty()
            && url.password().is_none()
    })
}

pub(super) fn is_own_machine(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default();
    match host.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(address) => address.to_canonical().is_loopback() || address.is_unspecified(),
        Err(_) => host == "localhost",
    }
}

/// The value is marked as sensitive, so that nothing prints it.
pub fn parse_header(name: &str, value: &str) -> Option<(HeaderName, HeaderValue)> {
    let mut value = HeaderValue::try_from(value.trim()).ok()?;
    value.set_sensitive(true);
    Some((name.trim().try_into().ok()?, value))
}

impl Target {
    /// The target for a URL that a card names. At another origin it has no credential.
    pub(super) fn at(&self, url: Url) -> Self {
        if url.origin() == self.url.origin() {
            return Self {
                url,
                ..self.clone()
            };
        }
        let is_public = |(name, _): &(&HeaderName, _)| {
            matches!(
                name.as_str(),
                "traceparent" | "tracestate" | "a2a-extensions"
            )
        };
        let headers = self.headers.iter().filter(is_public);
        Self {
            url,
            headers: (headers.map(|(name, value)| (name.clone(), value.clone()))).collect(),
            tls: Tls {
                authorities: self.tls.authorities.clone(),
                ..Tls::default()
            },
            ..*self
        }
    }

    /// Only TLS goes through a proxy, so that none sees a credential or a message.
    fn proxy(&self) -> Option<Intercept> {
        let is_far = self.url.scheme() == "https" && !is_own_machine(&self.url);
        let url = self
            .url
            .as_str()
            .parse()
            .ok()
            .filter(|_| self.may_use_proxy && is_far)?;
        Matcher::from_env().intercept(&url)
    }

    /// It connects at its first call, and again whenever it has to.
    pub(super) fn channel(&self) -> Result<Channel> {
        let mut endpoint = Endpoint::from_shared(self.url.origin().ascii_serialization())
            .map_err(|error| CallError::Settings(root_cause(&error)))?
            .connect_timeout(CONNECT_TIMEOUT)
            .tcp_keepalive(Some(TCP_KEEPALIVE))
            .tcp_keepalive_interval(Some(TCP_KEEPALIVE))
            .tcp_keepalive_retries(Some(3))
            .initial_connection_window_size(CONNECTION_WINDOW)
            .http2_keep_alive_interval(PING_INTERVAL);
        if self.url.scheme() == "https" {
            endpoint = endpoint.tls_config(self.tls.for_grpc()).map_err(bad_tls)?;
        }
        let Some(proxy) = self.proxy() else {
            return Ok(endpoint.connect_lazy());
        };
        let mut to_proxy = HttpConnector::new();
        to_proxy.set_nodelay(true);
        to_proxy.set_keepalive(Some(TCP_KEEPALIVE));
        let mut tunnel = Tunnel::new(proxy.uri().clone(), to_proxy);
        if let Some(login) = proxy.basic_auth() {
            tunnel = tunnel.with_auth(login.clone());
        }
        Ok(endpoint.connect_with_connector_lazy(tunnel))
    }

    /// It follows no redirect to another origin.
    pub(super) fn http(&self) -> Result<Http> {
        let within_origin = |attempt: Attempt<'_>| match attempt.previous() {
            all @ [first, ..]
                if all.len() <= MAX_REDIRECTS && first.origin() == attempt.url().origin() =>
            {
                attempt.follow()
            }
            _ => attempt.stop(),
        };
        let uses_tls = self.url.scheme() == "https";
        let tls = match uses_tls {
            true => self.tls.for_http()?,
            // This spares loading the system's roots.
            false => outbound::tls_trusting(RootCertStore::empty()),
        };
        let mut builder = reqwest::Client::builder()
            .tls_backend_preconfigured(tls)
            .redirect(Policy::custom(within_origin))
            .connect_timeout(CONNECT_TIMEOUT)
            .tcp_keepalive(TCP_KEEPALIVE)
            .pool_idle_timeout(IDLE_TIME)
            .user_agent(concat!("a2ad/", env!("CARGO_PKG_VERSION")));
        // reqwest reads the same variables by itself.
        if self.proxy().is_none() {
            builder = builder.no_proxy();
        }
        if self.tls.name.is_some() {
            let host = self.url.host_str().unwrap_or_default();
            builder = builder.dns_resolver(FixedHost(host.trim_matches(['[', ']']).into()));
        }
        Ok(Http {
            client: builder.build().map_err(bad_tls)?,
            tls_name: self.tls.name.clone(),
        })
    }
}

impl Http {
    pub fn request(&self, verb: http::Method, mut url: Url) -> Result<reqwest::RequestBuilder> {
        let Some(name) = &self.tls_name else {
            return Ok(self.client.request(verb, url));
        };
        // reqwest checks the certificate against the URL's host. `FixedHost` leads that name to the real one.
        let host = url.authority().to_owned();
        url.set_host(Some(name)).map_err(bad_tls)?;
        Ok(self.client.request(verb, url).header(HOST, host))
    }
}

/// Resolves every name to this host's addresses.
struct FixedHost(Arc<str>);

impl Resolve for FixedHost {
    fn resolve(&self, _: Name) -> Resolving {
        let host = self.0.to_string();
        Box::pin(async move { Ok(Box::new(tokio::net::lookup_host((host, 0)).await?) as Addrs) })
    }
}

impl Tls {
    fn for_grpc(&self) -> ClientTlsConfig {
        let config = ClientTlsConfig::new().timeout(CONNECT_TIMEOUT);
        let mut config = match &self.authorities {
            Some(authorities) => config.ca_certificate(Certificate::from_pem(authorities)),
            None => config.with_native_roots(),
        };
        if let Some((certificate, key)) = &self.identity {
            config = config.identity(Identity::from_pem(certificate, key));
        }
        if let Some(name) = &self.name {
            config = config.domain_name(name);
        }
        config
    }

    fn for_http(&self) -> Result<rustls::ClientConfig> {
        let certificates = |pem| Vec::from_iter(CertificateDer::pem_slice_iter(pem).flatten());
        let mut config = match &self.authorities {
            Some(authorities) => {
                let mut roots = RootCertStore::empty();
                roots.add_parsable_certificates(certificates(authorities));
                outbound::tls_trusting(roots)
            }
            None => outbound::TLS.clone(),
        };
        if let Some((chain, key)) = &self.identity {
            let key = PrivateKeyDer::from_pem_slice(key).map_err(bad_tls)?;
            let identity =
                rustls::sign::CertifiedKey::from_der(certificates(chain), key, &outbound::crypto());
            let identity = rustls::sign::SingleCertAndKey::from(identity.map_err(bad_tls)?);
            config.client_auth_cert_resolver = Arc::new(identity);
        }
        Ok(config)
    }
}

fn bad_tls(error: impl std::error::Error + 'static) -> CallError {
    CallError::Settings(format!(
        "cannot use the TLS options: {}",
        root_cause(&error)
    ))
}
