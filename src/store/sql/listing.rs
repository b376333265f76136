//! `ListTasks` in SQL.

use bytes::Bytes;

use super::database::{Row, Statement, Value, statement};
use super::shared::Shared;
use crate::error::Result;
use crate::task::page::{Page, Position, Query};
use crate::task::{Owner, snapshot};

/// How much of the tasks' logs is read at once.
const READ_BYTES: i64 = 4 << 20;

pub async fn list(shared: &Shared, owner: &Owner, query: &Query) -> Result<Bytes> {
    let found = shared.read(vec![matches(owner, query), total(owner, query)]).await?;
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
        let read = |row: &Row| statement!(sql, row.id(0), row.int(3), i64::from(query.view.artifacts));
        let logs = shared.read(group.iter().map(read).collect()).await?;
        // A task with no log has just been purged.
        for (row, log) in group.iter().zip(logs).filter(|(_, log)| !log.is_empty()) {
            if page.wants_another() {
                let log: Vec<_> = log.iter().map(|segment| segment.blob(0)).collect();
                let task = snapshot::fold(row.id(0), &row.text(2), &log, query.view.artifacts);
                page.push(Position { status_at: row.int(1), id: row.id(0) }, task);
            }
        }
        rows = later;
    }
    Ok(page.finish(total as usize))
}

/// A `WHERE` clause and its parameters.
struct Filter {
    sql: String,
    params: Vec<Value>,
}

impl Filter {
    fn new(owner: &Owner, query: &Query) -> Self {
        let mut filter = Self {
            sql: "agent = $1 AND caller = $2".into(),
            params: vec![(&owner.agent).into(), (&owner.caller).into()],
        };
        // Each of these repeats the `WHERE` of one index, and `+ 0` hides the state from the others.
        let (index, state) = match (&query.context_id, query.state) {
            (Some(_), _) => ("context_id <> '' AND state + 0 <> 0", "state + 0 ="),
            (None, Some(_)) => ("state + 0 > 0", "state ="),
            (None, None) => ("state <> 0", ""),
        };
        filter.sql += &format!(" AND {index}");
        query.state.iter().for_each(|wanted| filter.and(state, *wanted as i64));
        query.context_id.iter().for_each(|id| filter.and("context_id =", id.as_str()));
        query.since.iter().for_each(|since| filter.and("status_at >=", *since));
        filter
    }

    fn and(&mut self, test: &str, value: impl Into<Value>) {
        self.params.push(value.into());
        self.sql += &format!(" AND {test} ${}", self.params.len());
    }
}

fn matches(owner: &Owner, query: &Query) -> Statement {
    let Filter { sql: filter, mut params } = Filter::new(owner, query);
    let [time, id, limit] = [1, 2, 3].map(|offset| params.len() + offset);
    params.extend([query.before.status_at.into(), query.before.id.into(), (query.size as i64 + 1).into()]);
    let sql = format!(
        "SELECT id, status_at, context_id, log_len FROM tasks WHERE {filter} AND (status_at, id) < (${time}, ${id})
         ORDER BY status_at DESC, id DESC LIMIT ${limit}"
    );
    Statement { sql: sql.into(), params }
}

/// The tallies know only owners and states. Other filters count their matches in an index.
fn total(owner: &Owner, query: &Query) -> Statement {
    let Filter { sql: filter, params } = Filter::new(owner, query);
    let sql = match (&query.context_id, query.since) {
        (None, None) => format!("SELECT CAST(sum(n) AS BIGINT) FROM tallies WHERE {filter}"),
        _ => format!("SELECT count(*) FROM tasks WHERE {filter}"),
    };
    Statement { sql: sql.into(), params }
}
