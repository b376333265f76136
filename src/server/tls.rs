//! TLS, and the caller that a client certificate names.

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

pub type Chain = Vec<CertificateDer<'static>>;

pub fn read_chain(pem: &str) -> Result<Chain, String> {
    let chain = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Chain, _>>();
    chain
        .ok()
        .filter(|chain| !chain.is_empty())
        .ok_or_else(|| "it holds no certificate in PEM form".into())
}

/// The error never quotes the file.
pub fn read_key(pem: &str) -> Result<PrivateKeyDer<'static>, String> {
    PrivateKeyDer::from_pem_slice(pem.as_bytes())
        .map_err(|_| "it holds no unencrypted private key in PEM form".into())
}

pub fn config(
    chain: Chain,
    key: PrivateKeyDer<'static>,
    client_ca: Option<Chain>,
) -> Result<Arc<ServerConfig>, String> {
    let verifier = match client_ca {
        None => WebPkiClientVerifier::no_client_auth(),
        Some(authorities) => {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(authorities);
            // Health, reflection and the card stay open, so a missing certificate is refused per call.
            let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), crypto())
                .allow_unauthenticated()
                .build();
            verifier.map_err(|error| format!("the client CA is not usable: {error}"))?
        }
    };
    let config = ServerConfig::builder_with_provider(crypto())
        .with_safe_default_protocol_versions()
        .and_then(|builder| {
            builder
                .with_client_cert_verifier(verifier)
                .with_single_cert(chain, key)
        });
    let mut config =
        config.map_err(|error| format!("the key does not go with the certificate: {error}"))?;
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
