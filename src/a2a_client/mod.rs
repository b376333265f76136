//! The client for any A2A server, which the commands and `--remote` share.
//!
//! It speaks gRPC, JSON-RPC and REST in 1.0, and JSON-RPC in 0.3. Whatever the binding, its callers give and get
//! 1.0's messages, and a refusal is a gRPC status.

mod bounds;
mod card;
mod error;
mod events;
mod find;
mod grpc;
mod json_call;
mod method;
mod target;

use std::marker::PhantomData;
use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, StatusCode};
use tonic::transport::Channel;
use tonic::{Status, Streaming};

pub use self::bounds::ANY_SIZE;
use self::bounds::Bounds;
pub use self::card::Card;
pub use self::error::{CallError, Result, is_unsupported, root_cause};
use self::json_call::{Dialect, JsonEndpoint, JsonResponses};
pub use self::method::Method;
pub use self::target::{Target, Tls, parse_header, parse_url};
use crate::budget::Permit;
use crate::json::{self, ValueCount};
use crate::pb::{CancelTaskRequest, GetTaskRequest, Task};
use crate::{offload, v03};

const VERSION_HEADER: &str = "a2a-version";

/// One agent, over one of its bindings. Clones share their connections.
#[derive(Clone)]
pub struct Client {
    transport: Transport,
    /// Sent with every call.
    pub headers: HeaderMap,
    /// What the card says that requests must give as their `tenant`.
    pub tenant: String,
    /// An empty permit of the budget that responses count in while they are read.
    pub budget: Arc<Permit>,
    /// False if the card says that the agent does not stream.
    may_stream: bool,
    max_response_bytes: usize,
}

#[derive(Clone)]
enum Transport {
    Grpc(Channel),
    Json(JsonEndpoint),
}

/// What one call answers: one response, or a stream of them.
pub struct Responses<Response> {
    source: Source,
    max_bytes: usize,
    response: PhantomData<fn() -> Response>,
}

enum Source {
    Grpc(Box<Streaming<Bytes>>),
    Json(Box<JsonResponses>),
}

impl Client {
    fn new(target: &Target, transport: Transport) -> Self {
        let version = match &transport {
            Transport::Json(endpoint) if endpoint.dialect == Dialect::Rpc03 => v03::VERSION,
            _ => "1.0",
        };
        let mut headers = target.headers.clone();
        let version = HeaderValue::from_static(version);
        headers.entry(VERSION_HEADER).or_insert(version);
        Self {
            transport,
            headers,
            tenant: String::new(),
            budget: Permit::unlimited().into(),
            may_stream: true,
            max_response_bytes: target.max_response_bytes,
        }
    }

    /// Makes a call. A stream that the agent does not offer is refused here, as [`is_unsupported`] expects.
    pub async fn stream<Response>(
        &self,
        method: Method,
        request: &impl prost::Message,
    ) -> Result<Responses<Response>> {
        if method.streams() && !self.may_stream {
            return Err(Status::unimplemented("the agent does not stream").into());
        }
        let (request, headers) = (request.encode_to_vec(), self.headers.clone());
        let max_bytes = self.max_response_bytes;
        let source = match &self.transport {
            Transport::Grpc(channel) => {
                let (request, budget) = (request.into(), self.budget.clone());
                let call = grpc::call(channel, method, request, headers, max_bytes, budget);
                Source::Grpc(Box::new(call.await?))
            }
            Transport::Json(endpoint) => {
                let bounds = Bounds::new(max_bytes, self.budget.sibling());
                let call = endpoint.call(method, &request, headers, bounds);
                Source::Json(Box::new(call.await?))
            }
        };
        Ok(Responses {
            source,
            max_bytes,
            response: PhantomData,
        })
    }

    /// Makes a call that has one response.
    pub async fn call<Response: prost::Message + prost::Name + Default>(
        &self,
        method: Method,
        request: &impl prost::Message,
    ) -> Result<Response> {
        let response = self.stream(method, request).await?.next().await?;
        response.ok_or_else(|| CallError::Nonsense(format!("{method:?} had no response")))
    }

    /// The task, with up to `history_length` of its messages.
    pub async fn get_task(&self, id: &str, history_length: Option<i32>) -> Result<Task> {
        let request = GetTaskRequest {
            tenant: self.tenant.clone(),
            id: id.to_owned(),
            history_length,
        };
        self.call(Method::GetTask, &request).await
    }

    pub async fn cancel_task(&self, id: &str) -> Result<Task> {
        let request = CancelTaskRequest {
            tenant: self.tenant.clone(),
            id: id.to_owned(),
            metadata: None,
        };
        self.call(Method::CancelTask, &request).await
    }

    /// A plain HTTP request to the same server. `path` is from its root.
    pub async fn http(
        &self,
        verb: http::Method,
        path: &str,
        body: Bytes,
    ) -> Result<(StatusCode, Bytes)> {
        let headers = self.headers.clone();
        match &self.transport {
            Transport::Grpc(channel) => grpc::http(channel, verb, path, headers, body).await,
            Transport::Json(endpoint) => {
                let max_bytes = self.max_response_bytes;
                endpoint.http(verb, path, headers, body, max_bytes).await
            }
        }
    }
}

impl<Response: prost::Message + prost::Name + Default> Responses<Response> {
    /// `None` after the last. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Result<Option<Response>> {
        let encoded = match &mut self.source {
            Source::Grpc(stream) => stream.message().await?,
            Source::Json(responses) => responses.next().await?,
        };
        let decode = |encoded: Bytes| {
            if self.max_bytes != ANY_SIZE
                && encoded.len() > json::MAX_VALUES
                && ValueCount::of_encoded(Response::NAME, &encoded).values > json::MAX_VALUES
            {
                return Err(json::too_many_values().into());
            }
            Response::decode(encoded).map_err(|error| CallError::Nonsense(error.to_string()))
        };
        let decoded = encoded.map(|encoded| offload::run(encoded.len(), || decode(encoded)));
        decoded.transpose()
    }
}
