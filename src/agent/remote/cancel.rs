//! Cancels a remote task, and finds out what became of it.

use tonic::Code;

use super::Remote;
use crate::a2a_client::{CallError, Result};
use crate::pb::{Task, TaskState};

/// How a remote task stands after a cancel.
pub enum Aftermath {
    /// Its server no longer has it.
    Gone,
    /// The task as its server has it. If the cancel was refused or takes time, it has another state than `CANCELED`.
    Task(Box<Task>),
}

impl Aftermath {
    pub fn state(&self) -> Option<TaskState> {
        match self {
            Self::Gone => None,
            Self::Task(task) => Some(
                task.status
                    .as_ref()
                    .map(|it| it.state())
                    .unwrap_or_default(),
            ),
        }
    }

    /// Whether there is nothing left to cancel.
    pub fn is_over(&self) -> bool {
        self.state().is_none_or(TaskState::is_terminal)
    }
}

impl Remote {
    pub async fn cancel(&self, id: &str) -> Result<Aftermath> {
        let mut task = (self.call(|client| async move { client.cancel_task(id).await })).await;
        if let Err(CallError::Refused(_)) = task {
            task = (self.call(|client| async move { client.get_task(id, Some(0)).await })).await;
        }
        match task {
            Err(error) if error.code() == Some(Code::NotFound) => Ok(Aftermath::Gone),
            task => Ok(Aftermath::Task(task?.into())),
        }
    }
}
