//! One owner's tasks in listing order.
//!
//! A status's time is nearly always the newest, and the oldest tasks are purged first, so a sorted deque changes
//! at its ends. Unlike a tree, it also counts a range by binary search.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::hash::{BuildHasher, Hasher, RandomState};

use crate::pb::TaskState::{self, *};
use crate::store::page::{Query, SortKey};
use crate::store::tally::{Tally, TallyChange};
use crate::store::{LISTED_STATES, listed_states};
use crate::task::{Micros, TaskId};

/// The states of finished tasks. Bare replies, which no listing shows, are kept under `Unspecified` to be purged too.
const FINISHED: [TaskState; 5] = [Completed, Failed, Canceled, Rejected, Unspecified];

/// Tasks in one state, oldest first.
type Run = VecDeque<SortKey>;

/// A 128-bit hash of a context's id, mixed with a state. It is smaller than the id. The hash has a random key, so a
/// collision is as unlikely as one between UUIDs, whatever ids clients choose.
type ContextKey = [u64; 2];

/// What a query has found.
pub struct Matches<T> {
    /// The page's tasks, newest first, and one more if there is a next page.
    pub newest: Vec<T>,
    /// How many match on all pages together.
    pub total: usize,
}

/// Where the index keeps a task.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    InRun { state: TaskState, status_at: Micros },
    Unlisted,
}

impl Place {
    fn of(tally: Tally) -> Self {
        let state = match tally.state {
            Some(state) => state,
            None if tally.unfinished_bytes.is_none() => Unspecified,
            None => return Self::Unlisted,
        };
        let status_at = tally.status_at;
        Self::InRun { state, status_at }
    }
}

#[derive(Default)]
pub struct Index {
    /// One run for each state, indexed by the state's number.
    by_state: [Run; 9],
    by_context: BTreeMap<ContextKey, Run>,
    hasher: RandomState,
    /// The unfinished tasks that are not listed.
    pub unlisted: BTreeSet<u128>,
}

impl Index {
    /// Gives a context's key for each state. Those keys differ only in their lowest bits, so they are neighbours in the
    /// tree, and moving a task from one state to another touches little memory.
    fn context_keys(&self, context_id: &[u8]) -> impl Fn(TaskState) -> ContextKey + use<> {
        let mut hasher = self.hasher.build_hasher();
        hasher.write(context_id);
        let high = hasher.finish();
        // No UTF-8 text has this byte, so the second half is not the first half of a longer id.
        hasher.write_u8(0xff);
        let low = hasher.finish();
        move |state| [high, low ^ state as u64]
    }

    /// Moves a task to where it belongs after a write. `counts` has the store's number of tasks in each state, and is
    /// kept in step.
    pub fn update(
        &mut self,
        id: TaskId,
        context_id: &[u8],
        tally: TallyChange,
        counts: &mut [usize],
    ) {
        let (before, after) = (tally.before.map(Place::of), Place::of(tally.after));
        if before == Some(after) {
            return;
        }
        let key_of = self.context_keys(context_id);
        match before {
            Some(Place::InRun { state, status_at }) => {
                self.remove_at(key_of(state), state, SortKey { status_at, id });
                counts[state as usize] -= 1;
            }
            Some(Place::Unlisted) => _ = self.unlisted.remove(&id.as_u128()),
            None => {}
        }
        match after {
            Place::InRun { state, status_at } => {
                self.insert(key_of(state), state, SortKey { status_at, id });
                counts[state as usize] += 1;
            }
            Place::Unlisted => _ = self.unlisted.insert(id.as_u128()),
        }
    }

    fn insert(&mut self, key: ContextKey, state: TaskState, sort_key: SortKey) {
        let in_context = self
            .by_context
            .entry(key)
            .or_insert_with(|| Run::with_capacity(1));
        for run in [&mut self.by_state[state as usize], in_context] {
            match run.back() {
                Some(newest) if *newest > sort_key => {
                    run.insert(run.partition_point(|old| *old < sort_key), sort_key)
                }
                _ => run.push_back(sort_key),
            }
        }
    }

    pub fn remove(&mut self, context_id: &[u8], state: TaskState, sort_key: SortKey) {
        self.remove_at(self.context_keys(context_id)(state), state, sort_key);
    }

    fn remove_at(&mut self, key: ContextKey, state: TaskState, sort_key: SortKey) {
        let remove_from = |run: &mut Run| {
            if let Ok(index) = run.binary_search(&sort_key) {
                run.remove(index);
            }
        };
        remove_from(&mut self.by_state[state as usize]);
        if let Entry::Occupied(mut run) = self.by_context.entry(key) {
            remove_from(run.get_mut());
            if run.get().is_empty() {
                run.remove();
            }
        }
    }

    pub fn find(&self, query: &Query) -> Matches<SortKey> {
        let runs = listed_states(query).filter_map(|state| match &query.context_id {
            Some(id) => self.run(id.as_bytes(), state),
            None => Some(&self.by_state[state as usize]),
        });
        let (mut newest, mut total) = (Vec::new(), 0);
        for run in runs {
            let first = query
                .since
                .map_or(0, |since| run.partition_point(|old| old.status_at < since));
            let end = run.partition_point(|old| *old < query.before).max(first);
            total += run.len() - first;
            newest.extend(run.range(first..end).rev().take(query.size + 1));
        }
        newest.sort_unstable_by(|a: &SortKey, b| b.cmp(a));
        newest.truncate(query.size + 1);
        Matches { newest, total }
    }

    /// A context's tasks in one state, oldest first.
    pub fn run(&self, context_id: &[u8], state: TaskState) -> Option<&Run> {
        self.by_context.get(&self.context_keys(context_id)(state))
    }

    pub fn has_context(&self, context_id: &[u8]) -> bool {
        let mut states = LISTED_STATES.into_iter().chain([Unspecified]);
        let key_of = self.context_keys(context_id);
        states.any(|state| self.by_context.contains_key(&key_of(state)))
    }

    pub fn oldest_finished(&self) -> Option<SortKey> {
        FINISHED
            .into_iter()
            .filter_map(|state| self.by_state[state as usize].front().copied())
            .min()
    }
}
