//! How a task is named: by its owner and its id.

use std::sync::Arc;

pub type TaskId = uuid::Uuid;

/// Whose a task is.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Owner {
    /// The name of the agent that works on it.
    pub agent: Arc<str>,
    /// Who sent it. Empty when the server has no authentication.
    pub caller: Arc<str>,
}

/// The only way to name a task to a store, so no lookup can cross from one owner to another.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TaskKey {
    pub owner: Owner,
    pub id: TaskId,
}

impl Owner {
    /// Where a reading of the agent's queue begins, before every caller's name.
    pub fn anyone_at(agent: Arc<str>) -> Self {
        let caller = Arc::default();
        Self { agent, caller }
    }

    /// The caller for a log line, which leaves it out on a server without authentication.
    pub fn named_caller(&self) -> Option<&str> {
        Some(&*self.caller).filter(|caller| !caller.is_empty())
    }

    /// The key of this owner's task `id`.
    pub fn key(&self, id: TaskId) -> TaskKey {
        TaskKey {
            owner: self.clone(),
            id,
        }
    }
}

/// The id as clients see it, without allocating.
pub(super) fn id_text(id: TaskId) -> [u8; uuid::fmt::Hyphenated::LENGTH] {
    let mut text = [0; uuid::fmt::Hyphenated::LENGTH];
    id.hyphenated().encode_lower(&mut text);
    text
}
