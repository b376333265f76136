//! JSON-RPC 2.0 (§9).

use http::StatusCode;
use http::request::Parts;
use hyper::body::Incoming;
use serde_json::{Map, Value, json};

use super::dispatch::Binding;
use super::json_call::{JsonAnswer, code_of};
use super::reply::{self, Reply, Response};
use super::{Api, Peer};
use crate::engine::Method;
use crate::error::{Error, ErrorKind, Result, excerpt};

/// The code of errors that HTTP has a status for and A2A has no code for.
const SERVER_ERROR: i32 = -32000;

/// As much of a request's envelope as could be read.
#[derive(Default)]
struct Envelope {
    id: Value,
    method: Option<Method>,
}

impl Api {
    pub(super) async fn json_rpc(
        &self,
        peer: &Peer,
        head: &Parts,
        body: Incoming,
        tenant: &str,
    ) -> Response {
        let mut envelope = Envelope::default();
        let answer = async {
            let request = self.dispatcher.authenticate(peer, head).await?;
            let (json, _share) = self.read_json(&request, head, body).await?;
            let (method, mut params) = envelope.read_from(json)?;
            if !tenant.is_empty() {
                params.insert("tenant".into(), tenant.into());
            }
            self.json_call(&request, method, params).await
        };
        let answer = answer.await;
        let Envelope { id, method } = envelope;
        self.dispatcher
            .count(Binding::JsonRpc, method, code_of(&answer));

        let reply = Reply::to(&head.headers);
        match answer {
            Ok(JsonAnswer::One(result)) => reply.json(&response(&id, Ok(result))),
            Ok(JsonAnswer::Stream(events)) => {
                reply::event_stream(events, move |event| response(&id, event))
            }
            Err(error) => {
                let codes = error.kind.codes();
                let has_http_status =
                    codes.json_rpc == SERVER_ERROR || error.kind == ErrorKind::UnsupportedMediaType;
                let status = if has_http_status {
                    codes.http
                } else {
                    StatusCode::OK
                };
                reply.failure(status, &error, &response(&id, Err(error.clone())))
            }
        }
    }
}

impl Envelope {
    /// Keeps the id and the method as soon as they are known, because even an error needs them.
    fn read_from(&mut self, request: Option<Value>) -> Result<(Method, Map<String, Value>)> {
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
        let Some(Value::String(name)) = request.remove("method") else {
            return invalid("`method` must be a string, such as \"SendMessage\"");
        };
        self.method = Method::from_name(&name);
        let params = match request.remove("params") {
            Some(Value::Object(params)) => params,
            None | Some(Value::Null) => Map::new(),
            Some(_) => return Err(Error::invalid("params", "must be an object")),
        };
        Ok((self.method.ok_or_else(|| unknown_method(&name))?, params))
    }
}

fn unknown_method(name: &str) -> Error {
    let methods: Vec<_> = Method::ALL.iter().map(|method| method.name()).collect();
    ErrorKind::MethodNotFound.error(format!(
        "there is no method {:?}; A2A 1.0 has {}",
        excerpt(name),
        methods.join(", ")
    ))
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
