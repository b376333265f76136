//! Which writes go into which transaction, and when.
//!
//! Small writes share a transaction: those that arrive during one go into the next. A large write
//! has a transaction to itself, beside theirs, so that no lease or small task queues behind it.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use futures_util::future::OptionFuture;
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;

use super::backend::Backend;
use super::database::LARGE_BYTES;
use super::writer::{self, content_bytes};
use crate::error::Result;
use crate::store::{Committed, Write};
use crate::task::TaskId;

/// So many can wait here, and as many again in the channel that leads here.
pub const MAX_WAITING: usize = 2048;
const MAX_BATCH: usize = 256;
const MAX_BATCH_BYTES: u64 = 1 << 20;

/// A write, and where its result goes.
pub type Request = (Arc<Write>, oneshot::Sender<Result<Committed>>);

/// Runs one transaction at a time.
struct Lane {
    /// The most writes in one transaction.
    max_batch: usize,
    /// Each with its [`content_bytes`].
    waiting: VecDeque<(Request, u64)>,
    /// The tasks that the running transaction writes to.
    tasks: HashSet<TaskId>,
    running: Option<AbortOnDropHandle<()>>,
}

pub async fn run(backend: Arc<Backend>, mut requests: mpsc::Receiver<Request>) {
    let (mut small, mut large) = (Lane::new(MAX_BATCH), Lane::new(1));
    let mut arrived = Vec::new();
    loop {
        let has_room = small.waiting.len() + large.waiting.len() < MAX_WAITING;
        tokio::select! {
            biased;
            count = requests.recv_many(&mut arrived, MAX_BATCH), if has_room => {
                if count == 0 {
                    return;
                }
            }
            Some(_) = OptionFuture::from(small.running.as_mut()) => small.finish(),
            Some(_) = OptionFuture::from(large.running.as_mut()) => large.finish(),
        }
        for request in arrived.drain(..) {
            let bytes = content_bytes(&request.0);
            let lane = if bytes > LARGE_BYTES {
                &mut large
            } else {
                &mut small
            };
            lane.waiting.push_back((request, bytes));
        }
        large.start(&backend, &small.tasks);
        small.start(&backend, &large.tasks);
    }
}

impl Lane {
    fn new(max_batch: usize) -> Self {
        Self {
            max_batch,
            waiting: VecDeque::new(),
            tasks: HashSet::new(),
            running: None,
        }
    }

    /// Starts on the oldest writes. Those to `busy` tasks stay, or the two lanes would race.
    fn start(&mut self, backend: &Arc<Backend>, busy: &HashSet<TaskId>) {
        if self.running.is_some() {
            return;
        }
        let (mut batch, mut batch_bytes, mut index) = (Vec::new(), 0, 0);
        while batch.len() < self.max_batch
            && batch_bytes < MAX_BATCH_BYTES
            && let Some(((write, _), _)) = self.waiting.get(index)
        {
            if tasks_of(write).any(|id| busy.contains(&id)) {
                index += 1;
            } else if let Some((request, bytes)) = self.waiting.remove(index) {
                self.tasks.extend(tasks_of(&request.0));
                batch_bytes += bytes;
                batch.push(request);
            }
        }
        if !batch.is_empty() {
            let answering = tokio::spawn(answer(backend.clone(), batch));
            self.running = Some(AbortOnDropHandle::new(answering));
        }
    }

    fn finish(&mut self) {
        self.running = None;
        self.tasks.clear();
    }
}

/// A write that makes a child also changes its parent.
fn tasks_of(write: &Write) -> impl Iterator<Item = TaskId> {
    let parent = write.command.parent().map(|parent| parent.key.id);
    parent.into_iter().chain([write.key.id])
}

async fn answer(backend: Arc<Backend>, batch: Vec<Request>) {
    let (writes, answers): (Vec<_>, Vec<_>) = batch.into_iter().unzip();
    let results = match writer::commit(&backend, &writes).await {
        Ok(results) => results,
        Err(error) => writes.iter().map(|_| Err(error.clone())).collect(),
    };
    for (answer, result) in answers.into_iter().zip(results) {
        // The caller may have left.
        let _ = answer.send(result);
    }
}
