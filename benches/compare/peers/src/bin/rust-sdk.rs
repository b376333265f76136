//! The official Rust SDK, with its in-memory store.

use std::sync::Arc;

use a2a::{
    A2AError, Artifact, Part, StreamResponse, TaskArtifactUpdateEvent, TaskState, TaskStatus,
    TaskStatusUpdateEvent,
};
use a2a_grpc::GrpcHandler;
use a2a_pb::proto::a2a_service_server::A2aServiceServer;
use a2a_server::{AgentExecutor, DefaultRequestHandler, ExecutorContext, InMemoryTaskStore};
use axum::serve::ListenerExt;
use futures_util::stream::{self, BoxStream, StreamExt};
use peers::{ARTIFACT, Word};
use tonic::transport::{Server, server::TcpIncoming};

type Events = BoxStream<'static, Result<StreamResponse, A2AError>>;

struct Agent;

impl AgentExecutor for Agent {
    fn execute(&self, turn: ExecutorContext) -> Events {
        let word = Word::parse(
            turn.message
                .as_ref()
                .and_then(|message| message.text())
                .unwrap_or(""),
        );
        let working = status(&turn, TaskState::Working);
        let completed = status(&turn, TaskState::Completed);
        let chunks = stream::once(async move {
            let texts = word.work().await;
            let count = texts.len();
            stream::iter(
                texts
                    .enumerate()
                    .map(move |(index, text)| chunk(&turn, text, index, count)),
            )
        });
        stream::iter([working])
            .chain(chunks.flatten())
            .chain(stream::iter([completed]))
            .map(Ok)
            .boxed()
    }

    fn cancel(&self, turn: ExecutorContext) -> Events {
        stream::iter([Ok(status(&turn, TaskState::Canceled))]).boxed()
    }
}

fn status(turn: &ExecutorContext, state: TaskState) -> StreamResponse {
    let (task_id, context_id) = turn.task_info();
    let status = TaskStatus {
        state,
        message: None,
        timestamp: None,
    };
    StreamResponse::StatusUpdate(TaskStatusUpdateEvent {
        task_id,
        context_id,
        status,
        metadata: None,
    })
}

fn chunk(turn: &ExecutorContext, text: String, index: usize, count: usize) -> StreamResponse {
    let (task_id, context_id) = turn.task_info();
    StreamResponse::ArtifactUpdate(TaskArtifactUpdateEvent {
        task_id,
        context_id,
        artifact: Artifact {
            artifact_id: ARTIFACT.into(),
            name: None,
            description: None,
            parts: vec![Part::text(text)],
            metadata: None,
            extensions: None,
        },
        append: Some(index > 0),
        last_chunk: Some(index + 1 == count),
        metadata: None,
    })
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let handler = Arc::new(DefaultRequestHandler::new(Agent, InMemoryTaskStore::new()));
    if peers::serves_json() {
        let listener = peers::listen().await?.tap_io(|socket| {
            let _ = socket.set_nodelay(true);
        });
        return Ok(axum::serve(listener, a2a_server::jsonrpc::jsonrpc_router(handler)).await?);
    }
    let incoming = TcpIncoming::from(peers::listen().await?).with_nodelay(Some(true));
    Server::builder()
        .serve_with_incoming(A2aServiceServer::new(GrpcHandler::new(handler)), incoming)
        .await?;
    Ok(())
}
