//! Gives each turn that may call other agents a token, which only this server knows and only in memory.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::turn::{Callee, Grant, ParentTurn};
use crate::agent::{Agent, AgentSettings, AnyAgent, Delegation, Turn};
use crate::digest::{Digest, sha256};
use crate::engine::{Call, Engine};
use crate::error::{ErrorKind, Result};
use crate::store::{Signals, Store, Wakeup};
use crate::task::{Ending, Owner};

/// Lets `a2ad send` tell that a token is for this server alone.
pub const TOKEN_PREFIX: &str = "a2ad-turn-";

/// The tokens of the running turns, by their digests.
pub struct TurnTokens {
    address: SocketAddr,
    pub(super) store: Arc<dyn Store>,
    signals: Arc<Signals>,
    draining: CancellationToken,
    grants: Mutex<HashMap<Digest, Arc<Grant>>>,
}

impl TurnTokens {
    pub fn new(address: SocketAddr, engine: &Engine) -> Arc<Self> {
        let tokens = Arc::new(Self {
            address,
            store: engine.store.clone(),
            signals: engine.signals.clone(),
            draining: engine.draining().clone(),
            grants: Mutex::default(),
        });
        engine.start_in_drain(tokens.clone());
        tokens
    }

    /// Gives each of `agent`'s turns a token. `all` are the settings of the server's agents.
    pub fn equip(
        self: &Arc<Self>,
        settings: &AgentSettings,
        all: &[AgentSettings],
        agent: Box<dyn AnyAgent>,
    ) -> Box<dyn AnyAgent> {
        let callee = |name: &Arc<str>| {
            let access = all.iter().find(|other| other.name == *name)?.access.clone();
            let name = name.clone();
            Some(Callee { name, access })
        };
        Box::new(Delegating {
            tokens: self.clone(),
            name: settings.name.clone(),
            may_call: settings.may_call.iter().filter_map(callee).collect(),
            agent,
        })
    }

    /// The grants of the running turns that may call `agent`.
    pub(super) fn parents_of(&self, agent: &str) -> Vec<Arc<Grant>> {
        let may_call = |grant: &&Arc<Grant>| grant.may_call.iter().any(|one| *one.name == *agent);
        self.grants
            .lock()
            .values()
            .filter(may_call)
            .cloned()
            .collect()
    }

    /// Makes `call` one of the turn that has this token.
    pub async fn identify(&self, token: Option<&str>, call: &mut Call) -> Result<Arc<ParentTurn>> {
        let unknown = || {
            ErrorKind::InvalidToken.error("this address takes only the token of a running turn; send the header `authorization: Bearer $A2AD_CLIENT_TOKEN`")
        };
        let grant = token.and_then(|token| self.grants.lock().get(&sha256(token)).cloned());
        let grant = grant.ok_or_else(unknown)?;
        let head = match self.store.head(&grant.key).await {
            Ok(task) if task.head.turn_of(grant.lease).is_some() => task.head,
            Err(error) if error.kind != ErrorKind::TaskNotFound => return Err(error),
            _ => return Err(unknown()),
        };
        if call.all_callers {
            return Err(
                ErrorKind::Forbidden.error("a turn's token reaches only its task's children")
            );
        }
        (call.caller, call.scopes) = (grant.key.owner.caller.clone(), grant.scopes.clone());
        if call.traceparent.is_none() {
            (call.traceparent, call.tracestate) =
                (grant.traceparent.clone(), grant.tracestate.clone());
        }
        let turn = Arc::new(ParentTurn { grant, head });
        call.restriction = Some(turn.clone());
        Ok(turn)
    }
}

struct Delegating {
    tokens: Arc<TurnTokens>,
    name: Arc<str>,
    may_call: Arc<[Callee]>,
    agent: Box<dyn AnyAgent>,
}

/// Takes a token back, however its turn ends.
struct Revoke<'a>(&'a TurnTokens, Digest);

impl Drop for Revoke<'_> {
    fn drop(&mut self) {
        self.0.grants.lock().remove(&self.1);
    }
}

impl Agent for Delegating {
    async fn run(&self, mut turn: Turn) -> Ending {
        let (input, address) = (&mut turn.input, self.tokens.address);
        let token = format!(
            "{TOKEN_PREFIX}{}{}",
            Uuid::new_v4().simple(),
            Uuid::new_v4().simple()
        );
        let grant = Grant {
            key: Owner {
                agent: self.name.clone(),
                caller: input.caller.clone(),
            }
            .key(input.id),
            lease: input.lease,
            may_call: self.may_call.clone(),
            waits_for: Mutex::default(),
            scopes: input.details.scopes.clone(),
            traceparent: input.details.traceparent.clone(),
            tracestate: input.details.tracestate.clone(),
        };
        let revoke = Revoke(&self.tokens, sha256(&token));
        self.tokens.grants.lock().insert(revoke.1, grant.into());
        // The drain may have passed over a child from an earlier turn of this task, when no one waited for it.
        if self.tokens.draining.is_cancelled() {
            for callee in &*self.may_call {
                let wakeup = Wakeup::Queued(callee.name.to_string());
                self.tokens.signals.deliver(&wakeup);
            }
        }
        let delegation = Delegation {
            addr: address.to_string(),
            token,
            url: format!("http://{address}"),
        };
        let additions = &mut input.additions.for_turn;
        additions.set("A2AD_CLIENT_ADDR", &delegation.addr);
        additions.set("A2AD_CLIENT_TOKEN", &delegation.token);
        additions.set("A2A_SERVER_URL", &delegation.url);
        input.delegation = Some(Box::new(delegation));
        self.agent.run(turn).await
    }
}
