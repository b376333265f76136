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

/// One unit of a quota, given back when it is dropped.
pub struct Ticket(Arc<Quota>, Arc<str>);

impl Quota {
    pub fn new(max: usize, taken: Gauge) -> Arc<Self> {
        Arc::new(Self { max, by_caller: Mutex::default(), taken })
    }

    pub fn taken(&self) -> usize {
        self.taken.get() as usize
    }

    pub fn take(self: &Arc<Self>, caller: &Arc<str>) -> Option<Ticket> {
        let mut by_caller = self.by_caller.lock();
        let own = by_caller.get(caller).copied().unwrap_or_default();
        if self.taken() >= self.max || (!caller.is_empty() && own >= self.max.div_ceil(2)) {
            return None;
        }
        by_caller.insert(caller.clone(), own + 1);
        self.taken.inc();
        Some(Ticket(self.clone(), caller.clone()))
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let Self(quota, caller) = self;
        let mut by_caller = quota.by_caller.lock();
        if let Some(own @ 2..) = by_caller.remove(caller) {
            by_caller.insert(caller.clone(), own - 1);
        }
        quota.taken.dec();
    }
}
