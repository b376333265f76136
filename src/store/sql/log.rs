//! A task's log in the database.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use tokio::time::{Instant, sleep};
use tonic::async_trait;

use super::backend::{Backend, unavailable};
use super::database::{LARGE_BYTES, Statement, statement};
use super::feed::{Feed, Wanted};
use super::health::PATIENCE;
use super::row::{self, Row};
use super::{pieces, skeletons};
use crate::budget::{Permit, SMALL_BYTES};
use crate::error::{Error, ErrorKind, Result};
use crate::store::skeleton::Skeleton;
use crate::store::{Log, READ_AHEAD_BYTES};
use crate::task::TaskId;
use crate::task::compaction::KEPT_BYTES;
use crate::task::log::{damaged, fell_behind};

/// Covers lost hints between replicas.
const SLOW_POLL: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_millis(250);

/// The segments up to a size that end between two positions, and where the first one after the first position starts
/// and ends. A task that exists gives at least one row.
const SEGMENTS_BETWEEN: &str = "
    SELECT log_len, end_at, events, pieces_from, end_at AS pieces_to,
        (SELECT min(end_at) FROM segments WHERE task_id = $1 AND end_at > $2) AS first_end,
        (SELECT coalesce(pieces_from, end_at - length(events)) FROM segments
         WHERE task_id = $1 AND end_at > $2 ORDER BY end_at LIMIT 1) AS first_start
    FROM tasks LEFT JOIN segments ON task_id = id AND end_at > $2 AND end_at <= $3
        AND coalesce(end_at - pieces_from, length(events)) <= $4
    WHERE id = $1 ORDER BY end_at";
/// How much a read up to a position loads, with a compacted prefix that ends by `$4`.
const STORED_BYTES: &str = "
    SELECT CAST(coalesce((SELECT length(events) + coalesce(pieces_to - pieces_from, 0)
            FROM checkpoints WHERE task_id = $1 AND end_at <= $4), 0)
        + coalesce(sum(coalesce(end_at - pieces_from, length(events))), 0) AS BIGINT) AS bytes
    FROM segments WHERE task_id = $1 AND coalesce(pieces_from, end_at - length(events)) < $2 AND only_artifacts <= $3
        AND end_at > coalesce((SELECT end_at FROM checkpoints WHERE task_id = $1 AND end_at <= $4), 0)";
/// The compacted prefix if it ends by a position, and the segments from there up to that position.
const SEGMENTS_BEFORE: &str = "
    SELECT end_at, events, pieces_from, pieces_to, CAST(0 AS BIGINT) AS start_at FROM checkpoints WHERE task_id = $1 AND end_at <= $2
    UNION ALL
    SELECT end_at, events, pieces_from, end_at, coalesce(pieces_from, end_at - length(events)) FROM segments
    WHERE task_id = $1 AND coalesce(pieces_from, end_at - length(events)) < $2
        AND end_at > coalesce((SELECT end_at FROM checkpoints WHERE task_id = $1 AND end_at <= $2), 0)
    ORDER BY end_at";
/// The compacted prefix and the segments from there up to a position. Those that hold only artifacts may be left out.
const NEWEST_EVENTS: &str = "
    SELECT end_at, events, pieces_from, pieces_to FROM checkpoints WHERE task_id = $1
    UNION ALL
    SELECT end_at, events, pieces_from, end_at AS pieces_to FROM segments WHERE task_id = $1 AND end_at <= $2 AND only_artifacts <= $3
        AND end_at > coalesce((SELECT end_at FROM checkpoints WHERE task_id = $1), 0)
    ORDER BY end_at";
/// The same for a log that is too short to have lost a segment.
const ALL_EVENTS: &str = "SELECT end_at, events, pieces_from, end_at AS pieces_to FROM segments WHERE task_id = $1 AND end_at <= $2 AND only_artifacts <= $3 ORDER BY end_at";
const ONLY_ARTIFACTS: &str = "SELECT only_artifacts FROM tasks LEFT JOIN segments ON task_id = id AND end_at = $2 WHERE id = $1";
const COMPACTED_TO: &str =
    "SELECT end_at FROM tasks LEFT JOIN checkpoints ON task_id = id WHERE id = $1";

/// The events of logs that are at least this long, for a fold, and what `permit` was charged for them.
/// A task that has been purged has none.
pub async fn read_logs(
    backend: &Backend,
    logs: &[(TaskId, u64)],
    with_artifacts: bool,
    permit: &mut Permit,
) -> Result<(Vec<Vec<Bytes>>, usize)> {
    let artifacts = i64::from(with_artifacts);
    let (large, small): (Vec<_>, Vec<_>) = logs.iter().partition(|(_, len)| *len > KEPT_BYTES);
    let size =
        |(id, len): &(TaskId, u64)| statement!(STORED_BYTES, *id, *len as i64, artifacts, i64::MAX);
    let mut bytes: u64 = small.iter().map(|(_, len)| len).sum();
    let at_most = large.iter().map(|(_, len)| len).sum();
    for rows in backend
        .read_sized(at_most, large.iter().map(size).collect())
        .await?
    {
        bytes += row::scalar::<u64>(&rows, "bytes")?;
    }
    permit.charge(bytes as usize)?;

    let select = |(id, len): &(TaskId, u64)| {
        let sql = if *len > KEPT_BYTES {
            NEWEST_EVENTS
        } else {
            ALL_EVENTS
        };
        statement!(sql, *id, *len as i64, artifacts)
    };
    let results = backend.read_sized(bytes, logs.iter().map(select).collect());
    let mut events = Vec::with_capacity(logs.len());
    for (log, mut rows) in logs.iter().zip(results.await?) {
        let loading = pieces::events_from_start(backend, log.0, &mut rows, bytes, || select(log));
        events.push(match loading.await {
            Err(error) if error.kind == ErrorKind::TaskNotFound => Vec::new(),
            log => log?,
        });
    }
    Ok((events, bytes as usize))
}

/// Reads from the task's [`Feed`] where it can, and otherwise together with the task's other readers.
#[derive(Clone)]
pub struct SqlLog {
    backend: Arc<Backend>,
    feed: Arc<Feed>,
}

impl SqlLog {
    pub fn new(backend: Arc<Backend>, id: TaskId) -> Self {
        Self {
            feed: backend.feeds.join(id),
            backend,
        }
    }

    /// Gives at least one row: none means that the task has been purged. It may read up to `bytes`.
    async fn query(&self, bytes: u64, statement: impl Fn() -> Statement) -> Result<Vec<Row>> {
        let backend = &self.backend;
        let give_up = Instant::now() + PATIENCE;
        loop {
            match backend.read_sized(bytes, vec![statement()]).await {
                Ok(mut results) => {
                    let rows = results.pop().filter(|rows| !rows.is_empty());
                    return rows.ok_or_else(|| Error::task_not_found(self.feed.id));
                }
                Err(error)
                    if Instant::now() >= give_up
                        || backend.health.is_past_patience()
                        || backend.feeds.is_closed() =>
                {
                    return Err(error);
                }
                Err(_) => sleep(RETRY_PAUSE).await,
            }
        }
    }

    /// The next events as one piece. No piece if the log ends at `position`, or if its next segment is over `max_bytes`.
    async fn fetch_after(self, position: u64, max_bytes: u64) -> Result<Vec<Bytes>> {
        // The read that this one has waited for may have brought them.
        if let Some(events) = self.feed.tail.lock().after(position) {
            return Ok(vec![events]);
        }
        let (id, mut limit) = (self.feed.id, position + LARGE_BYTES);
        loop {
            let started = Instant::now();
            let select = || {
                statement!(
                    SEGMENTS_BETWEEN,
                    id,
                    position as i64,
                    limit as i64,
                    max_bytes as i64
                )
            };
            let is_large = max_bytes > READ_AHEAD_BYTES as u64;
            let rows = self
                .query(
                    if is_large {
                        max_bytes
                    } else {
                        limit - position
                    },
                    select,
                )
                .await?;
            let last = &rows[rows.len() - 1];
            self.feed.tail.lock().confirm(last.get("log_len")?, started);
            let first_end: Option<u64> = last.get("first_end")?;
            match Option::<u64>::zip(last.get("first_start")?, first_end) {
                Some((start, _)) if start > position => return Err(self.missing(position).await?),
                Some((start, end)) if end - start > max_bytes => {
                    self.feed.tail.lock().large_segment = start..end;
                    return Ok(Vec::new());
                }
                _ => {}
            }
            match (last.get::<Option<u64>>("end_at")?, first_end) {
                (Some(end), _) => {
                    let events = pieces::join(self.events(&rows, position).await?);
                    self.feed.tail.lock().keep(&events, end);
                    // The first segment may start before the position.
                    let Some(skipped) = events.len().checked_sub((end - position) as usize) else {
                        return Err(self.missing(position).await?);
                    };
                    return Ok(vec![events.slice(skipped..)]);
                }
                (None, Some(first_end)) => limit = first_end,
                (None, None) if last.get::<u64>("log_len")? > position => {
                    return Err(damaged());
                }
                (None, None) => return Ok(Vec::new()),
            }
        }
    }

    /// The events of the segments that a reader at `position` has selected.
    async fn events(&self, segments: &[Row], position: u64) -> Result<Vec<Bytes>> {
        match pieces::events(&self.backend, self.feed.id, segments).await {
            Err(error) if error.kind == ErrorKind::TaskNotFound => {
                Err(self.missing(position).await?)
            }
            events => events,
        }
    }

    /// Why events at or before `position` are not there.
    async fn missing(&self, position: u64) -> Result<Error> {
        let is_behind = self.compacted_to().await? > position;
        Ok(if is_behind { fell_behind() } else { damaged() })
    }

    async fn fetch_before(self, position: u64, bytes: u64) -> Result<Vec<Bytes>> {
        let select = || statement!(SEGMENTS_BEFORE, self.feed.id, position as i64);
        let mut rows = match self.query(bytes, select).await {
            // The task may still be there, with only later segments.
            Err(error) if error.kind == ErrorKind::TaskNotFound => Vec::new(),
            rows => rows?,
        };
        let loading =
            pieces::events_from_start(&self.backend, self.feed.id, &mut rows, bytes, select);
        let log = Error::unless_not_found(loading.await)?.unwrap_or_default();
        if log.is_empty() || row::scalar::<u64>(&rows, "start_at")? > 0 {
            return Err(self.missing(position).await?);
        }
        let mut segments = Vec::with_capacity(rows.len());
        for (row, events) in rows.iter().zip(log) {
            let excess = row.get::<u64>("end_at")?.saturating_sub(position);
            segments.push(events.slice(..events.len().saturating_sub(excess as usize)));
        }
        Ok(segments)
    }

    /// Whether the segment that ends at `end` is still there, and holds nothing but artifacts.
    async fn has_only_artifacts(&self, end: u64) -> Result<bool> {
        let select = || statement!(ONLY_ARTIFACTS, self.feed.id, end as i64);
        let flag: Option<i64> = row::scalar(&self.query(0, select).await?, "only_artifacts")?;
        Ok(flag == Some(1))
    }

    /// Waits for the events from `at` on. With `skims`, that moves past the large segments that hold only artifacts.
    async fn next_events(&self, at: &mut u64, skims: bool, permit: &mut Permit) -> Result<Bytes> {
        let has_replicas = self.backend.has_replicas();
        let max_age = if has_replicas {
            SLOW_POLL
        } else {
            Duration::MAX
        };
        loop {
            let position = *at;
            let changed = self.feed.changed.notified();
            let was_closed = self.backend.feeds.is_closed();
            let (is_at_end, large) = {
                let tail = self.feed.tail.lock();
                if let Some(events) = tail.after(position) {
                    return Ok(events);
                }
                (tail.ends_at(position, max_age), tail.large_segment.clone())
            };
            if !is_at_end {
                let mut max_bytes = READ_AHEAD_BYTES as u64;
                if large.contains(&position) {
                    if skims && self.has_only_artifacts(large.end).await? {
                        *at = large.end;
                        continue;
                    }
                    max_bytes = large.end - large.start;
                    permit.charge_up_to(max_bytes as usize)?;
                }
                let fetch = self.clone().fetch_after(position, max_bytes);
                let mut pieces = self
                    .feed
                    .share(Wanted::After(position, max_bytes), fetch)
                    .await?;
                if let Some(events) = pieces.pop() {
                    return Ok(events);
                }
                // The next segment is a large one, or the log has grown meanwhile.
                if self.feed.tail.lock().reaches_past(position) {
                    continue;
                }
            }
            if self.backend.health.is_past_patience() {
                return Err(unavailable());
            }
            if was_closed {
                return Err(ErrorKind::Unavailable.error("the server is shutting down"));
            }
            tokio::select! {
                () = changed => {}
                () = sleep(SLOW_POLL), if has_replicas => {}
            }
        }
    }
}

#[async_trait]
impl Log for SqlLog {
    async fn read(&self, mut position: u64, permit: &mut Permit) -> Result<Bytes> {
        self.next_events(&mut position, false, permit).await
    }

    fn skim<'a>(
        &'a self,
        position: &'a mut u64,
        permit: &'a mut Permit,
    ) -> BoxFuture<'a, Result<Bytes>> {
        Box::pin(self.next_events(position, true, permit))
    }

    async fn skeletons(&self, position: u64, permit: &mut Permit) -> Result<Vec<Skeleton>> {
        skeletons::read(&self.backend, self.feed.id, position, permit).await
    }

    async fn prefix(&self, position: u64, permit: &mut Permit) -> Result<Vec<Bytes>> {
        if let Some(events) = self.feed.tail.lock().before(position) {
            return Ok(vec![events]);
        }
        let mut bytes = position;
        if position > SMALL_BYTES as u64 {
            let size = || {
                statement!(
                    STORED_BYTES,
                    self.feed.id,
                    position as i64,
                    1_i64,
                    position as i64
                )
            };
            bytes = row::scalar(&self.query(position, size).await?, "bytes")?;
        }
        permit.charge(bytes as usize)?;
        let fetch = self.clone().fetch_before(position, bytes);
        self.feed.share(Wanted::Before(position), fetch).await
    }

    async fn compacted_to(&self) -> Result<u64> {
        let select = || statement!(COMPACTED_TO, self.feed.id);
        let end: Option<u64> = row::scalar(&self.query(0, select).await?, "end_at")?;
        Ok(end.unwrap_or_default())
    }

    /// That much is kept for every reader.
    fn keep_from(&self, _: &Arc<AtomicU64>) {}

    fn final_task(&self) -> Option<Bytes> {
        None
    }
}
