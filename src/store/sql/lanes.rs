//! Which writes go into which transaction, and when.
//!
//! Small writes share a transaction: those that arrive during one go into the next. A large write
//! has a transaction to itself, beside theirs, so that no lease or small task queues behind it.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::backend::Backend;
use super::writer;
use crate::error::Result;
use crate::store::{Committed, Write};
use crate::task::TaskId;

/// So many can wait here, and as many again in the channel that leads here.
pub const MAX_WAITING: usize = 2048;
const MAX_BATCH: usize = 256;
const MAX_BATCH_BYTES: usize = 1 << 20;
/// While several callers write, a group takes no more new tasks than this from any one. A call waits for several
/// groups, so one caller's flood of messages must not make them long. Other writes are bounded by the agents' slots.
const MAX_NEW_TASKS_EACH: usize = 32;
/// A caller counts as alone once no other has written for this long.
const ALONE_AFTER: Duration = Duration::from_secs(1);

/// A write, and where its result goes.
pub type Request = (Arc<Write>, oneshot::Sender<Result<Committed>>);

/// Runs one transaction at a time.
struct Lane {
    /// The most writes in one transaction.
    max_batch: usize,
    waiting: VecDeque<Request>,
    /// Whose write came last.
    last_caller: Arc<str>,
    /// Until this time, the lane counts as shared by several callers.
    shared_until: Instant,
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
            if writer::is_large(&request.0) {
                large.push(request);
            } else {
                small.push(request);
            }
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
            last_caller: Arc::default(),
            shared_until: Instant::now(),
            tasks: HashSet::new(),
            running: None,
        }
    }

    fn push(&mut self, request: Request) {
        let caller = &request.0.key.owner.caller;
        if *caller != self.last_caller {
            self.last_caller = caller.clone();
            self.shared_until = Instant::now() + ALONE_AFTER;
        }
        self.waiting.push_back(request);
    }

    fn start(&mut self, backend: &Arc<Backend>, busy: &HashSet<TaskId>) {
        if self.running.is_some() {
            return;
        }
        let batch = self.take_batch(busy);
        if !batch.is_empty() {
            let answering = tokio::spawn(answer(backend.clone(), batch));
            self.running = Some(AbortOnDropHandle::new(answering));
        }
    }

    /// Takes the oldest writes. Those to `busy` tasks stay, or the two lanes would race.
    fn take_batch(&mut self, busy: &HashSet<TaskId>) -> Vec<Request> {
        let is_rationed =
            self.waiting.len() > MAX_NEW_TASKS_EACH && Instant::now() < self.shared_until;
        let mut new_tasks: HashMap<Arc<str>, usize> = HashMap::new();
        let mut is_past_share = |write: &Write| {
            let message = write.command.client_message();
            is_rationed && message.is_some_and(|message| message.creates_task) && {
                let count = new_tasks.entry(write.key.owner.caller.clone()).or_default();
                *count += 1;
                *count > MAX_NEW_TASKS_EACH
            }
        };
        let (mut batch, mut batch_bytes, mut index) = (Vec::new(), 0, 0);
        while batch.len() < self.max_batch
            && batch_bytes < MAX_BATCH_BYTES
            && let Some((write, _)) = self.waiting.get(index)
        {
            if tasks_of(write).any(|id| busy.contains(&id)) || is_past_share(write) {
                index += 1;
            } else if let Some(request) = self.waiting.remove(index) {
                self.tasks.extend(tasks_of(&request.0));
                batch_bytes += request.0.bytes;
                batch.push(request);
            }
        }
        batch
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
    // Whoever made a write is its last holder, and frees it off the runtime's threads if it is large.
    drop(writes);
    for (answer, result) in answers.into_iter().zip(results) {
        // The caller may have left.
        let _ = answer.send(result);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::task::{ClientMessage, Command, Owner};

    #[tokio::test(start_paused = true)]
    async fn a_flood_of_new_tasks_fills_a_group_only_while_its_caller_is_alone() {
        let request = |caller: &str, command| {
            let (agent, caller) = ("agent".into(), caller.into());
            let key = Owner { agent, caller }.key(TaskId::now_v7());
            (Write::new(key, command), oneshot::channel().0)
        };
        let send = || {
            Command::Send(Box::new(ClientMessage {
                creates_task: true,
                ..ClientMessage::default()
            }))
        };
        let mut lane = Lane::new(MAX_BATCH);
        (0..1000).for_each(|_| lane.push(request("heavy", send())));
        lane.push(request("heavy", Command::Start { lease: 1 }));
        lane.push(request("quiet", send()));
        let batch = lane.take_batch(&HashSet::new());
        assert_eq!(batch.len(), MAX_NEW_TASKS_EACH + 2);
        assert_eq!(&*batch[batch.len() - 1].0.key.owner.caller, "quiet");
        tokio::time::advance(ALONE_AFTER).await;
        assert_eq!(lane.take_batch(&HashSet::new()).len(), MAX_BATCH);
    }
}
