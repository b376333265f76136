//! What JSON-RPC and REST share: a method and its JSON parameters in, JSON or a stream out.

pub mod params;
mod rest;
mod rpc;

use bytes::Bytes;
use serde_json::Value;

use crate::api::Api;
use crate::api::authenticated::Authenticated;
use crate::api::dispatch::Answer;
use crate::api::json::params::Params;
use crate::engine::{Events, Method, Operation};
use crate::error::Result;
use crate::json::{self, Schema};
use crate::pb::{GetExtendedAgentCardRequest, SendMessageRequest, TaskState};
use crate::store::page;
use crate::v03;

/// An [`Answer`], for a binding to print.
pub enum JsonAnswer {
    /// An encoded response.
    One(Schema, Bytes),
    /// A response that is already JSON.
    Small(Value),
    Stream(Events),
}

pub fn code_of(answer: &Result<JsonAnswer>) -> tonic::Code {
    match answer {
        Ok(_) => tonic::Code::Ok,
        Err(error) => error.kind.codes().grpc,
    }
}

impl Api {
    pub async fn json_call(
        &self,
        request: &Authenticated,
        method: Method,
        params: Params,
    ) -> Result<JsonAnswer> {
        if method == Method::GetExtendedAgentCard {
            return self.extended_card(request, &params, false);
        }
        let operation = read_operation(method, params)?;
        Ok(match self.dispatcher.dispatch(request, operation).await? {
            Answer::One(encoded) => JsonAnswer::One(json::response_schema(method.name()), encoded),
            Answer::Stream(events) => JsonAnswer::Stream(events),
        })
    }

    pub fn extended_card(
        &self,
        request: &Authenticated,
        params: &Params,
        may_speak_0_3: bool,
    ) -> Result<JsonAnswer> {
        let GetExtendedAgentCardRequest { tenant } = *params.read()?;
        let card = self
            .dispatcher
            .extended_card_json(request, &tenant, may_speak_0_3)?;
        Ok(JsonAnswer::Small(card))
    }
}

fn read_operation(method: Method, params: Params) -> Result<Operation> {
    Ok(match method {
        Method::SendMessage => Operation::SendMessage(read_send(&params)?),
        Method::SendStreamingMessage => Operation::SendStreamingMessage(read_send(&params)?),
        Method::GetTask => Operation::GetTask(params.read()?),
        Method::ListTasks => {
            check_state_filter(&params)?;
            Operation::ListTasks(params.read()?)
        }
        Method::CancelTask => Operation::CancelTask(params.read()?),
        Method::SubscribeToTask => Operation::SubscribeToTask(params.read()?),
        Method::CreateTaskPushNotificationConfig => {
            Operation::CreateTaskPushNotificationConfig(params.read()?)
        }
        Method::GetTaskPushNotificationConfig => {
            Operation::GetTaskPushNotificationConfig(params.read()?)
        }
        Method::ListTaskPushNotificationConfigs => {
            Operation::ListTaskPushNotificationConfigs(params.read()?)
        }
        Method::DeleteTaskPushNotificationConfig => {
            Operation::DeleteTaskPushNotificationConfig(params.read()?)
        }
        Method::GetExtendedAgentCard => Operation::GetExtendedAgentCard(params.read()?),
    })
}

fn read_send(params: &Params) -> Result<Box<SendMessageRequest>> {
    let mut send: Box<SendMessageRequest> = params.read()?;
    if let Some(config) = &mut send.configuration
        && let Some(given) = params.member("configuration")
    {
        v03::request::honour_configuration(config, &given)?;
    }
    Ok(send)
}

/// ProtoJSON skips an unknown enum name as it does an unknown field, which here would list every task.
fn check_state_filter(params: &Params) -> Result<()> {
    match params
        .member("status")
        .as_ref()
        .and_then(|status| status.as_str())
    {
        Some(name) if TaskState::from_str_name(name).is_none() => Err(page::unknown_state()),
        _ => Ok(()),
    }
}
