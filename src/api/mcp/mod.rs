//! Every agent as an MCP tool, over Streamable HTTP. A tool call is a task, sent and followed through the dispatcher.
//!
//! No replica keeps a session. What an old revision's handshake settles travels in the session's id, and a cancel or
//! the reply to a form reaches the replica that holds its call as [`news`].

mod arguments;
mod call;
mod content;
mod fault;
mod files;
mod form;
mod news;
mod oauth;
mod question;
mod request;
mod result;
mod revision;
mod task;
mod tools;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use http::header::{ALLOW, ORIGIN};
use http::request::Parts;
use http::{HeaderValue, Method, StatusCode};
use hyper::body::Incoming;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use self::call::ToolCall;
use self::fault::{Fault, METHOD_NOT_FOUND};
use self::request::Request;
use self::revision::{Revision, SESSION_HEADER};
use super::dispatch::{Authenticated, Binding};
use super::reply::{self, Response};
use super::{Api, Peer};
use crate::budget::Permit;
use crate::error::{ErrorKind, Result, excerpt};
use crate::json::LineReader;
use crate::{json, offload};

/// How long a client may keep a list of tools. A reload can change it.
const LIST_MILLISECONDS: u64 = 60_000;
/// A result that comes this soon is plain JSON. Otherwise the headers of a stream go out.
const QUICK_CALL: Duration = Duration::from_millis(20);
const MAX_BATCH: usize = 64;

/// What the server has to say to one message.
enum Answer {
    /// It was a notification or a response.
    Nothing,
    Now(Value),
    /// A tool call's messages, which end with its result. Null only keeps the connection alive.
    Later(mpsc::Receiver<Value>),
}

impl Api {
    /// `tenant` is the one agent to offer, or empty for all.
    pub(super) async fn mcp(
        &self,
        peer: &Peer,
        head: &Parts,
        body: Incoming,
        tenant: &str,
    ) -> Response {
        let mut id = Value::Null;
        let fault = match self.serve_mcp(peer, head, body, tenant, &mut id).await {
            Ok(response) => return response,
            Err(fault) => fault,
        };
        self.dispatcher.count(Binding::Mcp, None, fault.grpc_code());
        let mut response = fault.response(&id, head);
        if response.status() == StatusCode::METHOD_NOT_ALLOWED {
            response
                .headers_mut()
                .insert(ALLOW, HeaderValue::from_static("POST"));
        }
        let agent = fault.agent.as_deref().unwrap_or(tenant);
        self.complete_challenge(&mut response, peer, head, agent);
        response
    }

    /// Sets `id` as soon as that is known, because even an error needs it.
    async fn serve_mcp(
        &self,
        peer: &Peer,
        head: &Parts,
        body: Incoming,
        tenant: &str,
        id: &mut Value,
    ) -> Result<Response, Fault> {
        if head.headers.contains_key(ORIGIN) {
            self.check_origin(peer, head)?;
        }
        let mut caller = self
            .dispatcher
            .authenticate_for(Binding::Mcp, peer, head, &self.resources(peer, head))
            .await?;
        if head.method != Method::POST {
            let problem =
                "MCP's messages are posted; there is no stream to open and no session to end";
            return Err(ErrorKind::MethodNotAllowed.error(problem).into());
        }
        caller.call.version = Some("1.0".into());
        caller.call.all_callers = false;
        caller.chunks = Default::default();
        let (text, share) = self.read_json(&caller, head, body).await?;
        let (text, share) = (text.unwrap_or_default(), Arc::new(share));
        let message = match offload::run(text.len(), || json::parse(&text))? {
            Value::Array(batch) if request::revision_of(head)?.has_batches() => {
                tools::check_endpoint(&self.dispatcher, &caller.call, tenant)?;
                return Box::pin(self.answer_batch(&caller, head, tenant, batch, share)).await;
            }
            message => message,
        };
        let request = Request::read(head, message, id)?;
        tools::check_endpoint(&self.dispatcher, &caller.call, tenant)?;
        let is_handshake = request.method.as_deref() == Some("initialize");
        if is_handshake && !request.revision.is_new() && !id.is_null() {
            return Ok(initialize(&request));
        }
        Ok(match self.answer(caller, request, tenant, share).await? {
            Answer::Nothing => accepted(),
            Answer::Now(response) => json_response(&response),
            Answer::Later(messages) => call_response(messages).await,
        })
    }

    /// `share` is the body's share of the budget for requests.
    async fn answer(
        &self,
        caller: Authenticated,
        request: Request,
        tenant: &str,
        share: Arc<Permit>,
    ) -> Result<Answer, Fault> {
        let is_new = request.revision.is_new();
        let mut result = match (request.method.as_deref(), is_new) {
            (None, _) => {
                form::take_reply(&self.dispatcher, &caller, &request).await?;
                return Ok(Answer::Nothing);
            }
            (Some(method), _) if request.id.is_null() => {
                if method == "notifications/cancelled" {
                    call::take_cancel(&self.dispatcher, &caller, &request).await?;
                }
                return Ok(Answer::Nothing);
            }
            (Some("ping"), false) => json!({}),
            (Some("server/discover"), true) => {
                let versions = Revision::NEWEST_FIRST.map(Revision::name);
                json!({"supportedVersions": versions, "capabilities": {"tools": {}}})
            }
            (Some("tools/list"), _) => {
                json!({"tools": tools::list(&self.dispatcher, &caller.call, tenant)})
            }
            (Some("tools/call"), _) => {
                let name = request.params["name"].as_str().unwrap_or_default();
                let agent = tools::find(&self.dispatcher, &caller.call, tenant, name)?;
                let dispatcher = self.dispatcher.clone();
                let messages = ToolCall::start(dispatcher, caller, agent, request, share);
                return Ok(Answer::Later(messages));
            }
            (Some(method), _) => {
                let method = excerpt(method);
                let problem = format!("there is no method {method:?}; this server has only tools");
                let status = if is_new {
                    StatusCode::NOT_FOUND
                } else {
                    StatusCode::OK
                };
                return Err(Fault::new(METHOD_NOT_FOUND, problem).with_status(status));
            }
        };
        if is_new {
            (result["ttlMs"], result["cacheScope"]) = (LIST_MILLISECONDS.into(), "private".into());
        }
        Ok(Answer::Now(request.response(result)))
    }

    /// The responses are one array, or a stream if the batch has tool calls. Those run side by side.
    async fn answer_batch(
        &self,
        caller: &Authenticated,
        head: &Parts,
        tenant: &str,
        batch: Vec<Value>,
        share: Arc<Permit>,
    ) -> Result<Response, Fault> {
        if !(1..=MAX_BATCH).contains(&batch.len()) {
            let problem = format!("a batch must have 1 to {MAX_BATCH} messages");
            return Err(Fault::malformed(problem));
        }
        let (mut responses, mut calls) = (Vec::new(), Vec::new());
        for message in batch {
            let mut id = Value::Null;
            let answer = match Request::read(head, message, &mut id) {
                Ok(request) => {
                    self.answer(caller.clone(), request, tenant, share.clone())
                        .await
                }
                Err(fault) => Err(fault),
            };
            match answer {
                Ok(Answer::Nothing) => {}
                Ok(Answer::Now(response)) => responses.push(response),
                Ok(Answer::Later(messages)) => calls.push(as_stream(messages)),
                Err(fault) => {
                    self.dispatcher.count(Binding::Mcp, None, fault.grpc_code());
                    responses.push(fault.message(&id));
                }
            }
        }
        Ok(if !calls.is_empty() {
            events_response(stream::iter(responses).chain(stream::select_all(calls)))
        } else if responses.is_empty() {
            accepted()
        } else {
            json_response(&responses.into())
        })
    }
}

/// A client that asks for a revision which is not served is offered the last one with a handshake.
fn initialize(request: &Request) -> Response {
    let asked = request.params["protocolVersion"].as_str();
    let revision = asked.and_then(Revision::named).filter(|one| !one.is_new());
    let revision = revision.unwrap_or(Revision::November2025);
    let mut response = json_response(&request.response(json!({
        "protocolVersion": revision.name(),
        "capabilities": {"tools": {}},
        "serverInfo": request::server_info(),
    })));
    let session = revision::new_session(revision, &request.params["capabilities"]);
    response.headers_mut().insert(
        SESSION_HEADER,
        session
            .try_into()
            .expect("it is letters, digits and hyphens"),
    );
    response
}

async fn call_response(mut messages: mpsc::Receiver<Value>) -> Response {
    let first = tokio::time::timeout(QUICK_CALL, messages.recv()).await;
    let first = first.ok().flatten().unwrap_or_default();
    if first.get("result").is_some() {
        return json_response(&first);
    }
    events_response(stream::iter([first]).chain(as_stream(messages)))
}

fn as_stream(mut messages: mpsc::Receiver<Value>) -> impl Stream<Item = Value> + Unpin {
    stream::poll_fn(move |context| messages.poll_recv(context))
}

fn events_response(messages: impl Stream<Item = Value> + Send + 'static) -> Response {
    reply::events_response(messages.map(|message| {
        Ok(match message {
            Value::Null => Bytes::from_static(b": keep-alive\n\n"),
            message => {
                let event = [b"data: ", &json::to_vec(&message)[..], b"\n\n"].concat();
                json::escape_line_breaks(event, LineReader::AnyCharset).into()
            }
        })
    }))
}

fn json_response(message: &Value) -> Response {
    reply::whole("application/json", json::to_vec(message).into())
}

fn accepted() -> Response {
    let mut response = Response::default();
    *response.status_mut() = StatusCode::ACCEPTED;
    response
}
