//! Which tasks' deliveries run now. The others wait here, where that costs the store nothing.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;
use tonic::async_trait;

use super::Webhooks;
use crate::budget::{Budget, Permit};
use crate::engine::{Ticker, log_failure};
use crate::error::{ErrorKind, Result};
use crate::store::{StoredTask, random_id};
use crate::task::{Command, TaskId, TaskKey};

/// How many tasks may have deliveries under way at once.
const MAX_UNDER_WAY: usize = 1024;
/// One that finds no place to wait is due again when its lease ends.
const MAX_WAITING: usize = 200_000;

pub struct Queue {
    pub under_way: Arc<Budget>,
    places: Arc<Budget>,
    /// By caller, and then oldest first.
    waiting: Mutex<HashMap<Arc<str>, BTreeMap<TaskId, Waiting>>>,
}

struct Waiting {
    key: TaskKey,
    lease: u64,
    _place: Permit,
}

impl Queue {
    pub fn new() -> Self {
        Self {
            under_way: Budget::new(MAX_UNDER_WAY, 0, ""),
            places: Budget::new(MAX_WAITING, 0, ""),
            waiting: Mutex::default(),
        }
    }

    fn push(&self, key: TaskKey, lease: u64) {
        if let Ok(_place) = self.places.take_one(&key.owner.caller) {
            let mut waiting = self.waiting.lock();
            let own = waiting.entry(key.owner.caller.clone()).or_default();
            own.insert(key.id, Waiting { key, lease, _place });
        }
    }

    /// The next that may start: of the caller who has the fewest waiting.
    fn pop(&self) -> Option<(Waiting, Permit)> {
        let mut waiting = self.waiting.lock();
        let mut callers: Vec<_> = waiting.iter_mut().collect();
        callers.sort_by_key(|(_, own)| own.len());
        let next = callers.into_iter().find_map(|(caller, own)| {
            let permit = self.under_way.take_one(caller).ok()?;
            Some((own.pop_first()?.1, permit))
        });
        waiting.retain(|_, own| !own.is_empty());
        next
    }
}

#[async_trait]
impl Ticker for Arc<Webhooks> {
    async fn tick(&self, key: &TaskKey) -> Result<()> {
        let (permit, lease) = (
            self.queue.under_way.take_one(&key.owner.caller),
            random_id(),
        );
        let tick = Command::Tick {
            webhook_lease: lease,
            must_wait: permit.is_err(),
        };
        let task = self.engine.writer.apply(key, tick).await?.task;
        let has_claimed = task
            .head
            .webhooks
            .iter()
            .any(|one| one.lease == Some(lease));
        match permit {
            Ok(permit) if has_claimed => self.spawn(key.clone(), Some(task), lease, permit),
            Err(_) if has_claimed => self.queue.push(key.clone(), lease),
            unused => drop(unused),
        }
        self.start_waiting();
        Ok(())
    }
}

impl Webhooks {
    fn start_waiting(self: &Arc<Self>) {
        while let Some((Waiting { key, lease, .. }, permit)) = self.queue.pop() {
            self.spawn(key, None, lease, permit);
        }
    }

    /// `task` is `None` if the claim has waited. Its lease is then renewed before the first POST, in case it has run out.
    fn spawn(self: &Arc<Self>, key: TaskKey, task: Option<StoredTask>, lease: u64, permit: Permit) {
        let webhooks = self.clone();
        tokio::spawn(async move {
            let renewed_at = task.as_ref().map(|_| Instant::now());
            let task = match task {
                Some(task) => Ok(task),
                None => webhooks.engine.store.head(&key).await,
            };
            match task {
                Ok(task) => webhooks.deliver_all(&key, &task, lease, renewed_at).await,
                Err(error) if error.kind == ErrorKind::TaskNotFound => {}
                Err(error) => log_failure("deliver a webhook", &error),
            }
            drop(permit);
            webhooks.start_waiting();
        });
    }
}
