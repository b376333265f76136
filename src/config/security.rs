//! The options for authentication, TLS and card signing.

use std::net::SocketAddr;
use std::sync::Arc;

use super::reader::Reader;
use crate::api::auth::{Auth, Jwt, KeySource, Tokens};
use crate::api::card::Signer;
use crate::server::tls;

pub fn auth(reader: &mut Reader<'_>) -> Auth {
    Auth {
        tokens: tokens(reader),
        jwt: jwt(reader),
        client_certificates: reader.given("tls-client-ca").is_some(),
    }
}

fn tokens(reader: &mut Reader<'_>) -> Option<Tokens> {
    let (path, text) = reader.file("tokens")?;
    let report = |(line, problem)| reader.fault_at(format!("{}:{line}: {problem}", path.display()));
    Tokens::parse(&text)
        .map_err(|faults| faults.into_iter().for_each(report))
        .ok()
}

fn jwt(reader: &mut Reader<'_>) -> Option<Jwt> {
    for claim in ["jwt-issuer", "jwt-audience"] {
        reader.needs("jwks", claim);
        reader.needs(claim, "jwks");
    }
    let (issuer, audience, place) = (
        reader.text("jwt-issuer"),
        reader.text("jwt-audience"),
        reader.text("jwks")?,
    );
    let source = match place.parse::<reqwest::Url>() {
        Ok(url) if matches!(url.scheme(), "http" | "https") => {
            reader.show("jwks", super::without_secrets(&place));
            KeySource::Url(url)
        }
        _ => KeySource::File(reader.resolve("jwks", &place)),
    };
    let jwt = Jwt::new(
        source,
        issuer.unwrap_or_default(),
        audience.unwrap_or_default(),
    );
    jwt.map_err(|problem| reader.fault("jwks", format!("cannot use the key set: {problem}")))
        .ok()
}

pub fn tls(reader: &mut Reader<'_>) -> Option<Arc<rustls::ServerConfig>> {
    reader.needs("tls-cert", "tls-key");
    reader.needs("tls-key", "tls-cert");
    reader.needs("tls-client-ca", "tls-cert");
    let chain = reader.parsed_file("tls-cert", tls::read_chain);
    let key = reader.parsed_file("tls-key", tls::read_key);
    let client_ca = reader.parsed_file("tls-client-ca", tls::read_chain);
    tls::config(chain?, key?, client_ca)
        .map_err(|problem| reader.fault("tls-cert", problem))
        .ok()
}

pub fn signer(reader: &mut Reader<'_>, listen: SocketAddr) -> Option<Arc<Signer>> {
    reader.needs("card-key-id", "card-key");
    if listen.ip().is_unspecified() {
        reader.needs("card-key", "public-url");
    }
    let key_id = reader.text("card-key-id");
    reader
        .parsed_file("card-key", |pem| Signer::new(pem.as_bytes(), key_id))
        .map(Arc::new)
}
