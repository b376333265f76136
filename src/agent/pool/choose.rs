//! Finds a process for a turn, or makes room for a new one.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::timeout;

use super::{Key, Lease, Member, Pool, Role, State, wait_until};
use crate::agent::Turn;

/// How often the first turn in a process's queue asks whether it should give up.
pub const CHECK_INTERVAL: Duration = Duration::from_millis(100);

/// Has the waiting turns look again, however the scope that holds it is left.
struct WakeOnDrop<'a>(&'a Notify);

impl Drop for WakeOnDrop<'_> {
    fn drop(&mut self) {
        self.0.notify_waiters();
    }
}

impl<P> Pool<P> {
    /// Waits for a place in any process of the key's partition, which may be one that is yet to be started.
    pub async fn acquire(&self, key: &Key<'_>, turn: &Turn) -> Lease<'_, P> {
        let mut claim = None;
        let mut has_warned = false;
        loop {
            let changed = self.lineage.changed.notified();
            let paused_until = {
                let mut state = self.state.lock();
                if let Some(member) = self.choose(&mut state, key, turn) {
                    // The claim ends under the lock, so that no other turn makes room for it.
                    drop(claim);
                    return self.lease(&mut state, member, key);
                }
                let needs_room = self.may_add_to_partition(&state, key);
                claim = needs_room.then(|| state.claims.clone());
                if needs_room {
                    state.make_room(key);
                }
                if self.lineage.processes() >= self.max_processes() {
                    turn.show_task();
                    if state.active.is_empty() && !std::mem::replace(&mut has_warned, true) {
                        tracing::warn!(
                            agent = %self.program.agent,
                            "a turn waits for a process, because the agent already has twice as many as --workers; those from before a reload are still busy with turns or open questions"
                        );
                    }
                }
                state.backoff.paused_until()
            };
            tokio::select! {
                () = changed => {}
                () = wait_until(paused_until) => {}
            }
        }
    }

    /// A place in a process that runs and has room now.
    pub fn try_acquire_running(&self, key: &Key) -> Option<Lease<'_, P>> {
        let mut state = self.state.lock();
        let open = state.members_for(key).filter(|member| self.is_open(member));
        let running = open.filter(|member| member.process.lock().is_some());
        let member = running.min_by_key(|member| member.load())?.clone();
        Some(self.lease(&mut state, member, key))
    }

    /// A place in a process that is yet to be started, if the pool has room for one now.
    pub fn try_acquire_new(&self, key: &Key) -> Option<Lease<'_, P>> {
        let mut state = self.state.lock();
        if !self.has_free_place(&state) {
            return None;
        }
        let member = self.add_member(&mut state, key)?;
        Some(self.lease(&mut state, member, key))
    }

    /// The process that had the last turn with this key's preference.
    pub fn preferred(&self, key: &Key) -> Option<Arc<Member<P>>> {
        let state = self.state.lock();
        let member = state.affinity.get(key.preference?)?;
        (member.partition == key.partition && state.is_active(&member)).then_some(member)
    }

    pub fn random_member(&self, key: &Key) -> Option<Arc<Member<P>>> {
        let state = self.state.lock();
        fastrand::choice(state.members_for(key).collect::<Vec<_>>()).cloned()
    }

    /// Whether `member` has room, and no turn is queued for it.
    pub fn is_open(&self, member: &Member<P>) -> bool {
        member.load() < self.size.concurrency && member.queue.try_lock().is_ok()
    }

    /// Queues for a place in this very process. Gives `None` if it is retired, or if it is full and `is_stuck`.
    pub async fn queue_for(
        &self,
        member: Arc<Member<P>>,
        key: &Key<'_>,
        is_stuck: impl Fn(&P) -> bool,
    ) -> Option<Lease<'_, P>> {
        // Other turns pass over a process that has a queue. This wakes them after this turn has left that queue.
        let _wake = WakeOnDrop(&self.lineage.changed);
        let _first_in_queue = member.queue.lock().await;
        loop {
            let changed = self.lineage.changed.notified();
            {
                let mut state = self.state.lock();
                if !state.is_active(&member) {
                    return None;
                }
                if member.load() < self.size.concurrency {
                    return Some(self.lease(&mut state, member.clone(), key));
                }
            }
            if member.process.lock().as_ref().is_some_and(&is_stuck) {
                return None;
            }
            let _ = timeout(CHECK_INTERVAL, changed).await;
        }
    }

    /// The least busy process that has room, or a new one where that is better.
    fn choose(&self, state: &mut State<P>, key: &Key, turn: &Turn) -> Option<Arc<Member<P>>> {
        // A serial context stays with its process, so new ones are spread over as many processes as there may be.
        let spreads = turn.context().is_serial;
        let open = state.members_for(key).filter(|member| self.is_open(member));
        let rank = |member: &&Arc<Member<P>>| {
            let is_starting = member.process.lock().is_none();
            (
                member.load(),
                is_starting,
                member.idle_since().filter(|_| spreads),
            )
        };
        let least_busy = open.min_by_key(rank).cloned();
        // A busy process may be stuck, so a new one is better.
        let wants_new = spreads || least_busy.as_ref().is_none_or(|member| member.load() > 0);
        state.forget_exited();
        if wants_new && self.may_add_to_partition(state, key) {
            if least_busy.is_none() && !self.has_free_place(state) {
                self.take_place_of_another(state, key);
            }
            if self.has_free_place(state) {
                return self.add_member(state, key).or(least_busy);
            }
        }
        least_busy
    }

    fn may_add_to_partition(&self, state: &State<P>, key: &Key) -> bool {
        let has_a_process = || {
            state.members_for(key).next().is_some()
                || state
                    .retired
                    .iter()
                    .any(|(partition, _)| *partition == key.partition)
        };
        state.backoff.paused_until().is_none()
            && match self.role {
                Role::Worker => self.is_below_its_bound(state, key),
                Role::Session => !has_a_process(),
            }
    }

    fn has_free_place(&self, state: &State<P>) -> bool {
        let taken = match self.role {
            Role::Worker => state.active.len(),
            Role::Session => state.active.len() + state.retired.len(),
        };
        taken < self.size.workers
    }

    /// The bound for all of the agent's pools together. Beside `--workers`, as many again may finish their last turns.
    pub(super) fn max_processes(&self) -> usize {
        2 * self.size.workers
    }
}

impl<P> State<P> {
    /// Retires the longest idle process of another partition, unless one is stopping already for each turn that needs room.
    /// A place goes to whichever turn looks first, so the turns are counted together.
    fn make_room(&mut self, key: &Key) {
        let retired = self.retired.iter().map(|(_, member)| member.upgrade());
        let stopping = retired.filter(|member| member.as_ref().is_none_or(|one| one.load() == 0));
        let claims = Arc::strong_count(&self.claims) - 1;
        if stopping.count() >= claims {
            return;
        }
        let is_spare =
            |member: &&Arc<Member<P>>| member.partition != key.partition && member.load() == 0;
        let spare = self.active.iter().filter(is_spare);
        if let Some(oldest) = spare.min_by_key(|member| member.idle_since()).cloned() {
            self.retire(&oldest);
        }
    }

    pub(super) fn members_for(&self, key: &Key) -> impl Iterator<Item = &Arc<Member<P>>> {
        self.active
            .iter()
            .filter(|member| member.partition == key.partition)
    }
}
