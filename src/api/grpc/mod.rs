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
use crate::api::{Api, Peer, headers, reply, require_tls};
use crate::engine::{Method, Operation};
use crate::error::{Error, Result};
use crate::pb;
use crate::task::Update;

mod generated {
    include!(concat!(env!("OUT_DIR"), "/service.rs"));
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
        let (head, body) = request.into_parts();
        let dispatcher = self.dispatcher.clone();
        let call = dispatcher.authenticate(Binding::Grpc, peer, &head).await?;
        let caller = call.call.caller.clone();
        let mut service = A2aServiceServer::new(Handlers { dispatcher, call });
        match headers::first(&head.headers, "grpc-encoding").map(|encoding| encoding.as_bytes()) {
            // Most clients accept gzip without wanting its cost. One that wants it compresses its request.
            Some(b"gzip") => service = service.accept_compressed(Gzip).send_compressed(Gzip),
            None | Some(b"identity") => {}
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
            let max_bytes = gunzipped_size(&body).unwrap_or(self.settings.max_request_bytes);
            let request = http::Request::from_parts(head, Full::new(body));
            service.max_decoding_message_size(max_bytes).call(request)
        };
        let Ok(response) = self.bodies.grpc(&caller, body, call).await?;
        Ok(messages::fill(response, self.outgoing))
    }
}

/// The service that `build.rs` generates, for one call. Each method only names its operation.
struct Handlers {
    dispatcher: Arc<Dispatcher>,
    call: Authenticated,
}

type Unary = Result<Response<Bytes>, Status>;
type Streaming = Result<Response<BoxStream<Bytes>>, Status>;

impl Handlers {
    async fn unary<T>(&self, request: Request<T>, operation: fn(T) -> Operation) -> Unary {
        let operation = operation(request.into_inner());
        match self.dispatcher.dispatch(&self.call, operation).await? {
            Answer::One(response) if response.len() <= COPIED_BYTES => Ok(Response::new(response)),
            Answer::One(response) => Ok(Messages::response(
                Bytes::new(),
                Box::pin(stream::iter([Ok(Update::snapshot(response, 0, true))])),
            )),
            Answer::Stream(_) => Err(Status::internal("a unary method gave a stream")),
        }
    }

    async fn streaming<T>(&self, request: Request<T>, operation: fn(T) -> Operation) -> Streaming {
        let operation = operation(request.into_inner());
        match self.dispatcher.dispatch(&self.call, operation).await? {
            Answer::Stream(events) => Ok(Messages::response(Box::pin(stream::empty()), events)),
            Answer::One(_) => Err(Status::internal("a streaming method gave no stream")),
        }
    }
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
