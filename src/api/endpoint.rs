//! Splits a request's path into an agent's endpoint and the route under it: `[/NAME][/@adk|/@whole]/ROUTE`.

use super::adapt::whole::Chunks;

/// First path segments that are routes, and so cannot be agents.
pub const RESERVED_NAMES: [&str; 4] = ["tasks", "metrics", "extendedAgentCard", ".well-known"];

/// The segments that ask for another way of streaming. No agent can have such a name.
const VARIANTS: [(&str, Chunks); 2] = [("@adk", Chunks::Repeated), ("@whole", Chunks::Held)];

/// A URL that an agent is reached at, without the server's own base.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Endpoint<'a> {
    /// Empty at the root, where a request's `tenant` picks the agent.
    pub tenant: &'a str,
    pub chunks: Chunks,
}

impl<'a> Endpoint<'a> {
    /// The endpoint and the route. Clients and proxies join URLs with too many slashes, so spare ones are dropped.
    pub fn split(path: &'a str, is_agent: impl Fn(&str) -> bool) -> (Self, String) {
        let segments: Vec<&str> = path.split('/').filter(|one| !one.is_empty()).collect();
        let mut rest = &segments[..];
        let mut endpoint = Self::default();
        if let [first, more @ ..] = rest
            && !RESERVED_NAMES.contains(first)
            && !first.starts_with('@')
            && (!more.is_empty() || is_agent(first))
        {
            endpoint.tenant = first;
            // A REST client puts the card's tenant after the card's URL, which already ends with it.
            rest = more.strip_prefix(&[*first]).unwrap_or(more);
        }
        for (segment, chunks) in VARIANTS {
            if let Some(more) = rest.strip_prefix(&[segment]) {
                endpoint.chunks = chunks;
                rest = more;
            }
        }
        (endpoint, ["/", &rest.join("/")].concat())
    }

    /// The endpoint's URL under `base`. At the root that is `base` itself, with or without its last slash.
    pub fn url(self, base: &str) -> String {
        let variant = VARIANTS.iter().find(|(_, chunks)| *chunks == self.chunks);
        let mut url = base.to_owned();
        for segment in [self.tenant, variant.map_or("", |(segment, _)| segment)] {
            if !segment.is_empty() {
                url = format!("{}/{segment}", url.trim_end_matches('/'));
            }
        }
        url
    }
}
