//! a2a-protocol-server, with its in-memory store and without the caps that the cases would hit.

use std::pin::Pin;
use std::sync::Arc;

use a2a_protocol_server::{
    AgentExecutor, EventEmitter, EventQueueWriter, GrpcConfig, GrpcDispatcher, HandlerLimits,
    JsonRpcDispatcher, RequestContext, RequestHandlerBuilder, TaskStoreConfig, serve_with_addr,
};
use a2a_protocol_types::{error::A2aResult, message::Part, task::TaskState};
use peers::{ARTIFACT, Word};
use tonic::transport::{Server, server::TcpIncoming};

const LIFTED: usize = 10_000_000;

struct Agent;

impl AgentExecutor for Agent {
    fn execute<'a>(
        &'a self,
        turn: &'a RequestContext,
        queue: &'a dyn EventQueueWriter,
    ) -> Pin<Box<dyn Future<Output = A2aResult<()>> + Send + 'a>> {
        Box::pin(async move {
            let emit = EventEmitter::new(turn, queue);
            emit.status(TaskState::Working).await?;
            let texts = Word::parse(turn.message.text().unwrap_or("")).work().await;
            let count = texts.len();
            for (index, text) in texts.enumerate() {
                emit.artifact(
                    ARTIFACT,
                    vec![Part::text(text)],
                    Some(index > 0),
                    Some(index + 1 == count),
                )
                .await?;
            }
            emit.status(TaskState::Completed).await
        })
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let limits = HandlerLimits::default()
        .with_max_parts_per_artifact(LIFTED)
        .with_max_cancellation_tokens(LIFTED);
    let mut builder = RequestHandlerBuilder::new(Agent)
        .with_task_store_config(TaskStoreConfig::default().with_max_capacity(None))
        .with_handler_limits(limits)
        .without_agent_card();
    // Its readers lose events once a flood outruns this queue. Every task allocates the whole queue,
    // so only the cases with a flood ask for a longer one.
    if let Ok(events) = std::env::var("BENCH_FLOOD_EVENTS") {
        builder = builder.with_event_queue_capacity(events.parse()?);
    }
    let handler = Arc::new(builder.build()?);
    if peers::serves_json() {
        let addr = serve_with_addr("127.0.0.1:0", JsonRpcDispatcher::new(handler)).await?;
        println!("listening on {addr}");
        return std::future::pending().await;
    }
    let service = GrpcDispatcher::new(handler, GrpcConfig::default()).into_service();
    // The dispatcher's own listener leaves TCP_NODELAY off.
    let incoming = TcpIncoming::from(peers::listen().await?).with_nodelay(Some(true));
    Server::builder()
        .serve_with_incoming(service, incoming)
        .await?;
    Ok(())
}
