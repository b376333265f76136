//! Commits one group of writes.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};

use super::backend::{Backend, Commit, MAX_GIVE_WAY, unavailable};
use super::batch::{Append, Batch};
use super::broadcast::Hint;
use super::database::{LARGE_BYTES, Route, Statement, space_for};
use super::pieces;
use crate::error::{Error, ErrorKind, Result};
use crate::store::{Committed, Write};
use crate::{clock, offload};

const MAX_TRIES: u64 = 40;
const NO_SPACE: &str = "the task store's disk has no room for this; try again later";

/// Whether a write belongs in the lane for large ones.
pub fn is_large(write: &Write) -> bool {
    write.bytes as u64 > LARGE_BYTES
}

/// Whether a write was refused because of its size, while the store itself works.
pub fn lacked_space(error: &Error) -> bool {
    error.message == NO_SPACE
}

/// No lock is held between the read and the write, so a replica that pauses there blocks no one.
/// If another wrote in between, this starts over.
pub async fn commit(
    backend: &Arc<Backend>,
    writes: &[Arc<Write>],
) -> Result<Vec<Result<Committed>>> {
    if backend.health.is_down() {
        return Err(unavailable());
    }
    let not_before = *backend.gives_way_until.lock();
    if not_before > Instant::now() {
        sleep_until(not_before).await;
    }
    let route = if writes.iter().any(|write| is_large(write)) {
        Route::LargeWriter
    } else {
        Route::Writer
    };
    let fits = share_space(backend, writes).await;
    for tries in 0..MAX_TRIES {
        let started = Instant::now();
        let mut batch = Batch::load(backend, writes).await?;
        let mut results = Vec::with_capacity(writes.len());
        for (write, fits) in writes.iter().zip(&fits) {
            results.push(if *fits {
                offload::copy(write.bytes, || batch.apply(write, clock::now()))
            } else {
                Err(ErrorKind::Unavailable.error(NO_SPACE))
            });
        }
        batch.move_queues(clock::now()).await?;
        let (mut statements, hints, appends) = batch.finish();
        statements.extend(backend.broadcast(&hints));
        if statements.is_empty()
            || store(backend, route, statements, &appends).await? == Commit::Done
        {
            for append in appends {
                backend.feeds.update(append.id, |tail| {
                    tail.keep(&append.events, append.log_len);
                    tail.confirm(append.log_len, started);
                });
                if append.needs_compaction {
                    let appended = append.log_len - append.events.len() as u64..append.log_len;
                    backend.due_compactions.lock().insert(append.id, appended);
                    backend.compaction_due.notify_one();
                }
                offload::discard(append.events.len(), append);
            }
            backend.deliver(&hints);
            return Ok(results);
        }
        if tries > 2 {
            // A replica that streams a task rewrites its row without a pause, and would beat a
            // slower one every time.
            let give_way = Hint::GiveWay((started.elapsed() * 3).min(MAX_GIVE_WAY));
            sleep(Duration::from_millis(fastrand::u64(..tries))).await;
            backend
                .commit_batch(route, backend.broadcast(&[give_way]))
                .await?;
        }
    }
    let cause = format!("a write lost {MAX_TRIES} races in a row");
    backend.health.mark_down(&cause);
    Err(unavailable())
}

async fn store(
    backend: &Backend,
    route: Route,
    statements: Vec<Statement>,
    appends: &[Append],
) -> Result<Commit> {
    for append in appends.iter().filter(|append| append.is_in_pieces) {
        let start = append.log_len as i64 - append.events.len() as i64;
        let written =
            pieces::write(backend, append.id, &append.events, start, start..i64::MAX).await?;
        if written == Commit::LostRace {
            return Ok(written);
        }
    }
    backend.commit_batch(route, statements).await
}

/// For each write, whether the disk has room for it. One without content always may go on, so that
/// tasks can end, and then be purged.
async fn share_space(backend: &Backend, writes: &[Arc<Write>]) -> Vec<bool> {
    let needs: Vec<u64> = writes
        .iter()
        .map(|write| space_for(write.bytes as u64))
        .collect();
    let mut space = backend.free_space(needs.iter().sum()).await;
    let mut fits = Vec::with_capacity(needs.len());
    for need in needs {
        fits.push(need <= space);
        space = space.checked_sub(need).unwrap_or(space);
    }
    fits
}
