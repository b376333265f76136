//! The options of an agent that is another A2A server.

use http::HeaderMap;

use super::options::Key;
use super::resolver::Resolver;
use super::server_context::ServerContext;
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
        // In JSON, bytes take a third more.
        max_response_bytes: (server.limits.max_task_bytes as usize).saturating_mul(3) / 2,
    };
    AgentKind::Remote(Remote::new("", target))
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
