//! Gives each agent's slots to tasks. The store is the queue, so any replica can take any task.

use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use tokio::sync::{OwnedSemaphorePermit, broadcast};
use tokio::time::timeout;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::agents::{RegisteredAgent, Registry};
use super::queue::{AgentQueue, Place};
use super::turn::{Slot, TurnRunner};
use super::writer::{RETRY_PAUSE, TaskWriter, log_failure, retry_while_unavailable};
use crate::error::Result;
use crate::store::{Signals, Write};
use crate::task::{Command, OFFER_TIME, Owner, TaskId, TaskKey};

const MAX_STARTS_AT_ONCE: usize = 64;
/// More than any `--max-tasks`.
const WHOLE_QUEUE: usize = i32::MAX as usize;

/// Knows which tasks the turns on this server wait for. A drain starts only those, so that the turns can finish.
#[tonic::async_trait]
pub trait AwaitedTasks: Send + Sync {
    /// Whether any running turn may wait for a task of this agent.
    fn may_be_at(&self, agent: &str) -> bool;

    /// Those of one agent's `tasks` that a running turn waits for.
    async fn among(&self, agent: &str, tasks: Vec<TaskKey>) -> Result<Vec<TaskKey>>;
}

/// Decides when a turn starts: at once if a slot is free and no task waits, and else from the
/// queue. There the callers take turns, and each one's tasks start oldest first.
pub struct Scheduler {
    agents: Arc<Registry>,
    writer: Arc<TaskWriter>,
    signals: Arc<Signals>,
    runner: Arc<TurnRunner>,
    pub awaited: OnceLock<Arc<dyn AwaitedTasks>>,
}

impl Scheduler {
    pub fn new(agents: Arc<Registry>, signals: Arc<Signals>, runner: Arc<TurnRunner>) -> Arc<Self> {
        Arc::new(Self {
            agents,
            writer: runner.writer.clone(),
            signals,
            runner,
            awaited: OnceLock::new(),
        })
    }

    /// For an agent with new settings. Its queue may hold tasks from before this server started, or tasks that the old
    /// settings held back.
    pub async fn look_at_queue(self: &Arc<Self>, agent: &Arc<RegisteredAgent>) {
        let anyone = Owner::anyone_at(agent.settings.name.clone());
        let first = self.writer.store.queued(&anyone, 1).await;
        if !first.is_ok_and(|keys| keys.is_empty()) {
            agent.queue.signal.hint();
        }
        if agent.settings.serial_contexts && agent.settings.kind.has_workers() {
            let offers = self.signals.offers.subscribe();
            tokio::spawn(self.clone().serve_offers(agent.clone(), offers));
        }
    }

    /// Permission to start a turn, for which a drain waits as long as the token is held. Once the drain has begun, only
    /// a task that `is_awaited` by a running turn gets one.
    pub fn admit(&self, is_awaited: bool) -> Option<TaskTrackerToken> {
        // The token is taken before the check, so that a drain either refuses the turn or waits for it.
        let token = self.runner.token();
        let refusal = if is_awaited {
            &self.runner.closed
        } else {
            &self.runner.draining
        };
        (!refusal.is_cancelled()).then_some(token)
    }

    /// Whether the server drains, and a turn that runs here waits for this task.
    pub async fn is_awaited(&self, key: &TaskKey) -> Result<bool> {
        let Some(awaited) = self.awaited.get().filter(|_| self.runner.is_draining()) else {
            return Ok(false);
        };
        let found = awaited.among(&key.owner.agent, vec![key.clone()]).await?;
        Ok(!found.is_empty())
    }

    /// The first `limit` tasks of the queue, or in a drain all those that a running turn waits for.
    async fn next_in_queue(&self, last: &Owner, limit: usize) -> Result<Vec<TaskKey>> {
        let store = &self.writer.store;
        if !self.runner.is_draining() {
            return store.queued(last, limit).await;
        }
        match self.awaited.get() {
            Some(awaited) if awaited.may_be_at(&last.agent) => {
                let all = store.queued(last, WHOLE_QUEUE).await?;
                awaited.among(&last.agent, all).await
            }
            _ => Ok(Vec::new()),
        }
    }

    /// A slot for a new task, unless queued tasks are waiting for one or the caller is at its limit.
    pub fn free_slot(&self, agent: &RegisteredAgent, caller: &Arc<str>) -> Option<Slot> {
        if !agent.queue.signal.is_clear() {
            return None;
        }
        let permit = agent.queue.try_slot()?;
        let place = Self::place(agent, caller)?;
        Some(Slot::new(permit, place, &self.signals))
    }

    fn place(agent: &RegisteredAgent, caller: &Arc<str>) -> Option<Place> {
        let limit = agent.settings.max_running_per_caller;
        agent.queue.try_place(caller, limit)
    }

    /// Starts the queued tasks of the agent `name`, each with the settings of that moment, for as long as `queue` is its own.
    pub async fn serve_queue(self: Arc<Self>, name: Arc<str>, queue: Arc<AgentQueue>) {
        // Whose task was last taken from the queue.
        let mut last = Owner::anyone_at(name.clone());
        while let Ok(agent) = self.agents.find(&name)
            && Arc::ptr_eq(&agent.queue, &queue)
            && !self.runner.closed.is_cancelled()
        {
            let has_work = async { (queue.signal.wait().await, Self::take_slots(&queue).await) };
            let work = agent.retired.run_until_cancelled(has_work).await;
            // A reload signals the queue too, and the old settings must not decide that nothing can start.
            let Some((hints, permits)) = work.filter(|_| !agent.retired.is_cancelled()) else {
                continue;
            };
            if let Err(error) = self.start_next(&agent, &mut last, permits, hints).await {
                log_failure("start a queued task", &error);
                queue.signal.hint();
                tokio::time::sleep(RETRY_PAUSE).await;
            }
        }
    }

    /// Starts the tasks that are offered to this server because their contexts' workers are here; see `task/offer.rs`.
    ///
    /// Offers compete for slots with the queue, so at most twice as many are held as there are slots. The others run
    /// out, and their tasks join the queue.
    async fn serve_offers(
        self: Arc<Self>,
        agent: Arc<RegisteredAgent>,
        offers: broadcast::Receiver<TaskId>,
    ) {
        let most = agent.settings.max_running * 2;
        let offers = stream::unfold(offers, async |mut offers| {
            Some((offers.recv().await.ok(), offers))
        });
        let take = async |id: Option<TaskId>| {
            if let Some(id) = id
                && let Err(error) = self.take_offer(&agent, id).await
            {
                log_failure("take a task that was offered", &error);
            }
        };
        let offers = offers.take_until(agent.retired.cancelled());
        offers.for_each_concurrent(most, take).await;
    }

    /// Waits for a slot, and renews the offer meanwhile so that it does not run out.
    async fn take_offer(&self, agent: &Arc<RegisteredAgent>, id: TaskId) -> Result<()> {
        let key = self.writer.store.owner_of(id).await?.key(id);
        if key.owner.agent != agent.settings.name {
            return Ok(());
        }
        let mut slot = pin!(agent.queue.wait_for_slot());
        let pause = Duration::from_micros(OFFER_TIME.unsigned_abs()) / 3;
        while !agent.retired.is_cancelled() {
            if let Ok(permit) = timeout(pause, &mut slot).await {
                let Some(_admitted) = self.admit(self.is_awaited(&key).await?) else {
                    break;
                };
                let Some(place) = Self::place(agent, &key.owner.caller) else {
                    break;
                };
                return self
                    .start_task(agent, key, Slot::new(permit, place, &self.signals))
                    .await;
            }
            let held = self.writer.apply(&key, Command::HoldOffer).await?;
            if held.task.head.offer.is_none() {
                break;
            }
        }
        Ok(())
    }

    /// Waits for one slot, and takes any others that are free with it.
    async fn take_slots(queue: &AgentQueue) -> Vec<OwnedSemaphorePermit> {
        let mut permits = vec![queue.wait_for_slot().await];
        while permits.len() < MAX_STARTS_AT_ONCE
            && let Some(permit) = queue.try_slot()
        {
            permits.push(permit);
        }
        permits
    }

    /// Starts a queued task with each of `permits`. `hints` is the signal's count from before the queue is read, so a
    /// task that is queued meanwhile is not forgotten.
    async fn start_next(
        &self,
        agent: &Arc<RegisteredAgent>,
        last: &mut Owner,
        mut permits: Vec<OwnedSemaphorePermit>,
        hints: u64,
    ) -> Result<()> {
        let Some(_admitted) = self.admit(true) else {
            return Ok(());
        };
        // Reading one task more than can start shows whether the queue is then empty. A caller who is at its limit has its
        // task passed over, so one more is read for each caller who may be.
        let limit = permits.len() + 1 + agent.queue.busy_callers();
        let keys = self.next_in_queue(last, limit).await?;
        let (is_all, mut keys, mut starts) = (keys.len() < limit, keys.into_iter(), Vec::new());
        while !permits.is_empty()
            && let Some(key) = keys.next()
        {
            if let Some(place) = Self::place(agent, &key.owner.caller)
                && let Some(permit) = permits.pop()
            {
                last.clone_from(&key.owner);
                starts.push(self.start_task(agent, key, Slot::new(permit, place, &self.signals)));
            }
        }
        // Nothing more can start now. If a caller's limit has held a task back, the end of one of its turns signals again.
        if (is_all && keys.len() == 0) || starts.is_empty() {
            agent.queue.signal.clear(hints);
        }
        drop(permits);
        join_all(starts).await.into_iter().collect()
    }

    async fn start_task(
        &self,
        agent: &Arc<RegisteredAgent>,
        key: TaskKey,
        slot: Slot,
    ) -> Result<()> {
        let write = Write::new(key, Command::Start { lease: slot.lease });
        // A write that failed may have been stored all the same, so it is repeated with the same lease.
        let committed = retry_while_unavailable(|| self.writer.write(&write)).await?;
        if let Some(turn) = slot.into_turn(&write.key, &committed.task) {
            self.runner.spawn(agent.clone(), turn);
        }
        Ok(())
    }
}
