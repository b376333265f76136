//! Tells a draining server which tasks must still start, so that its running turns can finish.

use std::collections::HashSet;

use super::tokens::TurnTokens;
use crate::engine::AwaitedTasks;
use crate::error::Result;
use crate::task::{QueueEntry, TaskKey};

#[tonic::async_trait]
impl AwaitedTasks for TurnTokens {
    fn may_be_at(&self, agent: &str) -> bool {
        !self.parents_of(agent).is_empty()
    }

    async fn among(&self, agent: &str, tasks: Vec<TaskKey>) -> Result<Vec<TaskKey>> {
        let children = self.awaited_children(agent).await?;
        // A child that stands behind other tasks in a serial context needs those to run first.
        let mut contexts = HashSet::new();
        for key in &children {
            if let Some(child) = self.store.find(key).await?
                && child.head.queue_entry == Some(QueueEntry::Behind)
            {
                contexts.insert((key.owner.clone(), child.head.context_id.clone()));
            }
        }
        let mut awaited = Vec::new();
        for key in tasks {
            if children.contains(&key) {
                awaited.push(key);
            } else if !contexts.is_empty()
                && let Some(task) = self.store.find(&key).await?
                && contexts.contains(&(key.owner.clone(), task.head.context_id.clone()))
            {
                awaited.push(key);
            }
        }
        Ok(awaited)
    }
}

impl TurnTokens {
    /// A child that will outlive its parent is better left to the next server, unless the parent waits for it.
    async fn awaited_children(&self, agent: &str) -> Result<HashSet<TaskKey>> {
        let mut children = HashSet::new();
        for grant in self.parents_of(agent) {
            let parent = self.store.head(&grant.key).await?.head;
            let waits_for = grant.waits_for.lock();
            let awaited = parent.children.iter().filter(|child| {
                child.agent == agent
                    && (!child.outlives || waits_for.contains(&child.message_digest))
            });
            children.extend(awaited.map(|child| child.key(&grant.key.owner)));
        }
        Ok(children)
    }
}
