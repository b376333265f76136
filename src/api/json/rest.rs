//! HTTP+JSON (§11).

use bytes::Bytes;
use http::header::ALLOW;
use http::request::Parts;
use percent_encoding::percent_decode_str;
use serde_json::{Map, Value};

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

/// Subscribe takes both verbs, because the specification says POST and its proto says GET.
#[rustfmt::skip]
const ROUTES: [(&str, &str, Method); 12] = [
    ("POST", "/message:send", Method::SendMessage),
    ("POST", "/message:stream", Method::SendStreamingMessage),
    ("GET", "/tasks", Method::ListTasks),
    ("GET", "/tasks/{id}", Method::GetTask),
    ("POST", "/tasks/{id}:cancel", Method::CancelTask),
    ("GET", "/tasks/{id}:subscribe", Method::SubscribeToTask),
    ("POST", "/tasks/{id}:subscribe", Method::SubscribeToTask),
    ("POST", "/tasks/{taskId}/pushNotificationConfigs", Method::CreateTaskPushNotificationConfig),
    ("GET", "/tasks/{taskId}/pushNotificationConfigs", Method::ListTaskPushNotificationConfigs),
    ("GET", "/tasks/{taskId}/pushNotificationConfigs/{id}", Method::GetTaskPushNotificationConfig),
    ("DELETE", "/tasks/{taskId}/pushNotificationConfigs/{id}", Method::DeleteTaskPushNotificationConfig),
    ("GET", "/extendedAgentCard", Method::GetExtendedAgentCard),
];

impl Api {
    pub async fn rest(
        &self,
        peer: &Peer,
        head: &Parts,
        body: Unread,
        tenant: &str,
        path: &str,
    ) -> Result<Response> {
        let (method, from_path) = match route(head.method.as_str(), path) {
            Ok(found) => found,
            Err(other_verbs) => return Ok(no_route(Reply::to(&head.headers), path, &other_verbs)),
        };
        let answer = async {
            let request = self
                .dispatcher
                .authenticate(Binding::Rest, peer, head)
                .await?;
            let request = &request;
            let call = |text: Bytes| async move {
                if !text.is_empty() && !json::is_object(&text)? {
                    return Err(Error::invalid("body", "must be a JSON object"));
                }
                let mut params = Params {
                    query: query(head.uri.query().unwrap_or_default()),
                    text,
                    path: from_path,
                };
                params.set_tenant(tenant);
                self.json_call(request, method, params).await
            };
            if head.method != "POST" {
                return call(Bytes::new()).await;
            }
            let caller = &request.call.caller;
            self.bodies
                .json(caller, head, body, |text, _| call(text))
                .await
        };
        let answer = answer.await;
        self.dispatcher
            .count(Binding::Rest, Some(method), code_of(&answer));
        match answer? {
            JsonAnswer::One(schema, encoded) => {
                let mut document = Document::default();
                document.message(schema, encoded)?;
                self.outgoing.json(Reply::to(&head.headers), document)
            }
            JsonAnswer::Small(json) => {
                let mut document = Document::default();
                document.value(&json);
                self.outgoing.json(Reply::to(&head.headers), document)
            }
            JsonAnswer::Stream(events) => {
                let schema = json::schema("StreamResponse");
                let put_event = move |document: &mut Document, update: Update| {
                    document.message(schema, update.bytes)
                };
                Ok(self.outgoing.event_stream(events, put_event, reply::status))
            }
        }
    }
}

/// The method and the path's variables, or else the verbs that the path does take.
fn route(verb: &str, path: &str) -> Result<(Method, Map<String, Value>), Vec<&'static str>> {
    let path = path.strip_suffix('/').unwrap_or(path);
    let mut other_verbs = Vec::new();
    for (route_verb, template, method) in ROUTES {
        match capture(template, path) {
            Some(params) if route_verb == verb => return Ok((method, params)),
            Some(_) => other_verbs.push(route_verb),
            None => {}
        }
    }
    Err(other_verbs)
}

fn no_route(reply: Reply, path: &str, other_verbs: &[&str]) -> Response {
    let path = excerpt(path);
    if other_verbs.is_empty() {
        let message =
            format!("nothing is at {path:?}; the card is at /.well-known/agent-card.json");
        return reply.error(ErrorKind::MethodNotFound.error(message));
    }
    let mut response = reply.error(
        ErrorKind::MethodNotAllowed.error(format!("{path:?} takes {}", other_verbs.join(" or "))),
    );
    let allowed = other_verbs
        .join(", ")
        .try_into()
        .expect("verbs are plain text");
    response.headers_mut().insert(ALLOW, allowed);
    response
}

/// The values of a template's variables. A task's id ends at a colon; a config's id may hold one.
fn capture(template: &str, path: &str) -> Option<Map<String, Value>> {
    let mut params = Map::new();
    let mut segments = path.split('/');
    for pattern in template.split('/') {
        let segment = percent_decode_str(segments.next()?).decode_utf8_lossy();
        match pattern
            .strip_prefix('{')
            .and_then(|pattern| pattern.split_once('}'))
        {
            Some((name, suffix)) => {
                let value = segment
                    .strip_suffix(suffix)
                    .filter(|value| !params.is_empty() || !value.contains(':'))?;
                params.insert(name.into(), value.into());
            }
            None if pattern == segment => {}
            None => return None,
        }
    }
    segments.next().is_none().then_some(params)
}

/// ProtoJSON reads numbers from strings, but not booleans or an enum's number.
fn query(query: &str) -> Map<String, Value> {
    let typed = |name: &str, text: &str| match name {
        "includeArtifacts" | "include_artifacts" => text
            .to_ascii_lowercase()
            .parse::<bool>()
            .ok()
            .map(Value::from),
        "status" => text.parse::<i32>().ok().map(Value::from),
        _ => None,
    };
    let pairs = form_urlencoded::parse(query.as_bytes()).filter(|(_, text)| !text.is_empty());
    pairs
        .map(|(name, text)| {
            (
                name.to_string(),
                typed(&name, &text).unwrap_or_else(|| text.into()),
            )
        })
        .collect()
}
