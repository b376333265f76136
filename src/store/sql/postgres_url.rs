//! A PostgreSQL URL, with `sslmode` and `sslrootcert` as libpq reads them.

use std::sync::Arc;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::error::chain;
use crate::outbound;

/// A connection whose other end has vanished is found out within about three times this.
const KEEPALIVE: Duration = Duration::from_secs(5);

/// What is wrong with a URL. No message quotes it, because it may hold a password.
#[derive(Debug, thiserror::Error)]
pub enum UrlError {
    #[error(
        "{0}; use postgres://USER:PASSWORD@HOST/DATABASE, with special characters percent-encoded"
    )]
    Malformed(String),
    #[error("cannot read sslrootcert: {0}")]
    RootCertificate(#[from] rustls::pki_types::pem::Error),
}

/// All that it takes to open a connection.
pub struct Connector {
    pub config: tokio_postgres::Config,
    pub tls: MakeRustlsConnect,
}

pub fn parse(url: &str) -> Result<Connector, UrlError> {
    let (place, query) = url.split_once('?').unwrap_or((url, ""));
    let (mut kept, mut verifies, mut root_file) = (Vec::new(), false, None);
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        match pair.split_once('=') {
            Some(("sslmode", "verify-ca" | "verify-full") | ("sslrootcert", "system")) => {
                verifies = true
            }
            Some(("sslrootcert", path)) => {
                root_file = Some(percent_decode_str(path).decode_utf8_lossy())
            }
            _ => kept.push(pair),
        }
    }

    let mut config: tokio_postgres::Config = format!("{place}?{}", kept.join("&"))
        .parse()
        .map_err(|error| {
            // A password with a stray `?` is read as an option's name.
            let cause = if query.contains('@') {
                "invalid connection string".to_owned()
            } else {
                chain(&error)
            };
            UrlError::Malformed(cause)
        })?;
    if verifies {
        config.ssl_mode(SslMode::Require);
    }
    config
        .keepalives_idle(KEEPALIVE)
        .keepalives_interval(KEEPALIVE)
        .keepalives_retries(2);
    if config.get_connect_timeout().is_none() {
        config.connect_timeout(KEEPALIVE);
    }
    if config.get_application_name().is_none() {
        config.application_name("a2ad");
    }

    let tls = match root_file {
        Some(path) => {
            let mut roots = RootCertStore::empty();
            let certificates = CertificateDer::pem_file_iter(&*path)?;
            roots.add_parsable_certificates(certificates.flatten());
            outbound::tls_trusting(roots)
        }
        None if verifies => outbound::TLS.clone(),
        None => {
            let mut tls = outbound::tls_trusting(RootCertStore::empty());
            let algorithms = tls.crypto_provider().signature_verification_algorithms;
            tls.dangerous()
                .set_certificate_verifier(Arc::new(AnyCertificate(algorithms)));
            tls
        }
    };
    Ok(Connector {
        config,
        tls: MakeRustlsConnect::new(tls),
    })
}

/// `sslmode=prefer` and `require` encrypt, but do not check who answers.
#[derive(Debug)]
struct AnyCertificate(WebPkiSupportedAlgorithms);

type Verdict<T> = Result<T, rustls::Error>;

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Verdict<ServerCertVerified> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        verify_tls12_signature(message, cert, signed, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        verify_tls13_signature(message, cert, signed, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
