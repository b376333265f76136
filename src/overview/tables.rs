//! What the overview reads from a store. Nothing here checks who asks.

use std::sync::Arc;

use tonic::async_trait;

use crate::budget::Permit;
use crate::error::Result;
use crate::pb::TaskState;
use crate::store::page::{Query, SortKey};
use crate::store::timeline::Step;
use crate::task::{Owner, Relative, TaskKey};

#[async_trait]
pub trait Tables: Send + Sync {
    /// Up to one more match than the page holds, newest first, and the number of matches on all pages.
    async fn summaries(&self, owners: &Owners, query: &Query) -> Result<(Vec<Summary>, usize)>;

    async fn outline(&self, key: &TaskKey, permit: &mut Permit) -> Result<Outline>;
}

/// Whose tasks to list. `None` means any.
pub struct Owners {
    pub agents: Option<Vec<Arc<str>>>,
    pub caller: Option<Arc<str>>,
}

/// A task as one row of a table.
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
