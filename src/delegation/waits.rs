//! Which of a turn's children have a question open while the turn waits for them.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use prost::Message as _;
use tokio::sync::Notify;
use tokio::time::sleep;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::reader::TreeReader;
use crate::agent::labels;
use crate::error::Result;
use crate::pb::TaskStatusUpdateEvent;
use crate::store::StoredTask;
use crate::task::TaskKey;
use crate::task::log::{Event, EventKind};

/// A parent has this long to answer a question or to stop waiting, before that is passed on. So one that deals with its
/// children's questions itself does not interrupt its own caller, and a quick child costs no second reader.
const HEAD_START: Duration = Duration::from_millis(200);

/// One turn's waits. Each is an open call of the turn's, or what an MCP call has left: at most one for each child.
pub struct Waits {
    pub reader: TreeReader,
    /// In the order in which they asked. A child is here once for each wait.
    asking: Mutex<Vec<TaskKey>>,
    pub changed: Notify,
    /// Is cancelled when the turn ends.
    pub over: CancellationToken,
}

/// A child's place among those that ask.
struct Entry<'a>(&'a Waits, &'a TaskKey);

impl Drop for Entry<'_> {
    fn drop(&mut self) {
        let mut asking = self.0.asking.lock();
        if let Some(index) = asking.iter().rposition(|key| key == self.1) {
            asking.remove(index);
        }
        self.0.changed.notify_one();
    }
}

impl Waits {
    pub fn new(reader: TreeReader) -> Arc<Self> {
        Arc::new(Self {
            reader,
            asking: Mutex::default(),
            changed: Notify::new(),
            over: CancellationToken::new(),
        })
    }

    pub fn asking(&self) -> Vec<TaskKey> {
        self.asking.lock().clone()
    }

    /// The turn waits for `child` until the guard is dropped. With `lingers`, a question that is open by then stays
    /// passed on: an MCP call must return before long, and its model calls again.
    pub fn begin(self: &Arc<Self>, child: TaskKey, lingers: bool) -> DropGuard {
        let (waits, ended) = (self.clone(), self.over.child_token());
        let guard = ended.clone().drop_guard();
        tokio::spawn(async move {
            while let Some(Some(task)) = ended.run_until_cancelled(waits.question(&child)).await {
                let is_first = !waits.asking.lock().contains(&child);
                waits.asking.lock().push(child.clone());
                waits.changed.notify_one();
                let _entry = Entry(&waits, &child);
                let end = if lingers && is_first {
                    &waits.over
                } else {
                    &ended
                };
                // After an error the child is read again, and its question is found if it is still open.
                end.run_until_cancelled(waits.reader.next_status(task, |_| true))
                    .await;
            }
        });
        guard
    }

    /// Waits until the child has had a question open for the head start. `None` once it has ended.
    async fn question(&self, child: &TaskKey) -> Option<StoredTask> {
        let mut asked_at = None;
        loop {
            sleep(HEAD_START).await;
            let found: Result<_> = self.reader.store.find(child).await;
            let Ok(task) = found else { continue };
            let task = task.filter(|task| !task.head.is_finished())?;
            if task.head.phase.question().is_none() && task.head.relayed().is_none() {
                // After an error, too, the next read tells how the child stands.
                let _ = self.reader.next_status(task, holds_question).await;
                asked_at = self.status_time(child).await;
            } else if asked_at.replace(task.head.status_at) == Some(task.head.status_at) {
                return Some(task);
            }
        }
    }

    async fn status_time(&self, child: &TaskKey) -> Option<i64> {
        Some(self.reader.store.head(child).await.ok()?.head.status_at)
    }
}

fn holds_question(status: Event<'_>) -> bool {
    let is_relayed = || {
        let message = TaskStatusUpdateEvent::decode(status.body)
            .ok()?
            .status?
            .message?;
        labels::asking_agent(&message).map(drop)
    };
    status.kind != EventKind::Active || is_relayed().is_some()
}
