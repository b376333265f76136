//! The tasks that wait for a slot.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::store::take_turns;
use crate::task::{Micros, Owner, TaskId, TaskKey};

/// Each owner's queued tasks, by how long they have waited. An owner with none has no entry.
#[derive(Default)]
pub struct Queue {
    by_owner: BTreeMap<Owner, BTreeSet<(Micros, TaskId)>>,
    len: usize,
}

impl Queue {
    pub fn len(&self) -> usize {
        self.len
    }

    /// Since when each agent's oldest task has waited.
    pub fn oldest(&self) -> BTreeMap<Arc<str>, Micros> {
        let mut oldest = BTreeMap::new();
        for (owner, waiting) in &self.by_owner {
            if let Some(&(since, _)) = waiting.first() {
                let earliest = oldest.entry(owner.agent.clone()).or_insert(since);
                *earliest = since.min(*earliest);
            }
        }
        oldest
    }

    /// Adds, moves or removes a task. `from` and `to` are its `queued_since` before and after a write.
    pub fn update(&mut self, task: &TaskKey, from: Option<Micros>, to: Option<Micros>) {
        if from == to {
            return;
        }
        let waiting = self.by_owner.entry(task.owner.clone()).or_default();
        self.len -= waiting.len();
        if let Some(since) = from {
            waiting.remove(&(since, task.id));
        }
        waiting.extend(to.map(|since| (since, task.id)));
        self.len += waiting.len();
        if waiting.is_empty() {
            self.by_owner.remove(&task.owner);
        }
    }

    /// See [`Store::queued`](crate::store::Store::queued).
    pub fn next(&self, last: &Owner, limit: usize) -> Vec<TaskKey> {
        let first = Owner::anyone_at(last.agent.clone());
        let later = self
            .by_owner
            .range(last..)
            .skip_while(|(owner, _)| *owner == last)
            .take_while(|(owner, _)| owner.agent == last.agent);
        let owners = later.chain(self.by_owner.range(&first..=last)).take(limit);
        let queues = owners.map(|(owner, waiting)| waiting.iter().map(|(_, id)| owner.key(*id)));
        take_turns(queues, limit)
    }
}
