//! Reads the tasks of one tree, for work that belongs to a turn and to no call.

use std::sync::Arc;

use prost::Message as _;

use crate::engine::{Cursor, Engine, Recipient};
use crate::error::Result;
use crate::pb::Task;
use crate::store::{Store, StoredTask};
use crate::task::log::{Event, damaged};
use crate::task::snapshot::View;

/// It does not hold the engine, which holds the agents that hold it.
#[derive(Clone)]
pub struct TreeReader {
    pub store: Arc<dyn Store>,
    recipient: Recipient,
}

impl TreeReader {
    pub fn new(engine: &Engine) -> Self {
        Self {
            store: engine.store.clone(),
            recipient: engine.recipient_for(&Arc::default()),
        }
    }

    /// The same, but its reads count toward `caller`'s share of the budget.
    pub fn for_caller(&self, caller: &Arc<str>) -> Self {
        let mut reader = self.clone();
        reader.recipient.caller = caller.clone();
        reader
    }

    /// The task as its head has it, without its artifacts.
    pub async fn read(&self, task: &StoredTask) -> Result<Task> {
        let view = View {
            history: None,
            artifacts: false,
        };
        let mut cursor = Cursor::at_end(task.clone(), self.recipient.clone());
        Task::decode(&*cursor.current_task(view).await?).map_err(|_| damaged())
    }

    /// Waits for a status after `task`'s that `is_awaited` accepts, or for the task's end.
    pub async fn next_status(
        &self,
        task: StoredTask,
        is_awaited: impl Fn(Event<'_>) -> bool,
    ) -> Result<()> {
        let mut cursor = Cursor::at_end(task, self.recipient.clone());
        pass_status(&mut cursor, is_awaited).await
    }
}

/// Moves `cursor` past the next status that `is_awaited` accepts, or to its task's end.
pub async fn pass_status(
    cursor: &mut Cursor,
    is_awaited: impl Fn(Event<'_>) -> bool,
) -> Result<()> {
    while !cursor.has_reached(crate::engine::Until::TaskEnds) {
        let next = cursor.next(|event| event.kind.is_status() && is_awaited(event));
        if next.await?.value {
            break;
        }
    }
    Ok(())
}
