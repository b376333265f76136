//! The counts of tasks, kept in step with the tasks in the same transaction.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::database::{Statement, statement};
use crate::task::{Head, Owner};

const UNFINISHED: i64 = -1;
const ADD: &str = "INSERT INTO tallies (agent, caller, state, n) VALUES ($1, $2, $3, $4)
                   ON CONFLICT (agent, caller, state) DO UPDATE SET n = tallies.n + excluded.n";
const DROP_EMPTY: &str = "DELETE FROM tallies WHERE agent = $1 AND caller = $2 AND state = $3 AND n = 0";

/// Changes by agent, caller and state, in the order in which every replica locks them.
#[derive(Default)]
pub struct Tallies(BTreeMap<(Arc<str>, Arc<str>, i64), i64>);

/// The `state` column: 0 for a task that no client may see.
pub fn listed_state(head: &Head) -> i64 {
    if head.hidden { 0 } else { head.state.into() }
}

pub fn unfinished(caller: &Arc<str>) -> Statement {
    statement!("SELECT n FROM tallies WHERE agent = '' AND caller = $1 AND state = $2", caller, UNFINISHED)
}

impl Tallies {
    pub fn add(&mut self, owner: &Owner, head: &Head, change: i64) {
        self.add_listed(owner, listed_state(head), change);
        if !head.is_finished() {
            let own = Some(owner.caller.clone()).filter(|caller| !caller.is_empty());
            for caller in own.into_iter().chain([Arc::default()]) {
                *self.0.entry((Arc::default(), caller, UNFINISHED)).or_default() += change;
            }
        }
    }

    pub fn add_listed(&mut self, owner: &Owner, state: i64, change: i64) {
        if state != 0 {
            *self.0.entry((owner.agent.clone(), owner.caller.clone(), state)).or_default() += change;
        }
    }

    pub fn unfinished_change(&self, caller: &Arc<str>) -> i64 {
        self.0.get(&(Arc::default(), caller.clone(), UNFINISHED)).copied().unwrap_or_default()
    }

    pub fn statements(self) -> Vec<Statement> {
        let mut statements = Vec::new();
        for ((agent, caller, state), change) in self.0.into_iter().filter(|(_, change)| *change != 0) {
            statements.push(statement!(ADD, &agent, &caller, state, change));
            // Callers come and go.
            if change < 0 && !caller.is_empty() {
                statements.push(statement!(DROP_EMPTY, &agent, &caller, state));
            }
        }
        statements
    }
}
