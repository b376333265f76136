//! One process's place in a pool, and one turn's place in that process.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::{Key, Lineage, Partition, Pool, State};
use crate::agent::process::os::FileId;

/// It counts towards the bounds on processes until it is dropped, so whoever stops the process holds it until then.
pub struct Member<P> {
    /// `None` until a turn has started the process. If it is `None` when the last lease ends, the member is retired.
    pub process: Mutex<Option<P>>,
    /// Of several turns that find no process, the one that holds this starts it.
    pub starting: tokio::sync::Mutex<()>,
    pub partition: Partition,
    pub(super) lineage: Arc<Lineage>,
    /// How many reloads there had been when it joined the pool.
    pub(super) reloads_before: u64,
    /// How many pauses for failed processes there had been then.
    pub(super) pauses_before: u64,
    /// The turns that wait for this very process line up on this lock. While any does, no other turn gets in.
    pub(super) queue: tokio::sync::Mutex<()>,
    /// It has been retired, or its last turn has left.
    pub(super) may_be_unwanted: Notify,
    usage: Mutex<Usage>,
}

struct Usage {
    leases: usize,
    last_left: Instant,
    /// The server's secret files, as its sandbox has hidden them. `None` before its start.
    secret_ids: Option<Vec<Option<FileId>>>,
}

/// A turn's place in a process, which is given back when this is dropped.
pub struct Lease<'a, P> {
    pool: &'a Pool<P>,
    pub member: Arc<Member<P>>,
}

impl<P> Member<P> {
    /// How many turns it has.
    pub fn load(&self) -> usize {
        self.usage.lock().leases
    }

    /// `None` while it has a turn.
    pub(super) fn idle_since(&self) -> Option<Instant> {
        let usage = self.usage.lock();
        (usage.leases == 0).then_some(usage.last_left)
    }

    /// Whether its sandbox was made when the secret files were others than these.
    pub(super) fn predates(&self, secret_ids: &[Option<FileId>]) -> bool {
        let usage = self.usage.lock();
        usage
            .secret_ids
            .as_ref()
            .is_some_and(|ids| ids != secret_ids)
    }
}

impl<P> Drop for Member<P> {
    fn drop(&mut self) {
        self.lineage.remove_process();
    }
}

impl<P> Pool<P> {
    /// Adds a member that has no process yet, unless the agent has [all that it may](Self::max_processes).
    pub(super) fn add_member(&self, state: &mut State<P>, key: &Key) -> Option<Arc<Member<P>>> {
        if !self.lineage.try_add_process(self.max_processes()) {
            return None;
        }
        let member = Arc::new(Member {
            process: Mutex::default(),
            starting: tokio::sync::Mutex::default(),
            partition: key.partition.clone(),
            lineage: self.lineage.clone(),
            reloads_before: *self.lineage.reloads.borrow(),
            pauses_before: state.backoff.pauses,
            queue: tokio::sync::Mutex::default(),
            may_be_unwanted: Notify::new(),
            usage: Mutex::new(Usage {
                leases: 0,
                last_left: Instant::now(),
                secret_ids: None,
            }),
        });
        state.active.push(member.clone());
        Some(member)
    }

    pub(super) fn lease(
        &self,
        state: &mut State<P>,
        member: Arc<Member<P>>,
        key: &Key,
    ) -> Lease<'_, P> {
        member.usage.lock().leases += 1;
        if let Some(context) = key.preference {
            state.affinity.remember(context, &member);
        }
        Lease { pool: self, member }
    }
}

impl<P> Lease<'_, P> {
    /// Call this just before starting the process. It records which secret files the new sandbox will hide.
    pub fn note_start(&self) {
        let secret_ids = self.pool.program.confinement.secret_ids();
        self.member.usage.lock().secret_ids = Some(secret_ids);
    }
}

impl<P> Drop for Lease<'_, P> {
    fn drop(&mut self) {
        let (mut state, member) = (self.pool.state.lock(), &self.member);
        let mut usage = member.usage.lock();
        usage.leases -= 1;
        if usage.leases == 0 {
            usage.last_left = Instant::now();
            member.may_be_unwanted.notify_one();
            if member.process.lock().is_none() {
                state.retire(member);
            }
        }
        member.lineage.changed.notify_waiters();
    }
}
