//! Which worker gets a turn.

use std::future::pending;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::{Assignment, Pool, PoolState};
use crate::agent::Turn;
use crate::agent::process::worker::Worker;

/// How long a turn that still has its slot waits for its context's worker, when another has room.
const PATIENCE: Duration = Duration::from_secs(1);
/// How often the first turn at a worker's door looks whether those inside only wait for answers.
const LOOK_PAUSE: Duration = Duration::from_millis(100);

/// Has the waiting turns look again, however the scope that holds it is left.
struct WakeOnDrop<'a>(&'a Notify);

impl Drop for WakeOnDrop<'_> {
    fn drop(&mut self) {
        self.0.notify_waiters();
    }
}

impl Pool {
    /// Waits for a worker with room for the turn, and prefers the one that had its context's last.
    pub(super) async fn assign<'a>(
        self: &'a Arc<Self>,
        turn: &'a Turn,
    ) -> io::Result<Assignment<'a>> {
        self.retire_outdated();
        let Some(worker) = self.state.lock().affinity.worker_for(turn) else {
            return self.assign_to_any(turn).await;
        };
        let mut without_slot = None;
        if self.is_full(&worker) || worker.door.try_lock().is_err() {
            if !turn.context().is_serial {
                return self.assign_to_any(turn).await;
            }
            turn.show_task();
            // The workers' own places then bound the turns, unless `--max-running` is lower.
            let places = self.size.workers * self.size.concurrency;
            without_slot = self
                .without_slot
                .try_acquire()
                .ok()
                .filter(|_| turn.input.max_running >= places);
        }
        let keeps_slot = without_slot.is_none();
        if !keeps_slot {
            turn.channel.release_slot();
        }
        let elsewhere = async {
            if keeps_slot {
                sleep(PATIENCE).await
            } else {
                pending().await
            }
            self.find_open(turn).await
        };
        let own = tokio::select! {
            biased;
            own = self.queue_for(worker, turn) => own,
            other = elsewhere => Some(other?),
        };
        let mut assignment = match own {
            Some(assignment) => assignment,
            None => self.assign_to_any(turn).await?,
        };
        assignment._without_slot = without_slot;
        Ok(assignment)
    }

    /// It also queues at one door, or it might never get past the turns that do.
    async fn assign_to_any<'a>(self: &'a Arc<Self>, turn: &'a Turn) -> io::Result<Assignment<'a>> {
        let in_queue = async {
            loop {
                let worker = fastrand::choice(&self.state.lock().workers).cloned();
                if let Some(worker) = worker {
                    turn.show_task();
                    if let Some(assignment) = self.queue_for(worker, turn).await {
                        return assignment;
                    }
                }
                sleep(LOOK_PAUSE).await;
            }
        };
        tokio::select! {
            biased;
            open = self.find_open(turn) => open,
            assignment = in_queue => Ok(assignment),
        }
    }

    /// Waits for a worker that has room and no queue, or starts one.
    async fn find_open<'a>(self: &'a Arc<Self>, turn: &'a Turn) -> io::Result<Assignment<'a>> {
        // A serial context is bound to its worker, so new ones are spread over all the workers.
        let spreads = turn.context().is_serial;
        let mut has_warned = false;
        loop {
            let changed = self.lineage.changed.notified();
            let retry_at = {
                let mut state = self.state.lock();
                let open = state
                    .workers
                    .iter()
                    .filter(|worker| worker.door.try_lock().is_ok());
                let least_busy = open
                    .min_by_key(|worker| (worker.load(), worker.idle_since().filter(|_| spreads)))
                    .filter(|worker| !self.is_full(worker))
                    .cloned();
                let paused_until = state.no_start_before.filter(|time| *time > Instant::now());
                // Beside `--workers`, as many again may be finishing their last turns.
                let has_room = self.lineage.processes() < 2 * self.size.workers;
                let may_start =
                    state.workers.len() < self.size.workers && has_room && paused_until.is_none();
                // A busy worker may be stuck, so a new one is better.
                let chosen = match least_busy {
                    Some(worker) if (worker.load() == 0 && !spreads) || !may_start => Some(worker),
                    Some(worker) => Some(self.start(&mut state, turn).unwrap_or(worker)),
                    None if may_start => Some(self.start(&mut state, turn)?),
                    None => None,
                };
                if let Some(worker) = chosen {
                    return Ok(self.enter(&mut state, worker, turn));
                }
                if !has_room {
                    turn.show_task();
                    if state.workers.is_empty() && !std::mem::replace(&mut has_warned, true) {
                        tracing::warn!(
                            agent = %self.program.agent,
                            "a turn waits, because twice --workers are still busy with turns or open questions from before a reload"
                        );
                    }
                }
                paused_until
            };
            tokio::select! {
                () = changed => {}
                () = sleep_until(retry_at.unwrap_or_else(Instant::now)), if retry_at.is_some() => {}
            }
        }
    }

    /// A worker whose sandbox is older than one of the server's secrets takes no more turns. Nor does one from before a
    /// reload, unless it is busy and its successor would have no room to start.
    fn retire_outdated(&self) {
        let secret_ids = self.program.confinement.secret_ids();
        let reloads = *self.lineage.reloads.borrow();
        let mut state = self.state.lock();
        let mut retiring = self.lineage.processes().saturating_sub(state.workers.len());
        let retires = |worker: &mut Arc<Worker>| {
            let can_be_replaced = retiring < self.size.workers || worker.load() == 0;
            let retires =
                worker.secret_ids != secret_ids || (worker.reloads != reloads && can_be_replaced);
            retiring += usize::from(retires);
            retires
        };
        for worker in state.workers.extract_if(.., retires) {
            worker.vacated.notify_one();
            self.lineage.changed.notify_waiters();
        }
    }

    fn is_full(&self, worker: &Worker) -> bool {
        worker.load() >= self.size.concurrency
    }

    /// `None` if the worker is gone, or is full of turns that only wait for answers.
    async fn queue_for<'a>(
        &'a self,
        worker: Arc<Worker>,
        turn: &'a Turn,
    ) -> Option<Assignment<'a>> {
        // This is dropped after the door, which other turns may have found locked.
        let _wake = WakeOnDrop(&self.lineage.changed);
        let _door = worker.door.lock().await;
        loop {
            let changed = self.lineage.changed.notified();
            {
                let mut state = self.state.lock();
                state
                    .workers
                    .iter()
                    .find(|other| Arc::ptr_eq(other, &worker))?;
                if !self.is_full(&worker) {
                    return Some(self.enter(&mut state, worker.clone(), turn));
                }
            }
            if worker.only_waits() {
                return None;
            }
            let _ = timeout(LOOK_PAUSE, changed).await;
        }
    }

    fn enter<'a>(
        &'a self,
        state: &mut PoolState,
        worker: Arc<Worker>,
        turn: &'a Turn,
    ) -> Assignment<'a> {
        state.affinity.remember(turn, &worker);
        Assignment {
            pool: self,
            from_agent: worker.enter(turn),
            worker,
            task_id: &turn.message().task_id,
            _without_slot: None,
        }
    }
}
