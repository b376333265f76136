//! The options of an agent that is another A2A server.

use std::collections::HashSet;

use http::HeaderMap;

use super::environment;
use super::options::Key;
use super::resolver::Resolver;
use super::secrets::Secrets;
use super::server_context::ServerContext;
use super::sources::{ConfigFile, Faults, Layer};
use crate::a2a_client::{self, Target, Tls};
use crate::agent::AgentKind;
use crate::agent::remote::Remote;

/// How often a turn attaches to its remote task again after its server was lost.
pub const REATTACHMENTS: u32 = 100;

/// The agent has no name yet.
pub fn read(resolver: &mut Resolver<'_>, server: &ServerContext<'_>) -> AgentKind {
    let parse = |text: &str| {
        let url = a2a_client::parse_url(text).filter(|url| url.query().is_none());
        url.ok_or("use an http:// or https:// URL with no query, and give a credential with --remote-header")
    };
    if resolver.is_given(Key::Command) {
        resolver.fault(Key::Remote, "give either this or a command, not both");
    }
    if resolver.is_given(Key::Python) {
        resolver.fault(Key::Remote, "give either this or --python, not both");
    }
    let headers = headers(resolver);
    let Some(url) = resolver.value(Key::Remote, parse) else {
        return AgentKind::Demo;
    };
    let target = Target {
        url,
        headers,
        tls: Tls::default(),
        may_use_proxy: true,
        // In JSON, bytes take a third more.
        max_response_bytes: (server.limits.max_task_bytes as usize).saturating_mul(3) / 2,
    };
    AgentKind::Remote(Remote::new("", target))
}

/// Keeps every agent from the variables that a header is made of. `layers` are those of all agents.
pub fn hide_credentials(layers: &[&Layer], secrets: &mut Secrets) {
    let settings = layers
        .iter()
        .filter_map(|layer| layer.get(&Key::RemoteHeader));
    let variables = environment::named_in(settings.map(|setting| (Key::RemoteHeader, setting)));
    secrets.key_variables.extend(variables);
}

/// A header that is given for all agents must not take one server's credential to another.
pub fn check_shared_header(layers: &[Layer], file: &ConfigFile, faults: &mut Faults) {
    let overruling = layers
        .iter()
        .find_map(|layer| layer.get(&Key::RemoteHeader));
    let Some(shared) = overruling.or(file.top.get(&Key::RemoteHeader)) else {
        return;
    };
    let origins: HashSet<_> = (file.agents.iter())
        .filter(|agent| overruling.is_some() || !agent.layer.contains_key(&Key::RemoteHeader))
        .filter_map(|agent| a2a_client::parse_url(agent.layer.get(&Key::Remote)?.items.last()?))
        .map(|url| url.origin())
        .collect();
    if origins.len() > 1 {
        faults.push(format!(
            "{}: this header would go to {} different servers; give each its own `remote-header` in its [agents.NAME]",
            shared.origin,
            origins.len()
        ));
    }
}

/// A value may be a secret, so none is ever quoted.
fn headers(resolver: &mut Resolver<'_>) -> HeaderMap {
    let mut headers = HeaderMap::new();
    let Some(setting) = resolver.given(Key::RemoteHeader) else {
        return headers;
    };
    for item in &setting.items {
        // A table in the file gives `NAME=VALUE`. No header's name has either sign.
        let pair = item.split_once([':', '=']);
        match pair.and_then(|(name, value)| a2a_client::parse_header(name, value)) {
            Some((name, value)) => _ = headers.append(name, value),
            None => resolver.fault(
                Key::RemoteHeader,
                "write NAME:VALUE, in one line of plain text",
            ),
        }
    }
    let shown = headers.keys().map(|name| format!("{name}:***"));
    resolver.show(Key::RemoteHeader, Vec::from_iter(shown));
    headers
}
