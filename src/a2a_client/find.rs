//! Finds the way to an agent: which of its card's interfaces to use, and at which address.

use std::time::Duration;

use reqwest::Url;
use tokio::time::timeout;
use tonic::Code;

use super::card::{self, Card, Interface};
use super::error::{CallError, Result};
use super::json_call::JsonEndpoint;
use super::target::{Target, is_own_machine};
use super::{Client, Transport, grpc};

const PROBE_TIMEOUT: Duration = Duration::from_secs(10);

impl Client {
    /// Uses gRPC if the target is a bare address that speaks it, and otherwise reads the card.
    pub async fn connect(target: &Target) -> Result<Self> {
        match Self::by_address(target).await? {
            Some(client) => Ok(client),
            None => {
                let card = card::fetch(target).await.map_err(no_card)?;
                Self::by_card(target, &card).await
            }
        }
    }

    /// Reads the card first. A server that speaks only gRPC has none, and then this gives an empty one.
    pub async fn discover(target: &Target) -> Result<(Self, Card)> {
        match card::fetch(target).await {
            Ok(card) => Ok((Self::by_card(target, &card).await?, card)),
            Err(error) => match Self::by_address(target).await? {
                Some(client) => Ok((client, Card::default())),
                None => Err(no_card(error)),
            },
        }
    }

    async fn by_address(target: &Target) -> Result<Option<Self>> {
        if target.url.path() != "/" {
            return Ok(None);
        }
        let client = Self::new(target, Transport::Grpc(target.channel()?));
        Ok(client.is_answered().await.then_some(client))
    }

    async fn by_card(target: &Target, card: &Card) -> Result<Self> {
        let ways = ways(&target.url, &card.interfaces);
        let count = ways.len();
        for (number, (interface, is_guess)) in (1..).zip(ways) {
            let target = target.at(interface.url.clone());
            let transport = match interface.dialect {
                None => Transport::Grpc(target.channel()?),
                Some(dialect) => Transport::Json(JsonEndpoint {
                    http: target.http()?,
                    url: interface.url,
                    dialect,
                }),
            };
            let client = Self {
                tenant: interface.tenant,
                may_stream: card.streams,
                ..Self::new(&target, transport)
            };
            // Many proxies carry only HTTP/1, whatever the card behind them lists.
            let is_in_doubt = is_guess || interface.dialect.is_none();
            if !is_in_doubt || number == count || client.is_answered().await {
                return Ok(client);
            }
        }
        Err(CallError::NoAgent(
            "the agent card lists no interface that a2ad can use; it needs gRPC, JSON-RPC or REST in A2A 1.0, or JSON-RPC in 0.3".into(),
        ))
    }

    /// Whether the binding is spoken at this client's address. Asking changes nothing.
    async fn is_answered(&self) -> bool {
        if let Transport::Grpc(channel) = &self.transport {
            return grpc::is_spoken(channel, &self.headers).await;
        }
        let unknown = uuid::Uuid::nil().to_string();
        let answer = timeout(PROBE_TIMEOUT, self.get_task(&unknown, None)).await;
        // A server that refuses the credential is the right one, and its refusal is what the user must see.
        matches!(answer, Ok(Err(error)) if matches!(error.code(), Some(Code::NotFound | Code::Unauthenticated)))
    }
}

/// The interfaces in the order in which to try them, each with whether its address is a guess.
///
/// Those at the origin that the operator has named come first, since only they get the credentials. A card often names
/// the same server by a public address, or by one that holds only inside its container. So the others are tried at the
/// named origin too, before they are used where the card says.
fn ways(named: &Url, interfaces: &[Interface]) -> Vec<(Interface, bool)> {
    let (here, elsewhere): (Vec<_>, Vec<_>) =
        (interfaces.iter().cloned()).partition(|one| one.url.origin() == named.origin());
    let folder = named
        .path()
        .split("/.well-known/")
        .next()
        .unwrap_or_default();
    let folder = folder.trim_end_matches('/');
    let moved_here = |interface: &Interface| {
        let mut url = named.clone();
        // Beside the named path, the same server may have other agents.
        let rest = interface.url.path().strip_prefix(folder);
        if rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/')) {
            url.set_path(interface.url.path());
        } else if interface.dialect.is_some() {
            url.set_path(folder);
        } else {
            return None;
        }
        let interface = interface.clone();
        Some((Interface { url, ..interface }, true))
    };
    let mut ways: Vec<_> = here.into_iter().map(|one| (one, false)).collect();
    ways.extend(elsewhere.iter().filter_map(moved_here));
    for mut interface in elsewhere {
        // Whoever names an address with TLS does not expect the messages to travel without it.
        if named.scheme() == "https" && interface.url.scheme() != "https" {
            continue;
        }
        // Such an address means the card's own machine, and must not lead to a port of this one.
        if is_own_machine(&interface.url) && !is_own_machine(named) {
            let _ = interface.url.set_host(named.host_str());
        }
        ways.push((interface, false));
    }
    ways
}

fn no_card(error: CallError) -> CallError {
    let cause = match error {
        CallError::Refused(status)
            if !matches!(
                status.code(),
                Code::Unauthenticated | Code::PermissionDenied
            ) =>
        {
            status.message().to_owned()
        }
        CallError::Broken(cause) => {
            format!("{cause} (if the server uses TLS, give its https:// address)")
        }
        CallError::Nonsense(_) | CallError::TooLarge => error.to_string(),
        _ => return error,
    };
    CallError::NoAgent(format!(
        "the server has no agent card at .well-known/agent-card.json, and does not answer gRPC: {cause}"
    ))
}
