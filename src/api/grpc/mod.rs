//! gRPC (§10), with health and reflection.

pub mod codec;
mod deadline;
mod messages;
mod open;

use std::pin::pin;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, stream};
use http_body_util::Full;
use hyper::body::Incoming;

use tonic::body::Body;
use tonic::codec::CompressionEncoding::Gzip;
use tonic::codegen::{BoxStream, Service as _};
use tonic::{Code, Request, Response, Status};
use tonic_health::server::HealthReporter;

use self::generated::a2a_service_server::{A2aService, A2aServiceServer, SERVICE_NAME};
use self::messages::{COPIED_BYTES, Messages};
use self::open::OpenService;
use crate::api::body::{Framing, RequestBody, SMALL_BYTES, gunzipped_size, plain_message};
use crate::api::dispatch::{Answer, Authenticated, Binding, Dispatcher};
use crate::api::{Api, Peer, cors, reply, require_tls};
use crate::engine::{Method, Operation};
use crate::error::{Error, Result};
use crate::json::ValueCount;
use crate::task::Update;
use crate::{offload, pb};

mod generated {
    include!(concat!(env!("OUT_DIR"), "/service.rs"));
}

/// Every gRPC service on the port.
pub struct Services {
    a2a: A2aServiceServer<Handlers>,
    open: [(&'static str, OpenService); 3],
}

impl Services {
    pub fn new(
        dispatcher: Arc<Dispatcher>,
        health: &HealthReporter,
        max_request_bytes: usize,
    ) -> Self {
        Self {
            a2a: A2aServiceServer::new(Handlers(dispatcher))
                .accept_compressed(Gzip)
                .send_compressed(Gzip)
                .max_decoding_message_size(max_request_bytes),
            open: open::services(health),
        }
    }
}

impl Api {
    /// Web pages can send this, so it passes their guard first.
    pub fn grpc_web<'a>(
        &'a self,
        peer: &'a Peer,
        request: http::Request<Incoming>,
    ) -> BoxFuture<'a, reply::Response> {
        let (head, body) = request.into_parts();
        if let Err(error) = self.keep_out_web_pages(peer, &head) {
            return std::future::ready(reply::Reply::to(&head.headers).error(error)).boxed();
        }
        cors::grpc_web(http::Request::from_parts(head, body), |request| {
            self.grpc(peer, request).boxed()
        })
    }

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
        if service != open::HEALTH
            && let Err(error) = require_tls(peer)
        {
            return Status::from(error).into_http();
        }
        if service == SERVICE_NAME {
            let method = Method::from_name(method);
            let response = self.a2a_in_time(peer, method, request).await;
            let status = response.headers().get(Status::GRPC_STATUS);
            let code = status.map_or(Code::Ok, |code| Code::from_bytes(code.as_bytes()));
            self.dispatcher.count(Binding::Grpc, method, code);
            return response;
        }
        let Some((_, open)) = self.grpc.open.iter().find(|(name, _)| *name == service) else {
            let problem = format!("no such service; use {SERVICE_NAME}");
            return Status::new(Code::Unimplemented, problem).into_http();
        };
        let Ok(response) = open(request.map(Body::new)).await;
        // A health watch or a reflection stream may stay open for ever, and must not hold up an exit.
        let ending = self.drain.ending.clone().cancelled_owned();
        deadline::cut_off(
            response,
            ending.map(|()| Status::unavailable("the server is shutting down")),
        )
    }

    /// Holds the call, but not its task, to the client's `grpc-timeout`.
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
        let (body, mut share) = self.bodies.read(&caller, body, Framing::Grpc).await?;
        // Only a send can hold much data.
        if let Some(message) = plain_message(&body).filter(|message| message.len() > SMALL_BYTES) {
            let count = || ValueCount::of_encoded("SendMessageRequest", message);
            let count = offload::run(message.len(), count);
            crate::api::body::admit_values(&mut share, count)?;
        }
        let size = gunzipped_size(&body).unwrap_or(body.len());
        let mut service = self.grpc.a2a.clone();
        if let Some(size) = gunzipped_size(&body) {
            service = service.max_decoding_message_size(size);
        }
        let request = http::Request::from_parts(head, Full::new(body));
        let Ok(response) = offload::start(size, service.call(request)).await;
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

#[tonic::async_trait]
impl A2aService for Handlers {
    type SendStreamingMessageStream = BoxStream<Bytes>;
    type SubscribeToTaskStream = BoxStream<Bytes>;

    async fn send_message(&self, request: Request<Box<pb::SendMessageRequest>>) -> Unary {
        self.unary(request, Operation::SendMessage).await
    }

    async fn send_streaming_message(
        &self,
        request: Request<Box<pb::SendMessageRequest>>,
    ) -> Streaming {
        self.streaming(request, Operation::SendStreamingMessage)
            .await
    }

    async fn get_task(&self, request: Request<Box<pb::GetTaskRequest>>) -> Unary {
        self.unary(request, Operation::GetTask).await
    }

    async fn list_tasks(&self, request: Request<Box<pb::ListTasksRequest>>) -> Unary {
        self.unary(request, Operation::ListTasks).await
    }

    async fn cancel_task(&self, request: Request<Box<pb::CancelTaskRequest>>) -> Unary {
        self.unary(request, Operation::CancelTask).await
    }

    async fn subscribe_to_task(
        &self,
        request: Request<Box<pb::SubscribeToTaskRequest>>,
    ) -> Streaming {
        self.streaming(request, Operation::SubscribeToTask).await
    }

    async fn create_task_push_notification_config(
        &self,
        request: Request<Box<pb::TaskPushNotificationConfig>>,
    ) -> Unary {
        self.unary(request, Operation::CreateTaskPushNotificationConfig)
            .await
    }

    async fn get_task_push_notification_config(
        &self,
        request: Request<Box<pb::GetTaskPushNotificationConfigRequest>>,
    ) -> Unary {
        self.unary(request, Operation::GetTaskPushNotificationConfig)
            .await
    }

    async fn list_task_push_notification_configs(
        &self,
        request: Request<Box<pb::ListTaskPushNotificationConfigsRequest>>,
    ) -> Unary {
        self.unary(request, Operation::ListTaskPushNotificationConfigs)
            .await
    }

    async fn delete_task_push_notification_config(
        &self,
        request: Request<Box<pb::DeleteTaskPushNotificationConfigRequest>>,
    ) -> Unary {
        self.unary(request, Operation::DeleteTaskPushNotificationConfig)
            .await
    }

    async fn get_extended_agent_card(
        &self,
        request: Request<Box<pb::GetExtendedAgentCardRequest>>,
    ) -> Unary {
        self.unary(request, Operation::GetExtendedAgentCard).await
    }
}
