//! `GetTask`, `ListTasks`, `CancelTask` and `SubscribeToTask`.

use std::sync::Arc;

use bytes::Bytes;

use crate::budget::Permit;
use crate::engine::parts::Engine;
use crate::engine::scope::Scope;
use crate::engine::stream::{Cursor, DisconnectGuard, Recipient, TaskStream, Until, follow};
use crate::error::{Error, ErrorKind, Result};
use crate::pb::{
    CancelTaskRequest, GetTaskRequest, ListTasksRequest, SubscribeToTaskRequest, TaskState,
};
use crate::store::page::Query;
use crate::task::snapshot::View;
use crate::task::{Command, Reason, TaskKey, check, finished_error};

impl Engine {
    pub async fn get_task(&self, scope: &Scope<'_>, request: GetTaskRequest) -> Result<Bytes> {
        let view = check::view("historyLength", request.history_length)?;
        self.read_task(&scope.key("id", &request.id)?, view, self.reader(scope))
            .await
    }

    pub async fn read_task(
        &self,
        key: &TaskKey,
        view: View,
        recipient: Recipient,
    ) -> Result<Bytes> {
        let task = self.store.head(key).await?.visible()?;
        Cursor::at_end(task, recipient).current_task(view).await
    }

    pub async fn list_tasks(&self, scope: &Scope<'_>, request: ListTasksRequest) -> Result<Bytes> {
        let (query, reader) = (self.query(request)?, self.reader(scope));
        let read = async |permit: &mut _| self.store.list(&scope.owner, &query, permit).await;
        let (page, permit) = reader.load(read).await?;
        Ok(reader.page(page, permit))
    }

    /// Checks a `ListTasksRequest`, also for the listings that extras make.
    pub fn query(&self, request: ListTasksRequest) -> Result<Query> {
        if self.policy.lists_need_context && request.context_id.is_empty() {
            let problem = "is missing; this server cannot tell its callers apart, so it lists only by context, \
                unless its operator sets --share-tasks";
            return Err(Error::invalid("contextId", problem));
        }
        Query::new(request)
    }

    /// The recipient of a call that changes nothing, and so may be refused when there is no room for its response.
    pub fn reader(&self, scope: &Scope<'_>) -> Recipient {
        Recipient {
            may_refuse: true,
            ..self.recipient(scope)
        }
    }

    pub fn recipient(&self, scope: &Scope<'_>) -> Recipient {
        Recipient {
            rewrite: scope.rewrite.clone(),
            ..self.recipient_for(&scope.call.caller)
        }
    }

    pub fn recipient_for(&self, caller: &Arc<str>) -> Recipient {
        Recipient {
            budget: self.sending.clone(),
            caller: caller.clone(),
            rewrite: None,
            may_refuse: false,
            copies: 1,
        }
    }

    /// Stores the decision to cancel, and waits until the task has ended. The cursor is then at its end.
    ///
    /// In between, the store wakes the task's turn on whichever server runs it, and that turn stops its agent.
    pub async fn cancel_task(
        &self,
        scope: &Scope<'_>,
        request: CancelTaskRequest,
    ) -> Result<Cursor> {
        let key = scope.key("id", &request.id)?;
        let by = if key.owner.caller == scope.call.caller {
            Reason::Client
        } else {
            Reason::Operator
        };
        let committed = self.writer.apply(&key, Command::Cancel(by)).await?;
        let stop = committed
            .task
            .head
            .turn()
            .and_then(|turn| turn.stop.as_ref());
        let ending = stop.map_or(TaskState::Canceled, |stop| stop.reason.state());
        let mut cursor = Cursor::after(committed, self.recipient(scope));
        cursor.keep_result();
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
        Ok(cursor)
    }

    pub async fn subscribe(
        &self,
        scope: &Scope<'_>,
        request: SubscribeToTaskRequest,
    ) -> Result<TaskStream> {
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
            Cursor::at_end(task, self.reader(scope)),
            View::WHOLE,
            Until::TaskEnds,
            permit,
            DisconnectGuard::default(),
        )
        .await
    }

    pub fn stream_permit(&self, scope: &Scope<'_>) -> Result<Permit> {
        self.streams.take_one(&scope.call.caller)
    }
}
