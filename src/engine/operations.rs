//! The operations on tasks that exist.

use bytes::Bytes;

use super::follower::{Cursor, Events, Follower, Until};
use super::{Call, Engine, RegisteredAgent};
use crate::error::{ErrorKind, Result};
use crate::pb::{
    AgentCard, CancelTaskRequest, GetExtendedAgentCardRequest, GetTaskRequest, ListTasksRequest,
    SubscribeToTaskRequest, TaskState,
};
use crate::task::page::Query;
use crate::task::snapshot::View;
use crate::task::{Command, check, finished_error};

impl Engine {
    pub async fn get_task(&self, call: &Call, request: GetTaskRequest) -> Result<Bytes> {
        let scope = self.scope(call, &request.tenant)?;
        let view = check::view("historyLength", request.history_length)?;
        Ok(view.trim(self.store.task(&scope.key("id", &request.id)?).await?))
    }

    pub async fn list_tasks(&self, call: &Call, request: ListTasksRequest) -> Result<Bytes> {
        let scope = self.scope(call, &request.tenant)?;
        self.store.list(&scope.owner, &Query::new(request)?).await
    }

    /// Returns once the work has stopped.
    pub async fn cancel_task(&self, call: &Call, request: CancelTaskRequest) -> Result<Bytes> {
        let key = self.scope(call, &request.tenant)?.key("id", &request.id)?;
        let written = self.command(&key, Command::Cancel).await?;
        let stop = written
            .head
            .turn
            .as_ref()
            .and_then(|turn| turn.stop.as_ref());
        let ending = stop.map_or(TaskState::Canceled, |stop| stop.reason().state());
        let mut cursor = Cursor::new(written);
        cursor.skip(Until::TaskEnds).await?;
        match ending {
            TaskState::Canceled => cursor.task().await,
            // A limit or a shutdown had already decided how the task ends.
            state => Err(finished_error(
                ErrorKind::TaskNotCancelable,
                key.id,
                state,
                "be canceled",
            )),
        }
    }

    pub async fn subscribe(&self, call: &Call, request: SubscribeToTaskRequest) -> Result<Events> {
        let scope = self.scope(call, &request.tenant)?;
        scope.require_streaming()?;
        let key = scope.key("id", &request.id)?;
        let written = self.command(&key, Command::Look).await?;
        if written.head.is_finished() {
            return Err(finished_error(
                ErrorKind::UnsupportedOperation,
                key.id,
                written.head.state(),
                "be subscribed to",
            ));
        }
        let ticket = self.stream_ticket(call)?;
        Follower::start(
            Cursor::new(written),
            View::WHOLE,
            Until::TaskEnds,
            ticket,
            None,
        )
        .await
    }

    pub fn extended_card(
        &self,
        call: &Call,
        request: &GetExtendedAgentCardRequest,
    ) -> Result<(&RegisteredAgent, &AgentCard)> {
        let hosted = self.scope(call, &request.tenant)?.hosted;
        let missing = || {
            ErrorKind::UnsupportedOperation
                .error("this agent has no extended card; use its public card")
        };
        Ok((hosted, hosted.extended_card.as_ref().ok_or_else(missing)?))
    }
}
