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
mod outbox;
mod question;
mod request;
mod result;
mod revision;
mod task;
mod tools;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::header::{ALLOW, ORIGIN};
use http::request::Parts;
use http::{HeaderValue, Method, StatusCode};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use self::call::ToolCall;
use self::fault::{Fault, METHOD_NOT_FOUND};
use self::outbox::{Outbound, json_response};
use self::request::Request;
use self::revision::{Revision, SESSION_HEADER};
use super::authenticated::Authenticated;
use super::body::{Share, Unread};
use super::compose::Printed;
use super::dispatch::Binding;
use super::reply::Response;
use super::{Api, Peer};
use crate::error::{ErrorKind, Result, excerpt};
use crate::json;

/// How long a client may keep a list of tools. A reload can change it.
const LIST_MILLISECONDS: u64 = 60_000;
const MAX_BATCH: usize = 64;

/// What the server has to say to one message.
enum Answer {
    /// It was a notification or a response.
    Nothing,
    Now(Printed),
    /// A tool call's messages, which end with its result.
    Later(mpsc::Receiver<Outbound>),
}

impl Api {
    /// `tenant` is the one agent to offer, or empty for all.
    pub(super) async fn mcp(
        &self,
        peer: &Peer,
        head: &Parts,
        body: Unread,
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
        body: Unread,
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
        let name = caller.call.caller.clone();
        let answer = |text, share| self.answer_body(caller, head, tenant, text, share, id);
        self.bodies.json(&name, head, body, answer).await
    }

    async fn answer_body(
        &self,
        caller: Authenticated,
        head: &Parts,
        tenant: &str,
        text: Bytes,
        share: Share,
        id: &mut Value,
    ) -> Result<Response, Fault> {
        let message = json::parse(&text)?;
        drop(text);
        let message = match message {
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
            Answer::Now(response) => json_response(response),
            Answer::Later(messages) => outbox::call_response(messages).await,
        })
    }

    async fn answer(
        &self,
        caller: Authenticated,
        request: Request,
        tenant: &str,
        share: Share,
    ) -> Result<Answer, Fault> {
        let is_new = request.revision.is_new();
        let listing = |mut result: Value| {
            if is_new {
                (result["ttlMs"], result["cacheScope"]) =
                    (LIST_MILLISECONDS.into(), "private".into());
            }
            request.response(result)
        };
        let response = match (request.method.as_deref(), is_new) {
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
            (Some("ping"), false) => outbox::short(&request.response(json!({}))),
            (Some("server/discover"), true) => {
                let versions = Revision::NEWEST_FIRST.map(Revision::name);
                let result = json!({"supportedVersions": versions, "capabilities": {"tools": {}}});
                outbox::short(&listing(result))
            }
            (Some("tools/list"), _) => {
                let (dispatcher, call) = (&*self.dispatcher, &caller.call);
                let list = || {
                    let tools = tools::list(dispatcher, call, tenant);
                    Ok(outbox::text_of(&listing(json!({"tools": tools}))))
                };
                let make = || dispatcher.describe_agents(call, list);
                dispatcher.composer.print(&call.caller, make).await?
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
        Ok(Answer::Now(response))
    }

    /// The responses are one array, or a stream if the batch has tool calls. Those run side by side.
    async fn answer_batch(
        &self,
        caller: &Authenticated,
        head: &Parts,
        tenant: &str,
        batch: Vec<Value>,
        share: Share,
    ) -> Result<Response, Fault> {
        if !(1..=MAX_BATCH).contains(&batch.len()) {
            let problem = format!("a batch must have 1 to {MAX_BATCH} messages");
            return Err(Fault::malformed(problem));
        }
        // Each list may be large, and all would be held until the last was made.
        if batch
            .iter()
            .filter(|one| one["method"] == "tools/list")
            .count()
            > 1
        {
            return Err(Fault::malformed("a batch may have only one tools/list"));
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
                Ok(Answer::Later(messages)) => calls.push(outbox::as_stream(messages)),
                Err(fault) => {
                    self.dispatcher.count(Binding::Mcp, None, fault.grpc_code());
                    responses.push(outbox::short(&fault.message(&id)));
                }
            }
        }
        Ok(if !calls.is_empty() {
            let responses = stream::iter(responses).map(Outbound::Response);
            outbox::events_response(responses.chain(stream::select_all(calls)))
        } else if responses.is_empty() {
            accepted()
        } else {
            outbox::array_response(responses)
        })
    }
}

/// A client that asks for a revision which is not served is offered the last one with a handshake.
fn initialize(request: &Request) -> Response {
    let asked = request.params["protocolVersion"].as_str();
    let revision = asked.and_then(Revision::named).filter(|one| !one.is_new());
    let revision = revision.unwrap_or(Revision::November2025);
    let mut response = json_response(outbox::short(&request.response(json!({
        "protocolVersion": revision.name(),
        "capabilities": {"tools": {}},
        "serverInfo": request::server_info(),
    }))));
    let session = revision::new_session(revision, &request.params["capabilities"]);
    response.headers_mut().insert(
        SESSION_HEADER,
        session
            .try_into()
            .expect("it is letters, digits and hyphens"),
    );
    response
}

fn accepted() -> Response {
    let mut response = Response::default();
    *response.status_mut() = StatusCode::ACCEPTED;
    response
}
