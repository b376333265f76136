//! The operations on tasks that exist.

use bytes::Bytes;

use super::cursor::{Cursor, Until};
use super::disconnect::DisconnectGuard;
use super::follower::{Events, follow};
use super::{Engine, Scope};
use crate::error::{ErrorKind, Result};
use crate::pb::{
    CancelTaskRequest, GetTaskRequest, ListTasksRequest, SubscribeToTaskRequest, TaskState,
};
use crate::quota::QuotaPermit;
use crate::task::page::Query;
use crate::task::snapshot::View;
use crate::task::{Command, check, finished_error};

impl Engine {
    pub async fn get_task(&self, scope: &Scope<'_>, request: GetTaskRequest) -> Result<Bytes> {
        let view = check::view("historyLength", request.history_length)?;
        let task = self.store.task(&scope.key("id", &request.id)?).await?;
        Ok(view.trim(task))
    }

    pub async fn list_tasks(&self, scope: &Scope<'_>, request: ListTasksRequest) -> Result<Bytes> {
        self.store.list(&scope.owner, &Query::new(request)?).await
    }

    /// Stores the decision, then waits for the task to end.
    ///
    /// In between, the store wakes the turn's [`Pump`](super::pump::Pump), on
    /// whichever server runs it, and the task ends when the agent has stopped.
    pub async fn cancel_task(
        &self,
        scope: &Scope<'_>,
        request: CancelTaskRequest,
    ) -> Result<Bytes> {
        let key = scope.key("id", &request.id)?;
        let committed = self.writer.apply(&key, Command::Cancel).await?;
        let stop = committed
            .task
            .head
            .turn()
            .and_then(|turn| turn.stop.as_ref());
        let ending = stop.map_or(TaskState::Canceled, |stop| stop.reason.state());
        let mut cursor = Cursor::after(committed);
        cursor.skip(Until::TaskEnds).await?;
        if ending != TaskState::Canceled {
            // A limit or a shutdown had already decided how the task ends.
            return Err(finished_error(
                ErrorKind::TaskNotCancelable,
                key.id,
                ending,
                "be canceled",
            ));
        }
        cursor.current_task().await
    }

    pub async fn subscribe(
        &self,
        scope: &Scope<'_>,
        request: SubscribeToTaskRequest,
    ) -> Result<Events> {
        scope.require_streaming()?;
        let task = self.store.head(&scope.key("id", &request.id)?).await?;
        if task.head.is_finished() {
            return Err(finished_error(
                ErrorKind::UnsupportedOperation,
                task.id,
                task.head.state(),
                "be subscribed to",
            ));
        }
        let permit = self.stream_permit(scope)?;
        follow(
            Cursor::at_end(task),
            View::WHOLE,
            Until::TaskEnds,
            scope.call.chunks,
            permit,
            DisconnectGuard::default(),
        )
        .await
    }

    pub(super) fn stream_permit(&self, scope: &Scope<'_>) -> Result<QuotaPermit> {
        let full = "too many streams are open (--max-streams); close some, or poll GetTask";
        self.streams
            .take(&scope.call.caller, 1)
            .ok_or_else(|| ErrorKind::Exhausted.error(full))
    }
}
