//! Segments that are too large for one transaction on SQLite, where every other write would wait for it.
//!
//! Such a segment's events go into the table `pieces` first, a transaction for each piece. They mean
//! nothing until the segment's own row is committed with the head, so a crash in between does no harm.

use bytes::Bytes;

use super::backend::{Backend, Commit};
use super::database::statement;
use super::row::Row;
use crate::error::{Error, Result};
use crate::task::TaskId;

pub const PIECE_BYTES: usize = 1 << 20;

/// Removes what a write that failed has left.
const CLEAR: &str = "DELETE FROM pieces WHERE task_id = $1 AND end_at > $2";
const INSERT: &str = "INSERT INTO pieces (task_id, end_at, events) VALUES ($1, $2, $3)";
const SELECT: &str =
    "SELECT events FROM pieces WHERE task_id = $1 AND end_at > $2 AND end_at <= $3 ORDER BY end_at";

/// Stores `events`, which will take a log up to the position `end`.
pub async fn write(backend: &Backend, id: TaskId, events: &Bytes, end: u64) -> Result<Commit> {
    let mut position = end - events.len() as u64;
    let mut statements = vec![statement!(CLEAR, id, position as i64)];
    for piece in events.chunks(PIECE_BYTES) {
        position += piece.len() as u64;
        statements.push(statement!(
            INSERT,
            id,
            position as i64,
            events.slice_ref(piece)
        ));
        if backend
            .commit_batch(std::mem::take(&mut statements))
            .await?
            == Commit::LostRace
        {
            return Ok(Commit::LostRace);
        }
    }
    Ok(Commit::Done)
}

/// The events of each segment, from rows with the columns `end_at`, `events` and `pieces_from`.
pub async fn events(backend: &Backend, id: TaskId, segments: &[Row]) -> Result<Vec<Bytes>> {
    let mut log = Vec::with_capacity(segments.len());
    for segment in segments {
        log.push(match segment.get("pieces_from")? {
            Some(start) => read(backend, id, start, segment.get("end_at")?).await?,
            None => segment.get("events")?,
        });
    }
    Ok(log)
}

async fn read(backend: &Backend, id: TaskId, start: u64, end: u64) -> Result<Bytes> {
    let len = end.saturating_sub(start);
    let select = statement!(SELECT, id, start as i64, end as i64);
    let pieces = backend.read_sized(len, vec![select]).await?.remove(0);
    let mut events = Vec::with_capacity(pieces.len() * PIECE_BYTES);
    for piece in pieces {
        events.extend_from_slice(&piece.get::<Bytes>("events")?);
    }
    // It has been purged or trimmed since its segment was read.
    if events.len() as u64 != len {
        return Err(Error::task_not_found(id));
    }
    Ok(events.into())
}
