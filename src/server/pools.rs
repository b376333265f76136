//! Carries the agents' long-lived processes across a reload.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::agent::{AgentKind, AgentSettings, AnyAgent, Lineage, Turn};
use crate::budget::Permit;
use crate::task::Ending;

/// An agent keeps its pool for as long as its command and the command's options stay the same.
#[derive(Default)]
pub struct Pools {
    in_use: HashMap<Arc<str>, Pool>,
    /// By the agent's name. One stays for as long as any pool has it, even if its agent is removed.
    lineages: HashMap<Arc<str>, Arc<Lineage>>,
}

struct Pool {
    kind: AgentKind,
    agent: Arc<dyn AnyAgent>,
    /// Dropping this tells the pool to keep no idle process.
    _in_use: DropGuard,
}

/// One pool, under several settings of its agent.
struct Shared(Arc<dyn AnyAgent>);

impl AnyAgent for Shared {
    fn run(&self, turn: Turn) -> BoxFuture<'_, Ending> {
        self.0.run(turn)
    }
}

impl Pools {
    /// Gives each of `agents` its implementation. `rust_agents` has one for each agent of that kind, in order.
    pub fn build(
        &mut self,
        agents: &[AgentSettings],
        rust_agents: Vec<Box<dyn AnyAgent>>,
    ) -> Vec<Box<dyn AnyAgent>> {
        self.lineages.retain(|_, one| Arc::strong_count(one) > 1);
        let mut before = std::mem::take(&mut self.in_use);
        let mut rust_agents = rust_agents.into_iter();
        let build = |AgentSettings { name, kind, .. }: &AgentSettings| {
            let lineage = self.lineages.entry(name.clone()).or_default();
            lineage.note_reload();
            let replaced = CancellationToken::new();
            if !kind.has_workers() {
                return kind.build(&mut rust_agents, lineage, replaced);
            }
            let unchanged = before.remove(name).filter(|pool| pool.kind == *kind);
            let pool = unchanged.unwrap_or_else(|| Pool {
                kind: kind.clone(),
                _in_use: replaced.clone().drop_guard(),
                agent: kind.build(&mut rust_agents, lineage, replaced).into(),
            });
            let agent = Box::new(Shared(pool.agent.clone()));
            self.in_use.insert(name.clone(), pool);
            agent
        };
        agents.iter().map(build).collect()
    }

    pub fn warm_up(&self, outputs: &Permit) {
        for pool in self.in_use.values() {
            pool.agent.warm_up(outputs);
        }
    }
}
