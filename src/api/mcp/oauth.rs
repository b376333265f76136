//! MCP's endpoints as OAuth resources: their metadata (RFC 9728), their challenges, and their names as audiences.

use std::collections::BTreeSet;

use http::Method;
use http::header::WWW_AUTHENTICATE;
use http::request::Parts;
use http::uri::Authority;
use serde_json::json;

use super::outbox;
use crate::api::card::Address;
use crate::api::endpoint::Endpoint;
use crate::api::reply::Response;
use crate::api::{Api, Peer};
use crate::error::Result;

const METADATA_PATH: &str = "/.well-known/oauth-protected-resource";

impl Api {
    /// The metadata that leads a client to the issuer of JWTs. `None` if that is not asked for, or there is none.
    pub(in crate::api) fn protected_resource(
        &self,
        peer: &Peer,
        head: &Parts,
    ) -> Option<Result<Response>> {
        let path = head.uri.path().strip_prefix(METADATA_PATH)?;
        let issuer = self.dispatcher.auth.issuer()?;
        if head.method != Method::GET || !(path.is_empty() || path.starts_with('/')) {
            return None;
        }
        let is_agent = |name: &str| self.dispatcher.engine.agents.find(name).is_ok();
        let scopes = self.scopes(Endpoint::split(path, is_agent).0.tenant);
        Some(self.base_url(&Address::of(peer, head)).map(|base| {
            let mut metadata = json!({
                "resource": base + path,
                "authorization_servers": [issuer],
                "bearer_methods_supported": ["header"],
            });
            if !scopes.is_empty() {
                metadata["scopes_supported"] = json!(scopes);
            }
            outbox::json_response(outbox::short(&metadata))
        }))
    }

    /// The URLs that a JWT for this request may have as its audience: the endpoint's, and the whole server's.
    ///
    /// They begin with `--public-url`, or else with the socket's own address. `Host` is never used, because the
    /// holder of another server's token could then name that server.
    pub(super) fn resources(&self, peer: &Peer, head: &Parts) -> Vec<String> {
        if self.dispatcher.auth.issuer().is_none() {
            return Vec::new();
        }
        let mut addresses = vec![Address::new(None, peer.local, false)];
        if peer.local.ip().to_canonical().is_loopback() {
            let name = Authority::try_from(format!("localhost:{}", peer.local.port()));
            addresses.push(Address::new(name.ok().as_ref(), peer.local, false));
        }
        let bases = addresses.iter().filter_map(|one| self.base_url(one).ok());
        bases
            .flat_map(|base| [format!("{base}{}", head.uri.path()), base])
            .collect()
    }

    /// Tells a refused client where to get a token, and with which scopes. `agent` is empty if it asked for none.
    pub(super) fn complete_challenge(
        &self,
        response: &mut Response,
        peer: &Peer,
        head: &Parts,
        agent: &str,
    ) {
        if self.dispatcher.auth.issuer().is_some()
            && let Some(challenge) = response.headers_mut().get_mut(WWW_AUTHENTICATE)
            && let Ok(start) = challenge.to_str()
            && let Ok(base) = self.base_url(&Address::of(peer, head))
        {
            let comma = if start.contains('=') { "," } else { "" };
            let metadata = quoted(&format!("{base}{METADATA_PATH}{}", head.uri.path()));
            let mut whole = format!("{start}{comma} resource_metadata={metadata}");
            let scopes = Vec::from_iter(self.scopes(agent)).join(" ");
            if !scopes.is_empty() {
                whole += &format!(", scope={}", quoted(&scopes));
            }
            if let Ok(whole) = whole.try_into() {
                *challenge = whole;
            }
        }
    }

    /// Those that the agent called `name` requires. For the empty name, those of all agents.
    fn scopes(&self, name: &str) -> BTreeSet<String> {
        let agents = self.dispatcher.engine.agents.all().into_iter();
        agents
            .filter(|agent| name.is_empty() || *agent.settings.name == *name)
            .flat_map(|agent| agent.settings.access.scopes.clone())
            .collect()
    }

    fn base_url(&self, address: &Address) -> Result<String> {
        let url = self.dispatcher.publisher.server_url(address)?;
        Ok(url.as_str().trim_end_matches('/').to_owned())
    }
}

/// As a parameter's value in an HTTP header.
fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\""))
}
