//! What the overview reads from a store. Nothing here checks who asks.

use std::sync::Arc;

use tonic::async_trait;

use crate::budget::Permit;
use crate::error::Result;
use crate::pb::TaskState;
use crate::store::page::{Query, SortKey};
use crate::store::timeline::{ArtifactPlace, Step};
use crate::task::{Owner, Relative, TaskId, TaskKey};

#[async_trait]
pub trait Tables: Send + Sync {
    /// Up to one more match than the page holds, newest first, and the number of matches on all pages.
    async fn summaries(&self, owners: &Owners, query: &Query) -> Result<(Vec<Summary>, usize)>;

    async fn outline(&self, key: &TaskKey, permit: &mut Permit) -> Result<Outline>;

    /// Leaves out the tasks that are gone.
    async fn summaries_of(&self, keys: &[TaskKey]) -> Result<Vec<Summary>>;

    /// For each context, a run for each state that it has tasks in.
    async fn runs(&self, contexts: &[Context]) -> Result<Vec<Vec<Run>>>;

    /// The first `limit` tasks of the stretch, in its direction.
    async fn in_order(
        &self,
        context: &Context,
        stretch: Stretch,
        limit: usize,
    ) -> Result<Vec<TaskId>>;

    async fn artifact_places(
        &self,
        key: &TaskKey,
        permit: &mut Permit,
    ) -> Result<Vec<ArtifactPlace>>;
}

/// Two callers, or two agents, may use the same id for a context.
#[derive(PartialEq, Eq, Hash)]
pub struct Context {
    pub owner: Owner,
    pub id: String,
}

/// A context's tasks in one state.
pub struct Run {
    pub state: TaskState,
    pub len: usize,
    /// The task that has changed last.
    pub newest: SortKey,
    /// No task of the run is older than `first_id` or newer than `last_id`. Both are tasks of the context.
    pub first_id: TaskId,
    pub last_id: TaskId,
}

/// A part of a conversation. Ids sort by when their tasks were made.
#[derive(Clone, Copy)]
pub enum Stretch {
    /// This task and those after it.
    From(TaskId),
    /// The tasks before this one, backwards.
    Before(TaskId),
}

/// Whose tasks to list. `None` means any.
pub struct Owners {
    pub agents: Option<Vec<Arc<str>>>,
    pub caller: Option<Arc<str>>,
}

/// A task as one row of a table.
#[derive(Clone)]
pub struct Summary {
    pub owner: Owner,
    pub sort_key: SortKey,
    pub state: TaskState,
    pub context_id: String,
    /// The start of its first message.
    pub title: String,
    /// The [`REPLICA`](crate::store::REPLICA) that runs its turn, or ran its last one.
    pub replica: Option<Arc<str>>,
    /// The start of its question, in a list of approvals.
    pub question: Option<String>,
    /// The task that sent it, unless it may outlive that one.
    pub parent: Option<Relative>,
}

impl Summary {
    pub fn context(&self) -> Context {
        Context {
            owner: self.owner.clone(),
            id: self.context_id.clone(),
        }
    }
}

/// What A2A's `Task` does not say about a task.
pub struct Outline {
    pub summary: Summary,
    pub timeline: Vec<Step>,
    /// The last of what its agent has written to stderr. It is for operators. A failed task keeps it, as does one
    /// whose caller may not have the artifact `stderr`. Until then only the server that runs the turn has it.
    pub stderr: Option<String>,
    pub children: Vec<Relative>,
}
