//! Reads the [skeletons](crate::store::skeleton) of a log, and then stretches of its events.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use tonic::async_trait;

use super::backend::Backend;
use super::database::{Statement, statement};
use super::pieces::{self, PIECE_BYTES};
use super::row;
use crate::budget::Permit;
use crate::error::{ErrorKind, Result};
use crate::offload;
use crate::store::skeleton::{Events, Skeleton};
use crate::task::TaskId;
use crate::task::log::fell_behind;

/// The compacted prefix if it ends by a position, and the segments from there up to that position. Each comes with
/// either its skeleton or its events. They are in no order, since a sort would copy them.
const LOG: &str = "
    SELECT CAST(1 AS BIGINT) AS is_prefix, CAST(0 AS BIGINT) AS start_at, end_at, pieces_from, pieces_to,
        CAST(length(events) AS BIGINT) AS inline_len, CASE WHEN skeleton_at = end_at THEN skeleton END AS skeleton,
        CASE WHEN skeleton_at = end_at AND skeleton IS NOT NULL THEN NULL ELSE events END AS events
    FROM checkpoints WHERE task_id = $1 AND end_at <= $2
    UNION ALL
    SELECT 0, coalesce(pieces_from, end_at - length(events)), end_at, pieces_from, end_at,
        length(events), skeleton, CASE WHEN skeleton IS NULL THEN events END
    FROM segments WHERE task_id = $1 AND end_at <= $2
        AND end_at > coalesce((SELECT end_at FROM checkpoints WHERE task_id = $1 AND end_at <= $2), 0)";
/// How much is loaded of those rows.
const LOADED_BYTES: &str = "
    SELECT CAST(coalesce(sum(coalesce(length(skeleton), end_at - pieces_from, length(events))), 0) + coalesce((
        SELECT CASE WHEN skeleton_at = end_at AND skeleton IS NOT NULL THEN length(skeleton)
            ELSE length(events) + coalesce(pieces_to - pieces_from, 0) END
        FROM checkpoints WHERE task_id = $1 AND end_at <= $2), 0) AS BIGINT) AS bytes
    FROM segments WHERE task_id = $1 AND end_at <= $2
        AND end_at > coalesce((SELECT end_at FROM checkpoints WHERE task_id = $1 AND end_at <= $2), 0)";

/// See [`Log::skeletons`](crate::store::Log::skeletons). A segment that has no stored skeleton is loaded whole.
pub async fn read(
    backend: &Arc<Backend>,
    id: TaskId,
    position: u64,
    permit: &mut Permit,
) -> Result<Vec<Skeleton>> {
    let size = backend.query(statement!(LOADED_BYTES, id, position as i64));
    let bytes: u64 = row::scalar(&size.await?, "bytes")?;
    permit.charge(bytes as usize)?;
    let select = statement!(LOG, id, position as i64);
    let mut rows = backend.read_sized(bytes, vec![select]).await?.remove(0);
    rows.sort_by_cached_key(|row| row.get::<u64>("end_at").ok());

    let (mut log, mut reached) = (Vec::with_capacity(rows.len()), 0);
    for row in rows {
        if row.get::<u64>("start_at")? != reached {
            return Err(fell_behind());
        }
        let end = row.get("end_at")?;
        reached = end;
        log.push(match row.get("skeleton")? {
            Some(skeleton) => Skeleton {
                end,
                bytes: skeleton,
                events: Box::new(StoredEvents {
                    backend: backend.clone(),
                    id,
                    is_prefix: row.get::<i64>("is_prefix")? == 1,
                    end,
                    inline_len: row.get::<u64>("inline_len")? as usize,
                    pieces: pieces::positions(&row)?,
                }),
            },
            None => match pieces::events_of(backend, id, &row).await {
                Ok(events) => offload::run(events.len(), || Skeleton::loaded(events, end, permit))?,
                Err(error) if error.kind == ErrorKind::TaskNotFound => return Err(fell_behind()),
                Err(error) => return Err(error),
            },
        });
    }
    if reached != position {
        return Err(fell_behind());
    }
    Ok(log)
}

/// The events of one row, which stay in the database.
struct StoredEvents {
    backend: Arc<Backend>,
    id: TaskId,
    is_prefix: bool,
    end: u64,
    /// How many of the bytes are in the row itself. The others are in pieces.
    inline_len: usize,
    pieces: Range<i64>,
}

impl StoredEvents {
    /// Selects `range` of the column `events`. PostgreSQL reads no more of an uncompressed value than that, and on
    /// SQLite none is larger than a piece.
    fn select(&self, table: &str, end: i64, range: Range<usize>) -> Statement {
        let sql = format!(
            "SELECT substr(events, CAST(CAST($3 AS BIGINT) AS INTEGER), CAST(CAST($4 AS BIGINT) AS INTEGER)) AS events
             FROM {table} WHERE task_id = $1 AND end_at = $2"
        );
        statement!(
            sql,
            self.id,
            end,
            range.start as i64 + 1,
            range.len() as i64
        )
    }
}

#[async_trait]
impl Events for StoredEvents {
    async fn read(&self, range: Range<usize>) -> Result<Bytes> {
        let (mut selects, mut start) = (Vec::new(), range.start);
        if start < self.inline_len {
            let table = if self.is_prefix {
                "checkpoints"
            } else {
                "segments"
            };
            let end = range.end.min(self.inline_len);
            selects.push(self.select(table, self.end as i64, start..end));
            start = end;
        }
        let len = self.inline_len + self.pieces.end.abs_diff(self.pieces.start) as usize;
        while start < range.end.min(len) {
            let piece_start = start - (start - self.inline_len) % PIECE_BYTES;
            let piece_end = len.min(piece_start + PIECE_BYTES);
            let position = self.pieces.start + (piece_end - self.inline_len) as i64;
            let end = range.end.min(piece_end);
            selects.push(self.select("pieces", position, start - piece_start..end - piece_start));
            start = end;
        }
        let results = self.backend.read_sized(range.len() as u64, selects).await?;
        let found = results.into_iter().flatten().map(|row| row.get("events"));
        let bytes = pieces::join(found.collect::<Result<_>>()?);
        if bytes.len() != range.len() {
            return Err(fell_behind());
        }
        Ok(bytes)
    }
}
