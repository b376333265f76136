//! What the server's own outgoing connections share: webhooks, key sets and PostgreSQL.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use rustls::crypto::CryptoProvider;
use rustls::{ClientConfig, RootCertStore};

const TIMEOUT: Duration = Duration::from_secs(10);

/// Trusts the system's roots, or those in `SSL_CERT_FILE`. Loaded on first use.
pub static TLS: LazyLock<ClientConfig> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    tls_trusting(roots)
});

/// Named in full, so that a program that embeds the library may use another provider for itself.
pub fn crypto() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

pub fn tls_trusting(roots: RootCertStore) -> ClientConfig {
    let versions =
        ClientConfig::builder_with_provider(crypto()).with_safe_default_protocol_versions();
    versions
        .expect("the provider has the default versions")
        .with_root_certificates(roots)
        .with_no_client_auth()
}

pub fn http_client() -> reqwest::ClientBuilder {
    reqwest::Client::builder()
        .tls_backend_preconfigured(TLS.clone())
        .redirect(reqwest::redirect::Policy::none())
        .timeout(TIMEOUT)
        .user_agent(concat!("a2ad/", env!("CARGO_PKG_VERSION")))
}
