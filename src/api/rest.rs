//! HTTP+JSON (§11).

use http::header::ALLOW;
use http::request::Parts;
use hyper::body::Incoming;
use percent_encoding::percent_decode_str;
use serde_json::{Map, Value};

use super::json_call::{Answer, code_of};
use super::reply::{self, Reply, Response};
use super::{Api, Peer};
use crate::error::{Error, ErrorKind, Result, excerpt};

/// Subscribe takes both verbs, because the specification says POST and its proto says GET.
const ROUTES: [(&str, &str, &str); 12] = [
    ("POST", "/message:send", "SendMessage"),
    ("POST", "/message:stream", "SendStreamingMessage"),
    ("GET", "/tasks", "ListTasks"),
    ("GET", "/tasks/{id}", "GetTask"),
    ("POST", "/tasks/{id}:cancel", "CancelTask"),
    ("GET", "/tasks/{id}:subscribe", "SubscribeToTask"),
    ("POST", "/tasks/{id}:subscribe", "SubscribeToTask"),
    (
        "POST",
        "/tasks/{taskId}/pushNotificationConfigs",
        "CreateTaskPushNotificationConfig",
    ),
    (
        "GET",
        "/tasks/{taskId}/pushNotificationConfigs",
        "ListTaskPushNotificationConfigs",
    ),
    (
        "GET",
        "/tasks/{taskId}/pushNotificationConfigs/{id}",
        "GetTaskPushNotificationConfig",
    ),
    (
        "DELETE",
        "/tasks/{taskId}/pushNotificationConfigs/{id}",
        "DeleteTaskPushNotificationConfig",
    ),
    ("GET", "/extendedAgentCard", "GetExtendedAgentCard"),
];

impl Api {
    pub(super) async fn rest(
        &self,
        peer: &Peer,
        head: &Parts,
        body: Incoming,
        tenant: &str,
        path: &str,
    ) -> Result<Response> {
        let (method, from_path) = match route(head.method.as_str(), path) {
            Ok(found) => found,
            Err(other_verbs) => return Ok(no_route(Reply::to(&head.headers), path, &other_verbs)),
        };
        let answer = async {
            let call = self.call(peer, head).await?;
            let mut params = query(head.uri.query().unwrap_or_default());
            let (json, _share) = if head.method == "POST" {
                self.read_json(&call, head, body).await?
            } else {
                Default::default()
            };
            match json {
                Some(Value::Object(fields)) => params.extend(fields),
                Some(_) => return Err(Error::invalid("body", "must be a JSON object")),
                None => {}
            }
            params.remove("task_id");
            params.extend(from_path);
            if !tenant.is_empty() {
                params.insert("tenant".into(), tenant.into());
            }
            self.json_call(peer, head, &call, method, params).await
        };
        let answer = answer.await;
        self.count("rest", method, code_of(&answer));
        Ok(match answer? {
            Answer::One(response) => Reply::to(&head.headers).json(&response),
            Answer::Many(events) => reply::event_stream(events, |event| {
                event.unwrap_or_else(|error| reply::status(&error))
            }),
        })
    }
}

/// The method and the path's variables, or else the verbs that the path does take.
fn route(verb: &str, path: &str) -> Result<(&'static str, Map<String, Value>), Vec<&'static str>> {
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
    response.headers_mut().extend(
        other_verbs
            .join(", ")
            .try_into()
            .map(|verbs| (ALLOW, verbs)),
    );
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
