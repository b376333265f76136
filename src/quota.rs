//! A bound that all callers share. An authenticated caller may hold half of it, so none can shut out the others.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::Notify;

pub struct Quota {
    max: usize,
    by_caller: Mutex<HashMap<Arc<str>, usize>>,
    /// Changed only under the lock.
    taken: Gauge,
    freed: Notify,
}

/// Part of a quota, given back when it is dropped.
pub struct QuotaPermit {
    quota: Arc<Quota>,
    caller: Arc<str>,
    amount: usize,
}

impl Quota {
    pub fn new(max: usize, taken: Gauge) -> Arc<Self> {
        Arc::new(Self {
            max,
            by_caller: Mutex::default(),
            taken,
            freed: Notify::new(),
        })
    }

    pub fn max(&self) -> usize {
        self.max
    }

    pub fn taken(&self) -> usize {
        self.taken.get() as usize
    }

    pub fn take(self: &Arc<Self>, caller: &Arc<str>, amount: usize) -> Option<QuotaPermit> {
        let mut by_caller = self.by_caller.lock();
        let own = by_caller.get(caller).copied().unwrap_or_default();
        if self.taken() + amount > self.max || (!caller.is_empty() && own >= self.max.div_ceil(2)) {
            return None;
        }
        by_caller.insert(caller.clone(), own + amount);
        self.taken.inc_by(amount as i64);
        Some(QuotaPermit {
            quota: self.clone(),
            caller: caller.clone(),
            amount,
        })
    }

    /// Tries `attempt` now, and again whenever some of the quota is given back.
    pub async fn wait_for<T>(&self, mut attempt: impl FnMut() -> Option<T>) -> T {
        loop {
            let freed = self.freed.notified();
            if let Some(taken) = attempt() {
                return taken;
            }
            freed.await;
        }
    }
}

impl QuotaPermit {
    pub fn amount(&self) -> usize {
        self.amount
    }

    /// Gives back all but `amount`.
    pub fn shrink_to(&mut self, amount: usize) {
        let spare = self.amount.saturating_sub(amount);
        self.amount -= spare;
        let mut by_caller = self.quota.by_caller.lock();
        if let Some(left @ 1..) = by_caller.remove(&self.caller).map(|own| own - spare) {
            by_caller.insert(self.caller.clone(), left);
        }
        self.quota.taken.dec_by(spare as i64);
        drop(by_caller);
        self.quota.freed.notify_waiters();
    }
}

impl Drop for QuotaPermit {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}
