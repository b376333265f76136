//! Group commit: the writes that arrive during one transaction all go into the next.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, sleep_until};

use super::batch::Batch;
use super::database::Failure;
use super::shared::{News, Shared, unavailable};
use crate::clock;
use crate::error::Result;
use crate::store::{Committed, Write};

const MAX_BATCH: usize = 256;
const MAX_TRIES: u64 = 40;
/// The longest that one replica asks the others to wait.
const MAX_GIVE_WAY: Duration = Duration::from_millis(500);

pub type Request = (Arc<Write>, oneshot::Sender<Result<Committed>>);

pub async fn run(shared: Arc<Shared>, mut requests: mpsc::Receiver<Request>) {
    let mut waiting = Vec::new();
    while requests.recv_many(&mut waiting, MAX_BATCH).await > 0 {
        let (writes, answers): (Vec<_>, Vec<_>) = waiting.drain(..).unzip();
        let results = commit(&shared, &writes).await;
        let results =
            results.unwrap_or_else(|error| writes.iter().map(|_| Err(error.clone())).collect());
        answers
            .into_iter()
            .zip(results)
            .for_each(|(answer, result)| drop(answer.send(result)));
    }
}

/// No lock is held between the read and the write, so a replica that pauses there blocks no one. If another
/// wrote in between, this starts over.
async fn commit(shared: &Arc<Shared>, writes: &[Arc<Write>]) -> Result<Vec<Result<Committed>>> {
    if !*shared.signals.healthy.borrow() {
        return Err(unavailable());
    }
    let way_is_free = *shared.gives_way_until.lock();
    if way_is_free > Instant::now() {
        sleep_until(way_is_free).await;
    }
    for tries in 0..MAX_TRIES {
        let started = Instant::now();
        let mut batch = Batch::load(shared, writes).await?;
        let results = writes
            .iter()
            .map(|write| batch.apply(write, clock::now()))
            .collect();
        let (mut statements, news) = batch.finish();
        statements.extend(shared.bulletins(&news));
        if statements.is_empty() || shared.commit(statements).await? {
            shared.deliver(&news);
            return Ok(results);
        }
        if tries > 2 {
            // A replica that streams a task rewrites its row without a pause, and would beat a slower one every time.
            let give_way = News::GiveWay((started.elapsed() * 3).min(MAX_GIVE_WAY));
            sleep(Duration::from_millis(fastrand::u64(..tries))).await;
            shared.commit(shared.bulletins(&[give_way])).await?;
        }
    }
    Err(shared.failed(Failure::Down(format!(
        "a write lost {MAX_TRIES} races in a row"
    ))))
}
