//! The SQL store across owners.
//!
//! No index orders everyone's tasks, since each write would pay for it. But the counters name every
//! run, which is one owner's tasks in one state, and an index orders each run. So a listing picks
//! the runs with the newest tasks, and merges those.

use std::cmp::Reverse;
use std::sync::Arc;

use bytes::Bytes;
use tonic::async_trait;

use super::tables::{Outline, Owners, Summary, Tables};
use super::title::{self, OPENING_BYTES};
use crate::budget::Permit;
use crate::error::{Error, Result};
use crate::pb::TaskState;
use crate::store::page::{Query, SortKey};
use crate::store::sql::SqlStore;
use crate::store::sql::database::{Params, Statement, statement};
use crate::store::sql::log::read_logs;
use crate::store::sql::row::{self, Row};
use crate::store::timeline::timeline;
use crate::task::TaskKey;

#[async_trait]
impl Tables for SqlStore {
    async fn summaries(&self, owners: &Owners, query: &Query) -> Result<(Vec<Summary>, usize)> {
        let first_reads = vec![select_runs(owners, query), select_total(owners, query)];
        let results = self.backend.read(first_reads).await?;
        let total: u64 = row::scalar(&results[1], "total")?;

        let starts = results[0].iter().map(|run| select_start(run, query));
        let mut newest = Vec::new();
        for rows in self.backend.read(starts.collect::<Result<_>>()?).await? {
            for row in &rows {
                newest.push((sort_key(row)?, row.key()?));
            }
        }
        newest.sort_by_key(|(sort_key, _)| Reverse(*sort_key));
        newest.truncate(query.size + 1);

        let selects = newest.iter().map(|(_, key)| select_summary(key)).collect();
        let mut summaries = Vec::new();
        for ((sort_key, _), rows) in newest.iter().zip(self.backend.read(selects).await?) {
            // A task may have changed since it was found, and the next page starts from where it was.
            if let Some(row) = rows.first() {
                summaries.push(Summary {
                    sort_key: *sort_key,
                    ..summary(row)?
                });
            }
        }
        Ok((summaries, total as usize))
    }

    async fn outline(&self, key: &TaskKey, permit: &mut Permit) -> Result<Outline> {
        let rows = self.backend.query(select_summary(key)).await?;
        let row = rows.first().ok_or_else(|| Error::task_not_found(key.id))?;
        let (logs, _) = read_logs(
            &self.backend,
            &[(key.id, row.get("log_len")?)],
            false,
            permit,
        )
        .await?;
        let timeline = timeline(&logs[0]);
        let stderr: Option<Bytes> = row.get("stderr")?;
        let stderr = stderr.map(|text| String::from_utf8_lossy(&text).into_owned());
        Ok(Outline {
            summary: summary(row)?,
            timeline,
            stderr,
            children: Vec::new(),
        })
    }
}

/// The `FROM` and `WHERE` of the counters of the runs that match.
fn runs(params: &mut Params, owners: &Owners, query: &Query) -> String {
    let mut sql = format!(
        "FROM tallies AS run WHERE span = 0 AND context_id = {} AND state > 0 AND n > 0{}{}",
        params.bind(query.context_id.as_deref().unwrap_or_default()),
        params.and("caller =", owners.caller.as_ref()),
        params.and("state =", query.state.map(|state| state as i64)),
    );
    if let Some(agents) = &owners.agents {
        let mut names: Vec<_> = agents.iter().map(|agent| params.bind(agent)).collect();
        // SQL has no empty list.
        names.push("NULL".to_owned());
        sql += &format!(" AND agent IN ({})", names.join(", "));
    }
    sql
}

fn select_total(owners: &Owners, query: &Query) -> Statement {
    let mut params = Params::default();
    let runs = runs(&mut params, owners, query);
    params.statement(format!(
        "SELECT CAST(coalesce(sum(n), 0) AS BIGINT) AS total {runs}"
    ))
}

/// The tasks that follow the page before, newest first. `in_run` tests their agent, caller and state.
fn rest_of_run(params: &mut Params, query: &Query, in_run: &str) -> String {
    // Repeats the `WHERE` of the index to use.
    let index = match &query.context_id {
        Some(id) => format!("context_id <> '' AND context_id = {}", params.bind(&**id)),
        None => "state + 0 > 0".to_owned(),
    };
    format!(
        "FROM tasks WHERE {index} AND {in_run} AND (status_at, id) < ({}, {})
         ORDER BY status_at DESC, id DESC",
        params.bind(query.before.status_at),
        params.bind(query.before.id),
    )
}

/// A page cannot draw on more runs than it has tasks.
fn select_runs(owners: &Owners, query: &Query) -> Statement {
    let mut params = Params::default();
    let runs = runs(&mut params, owners, query);
    let in_run = "agent = run.agent AND caller = run.caller AND state = run.state";
    let rest = rest_of_run(&mut params, query, in_run);
    let limit = params.bind(query.size as i64 + 1);
    params.statement(format!(
        "SELECT * FROM (
             SELECT agent, caller, state, (SELECT status_at {rest} LIMIT 1) AS next_at,
                 (SELECT id {rest} LIMIT 1) AS next_id {runs}
         ) AS runs WHERE next_at IS NOT NULL ORDER BY next_at DESC, next_id DESC LIMIT {limit}"
    ))
}

fn select_start(run: &Row, query: &Query) -> Result<Statement> {
    let mut params = Params::default();
    let in_run = format!(
        "agent = {} AND caller = {} AND state = {}",
        params.bind(&run.get::<Arc<str>>("agent")?),
        params.bind(&run.get::<Arc<str>>("caller")?),
        params.bind(run.get::<i64>("state")?),
    );
    let rest = rest_of_run(&mut params, query, &in_run);
    let limit = params.bind(query.size as i64 + 1);
    Ok(params.statement(format!(
        "SELECT id, agent, caller, status_at {rest} LIMIT {limit}"
    )))
}

fn select_summary(key: &TaskKey) -> Statement {
    let sql = format!(
        "SELECT id, agent, caller, state, status_at, context_id, replica, stderr, log_len,
             coalesce((SELECT substr(events, 1, {OPENING_BYTES}) FROM checkpoints WHERE task_id = $1),
                 (SELECT substr(events, 1, {OPENING_BYTES}) FROM segments WHERE task_id = $1 ORDER BY end_at LIMIT 1)) AS opening
         FROM tasks WHERE id = $1 AND agent = $2 AND caller = $3 AND state <> 0"
    );
    statement!(sql, key.id, &key.owner.agent, &key.owner.caller)
}

fn sort_key(row: &Row) -> Result<SortKey> {
    Ok(SortKey {
        status_at: row.get("status_at")?,
        id: row.get("id")?,
    })
}

fn summary(row: &Row) -> Result<Summary> {
    let opening: Option<Bytes> = row.get("opening")?;
    Ok(Summary {
        owner: row.key()?.owner,
        sort_key: sort_key(row)?,
        state: TaskState::try_from(row.get::<i64>("state")? as i32).unwrap_or_default(),
        context_id: row.get::<Arc<str>>("context_id")?.to_string(),
        title: title::in_log(&opening.unwrap_or_default()),
        replica: row.get("replica")?,
        question: None,
    })
}
