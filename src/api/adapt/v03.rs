//! A2A 0.3 over JSON-RPC. A call becomes the 1.0 call that means the same, and its answer is printed in 0.3's form.

use bytes::Bytes;

use http::HeaderMap;
use prost::Message as _;
use serde_json::{Value, json};

use super::whole::Chunks;
use crate::api::authenticated::Authenticated;
use crate::api::json::JsonAnswer;
use crate::api::json::params::Params;
use crate::api::{Api, headers};
use crate::engine::Method;
use crate::error::{ErrorKind, Result, excerpt};
use crate::json::Document;
use crate::offload;
use crate::pb::{ListTaskPushNotificationConfigsResponse, TaskPushNotificationConfig};
use crate::task::WebhookBody;
use crate::v03::print::{self, Framing};
use crate::v03::{VERSION, request};

#[rustfmt::skip]
pub const METHODS: [(&str, Method); 10] = [
    ("message/send", Method::SendMessage),
    ("message/stream", Method::SendStreamingMessage),
    ("tasks/get", Method::GetTask),
    ("tasks/cancel", Method::CancelTask),
    ("tasks/resubscribe", Method::SubscribeToTask),
    ("tasks/pushNotificationConfig/set", Method::CreateTaskPushNotificationConfig),
    ("tasks/pushNotificationConfig/get", Method::GetTaskPushNotificationConfig),
    ("tasks/pushNotificationConfig/list", Method::ListTaskPushNotificationConfigs),
    ("tasks/pushNotificationConfig/delete", Method::DeleteTaskPushNotificationConfig),
    ("agent/getAuthenticatedExtendedCard", Method::GetExtendedAgentCard),
];

/// A call that was made by one of 0.3's names.
#[derive(Clone, Copy)]
pub struct OldCall {
    pub method: Method,
    /// See [`Framing::has_envelope`].
    has_envelope: bool,
}

impl OldCall {
    pub fn named(name: &str) -> Option<Self> {
        let (_, method) = METHODS.into_iter().find(|(known, _)| *known == name)?;
        Some(Self {
            method,
            has_envelope: false,
        })
    }

    /// Whether even a refusal must come as an event. Clients of 0.3 that ask for a stream read nothing else.
    pub fn expects_events(self, request: &HeaderMap) -> bool {
        matches!(
            self.method,
            Method::SendStreamingMessage | Method::SubscribeToTask
        ) && headers::accepts(request, "text/event-stream")
    }

    /// Appends the encoded task, response or event that the call was answered with.
    pub fn put_result(self, document: &mut Document, encoded: &Bytes, is_last: bool) -> Result<()> {
        offload::run(encoded.len(), || {
            if matches!(self.method, Method::GetTask | Method::CancelTask) {
                return print::task(encoded, document);
            }
            let framing = Framing {
                is_final: is_last,
                has_envelope: self.has_envelope,
            };
            print::response(encoded, framing, document)
        })
    }

    /// Rewrites the parameters, and gives the 1.0 method to call with them.
    fn upgrade(&mut self, params: &mut Params) -> Result<Method> {
        let text = match &params.text[..] {
            b"" => b"{}",
            text => text,
        };
        let upgraded = match self.method {
            Method::SendMessage | Method::SendStreamingMessage => {
                let send = request::send(text)?;
                self.has_envelope = !send.is_tagged;
                send.params
            }
            Method::CreateTaskPushNotificationConfig => request::new_webhook(text)?,
            Method::GetTaskPushNotificationConfig
            | Method::ListTaskPushNotificationConfigs
            | Method::DeleteTaskPushNotificationConfig => request::webhook_ids(text)?,
            _ => return Ok(self.method),
        };
        params.text = upgraded.into();
        if self.method == Method::GetTaskPushNotificationConfig && params.member("id").is_none() {
            // 0.3 may leave out which config it means.
            return Ok(Method::ListTaskPushNotificationConfigs);
        }
        Ok(self.method)
    }
}

impl Api {
    pub async fn old_call(
        &self,
        mut request: Authenticated,
        call: &mut OldCall,
        mut params: Params,
    ) -> Result<JsonAnswer> {
        // The method's name has picked the version, so a header need only name one that is served.
        if let Some(asked) = request.call.version.replace("1.0".to_owned())
            && !headers::is_version(&asked, VERSION)
            && !headers::is_version(&asked, "1.0")
        {
            return Err(ErrorKind::VersionNotSupported.error(format!(
                "version {:?} is not supported; send the header a2a-version: {VERSION}, or none",
                excerpt(&asked)
            )));
        }
        request.call.webhook_body = WebhookBody::Task;
        if call.method == Method::GetExtendedAgentCard {
            let card = self.extended_card(&request, &params, true);
            return card.map_err(|error| match error.kind {
                ErrorKind::UnsupportedOperation => ErrorKind::NoExtendedCard.error(error.message),
                _ => error,
            });
        }
        let method = call.upgrade(&mut params)?;
        // A client that takes only JSON has no use for half of it. CrewAI says so, and would put spaces between chunks.
        if method == Method::SendStreamingMessage
            && request.chunks == Chunks::Streamed
            && params
                .member("configuration")
                .is_some_and(|given| given["acceptedOutputModes"] == json!(["application/json"]))
        {
            request.chunks = Chunks::Held;
        }
        let answer = self.json_call(&request, method, params).await?;
        Ok(match (method, answer) {
            (
                Method::CreateTaskPushNotificationConfig | Method::GetTaskPushNotificationConfig,
                JsonAnswer::One(_, encoded),
            ) => {
                let config = TaskPushNotificationConfig::decode(encoded).unwrap_or_default();
                JsonAnswer::Small(webhook(&config))
            }
            (Method::ListTaskPushNotificationConfigs, JsonAnswer::One(_, encoded)) => {
                let page = ListTaskPushNotificationConfigsResponse::decode(encoded);
                let configs = page.unwrap_or_default().configs;
                JsonAnswer::Small(if call.method == method {
                    configs.iter().map(webhook).collect()
                } else {
                    webhook(own_webhook(&configs)?)
                })
            }
            (Method::DeleteTaskPushNotificationConfig, _) => JsonAnswer::Small(Value::Null),

            (_, answer) => answer,
        })
    }
}

/// The config that was set without an id, or else the first.
fn own_webhook(configs: &[TaskPushNotificationConfig]) -> Result<&TaskPushNotificationConfig> {
    let own = configs.iter().find(|config| config.id == config.task_id);
    own.or(configs.first()).ok_or_else(|| {
        ErrorKind::TaskNotFound
            .error("the task has no webhook; set one with tasks/pushNotificationConfig/set")
    })
}

fn webhook(config: &TaskPushNotificationConfig) -> Value {
    let mut shown = json!({"id": config.id, "url": config.url});
    if let Some(authentication) = &config.authentication {
        shown["authentication"] = json!({"schemes": [authentication.scheme]});
    }
    json!({"taskId": config.task_id, "pushNotificationConfig": shown})
}
