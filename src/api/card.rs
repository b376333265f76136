//! Publishes a card: adds where the agent is reached, and signs it (§8.4).

use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use base64::Engine as _;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use http::header::{CACHE_CONTROL, ETAG, IF_MODIFIED_SINCE, IF_NONE_MATCH, LAST_MODIFIED};
use http::request::Parts;
use http::{HeaderValue, StatusCode};
use jsonwebtoken::jwk::{Jwk, ThumbprintHash};
use jsonwebtoken::{Algorithm, EncodingKey};
use reqwest::Url;
use serde_json::{Value, json};

use super::reply::{self, Response};
use super::{Api, Peer, authority, header};
use crate::error::{ErrorKind, Result};
use crate::json;
use crate::pb::{AgentCard, AgentCardSignature, AgentInterface};

/// First path segments that are routes, and so cannot be agents.
pub const RESERVED_NAMES: [&str; 4] = ["tasks", "metrics", "extendedAgentCard", ".well-known"];

#[derive(Clone)]
pub struct Publisher {
    pub public_url: Option<Url>,
    pub tls: bool,
    /// With one agent, its clients need no tenant.
    pub names_tenants: bool,
    pub signer: Option<Arc<Signer>>,
}

/// Where the client reached this server. Never a wildcard address.
pub fn address(peer: &Peer, head: &Parts) -> String {
    let is_wildcard = |host: &str| {
        host.trim_matches(['[', ']'])
            .parse()
            .is_ok_and(|ip: std::net::IpAddr| ip.is_unspecified())
    };
    match authority(head)
        .filter(|asked| !is_wildcard(asked.host()) && !asked.as_str().contains('@'))
    {
        Some(asked) => asked.to_string(),
        None => peer.local.to_string(),
    }
}

impl Publisher {
    /// `address` is used unless there is a public URL.
    pub fn publish(&self, name: &str, card: &AgentCard, address: &str) -> Result<AgentCard> {
        let own = || {
            Url::parse(&format!(
                "{}://{address}",
                if self.tls { "https" } else { "http" }
            ))
            .ok()
        };
        let url = self
            .public_url
            .clone()
            .or_else(own)
            .ok_or_else(|| ErrorKind::InvalidRequest.error("the Host is not valid"))?;
        let grpc = format!(
            "{}:{}",
            url.host_str().unwrap_or_default(),
            url.port_or_known_default().unwrap_or_default()
        );
        let base = url.as_str().trim_end_matches('/');
        let interface = |(binding, url): (&str, &str)| AgentInterface {
            url: url.to_owned(),
            protocol_binding: binding.to_owned(),
            tenant: if self.names_tenants {
                name.to_owned()
            } else {
                String::new()
            },
            protocol_version: "1.0".to_owned(),
        };

        let mut card = card.clone();
        if card.supported_interfaces.is_empty() {
            card.supported_interfaces = [("GRPC", &*grpc), ("JSONRPC", base), ("HTTP+JSON", base)]
                .map(interface)
                .into();
        }
        if let Some(signer) = &self.signer {
            card.signatures = signer.sign(json::from_message("AgentCard", &card)?)?;
        }
        Ok(card)
    }
}

impl Api {
    pub(super) fn public_card(&self, peer: &Peer, head: &Parts, tenant: &str) -> Result<Response> {
        let hosted = self
            .engine
            .hosted(tenant)
            .map_err(|error| ErrorKind::MethodNotFound.error(error.message))?;
        let card = self
            .publisher
            .publish(&hosted.name, &hosted.card, &address(peer, head))?;
        let text = json::to_vec(&json::from_message("AgentCard", &card)?);

        // An ECDSA signature differs each time, so the tag leaves signatures out, and is weak if there are any.
        let key_id = self
            .publisher
            .signer
            .as_ref()
            .map_or("", |signer| &signer.key_id);
        let content = prost::Message::encode_to_vec(&AgentCard {
            signatures: Vec::new(),
            ..card
        });
        let tag = format!(
            "\"{}\"",
            BASE64.encode(&digest(&SHA256, &[&content, key_id.as_bytes()].concat()).as_ref()[..18])
        );
        let is_cached = match header(&head.headers, IF_NONE_MATCH) {
            Some(tags) => tags == "*" || tags.contains(&tag),
            // Only the same date: a later one may come from a replica with another card.
            None => header(&head.headers, IF_MODIFIED_SINCE) == Some(&self.started),
        };
        let tag = if key_id.is_empty() {
            tag
        } else {
            format!("W/{tag}")
        };

        let mut response = reply::whole(
            "application/json",
            if is_cached { Vec::new() } else { text }.into(),
        );
        if is_cached {
            *response.status_mut() = StatusCode::NOT_MODIFIED;
        }
        response
            .headers_mut()
            .extend(HeaderValue::try_from(tag).map(|tag| (ETAG, tag)));
        response
            .headers_mut()
            .extend(HeaderValue::try_from(&self.started).map(|date| (LAST_MODIFIED, date)));
        response.headers_mut().insert(
            CACHE_CONTROL,
            HeaderValue::from_static("public, max-age=300"),
        );
        Ok(response)
    }
}

pub struct Signer {
    key: EncodingKey,
    algorithm: Algorithm,
    key_id: String,
}

impl Signer {
    /// The key's id is its JWK thumbprint, unless one is given.
    pub fn new(pem: &[u8], key_id: Option<String>) -> Result<Self, String> {
        let candidates = [
            (EncodingKey::from_ec_pem(pem), Algorithm::ES256),
            (EncodingKey::from_ec_pem(pem), Algorithm::ES384),
            (EncodingKey::from_ed_pem(pem), Algorithm::EdDSA),
            (EncodingKey::from_rsa_pem(pem), Algorithm::RS256),
        ];
        let usable = candidates.into_iter().find_map(|(key, algorithm)| {
            let key = key
                .ok()
                .filter(|key| jsonwebtoken::crypto::sign(b"", key, algorithm).is_ok())?;
            let thumbprint = || {
                Jwk::from_encoding_key(&key, algorithm)
                    .ok()?
                    .thumbprint(ThumbprintHash::SHA256)
                    .ok()
            };
            Some(Self {
                key_id: key_id.clone().or_else(thumbprint)?,
                key,
                algorithm,
            })
        });
        usable.ok_or_else(|| {
            "it is not a P-256, P-384, Ed25519 or RSA private key in PKCS #8 PEM; see `openssl pkey`".into()
        })
    }

    /// The official SDKs also drop empty values before they verify, which §8.4.1 does not. Where that makes a
    /// difference, each form gets a signature, and a verifier needs only one.
    fn sign(&self, card: Value) -> Result<Vec<AgentCardSignature>> {
        let failed = |error: &dyn std::fmt::Display| {
            ErrorKind::Internal.error(format!("cannot sign the card: {error}"))
        };
        let protected = BASE64
            .encode(json!({"alg": self.algorithm, "typ": "JOSE", "kid": self.key_id}).to_string());
        let mut forms = vec![card.clone(), without_empty_values(card).unwrap_or_default()];
        forms.dedup();
        let sign_one = |form: &Value| {
            let payload = serde_json_canonicalizer::to_vec(form).map_err(|error| failed(&error))?;
            let input = format!("{protected}.{}", BASE64.encode(payload));
            let signature = jsonwebtoken::crypto::sign(input.as_bytes(), &self.key, self.algorithm);
            Ok(AgentCardSignature {
                protected: protected.clone(),
                signature: signature.map_err(|e| failed(&e))?,
                header: None,
            })
        };
        forms.iter().map(sign_one).collect()
    }
}

fn without_empty_values(json: Value) -> Option<Value> {
    let kept: Value = match json {
        Value::Object(fields) => fields
            .into_iter()
            .filter_map(|(key, one)| Some((key, without_empty_values(one)?)))
            .collect(),
        Value::Array(items) => items.into_iter().filter_map(without_empty_values).collect(),
        other => other,
    };
    Some(kept).filter(|kept| ![json!({}), json!([]), json!(""), Value::Null].contains(kept))
}
