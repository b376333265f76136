//! `ListTasks` in SQL.

use std::ops::Range;

use bytes::Bytes;

use super::database::{Row, Statement, Value, statement};
use super::shared::Shared;
use super::tallies;
use crate::error::Result;
use crate::store::listed_states;
use crate::task::page::{Page, Position, Query};
use crate::task::{Micros, Owner, snapshot};

/// How much of the tasks' logs is read at once.
const READ_BYTES: i64 = 4 << 20;

pub async fn list(shared: &Shared, owner: &Owner, query: &Query) -> Result<Bytes> {
    let found = shared
        .read(vec![matches(owner, query), total(owner, query)])
        .await?;
    let (mut rows, total) = (&found[0][..], found[1][0].int(0));
    let mut page = Page::new(query);
    while !rows.is_empty() && page.wants_another() {
        let mut bytes = 0;
        let group_len = rows.iter().take(query.size).take_while(|row| {
            let has_room = bytes < READ_BYTES;
            bytes += row.int(3);
            has_room
        });
        let (group, later) = rows.split_at(group_len.count());
        let sql = "SELECT events FROM segments WHERE task_id = $1 AND end_at <= $2 AND only_artifacts <= $3 ORDER BY end_at";
        let read =
            |row: &Row| statement!(sql, row.id(0), row.int(3), i64::from(query.view.artifacts));
        let logs = shared.read(group.iter().map(read).collect()).await?;
        // A task with no log has just been purged.
        for (row, log) in group.iter().zip(logs).filter(|(_, log)| !log.is_empty()) {
            if page.wants_another() {
                let log: Vec<_> = log.iter().map(|segment| segment.blob(0)).collect();
                let task = snapshot::fold(row.id(0), &row.text(2), &log, query.view.artifacts);
                page.push(
                    Position {
                        status_at: row.int(1),
                        id: row.id(0),
                    },
                    task,
                );
            }
        }
        rows = later;
    }
    Ok(page.finish(total as usize))
}

/// The parameters of a statement that is put together from pieces.
#[derive(Default)]
struct Params(Vec<Value>);

impl Params {
    /// Gives the placeholder for `value`.
    fn bind(&mut self, value: impl Into<Value>) -> String {
        self.0.push(value.into());
        format!("${}", self.0.len())
    }

    fn owned_by(&mut self, owner: &Owner) -> String {
        format!(
            "agent = {} AND caller = {}",
            self.bind(&owner.agent),
            self.bind(&owner.caller)
        )
    }

    /// Empty if there is no `value` to test.
    fn and(&mut self, test: &str, value: Option<impl Into<Value>>) -> String {
        value
            .map(|value| format!(" AND {test} {}", self.bind(value)))
            .unwrap_or_default()
    }
}

/// For each state that the query wants, the `FROM` and `WHERE` of its matches: a sorted run of one index.
fn runs(params: &mut Params, owner: &Owner, query: &Query) -> Vec<String> {
    // Repeats the `WHERE` of the index to use.
    let index = if query.context_id.is_some() {
        "context_id <> ''"
    } else {
        "state + 0 > 0"
    };
    let rows = format!(
        "FROM tasks WHERE {index} AND {}{}{}",
        params.owned_by(owner),
        params.and("context_id =", query.context_id.as_deref()),
        params.and("status_at >=", query.since),
    );
    listed_states(query)
        .map(|state| format!("{rows} AND state = {}", params.bind(state as i64)))
        .collect()
}

fn matches(owner: &Owner, query: &Query) -> Statement {
    let mut params = Params::default();
    let (time, id) = (
        params.bind(query.before.status_at),
        params.bind(query.before.id),
    );
    let newest = format!(
        "ORDER BY status_at DESC, id DESC LIMIT {}",
        params.bind(query.size as i64 + 1)
    );
    let start_of = |run| {
        let rows = format!(
            "SELECT id, status_at, context_id, log_len {run} AND (status_at, id) < ({time}, {id})"
        );
        format!("SELECT * FROM ({rows} {newest}) AS run")
    };
    let starts: Vec<_> = runs(&mut params, owner, query)
        .into_iter()
        .map(start_of)
        .collect();
    Statement {
        sql: format!("{} {newest}", starts.join(" UNION ALL ")).into(),
        params: params.0,
    }
}

/// One statement, so that a task that changes meanwhile counts once.
fn total(owner: &Owner, query: &Query) -> Statement {
    let mut params = Params::default();
    let rows = |params: &mut Params, before: Option<Micros>| {
        let before = params.and("status_at <", before);
        let count = |run| format!("(SELECT count(*) {run}{before})");
        runs(params, owner, query)
            .into_iter()
            .map(count)
            .collect::<Vec<_>>()
            .join(" + ")
    };
    let tallied = |params: &mut Params, (span, starts): (Micros, Range<Micros>)| {
        format!(
            "(SELECT CAST(coalesce(sum(n), 0) AS BIGINT) FROM tallies
              WHERE span = {} AND context_id = {} AND {} AND start_at >= {} AND start_at < {}{})",
            params.bind(span),
            params.bind(query.context_id.as_deref().unwrap_or_default()),
            params.owned_by(owner),
            params.bind(starts.start),
            params.bind(starts.end),
            params.and("state =", query.state.map(|wanted| wanted as i64)),
        )
    };
    let sum = match (&query.context_id, query.since.map(tallies::stretches_from)) {
        (_, None) => tallied(&mut params, (tallies::ALL_TIME, 0..1)),
        (None, Some(stretches)) => {
            let gap = rows(&mut params, Some(stretches[0].1.start));
            format!(
                "{gap} + {}",
                stretches
                    .map(|level| tallied(&mut params, level))
                    .join(" + ")
            )
        }
        // Most contexts hold a task or two, which tallies by time as well would outweigh.
        (Some(_), Some(_)) => rows(&mut params, None),
    };
    Statement {
        sql: format!("SELECT {sum}").into(),
        params: params.0,
    }
}
