//! JSON-RPC 2.0 (§9).

use http::StatusCode;
use http::request::Parts;
use hyper::body::Incoming;
use serde_json::{Map, Value, json};

use super::json_call::{Answer, code_of};
use super::reply::{self, Reply, Response};
use super::{Api, Peer};
use crate::error::{Error, ErrorKind, Result};

/// The code of errors that HTTP has a status for and A2A has no code for.
const SERVER_ERROR: i32 = -32000;

/// As much of a request's envelope as could be read.
#[derive(Default)]
struct RpcRequest {
    id: Value,
    method: String,
}

impl Api {
    pub(super) async fn json_rpc(
        &self,
        peer: &Peer,
        head: &Parts,
        body: Incoming,
        tenant: &str,
    ) -> Response {
        let mut envelope = RpcRequest::default();
        let answer = async {
            let call = self.call(peer, head).await?;
            let (request, _share) = self.read_json(&call, head, body).await?;
            let mut params = envelope.open(request)?;
            if !tenant.is_empty() {
                params.insert("tenant".into(), tenant.into());
            }
            self.json_call(peer, head, &call, &envelope.method, params)
                .await
        };
        let answer = answer.await;
        let RpcRequest { id, method } = envelope;
        self.count("jsonrpc", &method, code_of(&answer));

        let reply = Reply::to(&head.headers);
        match answer {
            Ok(Answer::One(result)) => reply.json(&response(&id, Ok(result))),
            Ok(Answer::Many(events)) => {
                reply::event_stream(events, move |event| response(&id, event))
            }
            Err(error) => {
                let codes = error.kind.codes();
                let is_https_own =
                    codes.json_rpc == SERVER_ERROR || error.kind == ErrorKind::UnsupportedMediaType;
                let status = if is_https_own {
                    codes.http
                } else {
                    StatusCode::OK
                };
                reply.failure(status, &error, &response(&id, Err(error.clone())))
            }
        }
    }
}

impl RpcRequest {
    /// Gives the parameters.
    fn open(&mut self, request: Option<Value>) -> Result<Map<String, Value>> {
        let invalid = |problem: &str| Err(ErrorKind::InvalidRequest.error(problem));
        let mut request = match request {
            Some(Value::Object(request)) => request,
            Some(_) => {
                return invalid("a request must be one JSON object; batches are not supported");
            }
            None => {
                return Err(
                    ErrorKind::MalformedJson.error("the body is empty; send a JSON-RPC request")
                );
            }
        };
        match request.remove("id") {
            Some(id @ (Value::String(_) | Value::Number(_) | Value::Null)) => self.id = id,
            _ => {
                return invalid("`id` must be a string or a number: every A2A method has a result");
            }
        }
        if request.get("jsonrpc").and_then(Value::as_str) != Some("2.0") {
            return invalid("`jsonrpc` must be \"2.0\"");
        }
        match request.remove("method") {
            Some(Value::String(method)) => self.method = method,
            _ => return invalid("`method` must be a string, such as \"SendMessage\""),
        }
        match request.remove("params") {
            Some(Value::Object(params)) => Ok(params),
            None | Some(Value::Null) => Ok(Map::new()),
            Some(_) => Err(Error::invalid("params", "must be an object")),
        }
    }
}

fn response(id: &Value, result: Result<Value>) -> Value {
    let outcome = match result {
        Ok(result) => ("result", result),
        Err(error) => {
            let code = error.kind.codes().json_rpc;
            (
                "error",
                json!({"code": code, "message": error.message, "data": reply::details(&error)}),
            )
        }
    };
    Value::from_iter([("jsonrpc", "2.0".into()), ("id", id.clone()), outcome])
}
