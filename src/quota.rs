//! A bound that all callers share. An authenticated caller may hold half of it, so none can shut out the others.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;

pub struct Quota {
    max: usize,
    by_caller: Mutex<HashMap<Arc<str>, usize>>,
    /// Changed only under the lock.
    taken: Gauge,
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
}

impl QuotaPermit {
    pub fn amount(&self) -> usize {
        self.amount
    }
}

impl Drop for QuotaPermit {
    fn drop(&mut self) {
        let mut by_caller = self.quota.by_caller.lock();
        if let Some(left @ 1..) = by_caller.remove(&self.caller).map(|own| own - self.amount) {
            by_caller.insert(self.caller.clone(), left);
        }
        self.quota.taken.dec_by(self.amount as i64);
    }
}
