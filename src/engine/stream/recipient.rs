//! Whom a response is for, which decides the budget that it takes and the form of its large artifacts.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use crate::budget::{Budget, Permit, SMALL_BYTES};
use crate::error::Result;

/// How long a read waits for room in the budget. A client that has stopped reading keeps its room until the write
/// timeout. This is shorter than that default, so a queue of such clients is refused and cannot hold the budget in turn.
const PATIENCE: Duration = Duration::from_secs(20);

/// Changes responses on their way out, as `--inline-bytes` does. Each method gives `None` to leave one as it is.
pub trait Rewrite: Send + Sync {
    /// An encoded `Task`. The artifacts whose ids `keeps` accepts have chunks to come, and must stay as they are.
    fn in_task(&self, task: &[u8], keeps: &dyn Fn(&[u8]) -> bool) -> Option<Vec<u8>>;

    /// An encoded `ListTasksResponse`.
    fn in_page(&self, page: &[u8]) -> Option<Vec<u8>>;

    /// An encoded `StreamResponse`.
    fn in_update(&self, response: &[u8]) -> Option<Vec<u8>>;
}

#[derive(Clone)]
pub struct Recipient {
    /// `--max-sending-bytes`.
    pub budget: Arc<Budget>,
    pub caller: Arc<str>,
    pub rewrite: Option<Arc<dyn Rewrite>>,
    /// The call has changed nothing, so it may be refused. Any other waits for as long as it takes.
    pub may_refuse: bool,
    /// How many times a response will be in memory. It is more than 1 if the reader converts it, as to JSON for a webhook.
    pub copies: usize,
}

impl Recipient {
    pub fn permit(&self) -> Permit {
        self.budget.permit(&self.caller).with_copies(self.copies)
    }

    /// Runs `read`, which charges its permit before it loads. If the budget has no room, this waits and runs it again.
    /// `Copy` stands in for `AsyncFn`, whose futures the compiler cannot prove to be `Send`.
    pub async fn load<T>(
        &self,
        read: impl AsyncFnOnce(&mut Permit) -> Result<T> + Copy,
    ) -> Result<(T, Permit)> {
        let mut permit = self.permit();
        loop {
            let loaded = read(&mut permit).await;
            if !permit.is_short() {
                return Ok((loaded?, permit));
            }
            drop(loaded);
            self.wait(permit.wait()).await?;
        }
    }

    /// One step of [`load`](Self::load), for a cursor, which moves between its tries.
    pub(super) async fn must_start_over(&self, permit: &mut Permit) -> Result<bool> {
        if !permit.is_short() {
            return Ok(false);
        }
        self.wait(permit.wait()).await.map(|()| true)
    }

    /// Makes an encoded `ListTasksResponse`, which was loaded with `permit`, ready to send.
    pub fn page(&self, page: Bytes, permit: Permit) -> Bytes {
        let rewritten = self.rewrite.as_ref().and_then(|one| one.in_page(&page));
        permit.attach(rewritten.map_or(page, Bytes::from))
    }

    /// Counts a finished task that the store holds in one buffer. All of its readers share one permit.
    pub async fn share(&self, task: Bytes) -> Result<Bytes> {
        if task.len() <= SMALL_BYTES {
            return Ok(task);
        }
        self.wait(self.permit().share(task)).await
    }

    async fn wait<T>(&self, room: impl Future<Output = T>) -> Result<T> {
        if !self.may_refuse {
            return Ok(room.await);
        }
        let room = tokio::time::timeout(PATIENCE, room).await;
        room.map_err(|_| self.permit().refusal())
    }
}
