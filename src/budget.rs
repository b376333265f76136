//! The one type for a bound that callers share, be it of bytes, streams or deliveries.
//!
//! Whatever brings large bytes into memory takes a [`Permit`], and charges it first. The permit then travels with the
//! bytes. `docs/architecture.md` has the order in which budgets are taken.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::Notify;

use crate::error::{ErrorKind, Result};
use crate::offload;

/// What a response or a turn's input may hold without counting, so ordinary calls get through when a budget is spent.
pub const SMALL_BYTES: usize = 256 << 10;

/// The most that `caller` may hold of `max`: half, so that none can shut out the others. Without authentication
/// there is only one.
pub fn share_of(max: usize, caller: &str) -> usize {
    if caller.is_empty() {
        max
    } else {
        max.div_ceil(2)
    }
}

pub struct Budget {
    max: usize,
    /// A permit for no more than this does not count.
    small: usize,
    /// What a caller is told who finds no room.
    refusal: &'static str,
    state: Mutex<State>,
    /// Changed only under the lock.
    taken: Gauge,
    freed: Notify,
    /// The permit of each buffer that several readers may share, by the buffer's address.
    shared: Mutex<HashMap<usize, Weak<Permit>>>,
}

/// Whose share of a budget a permit counts against.
#[derive(Clone, Eq, Hash, PartialEq)]
enum Holder {
    Caller(Arc<str>),
    /// All `jsonl` workers together, because whose task a line is about shows only once it has been read.
    Workers,
}

impl Holder {
    fn share_of(&self, max: usize) -> usize {
        match self {
            Self::Caller(name) => share_of(max, name),
            Self::Workers => max.div_ceil(2),
        }
    }
}

#[derive(Default)]
struct State {
    by_holder: HashMap<Holder, usize>,
    /// One permit at a time may pass its caller's share, so that anything can run at all.
    is_overdrawn: bool,
}

/// A caller's part of a budget, given back when it is dropped.
pub struct Permit {
    budget: Arc<Budget>,
    holder: Holder,
    /// How many times each byte will be in memory.
    copies: usize,
    /// What its holder has charged. A wait takes more than that.
    used: usize,
    /// What the budget has given it.
    counted: usize,
    is_overdrawn: bool,
    /// What the last charge needed, if it failed.
    wanted: usize,
}

/// Keeps the permit for as long as any slice of the bytes lives.
struct Held(
    Bytes,
    #[expect(dead_code, reason = "it acts when it is dropped")] Arc<Permit>,
);

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Budget {
    pub fn new(max: usize, small: usize, refusal: &'static str) -> Arc<Self> {
        Self::shown_by(Gauge::default(), max, small, refusal)
    }

    pub fn shown_by(taken: Gauge, max: usize, small: usize, refusal: &'static str) -> Arc<Self> {
        let (state, shared, freed) = Default::default();
        Arc::new(Self {
            max,
            small,
            refusal,
            state,
            taken,
            freed,
            shared,
        })
    }

    pub fn taken(&self) -> usize {
        self.taken.get() as usize
    }

    /// An empty one.
    pub fn permit(self: &Arc<Self>, caller: &Arc<str>) -> Permit {
        self.permit_for(Holder::Caller(caller.clone()))
    }

    fn permit_for(self: &Arc<Self>, holder: Holder) -> Permit {
        Permit {
            budget: self.clone(),
            holder,
            copies: 1,
            used: 0,
            counted: 0,
            is_overdrawn: false,
            wanted: 0,
        }
    }

    /// For one item, such as a stream.
    pub fn take_one(self: &Arc<Self>, caller: &Arc<str>) -> Result<Permit> {
        let mut permit = self.permit(caller);
        permit.charge(1).map(|()| permit)
    }
}

impl Permit {
    /// For work that has a bound of its own, such as what the server does one piece at a time.
    pub fn unlimited() -> Self {
        Budget::new(usize::MAX, usize::MAX, "").permit(&Arc::default())
    }

    pub fn with_copies(mut self, copies: usize) -> Self {
        self.copies = copies;
        self
    }

    /// Another of the same budget, which is empty.
    pub fn sibling(&self) -> Self {
        self.budget.permit_for(self.holder.clone())
    }

    /// The same, in the share that all `jsonl` workers have together.
    pub fn sibling_for_workers(&self) -> Self {
        self.budget.permit_for(Holder::Workers)
    }

    pub fn is_counted(&self) -> bool {
        self.counted > 0 || self.is_overdrawn
    }

    /// Comes before `amount` more is loaded, and never waits. After an error, [`is_short`](Self::is_short) holds.
    pub fn charge(&mut self, amount: usize) -> Result<()> {
        self.charge_up_to(self.used.saturating_add(amount))
    }

    /// Like [`charge`](Self::charge), for a holder that gives up after an error. It first gives back what it has, or
    /// two that each need the whole share could refuse each other.
    pub fn charge_afresh(&mut self, amount: usize) -> Result<()> {
        let total = self.used.saturating_add(amount);
        self.shrink_to(0);
        self.charge(total)
    }

    pub fn charge_up_to(&mut self, total: usize) -> Result<()> {
        let needed = total.saturating_mul(self.copies);
        if needed > self.counted && total > self.used && !self.resize(needed, false) {
            self.wanted = needed;
            return Err(self.refusal());
        }
        self.used = self.used.max(total);
        Ok(())
    }

    /// For what was charged and has been dropped. The permit keeps that room for the next charge.
    pub fn refund(&mut self, amount: usize) {
        self.used = self.used.saturating_sub(amount);
    }

    /// Gives back all but `total`, or all that has not been charged.
    pub fn shrink_to(&mut self, total: usize) {
        self.used = self.used.min(total);
        self.resize(self.used.saturating_mul(self.copies), false);
    }

    /// Whether a charge has failed. Then drop all that was loaded, [`wait`](Self::wait), and start over.
    pub fn is_short(&self) -> bool {
        self.wanted > 0
    }

    pub fn refusal(&self) -> crate::error::Error {
        ErrorKind::Exhausted.error(self.budget.refusal)
    }

    /// Gives everything back, and waits for what the failed charge needed. It takes up to twice that, so that a load of
    /// many steps starts over only a few times.
    pub async fn wait(&mut self) {
        let wanted = std::mem::take(&mut self.wanted);
        self.shrink_to(0);
        let ample = wanted
            .saturating_mul(2)
            .min(self.holder.share_of(self.budget.max));
        self.wait_until(|permit| {
            permit.resize(ample.max(wanted), false) || permit.resize(wanted, false)
        })
        .await;
    }

    /// For bytes that cannot be read again, and so are held during the wait. One such permit at a time may overdraw,
    /// so they cannot all wait for each other.
    pub async fn grow_to(&mut self, total: usize) {
        if total > self.used && !self.resize(total, true) {
            self.wait_until(|permit| permit.resize(total, true)).await;
        }
        self.used = self.used.max(total);
    }

    async fn wait_until(&mut self, mut succeeds: impl FnMut(&mut Self) -> bool) {
        let budget = self.budget.clone();
        loop {
            let freed = budget.freed.notified();
            if succeeds(self) {
                return;
            }
            freed.await;
        }
    }

    /// The one rule. Something that is larger than a share takes the whole share, and overdraws.
    fn resize(&mut self, amount: usize, may_overdraw: bool) -> bool {
        let budget = &*self.budget;
        let amount = if amount <= budget.small { 0 } else { amount };
        if amount == 0 && !self.is_counted() {
            return true;
        }
        let mut state = budget.state.lock();
        let own = state
            .by_holder
            .get(&self.holder)
            .map_or(0, |own| own - self.counted);
        let share = self.holder.share_of(budget.max);
        let room = (share - own).min(budget.max - (budget.taken() - self.counted));
        let overdraws = amount > room;
        if overdraws
            && !self.is_overdrawn
            && (state.is_overdrawn || !(may_overdraw || room == share))
        {
            return false;
        }
        let counted = amount.min(room);
        match own + counted {
            0 => state.by_holder.remove(&self.holder),
            sum => state.by_holder.insert(self.holder.clone(), sum),
        };
        budget.taken.inc_by(counted as i64 - self.counted as i64);
        let has_freed = counted < self.counted || (self.is_overdrawn && !overdraws);
        state.is_overdrawn ^= self.is_overdrawn != overdraws;
        (self.counted, self.is_overdrawn) = (counted, overdraws);
        drop(state);
        if has_freed {
            budget.freed.notify_waiters();
        }
        true
    }

    /// Gives back what `bytes` do not need, and keeps the rest until they are dropped.
    pub fn attach(mut self, bytes: Bytes) -> Bytes {
        self.shrink_to(bytes.len());
        if !self.is_counted() {
            return bytes;
        }
        // The permit does not go to the other thread. A load that drops these and then charges for what it has made of
        // them would find no room, and start over again and again.
        Bytes::from_owner(Held(offload::freed_apart(bytes), Arc::new(self)))
    }

    /// Keeps the whole permit until all of `pieces` are dropped.
    pub fn attach_to_all(self, pieces: Vec<Bytes>) -> impl Iterator<Item = Bytes> {
        let shared = Arc::new(self);
        pieces
            .into_iter()
            .map(move |bytes| Bytes::from_owner(Held(bytes, shared.clone())))
    }

    /// Counts a buffer that exists already, once for all who read it. They keep it alive past its purge.
    pub async fn share(mut self, bytes: Bytes) -> Bytes {
        let (budget, mut found) = (self.budget.clone(), None);
        self.wait_until(|permit| {
            let mut shared = budget.shared.lock();
            found = shared.get(&bytes.as_ptr().addr()).and_then(Weak::upgrade);
            if found.is_none() && permit.charge(bytes.len()).is_ok() {
                let empty = permit.sibling();
                let permit = found.insert(Arc::new(std::mem::replace(permit, empty)));
                shared.retain(|_, other| other.strong_count() > 0);
                shared.insert(bytes.as_ptr().addr(), Arc::downgrade(permit));
            }
            found.is_some()
        })
        .await;
        Bytes::from_owner(Held(bytes, found.expect("the wait ends when there is one")))
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.resize(0, false);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    const MIB: usize = 1 << 20;

    fn charged(budget: &Arc<Budget>, caller: &str, bytes: usize) -> Option<Permit> {
        let mut permit = budget.permit(&caller.into());
        permit.charge(bytes).ok().map(|()| permit)
    }

    #[test]
    fn a_permit_lasts_as_long_as_any_slice_and_then_wakes_a_waiter() {
        let budget = Budget::new(4 * MIB, SMALL_BYTES, "");
        let permit = charged(&budget, "", 100 * MIB).unwrap();
        assert!(charged(&budget, "", MIB).is_none());
        assert!(charged(&budget, "", SMALL_BYTES).is_some());

        let slice = permit.attach(vec![0; 3 * MIB].into()).slice(..1);
        assert!(charged(&budget, "", MIB).is_some());
        let mut short = budget.permit(&"".into());
        assert!(short.charge(2 * MIB).is_err() && short.is_short());
        let mut waiter = Box::pin(short.wait());
        assert!(waiter.as_mut().now_or_never().is_none());
        drop(slice);
        assert!(waiter.now_or_never().is_some());
    }

    #[test]
    fn room_comes_back_at_once_though_another_thread_frees_the_bytes() {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let runtime = builder.max_blocking_threads(1).build().unwrap();
        let _entered = runtime.enter();
        let (_keeps_thread_busy, never) = std::sync::mpsc::channel::<()>();
        runtime.spawn_blocking(move || never.recv());

        let budget = Budget::new(4 * MIB, SMALL_BYTES, "");
        let permit = charged(&budget, "", 3 * MIB).unwrap();
        drop(permit.attach(vec![0; 3 * MIB].into()));
        assert!(charged(&budget, "", 3 * MIB).is_some());
    }

    #[test]
    fn of_two_that_each_need_the_whole_share_the_later_one_gets_it() {
        let budget = Budget::new(4 * MIB, 0, "");
        let [mut first, mut second] = [(); 2].map(|()| charged(&budget, "ann", 100).unwrap());
        assert!(first.charge_afresh(9 * MIB).is_err());
        assert!(second.charge_afresh(9 * MIB).is_ok());
    }

    #[test]
    fn readers_of_one_buffer_share_its_permit() {
        let budget = Budget::new(4 * MIB, SMALL_BYTES, "");
        let buffer = Bytes::from(vec![0; 3 * MIB]);
        let read = |buffer| budget.permit(&"".into()).share(buffer).now_or_never();
        let readers: Vec<Bytes> = (0..20).map(|_| read(buffer.clone()).unwrap()).collect();
        assert!(read(vec![0; 3 * MIB].into()).is_none());
        drop(readers);
        assert!(read(vec![0; 3 * MIB].into()).is_some());
    }

    #[test]
    fn whatever_one_caller_does_another_has_half_and_only_one_permit_overdraws() {
        for seed in 0..100 {
            let (mut random, budget) = (fastrand::Rng::with_seed(seed), Budget::new(100, 0, ""));
            let mut permits: Vec<_> = (0..5).map(|_| budget.permit(&"ann".into())).collect();
            for _ in 0..100 {
                let (permit, amount) = (&mut permits[random.usize(..5)], random.usize(..90));
                match random.u8(..4) {
                    0 => _ = permit.charge(amount),
                    1 => _ = permit.grow_to(amount).now_or_never(),
                    2 => _ = permit.wait().now_or_never(),
                    _ => permit.shrink_to(amount / 2),
                }
                let uncovered = permits.iter().filter(|one| one.used > one.counted);
                assert!(uncovered.count() <= 1, "seed {seed}");
                assert!(charged(&budget, "bob", 50).is_some(), "seed {seed}");
            }
            permits.clear();
            assert!(
                budget.taken() == 0 && charged(&budget, "ann", 999).is_some(),
                "seed {seed}"
            );
        }
    }
}
