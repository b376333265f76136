//! Which worker had each context's last turn.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Weak};

use super::worker::Worker;
use crate::agent::Turn;

/// A context is remembered until at least this many others have had a turn.
const GENERATION: usize = 50_000;

/// Contexts are known by a hash. If two collide, a turn goes to another worker, which is always allowed.
#[derive(Default)]
pub struct Affinity {
    newer: HashMap<u64, Weak<Worker>>,
    older: HashMap<u64, Weak<Worker>>,
    hasher: RandomState,
}

impl Affinity {
    fn key(&self, turn: &Turn) -> u64 {
        self.hasher
            .hash_one((turn.caller(), &turn.message().context_id))
    }

    pub fn worker_for(&self, turn: &Turn) -> Option<Arc<Worker>> {
        let key = self.key(turn);
        self.newer.get(&key).or(self.older.get(&key))?.upgrade()
    }

    pub fn remember(&mut self, turn: &Turn, worker: &Arc<Worker>) {
        if self.newer.len() >= GENERATION {
            self.older = std::mem::take(&mut self.newer);
        }
        self.newer.insert(self.key(turn), Arc::downgrade(worker));
    }
}
