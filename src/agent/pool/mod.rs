//! The long-lived processes of one agent: `jsonl` workers, or ACP agents.
//!
//! The pool decides which process gets a turn, when another may start and when one has to stop. It never starts or
//! stops one itself. A turn gets a [`Lease`] on a [`Member`], and starts the process if the member has none yet, so no
//! lock of the pool is held meanwhile. Whoever then looks after the process waits for [`Pool::unwanted`], and stops it.

mod affinity;
mod backoff;
mod choose;
mod fairness;
mod lineage;
mod member;

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use self::affinity::Affinity;
use self::backoff::Backoff;
pub use self::choose::CHECK_INTERVAL;
pub use self::lineage::Lineage;
pub use self::member::{Lease, Member};
use super::process::Program;
use super::process::os::FileId;

/// The options `--workers`, `--worker-concurrency` and `--worker-idle`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PoolSize {
    pub workers: usize,
    pub concurrency: usize,
    pub idle: Duration,
}

/// The turns that may share a process. A process serves one partition for all its life.
#[derive(Clone, PartialEq)]
pub enum Partition {
    Server,
    Caller {
        caller: Arc<str>,
        /// A sandbox opens a folder and not its name, so one that was erased and made anew needs another process.
        folders: Vec<Option<FileId>>,
    },
    Context {
        caller: Arc<str>,
        id: String,
    },
}

/// Says which processes may have a turn, and which of them should.
pub struct Key<'a> {
    pub partition: Partition,
    /// A caller and one of its contexts, whose next turn will [prefer](Pool::preferred) the same process.
    pub preference: Option<(&'a str, &'a str)>,
}

/// What a pool's processes are to their partitions.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// One is as good as another. A partition may have several, a reload renews them, and a successor may start while
    /// a retired one finishes its turns.
    Worker,
    /// It holds its partition's conversation. So a partition never has two, and a reload keeps it unless the agent's
    /// options change. It counts towards `--workers` until it has exited.
    Session,
}

/// `P` is what the pool's owner keeps of each process.
pub struct Pool<P> {
    pub program: Program,
    pub size: PoolSize,
    role: Role,
    state: Mutex<State<P>>,
    lineage: Arc<Lineage>,
    /// A reload has given the agent's new turns to another pool.
    replaced: CancellationToken,
    /// The pool's owner is gone, though the runtime may live on.
    closed: CancellationToken,
}

struct State<P> {
    /// The members that take new turns.
    active: Vec<Arc<Member<P>>>,
    /// The members that take no more turns, for as long as their processes live.
    retired: Vec<(Partition, Weak<Member<P>>)>,
    /// Each turn that waits for room to start a process holds a clone of this.
    claims: Arc<()>,
    affinity: Affinity<Member<P>>,
    backoff: Backoff,
}

impl<P> Pool<P> {
    pub fn new(
        program: Program,
        size: PoolSize,
        role: Role,
        lineage: Arc<Lineage>,
        replaced: CancellationToken,
    ) -> Arc<Self> {
        Arc::new(Self {
            program,
            size,
            role,
            state: Mutex::new(State {
                active: Vec::new(),
                retired: Vec::new(),
                claims: Arc::default(),
                affinity: Affinity::default(),
                backoff: Backoff::default(),
            }),
            lineage,
            replaced,
            closed: CancellationToken::new(),
        })
    }

    /// Makes every process unwanted, even a busy one.
    pub fn close(&self) {
        self.closed.cancel();
    }

    /// Gives `member` no more turns.
    pub fn retire(&self, member: &Arc<Member<P>>) {
        self.state.lock().retire(member);
    }

    /// Retires a member whose process has died or could not start, and delays the next start.
    pub fn note_failure(&self, member: &Arc<Member<P>>) {
        let mut state = self.state.lock();
        state.backoff.note_failure(member.pauses_before);
        state.retire(member);
    }

    /// A turn has ended well, so the next failure brings only a short pause.
    pub fn note_success(&self) {
        self.state.lock().backoff.reset();
    }

    /// Retires the processes whose sandboxes are older than one of the server's secret files, and the workers from
    /// before a reload. A busy one of the latter stays if its successor would have no room to start.
    pub fn retire_outdated(&self) {
        let secret_ids = self.program.confinement.secret_ids();
        let mut state = self.state.lock();
        let mut retiring = self.lineage.processes().saturating_sub(state.active.len());
        let is_outdated = |member: &&Arc<Member<P>>| {
            let can_be_replaced = retiring < self.size.workers || member.load() == 0;
            let is_outdated = member.predates(&secret_ids)
                || (self.is_due_for_renewal(member) && can_be_replaced);
            retiring += usize::from(is_outdated);
            is_outdated
        };
        let outdated: Vec<_> = state.active.iter().filter(is_outdated).cloned().collect();
        for member in &outdated {
            state.retire(member);
        }
    }

    fn is_due_for_renewal(&self, member: &Member<P>) -> bool {
        self.role == Role::Worker && member.reloads_before != *self.lineage.reloads.borrow()
    }

    /// Resolves when the process should stop, because it has no turn and will get none, or because the pool is closed.
    pub async fn unwanted(&self, member: &Arc<Member<P>>) {
        let mut reloads = self.lineage.reloads.subscribe();
        loop {
            let is_replaced = self.replaced.is_cancelled();
            let stop_at = {
                let mut state = self.state.lock();
                let is_kept =
                    state.is_active(member) && !is_replaced && !self.is_due_for_renewal(member);
                let idle_time = if is_kept {
                    self.size.idle
                } else {
                    Duration::ZERO
                };
                let stop_at = member.idle_since().map(|since| since + idle_time);
                if stop_at.is_some_and(|time| time <= Instant::now()) {
                    return state.retire(member);
                }
                stop_at
            };
            tokio::select! {
                () = self.closed.cancelled() => return,
                () = member.may_be_unwanted.notified() => {}
                _ = reloads.changed() => {}
                () = self.replaced.cancelled(), if !is_replaced => {}
                () = wait_until(stop_at) => {}
            }
        }
    }
}

impl<P> State<P> {
    fn is_active(&self, member: &Arc<Member<P>>) -> bool {
        self.active.iter().any(|other| Arc::ptr_eq(other, member))
    }

    fn retire(&mut self, member: &Arc<Member<P>>) {
        if !self.is_active(member) {
            return;
        }
        self.active.retain(|other| !Arc::ptr_eq(other, member));
        self.forget_exited();
        self.retired
            .push((member.partition.clone(), Arc::downgrade(member)));
        member.may_be_unwanted.notify_one();
        member.lineage.changed.notify_waiters();
    }

    fn forget_exited(&mut self) {
        self.retired.retain(|(_, member)| member.strong_count() > 0);
    }
}

/// With no time, this waits for ever.
async fn wait_until(time: Option<Instant>) {
    match time {
        Some(time) => sleep_until(time).await,
        None => std::future::pending().await,
    }
}
