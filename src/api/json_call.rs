//! What JSON-RPC and REST share: a method's name and JSON in, JSON or a stream out.

use bytes::Bytes;
use http::header::{CONTENT_TYPE, ORIGIN};
use http::request::Parts;
use hyper::body::Incoming;
use prost::Message as _;
use serde_json::{Map, Value, json};

use super::body::{Framing, Share};
use super::{Api, Peer, card, header, reply};
use crate::engine::{Call, Events};
use crate::error::{Error, ErrorKind, Result, excerpt};
use crate::json::{self, UnknownFields};
use crate::pb::TaskState;
use crate::task::page;

pub enum Answer {
    One(Value),
    Many(Events),
}

pub fn code_of(answer: &Result<Answer>) -> tonic::Code {
    answer
        .as_ref()
        .map_or_else(|error| error.kind.codes().grpc, |_| tonic::Code::Ok)
}

impl Api {
    /// `None` for an empty body. A web page can send any other content type without asking first.
    pub(super) async fn read_json(
        &self,
        call: &Call,
        head: &Parts,
        body: Incoming,
    ) -> Result<(Option<Value>, Share)> {
        let (bytes, share) = self.bodies.read(&call.caller, body, Framing::Plain).await?;
        let is_json = header(&head.headers, CONTENT_TYPE)
            .and_then(reply::json_type)
            .is_some();
        if !is_json && (!bytes.is_empty() || head.headers.contains_key(ORIGIN)) {
            return Err(ErrorKind::UnsupportedMediaType
                .error("set Content-Type to application/json or application/a2a+json"));
        }
        Ok((
            (!bytes.is_empty())
                .then(|| json::parse(&bytes))
                .transpose()?,
            share,
        ))
    }

    pub(super) async fn json_call(
        &self,
        peer: &Peer,
        head: &Parts,
        call: &Call,
        method: &str,
        params: Map<String, Value>,
    ) -> Result<Answer> {
        let engine = &self.engine;
        let output = json::method(method)
            .ok_or_else(|| unknown_method(method))?
            .output();
        let response: Bytes = match method {
            "SendStreamingMessage" => {
                return engine
                    .send_streaming(call, read(params)?)
                    .await
                    .map(Answer::Many);
            }
            "SubscribeToTask" => {
                return engine
                    .subscribe(call, read(params)?)
                    .await
                    .map(Answer::Many);
            }
            "SendMessage" => engine.send_message(call, read(params)?).await?,
            "GetTask" => engine.get_task(call, read(params)?).await?,
            "ListTasks" => {
                engine
                    .list_tasks(call, read(with_known_state(params)?)?)
                    .await?
            }
            "CancelTask" => engine.cancel_task(call, read(params)?).await?,
            "CreateTaskPushNotificationConfig" => {
                engine.create_webhook(call, read(params)?).await?
            }
            "GetTaskPushNotificationConfig" => engine.get_webhook(call, read(params)?).await?,
            "ListTaskPushNotificationConfigs" => engine.list_webhooks(call, read(params)?).await?,
            "DeleteTaskPushNotificationConfig" => {
                engine.delete_webhook(call, read(params)?).await?
            }
            "GetExtendedAgentCard" => {
                let (hosted, card) = engine.extended_card(call, &read(params)?)?;
                self.publisher
                    .publish(&hosted.name, card, &card::address(peer, head))?
                    .encode_to_vec()
                    .into()
            }
            _ => return Err(unknown_method(method)),
        };
        let mut response = json::from_encoded(output.full_name(), &response)?;
        if let ("ListTasks", Some(page)) = (method, response.as_object_mut()) {
            // Required even when they are empty (§3.1.4).
            for (name, empty) in [
                ("tasks", json!([])),
                ("nextPageToken", json!("")),
                ("totalSize", json!(0)),
            ] {
                page.entry(name).or_insert(empty);
            }
        }
        Ok(Answer::One(response))
    }
}

fn read<M: prost::Message + prost::Name + Default>(params: Map<String, Value>) -> Result<M> {
    json::to_message(M::NAME, params.into(), UnknownFields::Ignore)
}

fn unknown_method(method: &str) -> Error {
    let methods = super::METHODS.join(", ");
    ErrorKind::MethodNotFound.error(format!(
        "there is no method {:?}; A2A 1.0 has {methods}",
        excerpt(method)
    ))
}

/// ProtoJSON skips an unknown enum name as it does an unknown field, which here would list every task.
fn with_known_state(params: Map<String, Value>) -> Result<Map<String, Value>> {
    match params.get("status").and_then(Value::as_str) {
        Some(name) if TaskState::from_str_name(name).is_none() => Err(page::unknown_state()),
        _ => Ok(params),
    }
}
