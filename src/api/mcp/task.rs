//! The A2A operations that MCP is built on.

use bytes::Bytes;

use crate::agent::labels::ANSWER_TO_KEY;
use crate::api::authenticated::Authenticated;
use crate::api::dispatch::{Answer, Dispatcher};
use crate::engine::{Events, Operation};
use crate::error::{ErrorKind, Result};
use crate::pb::{
    self, CancelTaskRequest, GetTaskRequest, Message, Role, SendMessageConfiguration,
    SendMessageRequest, SubscribeToTaskRequest,
};
use crate::wire::{self, tag};

const MESSAGE_ID_TAG: u32 = 1;

/// One caller's calls to one agent. Each goes through the dispatcher, and so meets the usual rules.
pub struct AgentCalls<'a> {
    pub dispatcher: &'a Dispatcher,
    pub caller: &'a Authenticated,
    pub agent: &'a str,
}

impl AgentCalls<'_> {
    /// Makes the message's id unique, by adding to what it has.
    pub fn request(&self, message: Message) -> SendMessageRequest {
        SendMessageRequest {
            tenant: self.agent.to_owned(),
            message: Some(Message {
                message_id: format!("{}{}", message.message_id, uuid::Uuid::new_v4()),
                role: Role::User.into(),
                ..message
            }),
            configuration: Some(SendMessageConfiguration {
                history_length: Some(0),
                ..Default::default()
            }),
            metadata: None,
        }
    }

    /// Gives the updates of the turn that `message` starts. `asked_at` ties an answer to its question.
    pub async fn send(&self, message: Message, asked_at: Option<&str>) -> Result<Option<Events>> {
        let mut request = self.request(message);
        request.metadata = asked_at.and_then(|time| pb::metadata(ANSWER_TO_KEY, time));
        self.stream(Operation::SendStreamingMessage(request.into()))
            .await
    }

    /// Returns once the message is stored.
    pub async fn submit(&self, mut request: SendMessageRequest) -> Result<()> {
        request
            .configuration
            .get_or_insert_default()
            .return_immediately = true;
        let send = Operation::SendMessage(request.into());
        self.dispatch(send).await.map(drop)
    }

    /// `None` if the task has ended.
    pub async fn subscribe(&self, task_id: &str) -> Result<Option<Events>> {
        let request = SubscribeToTaskRequest {
            tenant: self.agent.to_owned(),
            id: task_id.to_owned(),
        };
        match self
            .stream(Operation::SubscribeToTask(request.into()))
            .await
        {
            Err(error) if error.kind == ErrorKind::UnsupportedOperation => Ok(None),
            events => events,
        }
    }

    /// The encoded `Task`, without its history.
    pub async fn get(&self, task_id: &str) -> Result<Bytes> {
        self.get_with_history(task_id, Some(0)).await
    }

    /// The id of the message that started the task.
    pub async fn first_message_id(&self, task_id: &str) -> Result<String> {
        let task = self.get_with_history(task_id, None).await?;
        let message = wire::field(&task, tag::TASK_HISTORY).unwrap_or_default();
        let id = wire::field(message, MESSAGE_ID_TAG).unwrap_or_default();
        Ok(String::from_utf8_lossy(id).into_owned())
    }

    async fn get_with_history(&self, task_id: &str, history_length: Option<i32>) -> Result<Bytes> {
        let request = GetTaskRequest {
            tenant: self.agent.to_owned(),
            id: task_id.to_owned(),
            history_length,
        };
        match self.dispatch(Operation::GetTask(request.into())).await? {
            Answer::One(task) => Ok(task),
            Answer::Stream(_) => Err(ErrorKind::Internal.error("a unary method gave a stream")),
        }
    }

    pub async fn cancel(&self, task_id: &str) -> Result<()> {
        let request = CancelTaskRequest {
            tenant: self.agent.to_owned(),
            id: task_id.to_owned(),
            metadata: None,
        };
        let cancel = Operation::CancelTask(request.into());
        self.dispatch(cancel).await.map(drop)
    }

    async fn stream(&self, operation: Operation) -> Result<Option<Events>> {
        Ok(match self.dispatch(operation).await? {
            Answer::Stream(events) => Some(events),
            Answer::One(_) => None,
        })
    }

    async fn dispatch(&self, operation: Operation) -> Result<Answer> {
        let (Some(turn), Some(tokens)) = (&self.caller.turn, &self.dispatcher.turn_tokens) else {
            return self.dispatcher.dispatch(self.caller, operation).await;
        };
        let mut caller = self.caller.clone();
        caller.turn = Some(tokens.renew(turn, &mut caller.call).await?);
        self.dispatcher.dispatch(&caller, operation).await
    }
}
