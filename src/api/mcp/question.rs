//! A task's question as an elicitation, and the user's reply as the task's answer.

use serde_json::{Value, json};

use crate::api::dispatch::{Authenticated, Dispatcher};
use crate::engine::Operation;
use crate::error::Result;
use crate::json;
use crate::pb::{self, Message, Role, SendMessageConfiguration, SendMessageRequest, TaskStatus};

const FIELD: &str = "answer";

/// Names one question. It grants nothing that `taskId` does not, so it needs no signature on its way through a client.
#[derive(Clone, PartialEq)]
pub struct Question {
    pub agent: String,
    pub task_id: String,
    /// The timestamp of the status that asked.
    asked_at: String,
}

impl Question {
    pub fn new(agent: &str, task_id: &str, status: &TaskStatus) -> Self {
        Self {
            agent: agent.to_owned(),
            task_id: task_id.to_owned(),
            asked_at: status.timestamp.unwrap_or_default().to_string(),
        }
    }

    pub fn id(&self) -> String {
        format!("{}/{}/{}", self.agent, self.task_id, self.asked_at)
    }

    pub fn from_id(id: &str) -> Option<Self> {
        let [agent, task_id, asked_at] = id
            .splitn(3, '/')
            .map(str::to_owned)
            .collect::<Vec<_>>()
            .try_into()
            .ok()?;
        Some(Self {
            agent,
            task_id,
            asked_at,
        })
    }

    /// Sends the answer in `reply`, which is an elicitation's result. One that was declined or dismissed has none.
    pub async fn answer(
        &self,
        dispatcher: &Dispatcher,
        caller: &Authenticated,
        reply: &Value,
    ) -> Result<()> {
        let Some(text) = reply["content"][FIELD]
            .as_str()
            .filter(|_| reply["action"] == "accept")
        else {
            return Ok(());
        };
        let send = SendMessageRequest {
            configuration: Some(SendMessageConfiguration {
                return_immediately: true,
                history_length: Some(0),
                ..Default::default()
            }),
            metadata: pb::metadata("a2ad.answerTo", self.asked_at.as_str()),
            ..send_request(
                &self.agent,
                Message {
                    task_id: self.task_id.clone(),
                    ..text.into()
                },
            )
        };
        dispatcher
            .dispatch(caller, Operation::SendMessage(send.into()))
            .await
            .map(drop)
    }
}

pub fn send_request(agent: &str, message: Message) -> SendMessageRequest {
    SendMessageRequest {
        tenant: agent.to_owned(),
        message: Some(Message {
            message_id: uuid::Uuid::new_v4().to_string(),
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

/// The request that puts `words` to the user. It has no default, so nothing is chosen unless a person does.
pub fn elicitation(status: &TaskStatus, words: &str) -> Value {
    let mut field = json!({"type": "string", "title": "Answer"});
    let (answers, labels): (Vec<_>, Vec<_>) = choices(status).into_iter().unzip();
    if !answers.is_empty() {
        (field["enum"], field["enumNames"]) = (answers.into(), labels.into());
    }
    let schema = json!({"type": "object", "properties": {FIELD: field}, "required": [FIELD]});
    json!({"method": "elicitation/create", "params": {"mode": "form", "message": words, "requestedSchema": schema}})
}

/// The answer and the label of each of the `options` in a question's data.
pub fn choices(status: &TaskStatus) -> Vec<(String, String)> {
    let message = status
        .message
        .as_ref()
        .and_then(|message| json::from_message("Message", message).ok());
    let parts = message
        .as_ref()
        .and_then(|message| message["parts"].as_array());
    let options = parts
        .into_iter()
        .flatten()
        .find_map(|part| part["data"]["options"].as_array());
    let read = |option: &Value| {
        let answer = option.as_str().or_else(|| {
            ["optionId", "id", "value"]
                .iter()
                .find_map(|key| option[key].as_str())
        })?;
        let label = option["name"]
            .as_str()
            .or(option["label"].as_str())
            .unwrap_or(answer);
        Some((answer.to_owned(), label.to_owned()))
    };
    options.into_iter().flatten().filter_map(read).collect()
}
