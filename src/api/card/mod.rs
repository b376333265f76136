//! Publishes a card: adds where the agent is reached, gives it the form that its reader needs, and has it signed.

pub mod signer;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use base64::Engine as _;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use http::header::{CACHE_CONTROL, ETAG, IF_MODIFIED_SINCE, IF_NONE_MATCH, LAST_MODIFIED, VARY};
use http::request::Parts;
use http::uri::Authority;
use http::{HeaderValue, StatusCode};
use reqwest::Url;
use serde_json::{Value, json};

use self::signer::Signer;
use crate::api::adapt::whole::Chunks;
use crate::api::auth::AuthSettings;
use crate::api::endpoint::Endpoint;
pub use crate::api::endpoint::RESERVED_NAMES;
use crate::api::reply::{self, Response};
use crate::api::{Api, Peer, headers};
use crate::digest::sha256;
use crate::error::{ErrorKind, Result};
use crate::pb::{AgentCard, AgentInterface};
use crate::{json, v03};

/// Completes a card for the address that it is asked at.
pub struct Publisher {
    pub public_url: Option<Url>,
    /// Whether the server's own port speaks TLS.
    pub tls: bool,
    /// With one agent, its clients need no tenant.
    pub names_tenants: AtomicBool,
    pub signer: Option<Arc<Signer>>,
    /// Set for a listener that takes other credentials than the cards name.
    pub own_auth: Option<AuthSettings>,
}

/// Who asks for a card, and where.
#[derive(Clone, Copy)]
pub struct Reader<'a> {
    /// It is used unless there is a public URL.
    pub address: &'a Address,
    pub endpoint: Endpoint<'a>,
    pub may_speak_0_3: bool,
}

/// A complete card that has no signatures yet.
pub struct Draft {
    card: AgentCard,
    /// The card as its reader gets it in JSON.
    json: Value,
    has_0_3_fields: bool,
}

/// Where a client reached this server.
pub struct Address {
    /// `host:port`, and never a wildcard.
    authority: String,
    /// A proxy has ended the client's TLS.
    is_behind_tls: bool,
}

impl Address {
    pub fn of(peer: &Peer, head: &Parts) -> Self {
        Self::new(
            headers::authority(head).as_ref(),
            peer.local,
            headers::is_behind_tls(&head.headers),
        )
    }

    pub fn new(asked: Option<&Authority>, local: SocketAddr, is_behind_tls: bool) -> Self {
        let is_wildcard = |host: &str| {
            host.trim_matches(['[', ']'])
                .parse()
                .is_ok_and(|ip: std::net::IpAddr| ip.is_unspecified())
        };
        let asked =
            asked.filter(|asked| !is_wildcard(asked.host()) && !asked.as_str().contains('@'));
        Self {
            authority: asked.map_or_else(|| local.to_string(), Authority::to_string),
            is_behind_tls,
        }
    }
}

impl Publisher {
    /// A 1.0 client that asks at the agent's own URL.
    pub fn reader<'a>(&self, name: &'a str, address: &'a Address) -> Reader<'a> {
        let endpoint = Endpoint {
            tenant: if self.names_tenants.load(Relaxed) {
                name
            } else {
                ""
            },
            chunks: Chunks::Streamed,
        };
        Reader {
            address,
            endpoint,
            may_speak_0_3: false,
        }
    }

    pub fn draft(&self, name: &str, card: &AgentCard, reader: Reader<'_>) -> Result<Draft> {
        let server = self.server_url(reader.address)?;
        // A URL without a path gains a slash when it is parsed. Any other stays as it was typed.
        let base = match server.path() {
            "/" => server.as_str().trim_end_matches('/'),
            _ => server.as_str(),
        };
        let url = reader.endpoint.url(base);
        let mut card = card.clone();
        if let Some(auth) = &self.own_auth {
            (
                card.security_schemes,
                card.security_requirements,
                card.supported_interfaces,
            ) = Default::default();
            auth.declare(&mut card);
        }
        if card.supported_interfaces.is_empty() || reader.endpoint.chunks != Chunks::Streamed {
            card.supported_interfaces = self.interfaces(name, &server, &url, reader);
        }
        let mut json = card_json(&card)?;
        if reader.may_speak_0_3 {
            v03::card::add_fields(&mut json, &url);
        }
        Ok(Draft {
            card,
            json,
            has_0_3_fields: reader.may_speak_0_3,
        })
    }

    /// The signed card, for gRPC.
    pub fn message(&self, draft: Draft) -> Result<AgentCard> {
        let mut card = draft.card;
        if let Some(signer) = &self.signer {
            card.signatures = signer.sign(signer::payloads(draft.json))?;
        }
        Ok(card)
    }

    /// The signed card, as JSON. A verifier checks what is left once it has parsed the card, so each
    /// version's view gets signatures of its own.
    pub fn json(&self, draft: Draft) -> Result<Value> {
        let mut json = draft.json;
        let Some(signer) = &self.signer else {
            return Ok(json);
        };
        let mut payloads = signer::payloads(json.clone());
        if draft.has_0_3_fields {
            payloads.extend(signer::payloads(card_json(&draft.card)?));
            let view = signer::without_empty_values(v03::card::as_python_reads(&json));
            payloads.push(v03::card::ascii(&signer::canonical(
                &view.unwrap_or_default(),
            )));
        }
        let signatures = signer.sign(payloads)?.into_iter();
        json["signatures"] = signatures
            .map(|one| json!({"protected": one.protected, "signature": one.signature}))
            .collect();
        Ok(json)
    }

    /// Where a client that asked at `address` reaches the agent called `name`.
    pub fn agent_url(&self, name: &str, address: &Address) -> Result<String> {
        let endpoint = self.reader(name, address).endpoint;
        Ok(endpoint.url(self.server_url(address)?.as_str()))
    }

    pub fn server_url(&self, address: &Address) -> Result<Url> {
        let scheme = if self.tls || address.is_behind_tls {
            "https"
        } else {
            "http"
        };
        let own = || Url::parse(&format!("{scheme}://{}", address.authority)).ok();
        let url = self.public_url.clone().or_else(own);
        url.ok_or_else(|| ErrorKind::InvalidRequest.error("the Host is not valid"))
    }

    fn interfaces(
        &self,
        name: &str,
        server: &Url,
        url: &str,
        reader: Reader<'_>,
    ) -> Vec<AgentInterface> {
        let is_standard = reader.endpoint.chunks == Chunks::Streamed;
        let tenant = if self.names_tenants.load(Relaxed) && is_standard {
            name
        } else {
            ""
        };
        let interface = |binding: &str, url: &str| AgentInterface {
            url: url.to_owned(),
            protocol_binding: binding.to_owned(),
            tenant: tenant.to_owned(),
            protocol_version: "1.0".to_owned(),
        };
        let mut interfaces = Vec::new();
        // gRPC has no path to name another way of streaming, and ADK refuses an address that is no URL.
        if is_standard {
            let host = server.host_str().unwrap_or_default();
            let port = server.port_or_known_default().unwrap_or_default();
            interfaces.push(interface("GRPC", &format!("{host}:{port}")));
        }
        interfaces.extend([interface("JSONRPC", url), interface("HTTP+JSON", url)]);
        if reader.may_speak_0_3 {
            if is_standard && !reader.endpoint.tenant.is_empty() {
                // AG2 names no version, and dials gRPC unless an interface has the very URL that it was given.
                interfaces.push(interface("JSONRPC", &format!("{url}/")));
            }
            interfaces.push(AgentInterface {
                tenant: String::new(),
                protocol_version: v03::VERSION.to_owned(),
                ..interface("JSONRPC", url)
            });
        }
        interfaces
    }
}

/// ProtoJSON leaves out an empty field, but a required one must stay (§8.4.1).
fn card_json(card: &AgentCard) -> Result<Value> {
    let mut json = json::from_message("AgentCard", card)?;
    let mut keep = |path: String, field: &str, empty: Value| {
        if let Some(Value::Object(holder)) = json.pointer_mut(&path) {
            holder.entry(field).or_insert(empty);
        }
    };
    for field in ["url", "organization"] {
        keep("/provider".to_owned(), field, json!(""));
    }
    for name in card.security_schemes.keys() {
        let name = name.replace('~', "~0").replace('/', "~1");
        let oauth = format!("/securitySchemes/{name}/oauth2SecurityScheme");
        for flow in ["authorizationCode", "clientCredentials", "deviceCode"] {
            keep(format!("{oauth}/flows/{flow}"), "scopes", json!({}));
        }
        keep(oauth, "flows", json!({}));
    }
    Ok(json)
}

impl Api {
    /// For when the agents have changed.
    pub fn renew_cards(&self) {
        let has_several = self.dispatcher.engine.agents.all().len() > 1;
        self.dispatcher
            .publisher
            .names_tenants
            .store(has_several, Relaxed);
        // An HTTP date has whole seconds, and two sets of cards must not share one.
        let mut changed_at = self.cards_changed_at.lock();
        *changed_at = SystemTime::now().max(*changed_at + Duration::from_secs(1));
    }

    /// The card names the URL that it was asked at, because some clients look for that one.
    pub fn public_card(
        &self,
        peer: &Peer,
        head: &Parts,
        endpoint: Endpoint<'_>,
    ) -> Result<Response> {
        let publisher = &self.dispatcher.publisher;
        let agent = self
            .dispatcher
            .engine
            .agents
            .find(endpoint.tenant)
            .ok()
            // A turn may still call an agent that a reload has removed.
            .filter(|agent| !agent.is_removed() || self.dispatcher.turn_tokens.is_some())
            .ok_or_else(|| {
                ErrorKind::MethodNotFound.error("no agent has this name; check the URL")
            })?;
        let reader = Reader {
            address: &Address::of(peer, head),
            endpoint,
            may_speak_0_3: !headers::version(head)
                .is_some_and(|asked| headers::is_version(&asked, "1.0")),
        };
        let card = agent.settings.published(&agent.settings.card);
        let draft = publisher.draft(&agent.settings.name, &card, reader)?;

        // An ECDSA signature differs each time, so the tag leaves signatures out, and is weak if there are any.
        let key_id = publisher
            .signer
            .as_ref()
            .map_or("", |signer| &signer.key_id);
        let content = signer::canonical(&draft.json) + key_id;
        let hash = sha256(&content);
        let tag = format!("\"{}\"", BASE64.encode(&hash[..18]));
        let changed_at = httpdate::fmt_http_date(*self.cards_changed_at.lock());
        let is_cached = match headers::text(&head.headers, IF_NONE_MATCH) {
            Some(tags) => tags == "*" || tags.contains(&tag),
            // Only the same date: a later one may come from a replica with another card.
            None => headers::text(&head.headers, IF_MODIFIED_SINCE) == Some(&changed_at),
        };
        let tag = if key_id.is_empty() {
            tag
        } else {
            format!("W/{tag}")
        };

        let (status, text) = if is_cached {
            (StatusCode::NOT_MODIFIED, Vec::new())
        } else {
            (StatusCode::OK, json::to_vec(&publisher.json(draft)?))
        };
        let mut response = reply::whole("application/json", text.into());
        *response.status_mut() = status;
        for (name, value) in [
            (ETAG, &*tag),
            (LAST_MODIFIED, &changed_at),
            (CACHE_CONTROL, "public, max-age=300"),
            (VARY, "A2A-Version"),
            // At the root, a browser gets the console instead.
            (VARY, "Accept"),
            (VARY, "Forwarded, X-Forwarded-Proto"),
        ] {
            let value = HeaderValue::try_from(value).expect("base64 and dates are plain text");
            response.headers_mut().append(name, value);
        }
        Ok(response)
    }
}
