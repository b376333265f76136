//! `ListTasks` in SQL.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::backend::Backend;
use super::counters;
use super::database::{Params, Statement};
use super::log::read_logs;
use super::row::{self, Row};
use crate::budget::Permit;
use crate::error::Result;
use crate::offload;
use crate::store::listed_states;
use crate::store::page::{Page, Query, SortKey};
use crate::task::{Micros, Owner, snapshot};

/// How much of the tasks' logs is read at once.
const READ_BYTES: u64 = 4 << 20;

/// A task that the query has found.
struct Match {
    sort_key: SortKey,
    context_id: Arc<str>,
    log_len: u64,
}

impl Match {
    fn read(row: &Row) -> Result<Self> {
        Ok(Self {
            sort_key: SortKey {
                status_at: row.get("status_at")?,
                id: row.get("id")?,
            },
            context_id: row.get("context_id")?,
            log_len: row.get("log_len")?,
        })
    }
}

pub async fn list(
    backend: &Backend,
    owner: &Owner,
    query: &Query,
    permit: &mut Permit,
) -> Result<Bytes> {
    let results = backend
        .read(vec![
            select_matches(owner, query),
            select_total(owner, query),
        ])
        .await?;
    let matches = results[0]
        .iter()
        .map(Match::read)
        .collect::<Result<Vec<_>>>()?;
    let total: u64 = row::scalar(&results[1], "total")?;

    let with_artifacts = query.view.artifacts;
    let mut page = Page::new(query);
    let mut unread = &matches[..matches.len().min(query.size)];
    while !unread.is_empty() && !page.is_full() {
        let (group, later) = unread.split_at(group_len(unread));
        let logs: Vec<_> = group
            .iter()
            .map(|task| (task.sort_key.id, task.log_len))
            .collect();
        let (logs, charged) = read_logs(backend, &logs, with_artifacts, permit).await?;
        for (task, log) in group.iter().zip(logs) {
            // A task with no log has just been purged.
            if !log.is_empty() && !page.is_full() {
                // The log is freed with the closure.
                let folded = offload::run(log.iter().map(Bytes::len).sum(), move || {
                    snapshot::fold(task.sort_key.id, &task.context_id, &log, with_artifacts)
                });
                page.push(task.sort_key, folded, |bytes| permit.charge(bytes))?;
            }
        }
        permit.refund(charged);
        unread = later;
    }
    Ok(page.finish(matches.len(), total as usize))
}

/// How many of the first tasks to read together.
fn group_len(tasks: &[Match]) -> usize {
    let mut bytes = 0;
    for (index, task) in tasks.iter().enumerate() {
        bytes += task.log_len;
        if bytes >= READ_BYTES {
            return index + 1;
        }
    }
    tasks.len()
}

fn owned_by(params: &mut Params, owner: &Owner) -> String {
    format!(
        "agent = {} AND caller = {}",
        params.bind(&owner.agent),
        params.bind(&owner.caller)
    )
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
        owned_by(params, owner),
        params.and("context_id =", query.context_id.as_deref()),
        params.and("status_at >=", query.since),
    );
    listed_states(query)
        .map(|state| format!("{rows} AND state = {}", params.bind(state as i64)))
        .collect()
}

/// One more match than the page holds, which tells whether another page follows.
fn select_matches(owner: &Owner, query: &Query) -> Statement {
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
    params.statement(format!("{} {newest}", starts.join(" UNION ALL ")))
}

/// One statement, so that a task that changes meanwhile counts once.
fn select_total(owner: &Owner, query: &Query) -> Statement {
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
    let counted = |params: &mut Params, (span, starts): (Micros, Range<Micros>)| {
        format!(
            "(SELECT CAST(coalesce(sum(n), 0) AS BIGINT) FROM tallies
              WHERE span = {} AND context_id = {} AND {} AND start_at >= {} AND start_at < {}{})",
            params.bind(span),
            params.bind(query.context_id.as_deref().unwrap_or_default()),
            owned_by(params, owner),
            params.bind(starts.start),
            params.bind(starts.end),
            params.and("state =", query.state.map(|wanted| wanted as i64)),
        )
    };
    let sum = match (&query.context_id, query.since.map(counters::stretches_from)) {
        (_, None) => counted(&mut params, (counters::ALL_TIME, 0..1)),
        (None, Some(stretches)) => {
            let gap = rows(&mut params, Some(stretches[0].1.start));
            format!(
                "{gap} + {}",
                stretches
                    .map(|level| counted(&mut params, level))
                    .join(" + ")
            )
        }
        // Most contexts hold a task or two, which counters by time as well would outweigh.
        (Some(_), Some(_)) => rows(&mut params, None),
    };
    params.statement(format!("SELECT {sum} AS total"))
}
