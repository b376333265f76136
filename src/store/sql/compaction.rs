//! Writes the compacted prefixes of logs, to the table `checkpoints`, in the background. They change no head, so they race with no write.

use std::sync::Arc;

use super::backend::{Backend, Commit};
use super::database::{space_for, statement};
use super::log::SqlLog;
use super::pieces::{self, PIECE_BYTES};
use super::row;
use crate::budget::Permit;
use crate::error::Result;
use crate::offload;
use crate::store::{Log, skeleton};
use crate::task::TaskId;
use crate::task::compaction::{self, KEPT_BYTES};

const CURRENT: &str = "SELECT end_at, pieces_from FROM checkpoints WHERE task_id = $1";
const REPLACE: &str = "
    INSERT INTO checkpoints (task_id, end_at, skeleton_at, events, skeleton, pieces_from, pieces_to)
    VALUES ($1, $2, $2, $3, $4, $5, $6)
    ON CONFLICT (task_id) DO UPDATE SET end_at = excluded.end_at, skeleton_at = excluded.skeleton_at, events = excluded.events,
        skeleton = excluded.skeleton, pieces_from = excluded.pieces_from, pieces_to = excluded.pieces_to
    WHERE checkpoints.end_at < excluded.end_at";
const TRIMMED_TO: &str =
    "SELECT max(end_at) AS end_at FROM segments WHERE task_id = $1 AND end_at <= $2";
const TRIM: &str = "DELETE FROM segments WHERE task_id = $1 AND end_at <= $2";

pub async fn run(backend: Arc<Backend>) {
    loop {
        backend.compaction_due.notified().await;
        let due = backend.due_compactions.lock().clone();
        for (id, appended) in due {
            // The log stays whole, and its next compaction makes up for this one.
            if let Err(error) = write(&backend, id, appended.start, appended.end).await {
                tracing::debug!(task = %id, %error, "could not compact a log");
            }
            let mut due = backend.due_compactions.lock();
            if due.get(&id) == Some(&appended) {
                due.remove(&id);
            }
            backend.compaction_done.notify_waiters();
        }
    }
}

/// Large writes wait for this. Or an agent that is faster than compaction would make every read of its task larger.
pub async fn finished(backend: &Backend, id: TaskId) {
    loop {
        let done = backend.compaction_done.notified();
        if !backend.due_compactions.lock().contains_key(&id) {
            return;
        }
        done.await;
    }
}

/// The write that made it due took the log from `old_len` to `log_len`.
async fn write(backend: &Arc<Backend>, id: TaskId, old_len: u64, log_len: u64) -> Result<()> {
    // Readers on other replicas are not known here, so there is a fixed window for all of them.
    let kept = backend.limits.max_task_bytes.max(KEPT_BYTES);
    let cut = old_len.saturating_sub(kept) as i64;
    let lookups = vec![statement!(CURRENT, id), statement!(TRIMMED_TO, id, cut)];
    let found = backend.read(lookups).await?;
    // The new prefix's pieces end where the old one's start.
    let mut pieces_to = 0;
    if let Some(current) = found[0].first() {
        if current.get::<u64>("end_at")? >= log_len {
            return Ok(());
        }
        pieces_to = current.get::<Option<i64>>("pieces_from")?.unwrap_or(0);
    }

    let log = SqlLog::new(backend.clone(), id)
        .prefix(log_len, &mut Permit::unlimited())
        .await?;
    let compacting = tokio::task::spawn_blocking(move || {
        let events = compaction::compact(&log);
        (skeleton::worth_storing(&events, log_len), events)
    });
    let Ok((skeleton, mut events)) = compacting.await else {
        return Err(crate::task::log::damaged());
    };
    let needed = space_for(events.len() as u64);
    let space = backend.free_space(needed).await;
    if space < needed {
        return Ok(());
    }
    // The start stays in the row, where the overview reads the first message.
    let mut pieces_from = pieces_to;
    if backend.needs_pieces() && events.len() > PIECE_BYTES {
        let rest = events.split_off(PIECE_BYTES);
        pieces_from -= rest.len() as i64;
        let written = pieces::write(backend, id, &rest, pieces_from, i64::MIN..pieces_to);
        if written.await? == Commit::LostRace {
            return Ok(());
        }
    }
    let end = log_len as i64;
    let statements = vec![
        statement!(
            REPLACE,
            id,
            end,
            events.clone(),
            skeleton,
            pieces_from,
            pieces_to
        ),
        statement!(TRIM, id, cut),
    ];
    let commit = backend.commit(statements).await?;
    // If the start is a slice, this frees the pieces too.
    offload::discard(needed as usize, events);
    if commit == Commit::Done && backend.needs_pieces() {
        // These are the pieces of the old prefix and of the trimmed segments. If some stay, the next compaction takes them.
        let trimmed_to: Option<i64> = row::scalar(&found[1], "end_at")?;
        pieces::remove(backend, id, pieces_to..trimmed_to.unwrap_or(0)).await?;
    }
    Ok(())
}
