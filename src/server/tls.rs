//! TLS, and the caller that a client certificate names.

use std::path::PathBuf;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use x509_cert::Certificate;
use x509_cert::der::Decode;
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::ext::pkix::name::GeneralName;

use crate::api::auth::is_caller_name;
use crate::outbound::crypto;

type Chain = Vec<CertificateDer<'static>>;

/// The text of the files that `--tls-cert`, `--tls-key` and `--tls-client-ca` name.
#[derive(Clone, PartialEq)]
pub struct TlsSettings {
    /// Where the texts came from, in the same order.
    pub paths: Vec<PathBuf>,
    pub chain: String,
    pub key: String,
    pub client_ca: Option<String>,
}

impl TlsSettings {
    pub fn texts(&self) -> Vec<String> {
        let texts = [&self.chain, &self.key].into_iter().chain(&self.client_ca);
        texts.cloned().collect()
    }

    /// `texts` has one for each of the paths.
    pub fn with_texts(&self, texts: &[String]) -> Self {
        Self {
            paths: self.paths.clone(),
            chain: texts[0].clone(),
            key: texts[1].clone(),
            client_ca: texts.get(2).cloned(),
        }
    }
}

/// Why TLS cannot be served. No message quotes a file.
#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error("it holds no certificate in PEM form")]
    NoCertificate,
    #[error("it holds no unencrypted private key in PEM form")]
    NoKey,
    #[error("the client CA is not usable: {0}")]
    ClientCa(#[from] rustls::server::VerifierBuilderError),
    #[error("the certificate is X.509 v1; issue it again with a subjectAltName, which makes it v3")]
    Version1,
    #[error("the key does not go with the certificate")]
    Mismatch,
    #[error("the certificate or its key is not usable: {0}")]
    Unusable(rustls::Error),
}

impl From<rustls::Error> for TlsError {
    fn from(error: rustls::Error) -> Self {
        match error {
            rustls::Error::InconsistentKeys(_) => Self::Mismatch,
            _ => Self::Unusable(error),
        }
    }
}

pub fn read_chain(pem: &str) -> Result<Chain, TlsError> {
    match CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Chain, _>>() {
        Ok(chain) if !chain.is_empty() => Ok(chain),
        _ => Err(TlsError::NoCertificate),
    }
}

pub fn read_key(pem: &str) -> Result<PrivateKeyDer<'static>, TlsError> {
    PrivateKeyDer::from_pem_slice(pem.as_bytes()).map_err(|_| TlsError::NoKey)
}

pub fn config(settings: &TlsSettings) -> Result<Arc<ServerConfig>, TlsError> {
    let verifier = match &settings.client_ca {
        None => WebPkiClientVerifier::no_client_auth(),
        Some(authorities) => {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(read_chain(authorities)?);
            // Health, reflection and the card stay open, so a missing certificate is refused per call.
            WebPkiClientVerifier::builder_with_provider(roots.into(), crypto())
                .allow_unauthenticated()
                .build()?
        }
    };
    let chain = read_chain(&settings.chain)?;
    if Certificate::from_der(&chain[0])
        .is_ok_and(|own| own.tbs_certificate().version() == x509_cert::Version::V1)
    {
        return Err(TlsError::Version1);
    }
    let mut config = ServerConfig::builder_with_provider(crypto())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(verifier)
        .with_single_cert(chain, read_key(&settings.key)?)?;
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(Arc::new(config))
}

/// The common name, or else the first URI or DNS name, of a chain that has been verified.
pub fn caller(chain: &[CertificateDer<'_>]) -> Option<Arc<str>> {
    let certificate = Certificate::from_der(chain.first()?).ok()?;
    let certificate = certificate.tbs_certificate();
    let alternative = || {
        let (_, SubjectAltName(names)) = certificate.get_extension().ok()??;
        names.into_iter().find_map(|name| match name {
            GeneralName::UniformResourceIdentifier(name) | GeneralName::DnsName(name) => {
                Some(name.to_string())
            }
            _ => None,
        })
    };
    let common = certificate
        .subject()
        .common_name()
        .ok()?
        .map(|name| name.value().into_owned());
    common
        .or_else(alternative)
        .filter(|name| is_caller_name(name))
        .map(Arc::from)
}
