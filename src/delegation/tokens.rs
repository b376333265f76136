//! Gives each turn that may call other agents a token, which only this server knows and only in memory.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::reader::TreeReader;
use super::turn::{Callee, Grant, ParentTurn};
use super::waits::Waits;
use super::{failures, relay};
use crate::agent::{
    Agent, AgentKind, AgentSettings, AnyAgent, Delegation, Parenthood, Turn, TurnInput,
};
use crate::digest::{Digest, sha256};
use crate::engine::{Call, Engine};
use crate::error::{Error, ErrorKind, Result};
use crate::store::{Signals, Store, Wakeup};
use crate::task::{Ending, Output, Owner};

/// Lets `a2ad send` tell that a token is for this server alone.
pub const TOKEN_PREFIX: &str = "a2ad-turn-";

/// The tokens of the running turns, by their digests.
pub struct TurnTokens {
    address: SocketAddr,
    pub(super) store: Arc<dyn Store>,
    reader: TreeReader,
    /// What the tokens of ACP agents are derived from.
    secret: String,
    signals: Arc<Signals>,
    draining: CancellationToken,
    grants: Mutex<HashMap<Digest, Arc<Grant>>>,
}

impl TurnTokens {
    pub fn new(address: SocketAddr, engine: &Engine) -> Arc<Self> {
        let tokens = Arc::new(Self {
            address,
            store: engine.store.clone(),
            reader: TreeReader::new(engine),
            secret: random_text(),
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
        let is_taken = all.iter().any(|other| *other.name == *"mcp");
        Box::new(Delegating {
            mcp_path: if is_taken { "/@mcp" } else { "/mcp" },
            is_acp: matches!(settings.kind, AgentKind::Acp(..)),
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
        let grant = token.and_then(|token| self.grants.lock().get(&sha256(token)).cloned());
        let grant = grant.ok_or_else(unknown_token)?;
        let turn = self.bind(grant.clone(), call).await?;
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
        Ok(turn)
    }

    /// For a call that takes several steps: lets it reach the children that the turn has made since it began.
    #[cfg(feature = "mcp")]
    pub async fn renew(&self, turn: &ParentTurn, call: &mut Call) -> Result<Arc<ParentTurn>> {
        self.bind(turn.grant.clone(), call).await
    }

    /// Keeps `call` to the children that the turn has now.
    async fn bind(&self, grant: Arc<Grant>, call: &mut Call) -> Result<Arc<ParentTurn>> {
        let task = self.store.find(&grant.key).await?;
        let task = task.filter(|task| task.head.turn_of(grant.lease).is_some());
        let head = task.ok_or_else(unknown_token)?.head;
        let turn = Arc::new(ParentTurn { grant, head });
        call.restriction = Some(turn.clone());
        Ok(turn)
    }
}

fn unknown_token() -> Error {
    ErrorKind::InvalidToken.error("this address takes only the token of a running turn; send the header `authorization: Bearer $A2AD_CLIENT_TOKEN`")
}

fn random_text() -> String {
    format!("{}{}", Uuid::new_v4().simple(), Uuid::new_v4().simple())
}

struct Delegating {
    tokens: Arc<TurnTokens>,
    name: Arc<str>,
    may_call: Arc<[Callee]>,
    mcp_path: &'static str,
    is_acp: bool,
    agent: Box<dyn AnyAgent>,
}

/// Takes a token back, however its turn ends.
struct Revoke<'a> {
    tokens: &'a TurnTokens,
    digest: Digest,
    grant: Arc<Grant>,
}

impl Drop for Revoke<'_> {
    fn drop(&mut self) {
        self.grant.waits.over.cancel();
        let mut grants = self.tokens.grants.lock();
        // An ACP agent's token may stand for its context's next turn by now.
        let known = grants.get(&self.digest);
        if known.is_some_and(|known| Arc::ptr_eq(known, &self.grant)) {
            grants.remove(&self.digest);
        }
    }
}

impl Delegating {
    /// An ACP process outlives its turn and cannot be given a new token. So all turns of its context have the same one,
    /// which stands for whichever of them is running. They run one at a time.
    fn token(&self, input: &TurnInput) -> String {
        if !self.is_acp {
            return format!("{TOKEN_PREFIX}{}", random_text());
        }
        // None of these can hold a line break.
        let (context, secret) = (&input.message.context_id, &self.tokens.secret);
        let digest = sha256(format!(
            "{}\n{}\n{context}\n{secret}",
            self.name, input.caller
        ));
        let digits = digest.iter().map(|byte| format!("{byte:02x}"));
        format!("{TOKEN_PREFIX}{}", String::from_iter(digits))
    }

    fn grant(&self, input: &TurnInput, token: &str) -> Revoke<'_> {
        let owner = Owner {
            agent: self.name.clone(),
            caller: input.caller.clone(),
        };
        let grant = Arc::new(Grant {
            key: owner.key(input.id),
            lease: input.lease,
            may_call: self.may_call.clone(),
            waits_for: Mutex::default(),
            waits: Waits::new(self.tokens.reader.for_caller(&input.caller)),
            scopes: input.details.scopes.clone(),
            traceparent: input.details.traceparent.clone(),
            tracestate: input.details.tracestate.clone(),
        });
        let (tokens, digest) = (&*self.tokens, sha256(token));
        tokens.grants.lock().insert(digest, grant.clone());
        // The drain may have passed over a child from an earlier turn of this task, when no one waited for it.
        if tokens.draining.is_cancelled() {
            for callee in &*self.may_call {
                let wakeup = Wakeup::Queued(callee.name.to_string());
                tokens.signals.deliver(&wakeup);
            }
        }
        Revoke {
            tokens,
            digest,
            grant,
        }
    }

    /// Tells the agent where to call, and with what.
    fn hand_over(&self, input: &mut TurnInput, token: String, early_endings: mpsc::Sender<Ending>) {
        let address = self.tokens.address;
        let delegation = Delegation {
            addr: address.to_string(),
            token,
            url: format!("http://{address}"),
        };
        let additions = match self.is_acp {
            true => &mut input.additions.for_context,
            false => &mut input.additions.for_turn,
        };
        additions.set("A2AD_CLIENT_ADDR", &delegation.addr);
        additions.set("A2AD_CLIENT_TOKEN", &delegation.token);
        additions.set("A2A_SERVER_URL", &delegation.url);
        input.parenthood = Some(Box::new(Parenthood {
            mcp_url: format!("{}{}", delegation.url, self.mcp_path),
            early_endings,
        }));
        input.delegation = Some(Box::new(delegation));
    }
}

impl Agent for Delegating {
    async fn run(&self, mut turn: Turn) -> Ending {
        let token = self.token(&turn.input);
        let revoke = self.grant(&turn.input, &token);
        let (grant, channel) = (&*revoke.grant, turn.channel.clone());
        let (sender, mut early_endings) = mpsc::channel(1);
        self.hand_over(&mut turn.input, token, sender);

        let explain = |ending| failures::explain(&grant.waits.reader, &grant.key, ending);
        let returned = CancellationToken::new();
        let work = async {
            let ending = self.agent.run(turn).await;
            returned.cancel();
            ending
        };
        let end_early = async {
            tokio::select! {
                biased;
                Some(ending) = early_endings.recv() => {
                    channel.push(Output::End(explain(ending).await));
                }
                () = returned.cancelled() => {}
            }
        };
        let both = async { tokio::join!(biased; work, end_early) };
        let (ending, ()) = tokio::select! {
            biased;
            ended = both => ended,
            never = relay::run(grant, &channel) => match never {},
        };
        explain(ending).await
    }
}
