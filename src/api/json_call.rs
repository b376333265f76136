//! What JSON-RPC and REST share: a method and its JSON parameters in, JSON or a stream out.

use http::header::{CONTENT_TYPE, ORIGIN};
use http::request::Parts;
use hyper::body::Incoming;
use serde_json::{Map, Value, json};

use super::body::{BudgetShare, Framing};
use super::dispatch::{Answer, Authenticated};
use super::{Api, headers, reply};
use crate::engine::{Events, Method, Operation};
use crate::error::{ErrorKind, Result};
use crate::json::{self, UnknownFields};
use crate::pb::TaskState;
use crate::task::page;

/// An [`Answer`] whose single response has been turned into JSON.
pub enum JsonAnswer {
    One(Value),
    Stream(Events),
}

pub fn code_of(answer: &Result<JsonAnswer>) -> tonic::Code {
    match answer {
        Ok(_) => tonic::Code::Ok,
        Err(error) => error.kind.codes().grpc,
    }
}

impl Api {
    /// `None` for an empty body. A web page can send any other content type without asking first.
    pub(super) async fn read_json(
        &self,
        request: &Authenticated,
        head: &Parts,
        body: Incoming,
    ) -> Result<(Option<Value>, BudgetShare)> {
        let (bytes, share) = self
            .bodies
            .read(&request.call.caller, body, Framing::Plain)
            .await?;
        let is_json = headers::text(&head.headers, CONTENT_TYPE)
            .and_then(reply::json_type)
            .is_some();
        if !is_json && (!bytes.is_empty() || head.headers.contains_key(ORIGIN)) {
            return Err(ErrorKind::UnsupportedMediaType
                .error("set Content-Type to application/json or application/a2a+json"));
        }
        if bytes.is_empty() {
            return Ok((None, share));
        }
        Ok((Some(json::parse(&bytes)?), share))
    }

    pub(super) async fn json_call(
        &self,
        request: &Authenticated,
        method: Method,
        params: Map<String, Value>,
    ) -> Result<JsonAnswer> {
        let operation = read_operation(method, params)?;
        let encoded = match self.dispatcher.dispatch(request, operation).await? {
            Answer::One(encoded) => encoded,
            Answer::Stream(events) => return Ok(JsonAnswer::Stream(events)),
        };
        let described = json::method(method.name()).expect("a2a.proto has every method");
        let mut response = json::from_encoded(described.output().full_name(), &encoded)?;
        if method == Method::ListTasks
            && let Some(page) = response.as_object_mut()
        {
            // Required even when they are empty (§3.1.4).
            page.entry("tasks").or_insert(json!([]));
            page.entry("nextPageToken").or_insert(json!(""));
            page.entry("totalSize").or_insert(json!(0));
        }
        Ok(JsonAnswer::One(response))
    }
}

fn read_operation(method: Method, params: Map<String, Value>) -> Result<Operation> {
    Ok(match method {
        Method::SendMessage => Operation::SendMessage(read(params)?),
        Method::SendStreamingMessage => Operation::SendStreamingMessage(read(params)?),
        Method::GetTask => Operation::GetTask(read(params)?),
        Method::ListTasks => {
            check_state_filter(&params)?;
            Operation::ListTasks(read(params)?)
        }
        Method::CancelTask => Operation::CancelTask(read(params)?),
        Method::SubscribeToTask => Operation::SubscribeToTask(read(params)?),
        Method::CreateTaskPushNotificationConfig => {
            Operation::CreateTaskPushNotificationConfig(read(params)?)
        }
        Method::GetTaskPushNotificationConfig => {
            Operation::GetTaskPushNotificationConfig(read(params)?)
        }
        Method::ListTaskPushNotificationConfigs => {
            Operation::ListTaskPushNotificationConfigs(read(params)?)
        }
        Method::DeleteTaskPushNotificationConfig => {
            Operation::DeleteTaskPushNotificationConfig(read(params)?)
        }
        Method::GetExtendedAgentCard => Operation::GetExtendedAgentCard(read(params)?),
    })
}

fn read<M: prost::Message + prost::Name + Default>(params: Map<String, Value>) -> Result<M> {
    json::to_message(M::NAME, params.into(), UnknownFields::Ignore)
}

/// ProtoJSON skips an unknown enum name as it does an unknown field, which here would list every task.
fn check_state_filter(params: &Map<String, Value>) -> Result<()> {
    match params.get("status").and_then(Value::as_str) {
        Some(name) if TaskState::from_str_name(name).is_none() => Err(page::unknown_state()),
        _ => Ok(()),
    }
}
