//! Tasks across agents, for any caller, and across callers, for operators.
//!
//! With the engine's [`Scope`], this decides whose tasks a call can reach. A call leaves its own tasks only
//! through [`Overview::require_operator`], and each such act is logged, or as an approver (`approvals.rs`).

mod acts;
mod approvals;
mod conversations;
mod live_stderr;
mod memory;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod sql;
mod tables;
mod title;

use std::sync::Arc;

use self::acts::Acts;
pub use self::conversations::Conversation;
pub use self::live_stderr::LiveStderr;
use self::tables::{Outline, Owners, Tables};
pub use self::tables::{Stretch, Summary};
use crate::context_folders::homes::{self, TemporaryHomes};
use crate::engine::{Call, Engine, RegisteredAgent, Scope, task_id};
use crate::error::{ErrorKind, Result};
use crate::pb::ListTasksRequest;
use crate::store::AnyStore;
use crate::store::timeline::ArtifactPlace;

/// One page of tasks.
pub struct Listing {
    pub tasks: Vec<Summary>,
    /// Empty on the last page.
    pub next_page_token: String,
    pub total: usize,
}

impl Listing {
    /// `tasks` are the newest matches, and more than `size` if there is a next page.
    fn page(mut tasks: Vec<Summary>, total: usize, size: usize) -> Self {
        let has_more = tasks.len() > size;
        tasks.truncate(size);
        let last = tasks.last().filter(|_| has_more);
        Self {
            next_page_token: last.map(|task| task.sort_key.token()).unwrap_or_default(),
            tasks,
            total,
        }
    }
}

pub struct Overview {
    engine: Arc<Engine>,
    tables: Arc<dyn Tables>,
    operators: Vec<Arc<str>>,
    live_stderr: LiveStderr,
    homes: Arc<TemporaryHomes>,
    acts: Acts,
}

impl Overview {
    pub fn new(
        engine: Arc<Engine>,
        store: AnyStore,
        operators: Vec<Arc<str>>,
        live_stderr: LiveStderr,
        homes: Arc<TemporaryHomes>,
    ) -> Self {
        #[allow(
            clippy::infallible_destructuring_match,
            reason = "only a build without SQL has one arm"
        )]
        let tables: Arc<dyn Tables> = match store {
            AnyStore::Memory(store) => store,
            #[cfg(any(feature = "sqlite", feature = "postgres"))]
            AnyStore::Sql(store) => store,
        };
        Self {
            engine,
            tables,
            operators,
            live_stderr,
            homes,
            acts: Acts::default(),
        }
    }

    pub fn is_operator(&self, call: &Call) -> bool {
        self.operators.contains(&call.caller)
    }

    fn require_operator(&self, call: &Call, act: &str) -> Result<()> {
        if self.is_operator(call) {
            return Ok(());
        }
        tracing::warn!(caller = &*call.caller, act, "refused: not an operator");
        Err(ErrorKind::Forbidden.error(
            "only an operator can reach other callers' tasks; the server names them in --operators",
        ))
    }

    /// The agents that the call may use.
    pub fn agents_for(&self, call: &Call) -> impl Iterator<Item = Arc<RegisteredAgent>> {
        let agents = self.engine.agents.all().into_iter();
        agents.filter(|agent| call.check_access(&agent.settings).is_ok())
    }

    /// Those, and the ones at which a parent may have made a task for its caller.
    fn agents_with_tasks_of(&self, call: &Call) -> impl Iterator<Item = Arc<RegisteredAgent>> {
        self.engine
            .agents
            .with_removed()
            .into_iter()
            .filter(|agent| {
                let access = &agent.settings.access;
                !access.agents.is_empty() || access.check(&call.caller, &call.scopes).is_ok()
            })
    }

    /// For an operator: the scope of whoever owns the task `id`. `act` is for the log.
    pub async fn owner_scope<'a>(
        &'a self,
        call: &'a Call,
        act: &str,
        id: &str,
    ) -> Result<Scope<'a>> {
        self.require_operator(call, act)?;
        let owner = self.engine.store.owner_of(task_id("id", id)?).await?;
        self.acts.log(
            &call.caller,
            act,
            Some(id),
            Some(&owner.agent),
            Some(&owner.caller),
        );
        // A task can outlive its agent's place in the settings. Reading and canceling need no agent.
        let agent = self.engine.agents.find(&owner.agent);
        let agent = agent.or_else(|_| self.engine.agents.find(""))?;
        Ok(Scope {
            call,
            agent,
            owner,
            rewrite: None,
        })
    }

    /// Like `ListTasks`, but an empty tenant means every agent. An operator may pick one `caller`.
    pub async fn list(
        &self,
        call: &Call,
        caller: Option<Arc<str>>,
        request: ListTasksRequest,
    ) -> Result<Listing> {
        let tenant = request.tenant.clone();
        let query = self.engine.query(request)?;
        let owners = self.owners(call, caller, &tenant)?;
        let (tasks, total) = self.tables.summaries(&owners, &query).await?;
        Ok(Listing::page(tasks, total, query.size))
    }

    /// Whose tasks the call gets in a listing.
    fn owners(&self, call: &Call, caller: Option<Arc<str>>, tenant: &str) -> Result<Owners> {
        let agent = Some(tenant).filter(|name| !name.is_empty());
        let owners = if call.all_callers || caller.is_some() {
            self.require_operator(call, "list")?;
            self.acts
                .log(&call.caller, "list", None, agent, caller.as_deref());
            let agents = agent.map(|name| vec![name.into()]);
            Owners { agents, caller }
        } else {
            let names = self
                .agents_with_tasks_of(call)
                .map(|one| one.settings.name.clone());
            let names = names.filter(|name| agent.is_none_or(|one| one == &**name));
            Owners {
                agents: Some(names.collect()),
                caller: Some(call.caller.clone()),
            }
        };
        Ok(owners)
    }

    /// The scope in which the call may read the task `id`, at whichever agent has it. `act` is for the operators' log.
    pub async fn reading_scope<'a>(
        &'a self,
        call: &'a Call,
        act: &str,
        id: &str,
    ) -> Result<Scope<'a>> {
        if call.all_callers {
            return self.owner_scope(call, act, id).await;
        }
        for agent in self.agents_with_tasks_of(call) {
            let scope = Scope::new(call, agent)?;
            if self
                .engine
                .store
                .find(&scope.key("id", id)?)
                .await?
                .is_some()
            {
                return Ok(scope);
            }
        }
        self.approver_scope(call, id).await
    }

    /// Where the artifacts of the task `id` stand among its messages.
    pub async fn artifact_places(&self, call: &Call, id: &str) -> Result<Vec<ArtifactPlace>> {
        let scope = self.reading_scope(call, "outline", id).await?;
        let (key, reader) = (scope.key("id", id)?, self.engine.reader(&scope));
        let read = async |permit: &mut _| self.tables.artifact_places(&key, permit).await;
        Ok(reader.load(read).await?.0)
    }

    pub async fn outline(&self, call: &Call, id: &str) -> Result<Outline> {
        let scope = &self.reading_scope(call, "outline", id).await?;
        let key = scope.key("id", id)?;
        let read = async |permit: &mut _| self.tables.outline(&key, permit).await;
        let (mut outline, _permit) = self.engine.reader(scope).load(read).await?;
        outline.children = self.engine.store.head(&key).await?.head.children.clone();
        let stderr = outline.stderr.or_else(|| self.live_stderr.tail(key.id));
        outline.stderr = stderr.filter(|_| scope.call.all_callers);
        Ok(outline)
    }

    /// Removes `caller`'s finished tasks, with all that is kept for them, and gives their number and that of the tasks left.
    pub async fn erase(&self, call: &Call, caller: Arc<str>) -> Result<(usize, usize)> {
        self.require_operator(call, "erase")?;
        // First, so that an erasure which fails halfway is on record too.
        self.acts
            .log(&call.caller, "erase", None, None, Some(&caller));
        let erased = self.engine.store.erase(&caller).await?;
        for agent in self.engine.agents.with_removed() {
            crate::offload::blocking(|| homes::erase(&agent.settings, &caller, &self.homes));
        }
        let (agents, caller) = (None, Some(caller));
        let query = self.engine.query(ListTasksRequest::default())?;
        let (_, left) = self
            .tables
            .summaries(&Owners { agents, caller }, &query)
            .await?;
        Ok((erased, left))
    }
}
