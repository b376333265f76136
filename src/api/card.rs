//! Publishes a card: adds where the agent is reached, and has it signed.

use std::net::SocketAddr;
use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use base64::Engine as _;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use http::header::{CACHE_CONTROL, ETAG, IF_MODIFIED_SINCE, IF_NONE_MATCH, LAST_MODIFIED};
use http::request::Parts;
use http::uri::Authority;
use http::{HeaderValue, StatusCode};
use reqwest::Url;

use super::reply::{self, Response};
use super::signer::Signer;
use super::{Api, Peer, headers};
use crate::error::{ErrorKind, Result};
use crate::json;
use crate::pb::{AgentCard, AgentInterface};

/// First path segments that are routes, and so cannot be agents.
pub const RESERVED_NAMES: [&str; 4] = ["tasks", "metrics", "extendedAgentCard", ".well-known"];

/// Completes a card for the address that it is asked at.
pub struct Publisher {
    pub public_url: Option<Url>,
    /// Whether the server's own port speaks TLS.
    pub tls: bool,
    /// With one agent, its clients need no tenant.
    pub names_tenants: bool,
    pub signer: Option<Arc<Signer>>,
}

/// Where the client reached this server. Never a wildcard address.
pub fn address(asked: Option<&Authority>, local: SocketAddr) -> String {
    let is_wildcard = |host: &str| {
        host.trim_matches(['[', ']'])
            .parse()
            .is_ok_and(|ip: std::net::IpAddr| ip.is_unspecified())
    };
    match asked.filter(|asked| !is_wildcard(asked.host()) && !asked.as_str().contains('@')) {
        Some(asked) => asked.to_string(),
        None => local.to_string(),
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
        let publisher = &self.dispatcher.publisher;
        let agent = self
            .dispatcher
            .engine
            .agents
            .find(tenant)
            .map_err(|error| ErrorKind::MethodNotFound.error(error.message))?;
        let address = address(headers::authority(head).as_ref(), peer.local);
        let card = publisher.publish(&agent.settings.name, &agent.settings.card, &address)?;
        let text = json::to_vec(&json::from_message("AgentCard", &card)?);

        // An ECDSA signature differs each time, so the tag leaves signatures out, and is weak if there are any.
        let key_id = publisher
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
        let is_cached = match headers::text(&head.headers, IF_NONE_MATCH) {
            Some(tags) => tags == "*" || tags.contains(&tag),
            // Only the same date: a later one may come from a replica with another card.
            None => headers::text(&head.headers, IF_MODIFIED_SINCE) == Some(&self.started),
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
        for (name, value) in [(ETAG, &tag), (LAST_MODIFIED, &self.started)] {
            let value = HeaderValue::try_from(value).expect("base64 and dates are plain text");
            response.headers_mut().insert(name, value);
        }
        response.headers_mut().insert(
            CACHE_CONTROL,
            HeaderValue::from_static("public, max-age=300"),
        );
        Ok(response)
    }
}
