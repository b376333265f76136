//! Events that are too large for one transaction on SQLite, where every other write would wait for it.
//!
//! They go into the table `pieces` first, a transaction for each piece. They mean nothing until the row of their segment
//! or their compacted prefix is committed, so a crash in between does no harm. That row's events are those in its own
//! column, and then the pieces between two positions. A segment's positions are its own in the log. Those of a compacted
//! prefix are not above 0, and lie below those of the prefix before it.

use std::ops::Range;

use bytes::Bytes;

use super::backend::{Backend, Commit};
use super::database::{Route, Statement, statement};
use super::row::{self, Row};
use crate::error::{Error, ErrorKind, Result};
use crate::offload;
use crate::task::TaskId;

pub const PIECE_BYTES: usize = 1 << 20;

const DELETE: &str = "DELETE FROM pieces WHERE task_id = $1 AND end_at > $2 AND end_at <= $3";
const INSERT: &str = "INSERT INTO pieces (task_id, end_at, events) VALUES ($1, $2, $3)";
const SELECT: &str =
    "SELECT events FROM pieces WHERE task_id = $1 AND end_at > $2 AND end_at <= $3 ORDER BY end_at";
const SELECT_ENDS: &str =
    "SELECT end_at FROM pieces WHERE task_id = $1 AND end_at > $2 AND end_at <= $3 ORDER BY end_at";

/// Stores `events` from the position `start` on. First it removes what a write that failed has left in `unused`.
pub async fn write(
    backend: &Backend,
    id: TaskId,
    events: &Bytes,
    start: i64,
    unused: Range<i64>,
) -> Result<Commit> {
    let mut position = start;
    let mut statements = vec![statement!(DELETE, id, unused.start, unused.end)];
    for piece in events.chunks(PIECE_BYTES) {
        position += piece.len() as i64;
        statements.push(statement!(INSERT, id, position, events.slice_ref(piece)));
        let commit = backend.commit_batch(Route::LargeWriter, std::mem::take(&mut statements));
        if commit.await? == Commit::LostRace {
            return Ok(Commit::LostRace);
        }
    }
    Ok(Commit::Done)
}

/// Removes the pieces between two positions, a transaction for each, because SQLite reads all that it deletes.
pub async fn remove(backend: &Backend, id: TaskId, between: Range<i64>) -> Result<()> {
    let select = statement!(SELECT_ENDS, id, between.start, between.end);
    for end in row::column::<i64>(&backend.query(select).await?, "end_at")? {
        let delete = statement!(DELETE, id, end - 1, end);
        backend.commit(vec![delete]).await?;
    }
    Ok(())
}

/// Where a row's pieces lie, from its columns `pieces_from` and `pieces_to`. Most rows have none.
pub fn positions(row: &Row) -> Result<Range<i64>> {
    Ok(match row.get("pieces_from")? {
        Some(start) => start..row.get("pieces_to")?,
        None => 0..0,
    })
}

/// All the events of a row that has those columns and `events`.
pub async fn events_of(backend: &Backend, id: TaskId, row: &Row) -> Result<Bytes> {
    let (inline, pieces): (Bytes, _) = (row.get("events")?, positions(row)?);
    if pieces.is_empty() {
        return Ok(inline);
    }
    let len = pieces.end.abs_diff(pieces.start);
    let select = statement!(SELECT, id, pieces.start, pieces.end);
    let rows = backend.read_sized(len, vec![select]).await?.remove(0);
    let mut all: Vec<Bytes> = row::column(&rows, "events")?;
    drop(rows);
    // They have been purged or compacted away since the row was read.
    if all.iter().map(|piece| piece.len() as u64).sum::<u64>() != len {
        return Err(Error::task_not_found(id));
    }
    all.insert(0, inline);
    Ok(join(all))
}

/// The same for each of the rows.
pub async fn events(backend: &Backend, id: TaskId, rows: &[Row]) -> Result<Vec<Bytes>> {
    let mut log = Vec::with_capacity(rows.len());
    for row in rows {
        log.push(events_of(backend, id, row).await?);
    }
    Ok(log)
}

/// Like [`events`], for the `rows` that `select` gave, of which the first may be a compacted prefix. If a newer prefix
/// has replaced that one meanwhile, this replaces the rows too. They may hold up to `bytes`.
pub async fn events_from_start(
    backend: &Backend,
    id: TaskId,
    rows: &mut Vec<Row>,
    bytes: u64,
    select: impl Fn() -> Statement,
) -> Result<Vec<Bytes>> {
    let first_end = |rows: &[Row]| rows.first().and_then(|row| row.get::<u64>("end_at").ok());
    loop {
        let gone = match events(backend, id, rows).await {
            Err(error) if error.kind == ErrorKind::TaskNotFound => error,
            log => return log,
        };
        let old_end = first_end(&std::mem::take(rows));
        *rows = backend.read_sized(bytes, vec![select()]).await?.remove(0);
        if first_end(rows) == old_end {
            return Err(gone);
        }
    }
}

/// One buffer with all of `pieces`, which is no copy if there is only one.
pub fn join(mut pieces: Vec<Bytes>) -> Bytes {
    if pieces.len() == 1 {
        return pieces.remove(0);
    }
    let len = pieces.iter().map(Bytes::len).sum();
    offload::copy(len, || {
        let mut joined = Vec::with_capacity(len);
        // Each is freed as soon as it is copied.
        for piece in pieces {
            joined.extend_from_slice(&piece);
        }
        joined.into()
    })
}
