//! The SQL store across owners.
//!
//! No index orders everyone's tasks, since each write would pay for it. But the counters name every
//! run, which is one owner's tasks in one state, and an index orders each run. So a listing picks
//! the runs with the newest tasks, and merges those.

use std::cmp::Reverse;
use std::sync::Arc;

use bytes::Bytes;
use prost::Message as _;
use tonic::async_trait;

use super::tables::{Context, Outline, Owners, Run, Stretch, Summary, Tables};
use super::title::{self, OPENING_BYTES};
use crate::budget::Permit;
use crate::error::{Error, Result};
use crate::pb::TaskState;
use crate::storage;
use crate::store::page::{Query, SortKey};
use crate::store::sql::SqlStore;
use crate::store::sql::database::{Params, Statement, statement};
use crate::store::sql::log::read_logs;
use crate::store::sql::row::{self, Row};
use crate::store::timeline::{ArtifactPlace, artifact_places, timeline};
use crate::task::{TaskId, TaskKey};

/// The tasks of the context `$3` of the agent `$1` and the caller `$2`. It repeats the `WHERE` of the index by id.
const IN_CONTEXT: &str = "FROM tasks WHERE length(context_id) > 0 AND agent = $1 AND caller = $2 AND context_id = $3 AND state <> 0";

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

    async fn summaries_of(&self, keys: &[TaskKey]) -> Result<Vec<Summary>> {
        let selects = keys.iter().map(select_summary).collect();
        let results = self.backend.read(selects).await?;
        results.iter().flatten().map(summary).collect()
    }

    async fn runs(&self, contexts: &[Context]) -> Result<Vec<Vec<Run>>> {
        let selects = contexts.iter().map(select_runs_of).collect();
        let results = self.backend.read(selects).await?;
        let run = |row: &Row| {
            Ok(Run {
                state: state(row)?,
                len: row.get::<u64>("n")? as usize,
                newest: sort_key(row)?,
                first_id: row.get("first_id")?,
                last_id: row.get("last_id")?,
            })
        };
        results
            .iter()
            .map(|rows| rows.iter().map(run).collect())
            .collect()
    }

    async fn in_order(
        &self,
        context: &Context,
        stretch: Stretch,
        limit: usize,
    ) -> Result<Vec<TaskId>> {
        let (id, rest) = match stretch {
            Stretch::From(id) => (id, "id >= $4 ORDER BY id"),
            Stretch::Before(id) => (id, "id < $4 ORDER BY id DESC"),
        };
        let (sql, owner) = (
            format!("SELECT id {IN_CONTEXT} AND {rest} LIMIT $5"),
            &context.owner,
        );
        let select = statement!(
            sql,
            &owner.agent,
            &owner.caller,
            &*context.id,
            id,
            limit as i64
        );
        row::column(&self.backend.query(select).await?, "id")
    }

    async fn artifact_places(
        &self,
        key: &TaskKey,
        permit: &mut Permit,
    ) -> Result<Vec<ArtifactPlace>> {
        let rows = self.backend.query(select_summary(key)).await?;
        let row = rows.first().ok_or_else(|| Error::task_not_found(key.id))?;
        let log = [(key.id, row.get("log_len")?)];
        let (logs, _) = read_logs(&self.backend, &log, true, permit).await?;
        Ok(artifact_places(&logs[0]))
    }
}

fn select_runs_of(context: &Context) -> Statement {
    let newest =
        "FROM tasks WHERE context_id <> '' AND agent = $1 AND caller = $2 AND context_id = $3
        AND state = run.state ORDER BY status_at DESC, id DESC LIMIT 1";
    let sql = format!(
        "SELECT state, n, (SELECT status_at {newest}) AS status_at, (SELECT id {newest}) AS id,
             (SELECT id {IN_CONTEXT} ORDER BY id LIMIT 1) AS first_id,
             (SELECT id {IN_CONTEXT} ORDER BY id DESC LIMIT 1) AS last_id
         FROM tallies AS run WHERE span = 0 AND agent = $1 AND caller = $2 AND context_id = $3 AND state > 0 AND n > 0"
    );
    statement!(
        sql,
        &context.owner.agent,
        &context.owner.caller,
        &*context.id
    )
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
        "SELECT id, agent, caller, state, status_at, context_id, replica, stderr, log_len, head,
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

fn state(row: &Row) -> Result<TaskState> {
    Ok(TaskState::try_from(row.get::<i64>("state")? as i32).unwrap_or_default())
}

fn summary(row: &Row) -> Result<Summary> {
    let opening: Option<Bytes> = row.get("opening")?;
    // A task whose head is damaged is still listed.
    let head = row.get::<Bytes>("head").ok();
    let head = head.and_then(|head| storage::Head::decode(head).ok());
    Ok(Summary {
        owner: row.key()?.owner,
        sort_key: sort_key(row)?,
        state: state(row)?,
        context_id: row.get::<Arc<str>>("context_id")?.to_string(),
        title: title::in_log(&opening.unwrap_or_default()),
        replica: row.get("replica")?,
        question: None,
        parent: head.and_then(|head| head.parent),
    })
}
