//! JSON-RPC 2.0 (§9).

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::StatusCode;
use http::request::Parts;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::api::adapt::v03::{self, OldCall};
use crate::api::body::Unread;
use crate::api::dispatch::Binding;
use crate::api::json::params::Params;
use crate::api::json::{JsonAnswer, code_of};
use crate::api::reply::{self, Reply, Response};
use crate::api::{Api, Peer};
use crate::engine::Method;
use crate::error::{Error, ErrorKind, Result, excerpt};
use crate::json::{self, Document};
use crate::task::Update;

/// The code of errors that HTTP has a status for and A2A has no code for.
const SERVER_ERROR: i32 = -32000;
/// A stream keeps its request's id outside every budget, and repeats it in each event.
const MAX_ID_BYTES: usize = 1024;

/// As much of a request's envelope as could be read.
#[derive(Default)]
struct Envelope {
    id: Value,
    method: Option<Method>,
    /// Set if the method was named as in A2A 0.3.
    old: Option<OldCall>,
}

/// A request's members, of any type, so that each wrong one gets an error of its own.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Members<'a> {
    #[serde(deserialize_with = "even_null")]
    id: Option<Value>,
    jsonrpc: Value,
    method: Value,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
}

/// An `id` of `null` is allowed, and one that is missing is not.
fn even_null<'de, D: Deserializer<'de>>(member: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(member).map(Some)
}

impl Api {
    pub async fn json_rpc(
        &self,
        peer: &Peer,
        head: &Parts,
        body: Unread,
        tenant: &str,
    ) -> Response {
        let mut envelope = Envelope::default();
        let answer = async {
            let request = self
                .dispatcher
                .authenticate(Binding::JsonRpc, peer, head)
                .await?;
            let (request, envelope) = (&request, &mut envelope);
            let call = |text, _| async move {
                let (method, mut params) = envelope.read_from(text)?;
                params.set_tenant(tenant);
                match &mut envelope.old {
                    Some(call) => Box::pin(self.old_call(request.clone(), call, params)).await,
                    None => self.json_call(request, method, params).await,
                }
            };
            self.bodies
                .json(&request.call.caller, head, body, call)
                .await
        }
        .await;
        let Envelope { id, method, old } = envelope;
        self.dispatcher
            .count(Binding::JsonRpc, method, code_of(&answer));

        let reply = Reply::to(&head.headers);
        let opening = opening(&id);
        let put = move |document: &mut Document, schema, encoded, is_last| match old {
            Some(call) => call.put_result(document, &encoded, is_last),
            None => document.message(schema, encoded),
        };
        let response = answer.and_then(|answer| match answer {
            JsonAnswer::Small(result) => {
                let mut document = Document::default();
                document.value(&json!({"jsonrpc": "2.0", "id": id, "result": result}));
                self.outgoing.json(reply, document)
            }
            JsonAnswer::One(schema, encoded) => {
                let mut document = Document::default();
                put_result(&mut document, &opening, |document| {
                    put(document, schema, encoded, false)
                })?;
                self.outgoing.json(reply, document)
            }
            JsonAnswer::Stream(events) => {
                let (id, schema) = (id.clone(), json::schema("StreamResponse"));
                let put_event = move |document: &mut Document, update: Update| {
                    put_result(document, &opening, |document| {
                        put(document, schema, update.bytes, update.is_last)
                    })
                };
                Ok(self
                    .outgoing
                    .event_stream(events, put_event, move |error| failure(&id, old, error)))
            }
        });
        response.unwrap_or_else(|error| {
            let codes = error.kind.codes();
            let has_http_status =
                codes.json_rpc == SERVER_ERROR || error.kind == ErrorKind::UnsupportedMediaType;
            if !has_http_status && old.is_some_and(|call| call.expects_events(&head.headers)) {
                let events = stream::iter([Err(error)]).boxed();
                let failure = move |error: &Error| failure(&id, old, error);
                return self.outgoing.event_stream(events, |_, _| Ok(()), failure);
            }
            let status = if has_http_status {
                codes.http
            } else {
                StatusCode::OK
            };
            reply.failure(status, &error, &failure(&id, old, &error))
        })
    }
}

impl Envelope {
    /// Keeps the id and the method as soon as they are known, because even an error needs them.
    fn read_from(&mut self, text: Bytes) -> Result<(Method, Params)> {
        let invalid = |problem: &str| Err(ErrorKind::InvalidRequest.error(problem));
        if text.is_empty() {
            return Err(
                ErrorKind::MalformedJson.error("the body is empty; send a JSON-RPC request")
            );
        }
        if !json::is_object(&text)? {
            return invalid("a request must be one JSON object; batches are not supported");
        }
        let request: Members<'_> = json::parse_as(&text)?;
        match request.id {
            Some(Value::String(id)) if id.len() > MAX_ID_BYTES => {
                return invalid(&format!(
                    "`id` is over {MAX_ID_BYTES} bytes; use a shorter one"
                ));
            }
            Some(id @ (Value::String(_) | Value::Number(_) | Value::Null)) => self.id = id,
            _ => {
                return invalid("`id` must be a string or a number: every A2A method has a result");
            }
        }
        if request.jsonrpc != "2.0" {
            return invalid("`jsonrpc` must be \"2.0\"");
        }
        let Value::String(name) = request.method else {
            return invalid("`method` must be a string, such as \"SendMessage\"");
        };
        self.old = OldCall::named(&name);
        self.method = Method::from_name(&name).or(self.old.map(|call| call.method));
        let mut params = Params::default();
        match request.params.map(|params| params.get().as_bytes()) {
            Some(object @ [b'{', ..]) => params.text = text.slice_ref(object),
            None => {}
            Some(_) => return Err(Error::invalid("params", "must be an object")),
        }
        Ok((self.method.ok_or_else(|| unknown_method(&name))?, params))
    }
}

fn unknown_method(name: &str) -> Error {
    let methods: Vec<_> = Method::ALL.iter().map(|method| method.name()).collect();
    ErrorKind::MethodNotFound.error(format!(
        "there is no method {:?}; A2A 1.0 has {}; 0.3 has {}",
        excerpt(name),
        methods.join(", "),
        v03::METHODS.map(|(name, _)| name).join(", ")
    ))
}

/// A response's text up to its result.
fn opening(id: &Value) -> String {
    let id = json::to_vec(id);
    let id = String::from_utf8_lossy(&id);
    [r#"{"jsonrpc":"2.0","id":"#, &id, r#","result":"#].concat()
}

/// Appends a response, whose result `put` appends.
fn put_result(
    document: &mut Document,
    opening: &str,
    put: impl FnOnce(&mut Document) -> Result<()>,
) -> Result<()> {
    document.raw(opening);
    put(document)?;
    document.raw("}");
    Ok(())
}

fn failure(id: &Value, old: Option<OldCall>, error: &Error) -> Value {
    let code = error.kind.codes().json_rpc;
    let mut data = reply::details(error);
    if old.is_some() {
        // Typed clients of 0.3 expect an object here, so they get the `ErrorInfo` alone.
        data = data.get(0).cloned().unwrap_or_default();
    }
    let error = json!({"code": code, "message": error.message, "data": data});
    json!({"jsonrpc": "2.0", "id": id, "error": error})
}
