//! Sends one message, at most once, and gives the first response.

use std::pin::pin;
use std::sync::Arc;

use tokio::sync::oneshot;
use tonic::Code;

use super::{PATIENCE, Remote};
use crate::a2a_client::{CallError, Client, Method, Responses, Result, is_unsupported};
use crate::pb::stream_response::Payload;
use crate::pb::{SendMessageRequest, StreamResponse};

pub struct Sent {
    pub first: Payload,
    /// `None` if the agent does not stream.
    pub rest: Option<Responses<StreamResponse>>,
}

/// The ids of the task and the context that an event is about. A bare message has no task.
pub fn ids(event: &Payload) -> (&str, &str) {
    match event {
        Payload::Task(task) => (&task.id, &task.context_id),
        Payload::StatusUpdate(update) => (&update.task_id, &update.context_id),
        Payload::ArtifactUpdate(update) => (&update.task_id, &update.context_id),
        Payload::Message(message) => ("", &message.context_id),
    }
}

/// The call outlives its turn. If a new task's id arrives when the turn is over and cannot store it, that task is canceled.
pub fn start(
    remote: Arc<Remote>,
    client: Arc<Client>,
    request: SendMessageRequest,
) -> oneshot::Receiver<Result<Sent>> {
    let (mut to_turn, outcome) = oneshot::channel();
    let creates_task = (request.message.as_ref()).is_some_and(|it| it.task_id.is_empty());
    tokio::spawn(async move {
        let give_up = async {
            to_turn.closed().await;
            tokio::time::sleep(PATIENCE).await;
        };
        let sent = tokio::select! {
            sent = pin!(send(&client, request)) => sent,
            () = give_up => return,
        };
        if let Err(Ok(sent)) = to_turn.send(sent)
            && let (id, _) = ids(&sent.first)
            && creates_task
            && !id.is_empty()
            && let Err(error) = remote.cancel(id).await
        {
            let (agent, cause) = (&*remote.name, remote.describe(&error));
            tracing::warn!(
                agent,
                cause,
                "cannot cancel a remote task whose id came late"
            );
        }
    });
    outcome
}

/// Only a call that the server has refused is made again, in a form that it may take.
async fn send(client: &Client, mut request: SendMessageRequest) -> Result<Sent> {
    request.tenant.clone_from(&client.tenant);
    let mut method = Method::SendStreamingMessage;
    loop {
        let refusal = match call(client, method, &request).await {
            Err(CallError::Refused(status)) => status,
            sent => return sent,
        };
        let message = request.message.get_or_insert_default();
        if method == Method::SendStreamingMessage && is_unsupported(&refusal) {
            method = Method::SendMessage;
            let configuration = request.configuration.get_or_insert_default();
            configuration.return_immediately = true;
        } else if refusal.code() == Code::InvalidArgument
            && refusal.message().to_lowercase().contains("context")
            && message.task_id.is_empty()
            && !message.context_id.is_empty()
        {
            // A server may insist on choosing its contexts' ids.
            message.context_id.clear();
        } else {
            return Err(CallError::Refused(refusal));
        }
    }
}

/// A `SendMessageResponse` is also a `StreamResponse`.
async fn call(client: &Client, method: Method, request: &SendMessageRequest) -> Result<Sent> {
    let mut responses: Responses<StreamResponse> = client.stream(method, request).await?;
    let first = responses.next().await?.and_then(|first| first.payload);
    let nothing = || CallError::Nonsense("it is neither a task nor a message".into());
    Ok(Sent {
        first: first.ok_or_else(nothing)?,
        rest: (method == Method::SendStreamingMessage).then_some(responses),
    })
}
