//! Removes the finished tasks whose retention is over.

use super::backend::{Backend, Commit};
use super::counters::CounterChanges;
use super::database::statement;
use super::row;
use crate::error::Result;
use crate::task::Micros;

const BATCH: i64 = 500;
/// A task stays until its webhooks are done with it.
const OLDEST: &str = "
    SELECT id, agent, caller, state, ended_at, purges, context_id FROM tasks, maintenance
    WHERE ended_at IS NOT NULL AND due_at IS NULL ORDER BY ended_at LIMIT $1";
/// Fails if another replica has purged since the read, so that no task is subtracted twice.
const CLAIM: &str = "UPDATE maintenance SET purges = CASE WHEN purges = $1 THEN purges + 1 END";

/// See [`Store::purge`](crate::store::Store::purge).
pub async fn purge(backend: &Backend, cutoff: Micros) -> Result<Option<Micros>> {
    let rows = backend.query(statement!(OLDEST, BATCH)).await?;
    let endings: Vec<Micros> = row::column(&rows, "ended_at")?;
    let expired = endings.partition_point(|ended_at| *ended_at < cutoff);
    if expired > 0 {
        let mut statements = vec![statement!(CLAIM, row::scalar::<i64>(&rows, "purges")?)];
        let mut counters = CounterChanges::default();
        for (row, ended_at) in rows[..expired].iter().zip(&endings) {
            let key = row.key()?;
            statements.push(statement!("DELETE FROM tasks WHERE id = $1", key.id));
            counters.add_listed(
                &key.owner,
                row.get("context_id")?,
                row.get("state")?,
                *ended_at,
                -1,
            );
        }
        statements.extend(counters.into_statements());
        if backend.commit(statements).await? == Commit::Done {
            backend.reclaim().await?;
        }
    }
    // If every row had expired there may be more, and a time in the past says so.
    Ok(endings.get(expired).or(endings.first()).copied())
}
