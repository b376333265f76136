//! MCP's errors, which are JSON-RPC errors with an HTTP status.

use std::sync::Arc;

use http::StatusCode;
use http::request::Parts;
use serde_json::{Value, json};

use crate::api::reply::{Reply, Response};
use crate::error::{Error, ErrorKind};

pub const INVALID_REQUEST: i32 = -32600;
pub const METHOD_NOT_FOUND: i32 = -32601;
pub const INVALID_PARAMS: i32 = -32602;
pub const HEADER_MISMATCH: i32 = -32020;
pub const UNSUPPORTED_VERSION: i32 = -32022;

pub struct Fault {
    code: i32,
    status: StatusCode,
    error: Box<Error>,
    data: Option<Box<Value>>,
    /// The agent that the caller lacks a scope for.
    pub agent: Option<Arc<str>>,
}

impl Fault {
    pub fn new(code: i32, message: impl Into<String>) -> Self {
        Self {
            code,
            status: StatusCode::OK,
            error: ErrorKind::InvalidRequest.error(message).into(),
            data: None,
            agent: None,
        }
    }

    /// For a body that is no message.
    pub fn malformed(problem: impl Into<String>) -> Self {
        Self::new(INVALID_REQUEST, problem).with_status(StatusCode::BAD_REQUEST)
    }

    pub fn with_status(self, status: StatusCode) -> Self {
        Self { status, ..self }
    }

    pub fn with_data(self, data: Value) -> Self {
        let data = Some(data.into());
        Self { data, ..self }
    }

    pub fn for_agent(self, name: &Arc<str>) -> Self {
        let agent = Some(name.clone());
        Self { agent, ..self }
    }

    pub fn grpc_code(&self) -> tonic::Code {
        self.error.kind.codes().grpc
    }

    /// An `id` that is not known is left out, because MCP does not allow JSON-RPC's null.
    pub fn message(&self, id: &Value) -> Value {
        let mut message =
            json!({"jsonrpc": "2.0", "error": {"code": self.code, "message": self.error.message}});
        if !id.is_null() {
            message["id"] = id.clone();
        }
        if let Some(data) = &self.data {
            message["error"]["data"] = (**data).clone();
        }
        message
    }

    pub fn response(&self, id: &Value, head: &Parts) -> Response {
        Reply::to(&head.headers).failure(self.status, &self.error, &self.message(id))
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        let codes = error.kind.codes();
        // A2A's own codes mean other things in MCP.
        let is_standard = codes.json_rpc <= INVALID_REQUEST;
        Self {
            code: if is_standard {
                codes.json_rpc
            } else {
                INVALID_REQUEST
            },
            status: codes.http,
            error: error.into(),
            data: None,
            agent: None,
        }
    }
}
