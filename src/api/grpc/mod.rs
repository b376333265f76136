//! A2A over gRPC (§10).

pub mod codec;
mod deadline;
mod messages;

use std::pin::pin;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{FutureExt, stream};
use http_body_util::Full;
use tonic::body::Body;
use tonic::codec::CompressionEncoding::Gzip;
use tonic::codegen::{BoxStream, Service as _};
use tonic::{Code, Request, Response, Status};

pub use self::deadline::cut_off;
use self::generated::a2a_service_server::{A2aService, A2aServiceServer, SERVICE_NAME};
use self::messages::{COPIED_BYTES, Messages};
use crate::api::authenticated::Authenticated;
use crate::api::body::{RequestBody, gunzipped_size};
use crate::api::dispatch::{Answer, Binding, Dispatcher};
use crate::api::routes::grpc::HEALTH;
use crate::api::{Api, Peer, reply, require_tls};
use crate::engine::{Method, Operation};
use crate::error::{Error, Result};
use crate::pb;
use crate::task::Update;

mod generated {
    include!(concat!(env!("OUT_DIR"), "/service.rs"));
}

/// The server that tonic has generated for `A2AService`.
pub struct Service(A2aServiceServer<Handlers>);

impl Service {
    pub fn new(dispatcher: Arc<Dispatcher>, max_request_bytes: usize) -> Self {
        let server = A2aServiceServer::new(Handlers(dispatcher))
            .accept_compressed(Gzip)
            .send_compressed(Gzip);
        Self(server.max_decoding_message_size(max_request_bytes))
    }
}

impl Api {
    pub async fn grpc(
        &self,
        peer: &Peer,
        request: http::Request<impl RequestBody>,
    ) -> reply::Response {
        let uri = request.uri().clone();
        let (service, method) = uri
            .path()
            .trim_start_matches('/')
            .split_once('/')
            .unwrap_or_default();
        if service != HEALTH
            && let Err(error) = require_tls(peer)
        {
            return Status::from(error).into_http();
        }
        if service != SERVICE_NAME {
            return self.open_service(service, request.map(Body::new)).await;
        }
        let method = Method::from_name(method);
        let response = self.a2a_in_time(peer, method, request).await;
        let status = response.headers().get(Status::GRPC_STATUS);
        let code = status.map_or(Code::Ok, |code| Code::from_bytes(code.as_bytes()));
        self.dispatcher.count(Binding::Grpc, method, code);
        response
    }

    /// Ends the call when the client's `grpc-timeout` runs out. A task that the call has started goes on.
    async fn a2a_in_time(
        &self,
        peer: &Peer,
        method: Option<Method>,
        request: http::Request<impl RequestBody>,
    ) -> reply::Response {
        let deadline = deadline::of(request.headers());
        let expired = async {
            match deadline {
                Some(deadline) => tokio::time::sleep_until(deadline).await,
                None => std::future::pending().await,
            }
        };
        let call = pin!(self.a2a(peer, request));
        let response = tokio::select! {
            biased;
            response = call => response.unwrap_or_else(|error| Status::from(error).into_http()),
            () = expired => deadline::exceeded().into_http(),
        };
        match (deadline, method) {
            (Some(deadline), Some(Method::SendStreamingMessage | Method::SubscribeToTask)) => {
                deadline::cut_off(
                    response,
                    tokio::time::sleep_until(deadline).map(|()| deadline::exceeded()),
                )
            }
            _ => response,
        }
    }

    async fn a2a(
        &self,
        peer: &Peer,
        request: http::Request<impl RequestBody>,
    ) -> Result<reply::Response> {
        let (mut head, body) = request.into_parts();
        let authenticated = self
            .dispatcher
            .authenticate(Binding::Grpc, peer, &head)
            .await?;
        let caller = authenticated.call.caller.clone();
        head.extensions.insert(Box::new(authenticated));
        match head
            .headers
            .get("grpc-encoding")
            .map(|encoding| encoding.as_bytes())
        {
            Some(b"gzip") => {}
            // Most clients accept gzip without wanting its cost. One that wants it compresses its request.
            None | Some(b"identity") => {
                head.headers.remove("grpc-accept-encoding");
            }
            Some(_) => {
                let error = Error::invalid("grpc-encoding", "is not supported; use gzip or none");
                let mut response: reply::Response = Status::from(error).into_http();
                let accepted = http::HeaderValue::from_static("gzip,identity");
                response
                    .headers_mut()
                    .insert("grpc-accept-encoding", accepted);
                return Ok(response);
            }
        }
        let call = |body: Bytes| {
            let mut service = self.grpc.0.clone();
            if let Some(size) = gunzipped_size(&body) {
                service = service.max_decoding_message_size(size);
            }
            service.call(http::Request::from_parts(head, Full::new(body)))
        };
        let Ok(response) = self.bodies.grpc(&caller, body, call).await?;
        Ok(messages::fill(response, self.outgoing))
    }
}

/// The service that `build.rs` generates. Each method only names its operation.
struct Handlers(Arc<Dispatcher>);

type Unary = Result<Response<Bytes>, Status>;
type Streaming = Result<Response<BoxStream<Bytes>>, Status>;

impl Handlers {
    async fn unary<T>(&self, request: Request<T>, operation: fn(T) -> Operation) -> Unary {
        let (authenticated, message) = split(request);
        match self.0.dispatch(&authenticated, operation(message)).await? {
            Answer::One(response) if response.len() <= COPIED_BYTES => Ok(Response::new(response)),
            Answer::One(response) => Ok(Messages::response(
                Bytes::new(),
                Box::pin(stream::iter([Ok(Update::snapshot(response, 0, true))])),
            )),
            Answer::Stream(_) => Err(Status::internal("a unary method gave a stream")),
        }
    }

    async fn streaming<T>(&self, request: Request<T>, operation: fn(T) -> Operation) -> Streaming {
        let (authenticated, message) = split(request);
        match self.0.dispatch(&authenticated, operation(message)).await? {
            Answer::Stream(events) => Ok(Messages::response(Box::pin(stream::empty()), events)),
            Answer::One(_) => Err(Status::internal("a streaming method gave no stream")),
        }
    }
}

fn split<T>(request: Request<T>) -> (Box<Authenticated>, T) {
    let (_, mut extensions, message) = request.into_parts();
    let authenticated = extensions
        .remove()
        .expect("Api::a2a has authenticated the call");
    (authenticated, message)
}

/// Implements the generated trait from a table of its methods.
macro_rules! handlers {
    ($($method:ident($request:ident) -> $answer:ident = $handle:ident($operation:ident);)*) => {
        #[tonic::async_trait]
        impl A2aService for Handlers {
            type SendStreamingMessageStream = BoxStream<Bytes>;
            type SubscribeToTaskStream = BoxStream<Bytes>;

            $(async fn $method(&self, request: Request<Box<pb::$request>>) -> $answer {
                self.$handle(request, Operation::$operation).await
            })*
        }
    };
}

handlers! {
    send_message(SendMessageRequest) -> Unary = unary(SendMessage);
    send_streaming_message(SendMessageRequest) -> Streaming = streaming(SendStreamingMessage);
    get_task(GetTaskRequest) -> Unary = unary(GetTask);
    list_tasks(ListTasksRequest) -> Unary = unary(ListTasks);
    cancel_task(CancelTaskRequest) -> Unary = unary(CancelTask);
    subscribe_to_task(SubscribeToTaskRequest) -> Streaming = streaming(SubscribeToTask);
    create_task_push_notification_config(TaskPushNotificationConfig)
        -> Unary = unary(CreateTaskPushNotificationConfig);
    get_task_push_notification_config(GetTaskPushNotificationConfigRequest)
        -> Unary = unary(GetTaskPushNotificationConfig);
    list_task_push_notification_configs(ListTaskPushNotificationConfigsRequest)
        -> Unary = unary(ListTaskPushNotificationConfigs);
    delete_task_push_notification_config(DeleteTaskPushNotificationConfigRequest)
        -> Unary = unary(DeleteTaskPushNotificationConfig);
    get_extended_agent_card(GetExtendedAgentCardRequest) -> Unary = unary(GetExtendedAgentCard);
}
