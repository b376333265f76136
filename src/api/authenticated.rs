//! Who makes a call, where it came in, and for how long its credential holds.

use std::net::SocketAddr;
use std::sync::Arc;
use std::task::Poll;

use futures_util::{FutureExt, StreamExt, stream};
use http::request::Parts;
use http::uri::Authority;
use reqwest::Url;

use super::adapt::whole::Chunks;
use super::auth::Credential;
use super::card::Address;
use super::dispatch::{Answer, Binding, Dispatcher};
use super::extensions::ActiveExtensions;
use super::peer::Peer;
use super::{headers, own_user};
use crate::delegation::ParentTurn;
use crate::engine::{Call, Events, Scope};
use crate::error::{ErrorKind, Result};

/// A request whose caller is known.
#[derive(Clone)]
pub struct Authenticated {
    pub call: Call,
    /// Set if the call comes from a running turn, with that turn's token.
    pub turn: Option<Arc<ParentTurn>>,
    pub binding: Binding,
    /// How a stream that this call opens sends chunks.
    pub chunks: Chunks,
    /// The `host:port` that the client asked for, and the socket's own address. Cards name one of them.
    authority: Option<Authority>,
    local: SocketAddr,
    is_behind_tls: bool,
    /// An MCP call that a browser has sent for a web page.
    is_from_page: bool,
    credential: Credential,
    active_extensions: Option<ActiveExtensions>,
}

impl Dispatcher {
    pub fn authenticate(
        &self,
        binding: Binding,
        peer: &Peer,
        head: &Parts,
    ) -> impl Future<Output = Result<Authenticated>> {
        self.authenticate_for(binding, peer, head, &[])
    }

    /// `resources` are the URLs that a JWT may also have as its audience.
    pub async fn authenticate_for(
        &self,
        binding: Binding,
        peer: &Peer,
        head: &Parts,
        resources: &[String],
    ) -> Result<Authenticated> {
        let identity = self
            .auth
            .identify(peer, &head.headers, resources)
            .await
            .inspect_err(|cause| {
                tracing::warn!(peer = peer.client.address, %cause, "refused a credential");
            })?;
        if self.has_one_user {
            own_user::refuse_proxy(head)?;
        }
        let traceparent = headers::traceparent(&head.headers);
        let active_extensions = head.extensions.get::<ActiveExtensions>();
        let mut call = Call {
            caller: identity.caller,
            scopes: identity.scopes,
            client: Some(peer.client.clone()),
            all_callers: headers::first_text(&head.headers, headers::ALL_CALLERS) == Some("true"),
            version: headers::version(head),
            extensions: active_extensions
                .map_or_else(Vec::new, |_| headers::extensions(&head.headers)),
            traceparent: traceparent.map(str::to_owned),
            tracestate: traceparent.and_then(|_| headers::tracestate(&head.headers)),
            ..Call::default()
        };
        let mut turn = None;
        if let Some(tokens) = &self.turn_tokens {
            let token = headers::bearer(&head.headers);
            turn = Some(tokens.identify(token, &mut call).await?);
        }
        Ok(Authenticated {
            call,
            turn,
            binding,
            chunks: head.extensions.get().copied().unwrap_or_default(),
            authority: headers::authority(head),
            local: peer.local,
            is_behind_tls: headers::is_behind_tls(&head.headers),
            is_from_page: !binding.is_a2a() && own_user::is_from_page(&head.headers),
            credential: identity.credential,
            active_extensions: active_extensions.cloned(),
        })
    }

    /// Gives `answer` only for as long as the call's credential holds.
    pub(super) fn while_authenticated(
        &self,
        request: &Authenticated,
        answer: Answer,
    ) -> Result<Answer> {
        match (answer, &request.credential) {
            (answer, Credential::Lasting) => Ok(answer),
            (Answer::Stream(events), _) => Ok(Answer::Stream(self.until_lapse(request, events))),
            // A blocking call may have waited for long.
            (answer, credential) => self
                .auth
                .confirm(&request.call.caller, credential)
                .map(|()| answer),
        }
    }

    /// Ends `events` with an error when the call's credential is revoked or expires.
    fn until_lapse(&self, request: &Authenticated, events: Events) -> Events {
        let lapse = self
            .auth
            .clone()
            .lapse(request.call.caller.clone(), request.credential.clone());
        let mut open = Some((events, Box::pin(lapse)));
        Box::pin(stream::poll_fn(move |context| {
            let Some((events, lapse)) = &mut open else {
                return Poll::Ready(None);
            };
            let Poll::Ready(error) = lapse.poll_unpin(context) else {
                return events.poll_next_unpin(context);
            };
            open = None;
            Poll::Ready(Some(Err(error)))
        }))
    }
}

impl Authenticated {
    /// Whether `url` has the host and port that this request came to, under any of loopback's names.
    pub(super) fn is_own_host(&self, url: &Url) -> bool {
        let (host, port) = (
            url.host_str().unwrap_or_default(),
            url.port_or_known_default(),
        );
        let is_asked = self.authority.as_ref().is_some_and(|asked| {
            let has_port = asked
                .port_u16()
                .map_or(url.port().is_none(), |one| port == Some(one));
            has_port && asked.host().eq_ignore_ascii_case(host)
        });
        let is_local = match host.trim_matches(['[', ']']).parse::<std::net::IpAddr>() {
            Ok(address) => address.is_loopback() || address == self.local.ip().to_canonical(),
            Err(_) => host == "localhost",
        };
        is_asked || (is_local && port == Some(self.local.port()))
    }

    /// Fails unless the call comes straight from a program of the server's own user. This blocks.
    pub(super) fn require_own_user(&self) -> Result<()> {
        let client = self.call.client.as_ref().filter(|_| !self.is_from_page);
        own_user::require(client.and_then(|one| one.address.parse().ok()), self.local)
    }

    pub fn address(&self) -> Address {
        Address::new(self.authority.as_ref(), self.local, self.is_behind_tls)
    }

    /// The card speaks only for A2A's clients. Another protocol's binding follows a task by its stream, whatever the card
    /// says, and so does a turn, whose stream shows that it waits.
    pub(super) fn require_streaming(&self, scope: &Scope<'_>) -> Result<()> {
        let is_client = self.binding.is_a2a() && self.turn.is_none();
        match &scope.agent.settings.card.capabilities {
            Some(capabilities) if capabilities.streaming() || !is_client => Ok(()),
            _ => Err(ErrorKind::UnsupportedOperation
                .error("this agent's card turns streaming off; use SendMessage and GetTask")),
        }
    }

    pub(super) fn activate_extensions(&self, scope: &Scope<'_>) {
        if let Some(active) = &self.active_extensions {
            active.set(&self.call.extensions, &scope.agent.settings.card);
        }
    }
}
