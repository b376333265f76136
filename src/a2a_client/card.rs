//! Fetches an agent's card, of 1.0 or older, and reads what a client needs from it.

use std::time::Duration;

use http::header::ACCEPT;
use reqwest::Url;
use serde_json::Value;
use tonic::Code;

use super::VERSION_HEADER;
use super::bounds::Bounds;
use super::error::{CallError, Result};
use super::events::read_whole;
use super::json_call::{Dialect, succeeded};
use super::target::{Target, parse_url};
use crate::json::{self, UnknownFields};
use crate::pb::AgentSkill;
use crate::v03;

const MAX_CARD_BYTES: usize = 1 << 20;
const TIMEOUT: Duration = Duration::from_secs(10);
/// The rest of a card's interfaces are not tried.
const MAX_INTERFACES: usize = 16;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Card {
    pub description: String,
    pub skills: Vec<AgentSkill>,
    pub(super) streams: bool,
    /// Those that this client speaks, in the card's order, but with 0.3 last.
    pub(super) interfaces: Vec<Interface>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Interface {
    pub url: Url,
    /// `None` for gRPC.
    pub dialect: Option<Dialect>,
    pub tenant: String,
}

/// The card is below the target's URL, unless that names a JSON file.
pub(super) async fn fetch(target: &Target) -> Result<Card> {
    if target.url.path().ends_with(".json") {
        return fetch_from(target, target.url.clone()).await;
    }
    let below = |name: &str| {
        let mut url = target.url.clone();
        let folder = target.url.path().trim_end_matches('/');
        url.set_path(&format!("{folder}/.well-known/{name}"));
        fetch_from(target, url)
    };
    match below("agent-card.json").await {
        // Before 0.3, the file had this name.
        Err(error) if matches!(error.code(), Some(Code::NotFound | Code::Unimplemented)) => {
            below("agent.json").await.map_err(|_| error)
        }
        card => card,
    }
}

async fn fetch_from(target: &Target, url: Url) -> Result<Card> {
    let request = target.http()?.request(http::Method::GET, url)?;
    let request = request
        .header(ACCEPT, "application/json")
        .header(VERSION_HEADER, "1.0")
        .headers(target.headers.clone())
        .timeout(TIMEOUT);
    let mut response = succeeded(request.send().await?).await?;
    let text = read_whole(&mut response, &mut Bounds::of_size(MAX_CARD_BYTES)).await?;
    match json::parse(&text)? {
        card @ Value::Object(_) => Ok(Card::read(card, &target.url)),
        _ => Err(CallError::Nonsense(
            "the agent card is not a JSON object".into(),
        )),
    }
}

impl Card {
    /// What is malformed is left out, since the rest may do. `named` is the URL that led to the card.
    fn read(mut card: Value, named: &Url) -> Self {
        let mut interfaces = Vec::new();
        let mut add = |url: &Value, binding: &Value, version: &Value, tenant: &Value| {
            let texts = [url, binding, version, tenant].map(|it| it.as_str().unwrap_or_default());
            interfaces.extend(Interface::new(texts, named));
        };
        let listed = v03::card::take(&mut card, "supportedInterfaces").unwrap_or_default();
        for mut one in listed.as_array().into_iter().flatten().cloned() {
            let [url, binding, version, tenant] =
                ["url", "protocolBinding", "protocolVersion", "tenant"]
                    .map(|name| v03::card::take(&mut one, name).unwrap_or_default());
            add(&url, &binding, &version, &tenant);
        }
        let (old, null) = (v03::VERSION.into(), Value::Null);
        add(&card["url"], &card["preferredTransport"], &old, &null);
        for one in (card["additionalInterfaces"].as_array().into_iter()).flatten() {
            add(&one["url"], &one["transport"], &old, &null);
        }
        interfaces.sort_by_key(|interface| interface.dialect == Some(Dialect::Rpc03));
        interfaces.dedup();
        interfaces.truncate(MAX_INTERFACES);

        let skill = |skill: &Value| {
            json::to_message("AgentSkill", skill.clone(), UnknownFields::Ignore).ok()
        };
        let skills = card["skills"].as_array().into_iter().flatten();
        Self {
            description: card["description"].as_str().unwrap_or_default().to_owned(),
            skills: skills.filter_map(skill).collect(),
            streams: card["capabilities"]["streaming"] == true,
            interfaces,
        }
    }
}

impl Interface {
    /// `None` for one that this client does not speak.
    fn new([url, binding, version, tenant]: [&str; 4], named: &Url) -> Option<Self> {
        let is_current = matches!(version.split('.').next(), Some("1" | ""));
        let dialect = match (&*binding.to_ascii_uppercase(), is_current) {
            ("GRPC", true) => None,
            ("JSONRPC", true) => Some(Dialect::Rpc),
            ("HTTP+JSON", true) => Some(Dialect::Rest),
            ("JSONRPC" | "", false) if version.starts_with("0.") => Some(Dialect::Rpc03),
            _ => return None,
        };
        let url = match url {
            "" => return None,
            url if url.contains("://") => parse_url(url),
            path if path.starts_with('/') => parse_url(named.join(path).ok()?.as_str()),
            // gRPC's `HOST:PORT` does not say whether it has TLS.
            address if address.ends_with(":443") => parse_url(&format!("https://{address}")),
            address => parse_url(&format!("{}://{address}", named.scheme())),
        }?;
        let tenant = tenant.to_owned();
        Some(Self {
            url,
            dialect,
            tenant,
        })
    }
}
