//! The counts of tasks, kept in step with the tasks in the same transaction, so that no call counts many rows.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::database::{Params, Statement, statement};
use crate::store::LISTED_STATES;
use crate::store::tally::Tally;
use crate::task::{Micros, Owner};

/// The `state` of a counter of unfinished tasks.
const UNFINISHED: i64 = -1;
/// The span of a counter that counts tasks of any age.
pub const ALL_TIME: Micros = 0;
/// A listed task also counts in one stretch of time of each of these lengths: 66 ms, 17 s and 72 minutes.
/// They are part of the storage format.
const SPANS: [Micros; 3] = [1 << 16, 1 << 24, 1 << 32];

const ADD: &str = "
    INSERT INTO tallies (span, context_id, agent, caller, start_at, state, n) VALUES ($1, $2, $3, $4, $5, $6, $7)
    ON CONFLICT (span, context_id, agent, caller, start_at, state) DO UPDATE SET n = tallies.n + excluded.n";
const DROP_EMPTY: &str = "
    DELETE FROM tallies
    WHERE span = $1 AND context_id = $2 AND agent = $3 AND caller = $4 AND start_at = $5 AND state = $6 AND n = 0";
pub const SELECT_AGENTS: &str = "
    SELECT DISTINCT agent FROM tallies WHERE span = 0 AND context_id = '' AND state > 0 AND n > 0 ORDER BY agent";
pub const SELECT_BY_STATE: &str = "SELECT state, CAST(sum(n) AS BIGINT) AS n FROM tallies WHERE span = 0 AND context_id = '' GROUP BY state";

/// The key of a row in the table `tallies`.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Counter {
    span: Micros,
    context_id: Arc<str>,
    agent: Arc<str>,
    caller: Arc<str>,
    start_at: Micros,
    state: i64,
}

/// Changes, in the order in which every replica locks their rows.
#[derive(Default)]
pub struct CounterChanges(BTreeMap<Counter, i64>);

/// `caller`'s unfinished tasks, or with the empty name everyone's, but for those of the `uncounted` agents.
pub fn select_unfinished(caller: &Arc<str>, uncounted: &[Arc<str>]) -> Statement {
    let mut params = Params::default();
    let (name, state) = (params.bind(caller), params.bind(UNFINISHED));
    let mut count = "n".to_owned();
    for agent in uncounted {
        let states = LISTED_STATES
            .into_iter()
            .filter(|state| !state.is_terminal());
        let states: Vec<_> = states.map(|state| (state as i64).to_string()).collect();
        count += &format!(
            " - (SELECT CAST(coalesce(sum(n), 0) AS BIGINT) FROM tallies WHERE span = 0 AND context_id = ''
                 AND agent = {} AND {name} IN ('', caller) AND state IN ({}))",
            params.bind(agent),
            states.join(", "),
        );
    }
    params.statement(format!(
        "SELECT {count} AS n FROM tallies
         WHERE span = 0 AND context_id = '' AND agent = '' AND caller = {name} AND start_at = 0 AND state = {state}"
    ))
}

/// Covers the time from `since` on with whole stretches: for each span, the range in which they start. The first
/// starts less than its span after `since`, and the tasks in that gap have to be counted one by one.
pub fn stretches_from(since: Micros) -> [(Micros, Range<Micros>); SPANS.len()] {
    let since = since.clamp(0, Micros::MAX / 2);
    let next_start = |span: &Micros| (since + span - 1) / span * span;
    std::array::from_fn(|level| {
        (
            SPANS[level],
            next_start(&SPANS[level])..SPANS.get(level + 1).map_or(Micros::MAX, next_start),
        )
    })
}

impl Counter {
    fn unfinished(caller: Arc<str>) -> Self {
        Self {
            caller,
            state: UNFINISHED,
            ..Self::default()
        }
    }

    /// Callers, contexts and stretches of time come and go.
    fn is_lasting(&self) -> bool {
        self.caller.is_empty() && self.context_id.is_empty() && self.span == ALL_TIME
    }

    fn statement(&self, sql: &'static str) -> Statement {
        statement!(
            sql,
            self.span,
            &self.context_id,
            &self.agent,
            &self.caller,
            self.start_at,
            self.state
        )
    }
}

impl CounterChanges {
    /// Counts a task in, with a `change` of 1, or out, with -1.
    pub fn add(&mut self, owner: &Owner, context_id: &str, tally: Tally, change: i64) {
        let state = tally.state.unwrap_or_default() as i64;
        self.add_listed(owner, context_id.into(), state, tally.status_at, change);
        if tally.unfinished_bytes.is_some() {
            *self
                .0
                .entry(Counter::unfinished(Arc::default()))
                .or_default() += change;
            if !owner.caller.is_empty() {
                *self
                    .0
                    .entry(Counter::unfinished(owner.caller.clone()))
                    .or_default() += change;
            }
        }
    }

    pub fn add_listed(
        &mut self,
        owner: &Owner,
        context_id: Arc<str>,
        state: i64,
        at: Micros,
        change: i64,
    ) {
        if state == 0 {
            return;
        }
        let all = Counter {
            agent: owner.agent.clone(),
            caller: owner.caller.clone(),
            state,
            ..Counter::default()
        };
        let by_time = SPANS.map(|span| Counter {
            span,
            start_at: at - at % span,
            ..all.clone()
        });
        for counter in by_time.into_iter().chain([
            Counter {
                context_id,
                ..all.clone()
            },
            all,
        ]) {
            *self.0.entry(counter).or_default() += change;
        }
    }

    pub fn unfinished_change(&self, caller: &Arc<str>) -> i64 {
        self.0
            .get(&Counter::unfinished(caller.clone()))
            .copied()
            .unwrap_or_default()
    }

    pub fn into_statements(self) -> Vec<Statement> {
        // Statements of one kind stand together, so that PostgreSQL can join them.
        let (mut statements, mut drops) = (Vec::new(), Vec::new());
        for (counter, change) in self.0.into_iter().filter(|(_, change)| *change != 0) {
            let mut add = counter.statement(ADD);
            add.params.push(change.into());
            statements.push(add);
            if change < 0 && !counter.is_lasting() {
                drops.push(counter.statement(DROP_EMPTY));
            }
        }
        statements.extend(drops);
        statements
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_task_counts_once_from_any_time_up_to_its_own_and_never_after() {
        let mut random = fastrand::Rng::with_seed(1);
        let owner = Owner {
            agent: "agent".into(),
            caller: Arc::default(),
        };
        for _ in 0..20_000 {
            // Near the edge of a stretch, at every scale.
            let edge = random.i64(1..1 << 20) << 32;
            let [at, since] = [(); 2].map(|()| edge + (random.i64(-3..=3) << random.u32(0..31)));
            let since = *random
                .choice(&[since, since, since, at, Micros::MIN, Micros::MAX])
                .unwrap();
            let mut changes = CounterChanges::default();
            changes.add_listed(&owner, "context".into(), 3, at, 1);

            let runs = stretches_from(since);
            let is_read = |counter: &&Counter| {
                runs.iter()
                    .any(|(span, run)| counter.span == *span && run.contains(&counter.start_at))
            };
            let in_gap = (since..runs[0].1.start).contains(&at);
            let counted = changes.0.keys().filter(is_read).count() + usize::from(in_gap);
            assert_eq!(counted, usize::from(at >= since), "{at} from {since}");
        }
    }
}
