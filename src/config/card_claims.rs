//! Finds what a card file claims and this server does not do. A proxy in front may do it, so the
//! claims are kept, with a warning.

use std::collections::BTreeSet;

use reqwest::Url;

use crate::api::auth::AuthSettings;
use crate::pb::security_scheme::Scheme;
use crate::pb::{AgentCard, AgentInterface};
use crate::server::Settings;

/// One warning for each agent whose cards make such claims.
pub fn warnings(settings: &Settings) -> Vec<String> {
    let mut warnings = Vec::new();
    for agent in &settings.agents {
        let mut claims = BTreeSet::new();
        for card in std::iter::once(&agent.card).chain(&agent.extended_card) {
            for interface in &card.supported_interfaces {
                if !is_served(interface, &agent.name, settings) {
                    claims.insert(format!(
                        "the interface {} {} at {}",
                        interface.protocol_binding, interface.protocol_version, interface.url
                    ));
                }
            }
            let schemes = unchecked_schemes(card, &settings.auth);
            claims.extend(schemes.map(|name| format!("the security scheme {name:?}")));
        }
        if !claims.is_empty() {
            warnings.push(format!(
                "the card of {} advertises what this server does not serve or check: {}; \
                 unless a proxy does that, take it out of the card file",
                agent.name,
                Vec::from_iter(claims).join(", ")
            ));
        }
    }
    warnings
}

fn is_served(interface: &AgentInterface, name: &str, settings: &Settings) -> bool {
    let version: Vec<&str> = interface.protocol_version.split('.').take(2).collect();
    let is_spoken = matches!(
        (&*interface.protocol_binding, &version[..]),
        ("GRPC" | "JSONRPC" | "HTTP+JSON", ["1", "0"]) | ("JSONRPC", ["0", "3"])
    );
    let url = match &interface.url {
        url if url.contains("://") => Url::parse(url),
        address => Url::parse(&format!("http://{address}")),
    };
    let Ok(url) = url else { return false };
    let base = match &settings.public_url {
        Some(public) if interface.protocol_binding != "GRPC" => public.path(),
        _ => "",
    };
    let Some(path) = url
        .path()
        .trim_end_matches('/')
        .strip_prefix(base.trim_end_matches('/'))
    else {
        return false;
    };
    let reached = match (path.strip_prefix('/').unwrap_or(path), &*interface.tenant) {
        ("", "") => &*settings.agents[0].name,
        ("", named) | (named, _) => named,
    };
    is_spoken && reached == name && is_here(&url, settings)
}

fn is_here(url: &Url, settings: &Settings) -> bool {
    let (host, port) = (
        url.host_str().unwrap_or_default(),
        url.port_or_known_default(),
    );
    if let Some(public) = &settings.public_url {
        return public.host_str() == Some(host) && public.port_or_known_default() == port;
    }
    let is_own_host = match host.trim_matches(['[', ']']).parse::<std::net::IpAddr>() {
        Ok(address) => address == settings.listen.ip() || address.is_loopback(),
        Err(_) => host == "localhost",
    };
    is_own_host && port == Some(settings.listen.port())
}

/// The names of the schemes that the card declares or requires, and that no credential is checked for.
fn unchecked_schemes<'a>(
    card: &'a AgentCard,
    auth: &AuthSettings,
) -> impl Iterator<Item = &'a String> {
    let of_skills = card
        .skills
        .iter()
        .flat_map(|skill| &skill.security_requirements);
    let required = card.security_requirements.iter().chain(of_skills);
    let names = required.flat_map(|requirement| requirement.schemes.keys());
    names
        .chain(card.security_schemes.keys())
        .filter(move |name| {
            let scheme = card.security_schemes.get(*name);
            let is_checked = match scheme.and_then(|scheme| scheme.scheme.as_ref()) {
                Some(Scheme::HttpAuthSecurityScheme(http)) => {
                    http.scheme.eq_ignore_ascii_case("bearer") && auth.takes_bearer()
                }
                Some(Scheme::Oauth2SecurityScheme(_) | Scheme::OpenIdConnectSecurityScheme(_)) => {
                    auth.jwt.is_some()
                }
                Some(Scheme::MtlsSecurityScheme(_)) => auth.client_certificates,
                Some(Scheme::ApiKeySecurityScheme(_)) | None => false,
            };
            !is_checked
        })
}
