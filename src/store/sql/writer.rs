//! Group commit: the writes that arrive during one transaction all go into the next.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, sleep_until};

use super::backend::{Backend, Commit, MAX_GIVE_WAY, unavailable};
use super::batch::Batch;
use super::broadcast::Hint;
use super::database::DatabaseError;
use crate::clock;
use crate::error::Result;
use crate::store::{Committed, Write};

const MAX_BATCH: usize = 256;
const MAX_TRIES: u64 = 40;

/// A write, and where its result goes.
pub type Request = (Arc<Write>, oneshot::Sender<Result<Committed>>);

pub async fn run(backend: Arc<Backend>, mut requests: mpsc::Receiver<Request>) {
    let mut waiting = Vec::new();
    while requests.recv_many(&mut waiting, MAX_BATCH).await > 0 {
        let (writes, answers): (Vec<_>, Vec<_>) = waiting.drain(..).unzip();
        let results = match commit(&backend, &writes).await {
            Ok(results) => results,
            Err(error) => writes.iter().map(|_| Err(error.clone())).collect(),
        };
        for (answer, result) in answers.into_iter().zip(results) {
            // The caller may have left.
            let _ = answer.send(result);
        }
    }
}

/// No lock is held between the read and the write, so a replica that pauses there blocks no one.
/// If another wrote in between, this starts over.
async fn commit(backend: &Arc<Backend>, writes: &[Arc<Write>]) -> Result<Vec<Result<Committed>>> {
    if !*backend.signals.healthy.borrow() {
        return Err(unavailable());
    }
    let not_before = *backend.gives_way_until.lock();
    if not_before > Instant::now() {
        sleep_until(not_before).await;
    }
    for tries in 0..MAX_TRIES {
        let started = Instant::now();
        let mut batch = Batch::load(backend, writes).await?;
        let mut results = Vec::with_capacity(writes.len());
        for write in writes {
            results.push(batch.apply(write, clock::now()));
        }
        batch.move_lines(clock::now()).await?;
        let (mut statements, hints) = batch.finish();
        statements.extend(backend.broadcast(&hints));
        if statements.is_empty() || backend.commit(statements).await? == Commit::Done {
            backend.deliver(&hints);
            return Ok(results);
        }
        if tries > 2 {
            // A replica that streams a task rewrites its row without a pause, and would beat a
            // slower one every time.
            let give_way = Hint::GiveWay((started.elapsed() * 3).min(MAX_GIVE_WAY));
            sleep(Duration::from_millis(fastrand::u64(..tries))).await;
            backend.commit(backend.broadcast(&[give_way])).await?;
        }
    }
    Err(backend.mark_down(&DatabaseError::Down(format!(
        "a write lost {MAX_TRIES} races in a row"
    ))))
}
