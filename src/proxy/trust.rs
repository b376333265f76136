//! The authority that the proxy signs with, and those that it and its agents trust.

use std::io;
use std::path::Path;
use std::sync::{Arc, LazyLock, OnceLock};

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use parking_lot::Mutex;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use rustls::{RootCertStore, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::rules::Host;
use crate::outbound;

/// Each names a file of authorities to some programs.
pub const AUTHORITY_VARIABLES: &[&str] = &[
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "CODEX_CA_CERTIFICATE",
    "CURL_CA_BUNDLE",
    "DENO_CERT",
    "GIT_SSL_CAINFO",
    "HTTPLIB2_CA_CERTS",
    "NIX_SSL_CERT_FILE",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_FILE",
    "npm_config_cafile",
];
const PEM_LINE_BYTES: usize = 48;

/// Its key is only in the server's memory, and ends with the server.
static AUTHORITY: LazyLock<Result<CertifiedIssuer<'static, KeyPair>, rcgen::Error>> =
    LazyLock::new(|| {
        let mut params = CertificateParams::default();
        // An a2ad may run as another's agent, and then two such authorities are in one file.
        let name = format!("a2ad proxy {:08x}", fastrand::u32(..));
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        CertifiedIssuer::self_signed(params, KeyPair::generate()?)
    });
static SYSTEM_ROOTS: LazyLock<Vec<CertificateDer<'static>>> =
    LazyLock::new(|| rustls_native_certs::load_native_certs().certs);

/// The system's authorities, and those that the operator has given an agent.
#[derive(Clone, Default)]
pub struct Trust {
    given: Vec<CertificateDer<'static>>,
    made: Arc<Made>,
}

/// What is made at its first use.
#[derive(Default)]
struct Made {
    connector: OnceLock<TlsConnector>,
    bundle: OnceLock<String>,
    /// One for each host of a secret.
    acceptors: Mutex<Vec<(Host, TlsAcceptor)>>,
}

impl Trust {
    /// Like the programs that read such a file, this passes over what it cannot use.
    pub fn add_file(&mut self, path: &Path) {
        for one in CertificateDer::pem_file_iter(path)
            .into_iter()
            .flatten()
            .map_while(Result::ok)
        {
            if !self.given.contains(&one) {
                self.given.push(one);
            }
        }
    }

    fn roots(&self) -> impl Iterator<Item = &CertificateDer<'static>> {
        let others = self.given.iter().filter(|one| !SYSTEM_ROOTS.contains(one));
        SYSTEM_ROOTS.iter().chain(others)
    }

    /// What the agent is to trust, in PEM: all of these, and the proxy.
    pub fn bundle(&self) -> io::Result<&str> {
        let own = authority()?.der();
        let all = || [own].into_iter().chain(self.roots()).map(pem).collect();
        Ok(self.made.bundle.get_or_init(all).as_str())
    }

    pub(super) fn connector(&self) -> &TlsConnector {
        self.made.connector.get_or_init(|| {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(self.roots().cloned());
            Arc::new(outbound::tls_trusting(roots)).into()
        })
    }

    /// Answers an agent in the name of `host`.
    pub(super) fn acceptor(&self, host: &Host) -> io::Result<TlsAcceptor> {
        let mut acceptors = self.made.acceptors.lock();
        if let Some((_, acceptor)) = acceptors.iter().find(|(known, _)| known == host) {
            return Ok(acceptor.clone());
        }
        let config = pose_as(host).map_err(io::Error::other)?;
        let acceptor = TlsAcceptor::from(Arc::new(config));
        acceptors.push((host.clone(), acceptor.clone()));
        Ok(acceptor)
    }
}

fn authority() -> io::Result<&'static CertifiedIssuer<'static, KeyPair>> {
    let made = AUTHORITY.as_ref();
    made.map_err(|error| io::Error::other(error.to_string()))
}

fn pose_as(host: &Host) -> Result<ServerConfig, Box<dyn std::error::Error + Send + Sync>> {
    let (mut params, key) = (CertificateParams::new([host.bare()])?, KeyPair::generate()?);
    params
        .distinguished_name
        .push(DnType::CommonName, "a2ad proxy");
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    // Python demands this from 3.13.
    params.use_authority_key_identifier_extension = true;
    let certificate = params.signed_by(&key, authority()?)?;
    let key = PrivatePkcs8KeyDer::from(key.serialize_der());
    let mut config = ServerConfig::builder_with_provider(outbound::crypto())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![certificate.into()], key.into())?;
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    Ok(config)
}

fn pem(certificate: &CertificateDer<'_>) -> String {
    let lines = certificate.chunks(PEM_LINE_BYTES);
    let lines: String = lines
        .map(|line| BASE64_STANDARD.encode(line) + "\n")
        .collect();
    format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n")
}

impl PartialEq for Trust {
    fn eq(&self, other: &Self) -> bool {
        self.given == other.given
    }
}

impl std::fmt::Debug for Trust {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{} given authorities", self.given.len())
    }
}
