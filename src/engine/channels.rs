//! Finds the channel of a turn that runs on this server, by its task.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::agent::TurnChannel;
use crate::task::TaskId;

/// Has an entry for each running turn.
#[derive(Default)]
pub struct Channels(Mutex<HashMap<TaskId, Arc<TurnChannel>>>);

impl Channels {
    pub fn add(&self, task: TaskId, channel: &Arc<TurnChannel>) {
        self.0.lock().insert(task, channel.clone());
    }

    /// A task's next turn may start while this one cleans up, and then keeps its place.
    pub fn remove(&self, task: TaskId, channel: &Arc<TurnChannel>) {
        let mut channels = self.0.lock();
        if channels
            .get(&task)
            .is_some_and(|known| Arc::ptr_eq(known, channel))
        {
            channels.remove(&task);
        }
    }

    pub fn get(&self, task: TaskId) -> Option<Arc<TurnChannel>> {
        self.0.lock().get(&task).cloned()
    }
}
