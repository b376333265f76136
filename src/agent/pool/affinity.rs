//! Which process had each context's last turn.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::{Arc, Weak};

/// A context is remembered until at least this many others have had a turn.
const GENERATION: usize = 50_000;

/// Contexts are known by a hash. If two collide, a turn goes to another process, which a mere preference allows.
pub struct Affinity<T> {
    newer: HashMap<u64, Weak<T>>,
    older: HashMap<u64, Weak<T>>,
    hasher: RandomState,
}

impl<T> Default for Affinity<T> {
    fn default() -> Self {
        let (newer, older, hasher) = Default::default();
        Self {
            newer,
            older,
            hasher,
        }
    }
}

impl<T> Affinity<T> {
    pub fn get(&self, context: impl Hash) -> Option<Arc<T>> {
        let key = self.hasher.hash_one(context);
        self.newer.get(&key).or(self.older.get(&key))?.upgrade()
    }

    pub fn remember(&mut self, context: impl Hash, process: &Arc<T>) {
        if self.newer.len() >= GENERATION {
            self.older = std::mem::take(&mut self.newer);
        }
        self.newer
            .insert(self.hasher.hash_one(context), Arc::downgrade(process));
    }
}
