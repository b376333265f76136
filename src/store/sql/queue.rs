//! The tasks that wait for a slot, in SQL.

use std::sync::Arc;

use super::backend::Backend;
use super::database::statement;
use super::row::{self, Row};
use crate::error::Result;
use crate::store::take_turns;
use crate::task::{Owner, TaskKey};

/// Up to `$3` callers that have a queued task, from `$2` on. Each costs one step in the index, however
/// many tasks it has.
const CALLERS: &str = "
    WITH RECURSIVE callers (name, n) AS (
        SELECT (SELECT caller FROM tasks WHERE agent = $1 AND queued_at IS NOT NULL AND caller >= $2
                ORDER BY caller LIMIT 1), CAST(1 AS BIGINT)
        UNION ALL
        SELECT (SELECT caller FROM tasks WHERE agent = $1 AND queued_at IS NOT NULL AND caller > name
                ORDER BY caller LIMIT 1), n + 1
        FROM callers WHERE name IS NOT NULL AND n < $3)
    SELECT name FROM callers WHERE name IS NOT NULL ORDER BY n";
const OLDEST: &str = "
    SELECT id, agent, caller FROM tasks WHERE agent = $1 AND caller = $2 AND queued_at IS NOT NULL
    ORDER BY queued_at, id LIMIT $3";

/// See [`Store::queued`](crate::store::Store::queued).
pub async fn next(backend: &Backend, last: &Owner, limit: usize) -> Result<Vec<TaskKey>> {
    loop {
        let callers = next_callers(backend, last, limit).await?;
        let oldest = |caller: &Arc<str>| statement!(OLDEST, &last.agent, caller, limit as i64);
        let results = backend.read(callers.iter().map(oldest).collect()).await?;
        let queues = results.iter().map(|rows| rows.iter().map(Row::key));
        let keys = take_turns(queues, limit);
        // Another replica may have emptied these callers' queues, and a short answer must not hide later ones.
        if keys.len() == limit || callers.len() < limit {
            return keys.into_iter().collect();
        }
    }
}

/// Those after the last one, and then those from the start.
async fn next_callers(backend: &Backend, last: &Owner, limit: usize) -> Result<Vec<Arc<str>>> {
    // No name holds a NUL, so this is the first that can follow.
    let after_last = format!("{}\u{1}", last.caller);
    let from = |name: &str| statement!(CALLERS, &last.agent, name, limit as i64);
    let results = backend.read(vec![from(&after_last), from("")]).await?;
    let mut callers: Vec<Arc<str>> = row::column(&results[0], "name")?;
    let from_the_start: Vec<Arc<str>> = row::column(&results[1], "name")?;
    callers.extend(
        from_the_start
            .into_iter()
            .filter(|name| *name <= last.caller),
    );
    callers.truncate(limit);
    Ok(callers)
}
