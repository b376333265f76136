//! What the table keeps for a context beside its tasks. Most contexts need nothing.

use std::collections::HashMap;

use bytes::Bytes;

use crate::store::ContextKey;
use crate::task::{ContextChange, ContextQueue, Owner, TaskKey};

/// What the table's own structures take for a context.
const OVERHEAD: u64 = 160;

#[derive(Default)]
pub struct Contexts(pub HashMap<ContextKey, Context>);

#[derive(Default)]
pub struct Context {
    pub memo: Bytes,
    pub queue: ContextQueue,
    pub has_folder: bool,
}

impl Context {
    /// What this counts toward `--retain-bytes`.
    pub fn bytes(&self) -> u64 {
        OVERHEAD + self.memo.len() as u64
    }
}

impl Contexts {
    /// Most servers keep nothing for any context, and then this skips the SHA-256 that a key takes.
    pub fn find(&self, owner: &Owner, context_id: &str) -> Option<&Context> {
        if self.0.is_empty() {
            return None;
        }
        self.0.get(&ContextKey::new(owner, context_id))
    }

    /// Returns by how many bytes the context grew.
    pub fn update(&mut self, task: &TaskKey, context_id: &str, change: ContextChange) -> i64 {
        if change.is_empty() {
            return 0;
        }
        let key = ContextKey::new(&task.owner, context_id);
        let old_bytes = self.0.get(&key).map_or(0, Context::bytes);
        let context = self.0.entry(key).or_default();
        context.has_folder |= change.has_folder;
        if let Some(memo) = change.memo {
            context.memo = memo;
        }
        if let Some(in_queue) = change.in_queue {
            context.queue.update(task.id, in_queue);
        }
        context.bytes() as i64 - old_bytes as i64
    }
}
