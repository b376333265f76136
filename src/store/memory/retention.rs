//! Ranks the owners by size and by age, so that evicting and purging need not search them all for a task to remove.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::store::ledger::Ledger;
use crate::task::{Micros, Owner};

/// What one owner keeps beyond its unfinished tasks.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Holding {
    /// What its finished tasks and its contexts count toward `--retain-bytes`.
    pub bytes: u64,
    /// When its oldest finished task ended, if it has one.
    pub oldest: Option<Micros>,
}

impl Holding {
    /// Its bytes, if the owner has a finished task that an eviction could remove.
    fn evictable(self) -> Option<u64> {
        self.oldest.map(|_| self.bytes)
    }

    fn pinned(self) -> u64 {
        self.bytes - self.evictable().unwrap_or(0)
    }
}

/// The sum of the [`Holding`]s, and two rankings of the owners that have a finished task.
pub struct Retention {
    /// The bytes of the owners that have a finished task. This is what `--retain-bytes` bounds.
    pub bytes: u64,
    /// Counts the bytes of the other owners, which are all in the contexts of unfinished tasks. No eviction can free those.
    ledger: Arc<Ledger>,
    by_bytes: BTreeSet<(u64, Owner)>,
    by_age: BTreeSet<(Micros, Owner)>,
}

impl Retention {
    pub fn new(ledger: Arc<Ledger>) -> Self {
        Self {
            bytes: 0,
            ledger,
            by_bytes: BTreeSet::new(),
            by_age: BTreeSet::new(),
        }
    }

    pub fn update(&mut self, owner: &Owner, before: Holding, after: Holding) {
        let (old, new) = (before.evictable(), after.evictable());
        self.bytes = self.bytes + new.unwrap_or(0) - old.unwrap_or(0);
        if before.pinned() != after.pinned() {
            self.ledger.update(&owner.caller, |usage| {
                usage.bytes = usage.bytes + after.pinned() - before.pinned();
            });
        }
        rerank(&mut self.by_bytes, owner, old, new);
        rerank(&mut self.by_age, owner, before.oldest, after.oldest);
    }

    pub fn largest(&self) -> Option<Owner> {
        self.by_bytes.last().map(|(_, owner)| owner.clone())
    }

    /// When the oldest finished task ended, and whose it is.
    pub fn oldest(&self) -> Option<(Micros, Owner)> {
        self.by_age.first().cloned()
    }
}

/// `None` stands for not being in the ranking.
fn rerank<T: Ord>(
    ranking: &mut BTreeSet<(T, Owner)>,
    owner: &Owner,
    from: Option<T>,
    to: Option<T>,
) {
    if from == to {
        return;
    }
    if let Some(from) = from {
        ranking.remove(&(from, owner.clone()));
    }
    if let Some(to) = to {
        ranking.insert((to, owner.clone()));
    }
}
