//! Whose finished tasks go first, without a look at every owner.

use std::collections::BTreeSet;

use crate::task::{Micros, Owner};

/// What one owner keeps beyond its unfinished tasks.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Holding {
    /// What its finished tasks and its contexts count toward `--retain-bytes`.
    pub bytes: u64,
    /// When its oldest finished task ended, if it has one.
    pub oldest: Option<Micros>,
}

/// The sum of every [`Holding`], and two rankings of the owners that have a finished task.
#[derive(Default)]
pub struct Retention {
    pub bytes: u64,
    by_bytes: BTreeSet<(u64, Owner)>,
    by_age: BTreeSet<(Micros, Owner)>,
}

impl Retention {
    pub fn update(&mut self, owner: &Owner, before: Holding, after: Holding) {
        self.bytes = self.bytes + after.bytes - before.bytes;
        let ranked_bytes = |holding: Holding| holding.oldest.map(|_| holding.bytes);
        rerank(
            &mut self.by_bytes,
            owner,
            ranked_bytes(before),
            ranked_bytes(after),
        );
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
