//! Puts agents into service, at the start and at each reload.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use tokio::task::{AbortHandle, JoinSet};

use super::call_graph::CallGraph;
use super::listener::{ConnectionLimits, Listener};
use super::pools::Pools;
use super::remotes::Remotes;
use super::{BindError, listen, names};
use crate::agent::process::Root;
use crate::agent::{AgentKind, AgentSettings, AnyAgent, Traced, WithParams};
use crate::api::Api;
use crate::context_folders::homes::{TemporaryHomes, WithHome};
use crate::context_folders::{self, Remover, WithFolder};
use crate::delegation::TurnTokens;
use crate::engine::{Engine, NewAgent};
use crate::overview::LiveStderr;
use crate::spans;

/// What agents are built on, and what outlasts one set of them.
pub struct Host {
    engine: Arc<Engine>,
    api: Arc<Api>,
    live_stderr: LiveStderr,
    connections: ConnectionLimits,
    /// Set once an agent may call others.
    for_turns: Option<(Arc<TurnTokens>, Arc<Listener>)>,
    address_for_turns: Option<SocketAddr>,
    /// Every `--context-dir` so far. A removed agent's folders stay hidden, and go with their tasks.
    roots: Arc<BTreeSet<PathBuf>>,
    remover: Option<AbortHandle>,
    store_digest: Option<String>,
    homes: Arc<TemporaryHomes>,
    /// Keeps the folder of all temporary folders from one turn to the next.
    temporary_root: Option<Root>,
    pools: Pools,
    pub(super) remotes: Remotes,
    pub(super) call_graph: Arc<CallGraph>,
    jobs: JoinSet<()>,
}

impl Host {
    pub fn new(
        engine: Arc<Engine>,
        api: Arc<Api>,
        live_stderr: LiveStderr,
        homes: Arc<TemporaryHomes>,
        connections: ConnectionLimits,
        store_digest: Option<String>,
    ) -> Self {
        Self {
            remotes: Remotes::new(engine.clone(), api.clone()),
            engine,
            api,
            live_stderr,
            connections,
            for_turns: None,
            address_for_turns: None,
            roots: Arc::default(),
            remover: None,
            store_digest,
            homes,
            temporary_root: Some(Root::hold()),
            pools: Pools::default(),
            call_graph: Arc::default(),
            jobs: JoinSet::new(),
        }
    }

    /// Serves `agents` from now on. If that fails, the present ones stay. `rust_agents` has one for each agent of that kind.
    pub async fn serve(
        &mut self,
        mut agents: Vec<AgentSettings>,
        rust_agents: Vec<Box<dyn AnyAgent>>,
    ) -> Result<(), BindError> {
        let stored_names = self.engine.store.agents().await?;
        for agent in &mut agents {
            names::settle(agent, &stored_names)?;
        }
        let roots = context_folders::create_roots(&agents)?;
        if self.for_turns.is_none() && agents.iter().any(|agent| !agent.may_call.is_empty()) {
            self.listen_for_turns()?;
        }
        if let Some(address) = self.address_for_turns {
            open_to_callers(&mut agents, address);
        }
        let uncounted = self.call_graph.break_circles(&agents)?;
        let has_new_roots = !roots.is_subset(&self.roots);
        if has_new_roots {
            Arc::make_mut(&mut self.roots).extend(roots);
        }
        context_folders::hide_roots(&mut agents, &self.roots);

        self.remotes.serve(&mut agents).await;
        let implementations = self.pools.build(&agents, rust_agents);
        let new = |(settings, implementation): (&AgentSettings, _)| NewAgent {
            implementation: self.layered(settings, &agents, implementation),
            keeps_counts: !uncounted.contains(&settings.name),
            settings: settings.clone(),
        };
        let agents = agents.iter().zip(implementations).map(new).collect();
        self.engine.set_agents(agents).await;
        self.pools.warm_up(&self.engine.output_permit());
        self.call_graph.add(self.engine.agents.all());
        self.api.renew_cards();
        if self.remover.is_none() || has_new_roots {
            let remover = Remover {
                engine: self.engine.clone(),
                roots: self.roots.clone(),
                store_digest: self.store_digest.clone(),
            };
            if let Some(old) = self.remover.replace(self.jobs.spawn(remover.run())) {
                old.abort();
            }
        }
        Ok(())
    }

    /// Sets the metric that tells whether the last reload worked.
    pub fn note_outcome(&self, has_worked: bool) {
        self.engine
            .metrics
            .last_reload_successful
            .set(has_worked.into());
    }

    pub async fn close(&mut self) {
        self.jobs.shutdown().await;
        if let Some((_, listener)) = &self.for_turns {
            listener.close();
        }
        crate::offload::blocking(|| self.homes.clear());
        self.temporary_root = None;
    }

    fn listen_for_turns(&mut self) -> Result<(), BindError> {
        let any_port = ([127, 0, 0, 1], 0).into();
        let (socket, address) =
            listen(any_port).map_err(|error| BindError::Listen(any_port, error))?;
        let tokens = TurnTokens::new(address, &self.engine);
        let listener = Listener::new(
            self.api.for_turns(tokens.clone())?,
            None,
            self.connections,
            Default::default(),
        );
        self.jobs.spawn(listener.clone().accept(socket));
        self.for_turns = Some((tokens, listener));
        self.address_for_turns = Some(address);
        Ok(())
    }

    /// Adds a layer for each extra that has a part in a turn.
    fn layered(
        &self,
        settings: &AgentSettings,
        all: &[AgentSettings],
        mut agent: Box<dyn AnyAgent>,
    ) -> Box<dyn AnyAgent> {
        let name = settings.name.clone();
        if settings.kind.program().is_some() {
            agent = self.live_stderr.watch(agent);
        }
        if let Some(homes) = settings.homes.clone() {
            agent = Box::new(WithHome {
                name: name.clone(),
                homes: homes.into(),
                root: settings.context_dir.clone(),
                temporary: self.homes.clone(),
                agent,
            });
        }
        if let Some(root) = settings.context_dir.clone() {
            agent = Box::new(WithFolder {
                name: name.clone(),
                root,
                original: settings.kind.original_of_contexts().cloned().map(Arc::new),
                groups_by_caller: matches!(settings.kind, AgentKind::Workers(..))
                    && !settings.kind.mixes_callers(),
                agent,
            });
        }
        if let Some((tokens, _)) = self
            .for_turns
            .as_ref()
            .filter(|_| !settings.may_call.is_empty())
        {
            agent = tokens.equip(settings, all, agent);
        }
        if !settings.params.is_empty() {
            agent = Box::new(WithParams {
                params: settings.params.clone(),
                completes_message: matches!(
                    settings.kind,
                    AgentKind::Acp(..) | AgentKind::Remote(_)
                ),
                agent,
            });
        }
        if spans::are_on() {
            agent = Box::new(Traced { name, agent });
        }
        agent
    }
}

/// An agent that may call others reaches the port for that, whatever its `--allow-net`.
fn open_to_callers(agents: &mut [AgentSettings], address: SocketAddr) {
    let callers = agents.iter_mut().filter(|agent| !agent.may_call.is_empty());
    let programs = callers.filter_map(|agent| agent.kind.program_mut());
    for network in programs.filter_map(|program| program.confinement.network.as_mut()) {
        Arc::make_mut(network).open(address);
    }
}
