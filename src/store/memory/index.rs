//! One owner's tasks in listing order.
//!
//! A status's time is nearly always the newest, and the oldest tasks are purged first, so a sorted deque changes
//! at its ends. Unlike a tree, it also counts a range by binary search.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::hash::{BuildHasher, RandomState};

use crate::pb::TaskState::{self, *};
use crate::store::plan::Tally;
use crate::store::{LISTED_STATES, listed_states};
use crate::task::TaskId;
use crate::task::page::{Query, SortKey};

/// `Unspecified` holds the finished tasks that are not listed, so that they are purged too.
const FINISHED: [TaskState; 5] = [Completed, Failed, Canceled, Rejected, Unspecified];

/// Tasks in one state, oldest first.
type Run = VecDeque<SortKey>;

/// A context and a state, as 128 keyed bits: smaller than the context's id, and as unlikely to collide as a UUID.
type ContextKey = [u64; 2];

#[derive(Default)]
pub struct Index {
    /// By the state's number.
    by_state: [Run; 9],
    by_context: BTreeMap<ContextKey, Run>,
    hasher: RandomState,
    /// The unfinished tasks that are not listed.
    pub unlisted: BTreeSet<u128>,
}

impl Index {
    /// A context's keys lie side by side, so a change of state visits one part of the tree.
    fn context_keys(&self, context_id: &[u8]) -> impl Fn(TaskState) -> ContextKey + use<> {
        let [high, low] = [0u8, 1].map(|half| self.hasher.hash_one((half, context_id)));
        move |state| [high, low ^ state as u64]
    }

    /// Moves a task to where it counts now, and keeps `counts`, by the state's number, in step.
    pub fn update(
        &mut self,
        id: TaskId,
        context_id: &[u8],
        (before, after): (Option<Tally>, Tally),
        counts: &mut [usize],
    ) {
        let place = |Tally {
                         state,
                         status_at,
                         unfinished_bytes,
                     }: Tally| {
            let state = state.or(unfinished_bytes.is_none().then_some(Unspecified))?;
            Some((state, SortKey { status_at, id }))
        };
        if before.map(place) == Some(place(after)) {
            return;
        }
        let key_of = self.context_keys(context_id);
        match before.map(place) {
            Some(Some((state, sort_key))) => {
                self.remove_at(key_of(state), state, sort_key);
                counts[state as usize] -= 1;
            }
            Some(None) => _ = self.unlisted.remove(&id.as_u128()),
            None => {}
        }
        match place(after) {
            Some((state, sort_key)) => {
                self.insert(key_of(state), state, sort_key);
                counts[state as usize] += 1;
            }
            None => _ = self.unlisted.insert(id.as_u128()),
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

    /// Up to one more match than the page holds, newest first, and the number of matches on all pages.
    pub fn find(&self, query: &Query) -> (Vec<SortKey>, usize) {
        let runs = listed_states(query).filter_map(|state| match &query.context_id {
            Some(id) => self
                .by_context
                .get(&self.context_keys(id.as_bytes())(state)),
            None => Some(&self.by_state[state as usize]),
        });
        let (mut found, mut total) = (Vec::new(), 0);
        for run in runs {
            let first = query
                .since
                .map_or(0, |since| run.partition_point(|old| old.status_at < since));
            let end = run.partition_point(|old| *old < query.before).max(first);
            total += run.len() - first;
            found.extend(run.range(first..end).rev().take(query.size + 1));
        }
        found.sort_unstable_by(|a: &SortKey, b| b.cmp(a));
        found.truncate(query.size + 1);
        (found, total)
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
