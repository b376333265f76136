//! One client for gRPC, JSON-RPC and REST. Requests and responses are ProtoJSON on all three.

use std::sync::LazyLock;

use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use prost_reflect::{DescriptorPool, DynamicMessage};
use serde_json::{Value, json};
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Status};
use tonic_types::StatusExt;

use super::codec::Dynamic;
use super::{PATIENCE, eventually, say, say_to, state};

pub static DESCRIPTORS: LazyLock<DescriptorPool> = LazyLock::new(|| {
    DescriptorPool::decode(&include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"))[..])
        .unwrap()
});

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Binding {
    Grpc,
    JsonRpc,
    Rest,
}

/// An error, the same on every binding but for `code`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Failure {
    /// The gRPC code, the JSON-RPC code or the HTTP status.
    pub code: i64,
    /// From `ErrorInfo`; empty if the connection failed.
    pub reason: String,
    pub domain: String,
    pub metadata: Value,
    pub message: String,
    /// From `BadRequest`.
    pub field: String,
    pub has_retry_info: bool,
}

#[derive(Clone)]
pub struct Client {
    pub binding: Binding,
    address: String,
    headers: http::HeaderMap,
    channel: Channel,
    http: reqwest::Client,
}

impl Client {
    pub fn new(binding: Binding, address: &str) -> Self {
        // A window far larger than a stream's, so that a stalled stream does not stall its connection.
        let endpoint = Endpoint::from_shared(format!("http://{address}"))
            .unwrap()
            .initial_connection_window_size(1 << 30);
        let (channel, http) = (endpoint.connect_lazy(), Self::http().build().unwrap());
        Self {
            binding,
            address: address.to_owned(),
            headers: Default::default(),
            channel,
            http,
        }
    }

    /// For raw HTTP. It trusts no certificate.
    pub fn http() -> reqwest::ClientBuilder {
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        reqwest::Client::builder().no_proxy().tls_certs_only([])
    }

    pub fn with_header(mut self, name: &'static str, value: &str) -> Self {
        self.headers.insert(name, value.parse().unwrap());
        self
    }

    pub fn with_token(self, token: &str) -> Self {
        self.with_header("authorization", &format!("Bearer {token}"))
    }

    /// The one response of a unary method, or the first of a stream.
    pub async fn call(&self, method: &str, request: Value) -> Result<Value, Failure> {
        Ok(self
            .stream(method, request)
            .await?
            .try_next()
            .await?
            .expect("a response"))
    }

    pub async fn stream(&self, method: &str, request: Value) -> Result<Events, Failure> {
        let open = async {
            match self.binding {
                Binding::Grpc => self.grpc(method, request).await,
                _ => self.json(method, request).await,
            }
        };
        tokio::time::timeout(PATIENCE, open)
            .await
            .unwrap_or_else(|_| panic!("{method} is stuck"))
            .map(Events)
    }

    /// A blocking send that gives a task.
    pub async fn send(&self, request: Value) -> Result<Value, Failure> {
        Ok(self.call("SendMessage", request).await?["task"].take())
    }

    pub async fn run(&self, text: &str) -> Value {
        self.send(say(text)).await.unwrap()
    }

    pub async fn answer(&self, id: &str, text: &str) -> Result<Value, Failure> {
        self.send(say_to(id, text)).await
    }

    /// Sends with `returnImmediately`, and gives the task's id.
    pub async fn submit(&self, mut request: Value) -> Result<String, Failure> {
        request["configuration"]["returnImmediately"] = true.into();
        Ok(super::id(&self.send(request).await?).to_owned())
    }

    pub async fn get(&self, id: &str) -> Result<Value, Failure> {
        self.call("GetTask", json!({"id": id})).await
    }

    pub async fn cancel(&self, id: &str) -> Result<Value, Failure> {
        self.call("CancelTask", json!({"id": id})).await
    }

    pub async fn subscribe(&self, id: &str) -> Result<Events, Failure> {
        self.stream("SubscribeToTask", json!({"id": id})).await
    }

    pub async fn wait_for(&self, id: &str, wanted: &str) -> Value {
        eventually(&format!("{id} is {wanted}"), async || {
            self.get(id).await.ok().filter(|task| state(task) == wanted)
        })
        .await
    }

    async fn grpc(&self, method: &str, request: Value) -> Result<Responses, Failure> {
        let service = DESCRIPTORS
            .get_service_by_name("lf.a2a.v1.A2AService")
            .unwrap();
        let descriptor = service
            .methods()
            .find(|known| known.name() == method)
            .unwrap();
        let mut request =
            tonic::Request::new(DynamicMessage::deserialize(descriptor.input(), request).unwrap());
        *request.metadata_mut() = tonic::metadata::MetadataMap::from_headers(self.headers.clone());
        let mut grpc =
            tonic::client::Grpc::new(self.channel.clone()).max_decoding_message_size(usize::MAX);
        grpc.ready().await.map_err(broken)?;
        let path = format!("/{}/{method}", service.full_name())
            .parse()
            .unwrap();
        let responses = grpc
            .server_streaming(request, path, Dynamic(descriptor.output()))
            .await?
            .into_inner();
        let as_json = |message| whole_numbers(serde_json::to_value(message).unwrap());
        Ok(responses.map_ok(as_json).map_err(Failure::from).boxed())
    }

    async fn json(&self, method: &str, request: Value) -> Result<Responses, Failure> {
        let base = format!("http://{}", self.address);
        let (verb, url, body) = match self.binding {
            Binding::Rest => rest_route(&base, method, request),
            _ => (
                "POST",
                base,
                Some(json!({"jsonrpc": "2.0", "id": 7, "method": method, "params": request})),
            ),
        };
        let mut request = self
            .http
            .request(verb.parse().unwrap(), url)
            .headers(self.headers.clone());
        if let Some(body) = body {
            request = request
                .header("content-type", "application/json")
                .body(body.to_string());
        }
        let response = request.send().await.map_err(broken)?;
        let binding = self.binding;
        let open = move |text: &[u8]| {
            let mut json: Value = serde_json::from_slice(text).unwrap();
            match json.get("error") {
                Some(error) => Err(Failure::from(error)),
                None if binding == Binding::Rest => Ok(json),
                None => {
                    assert_eq!((&json["jsonrpc"], &json["id"]), (&json!("2.0"), &json!(7)));
                    Ok(json["result"].take())
                }
            }
        };
        if response.headers()["content-type"] != "text/event-stream" {
            let status = response.status().as_u16();
            let result = open(&response.bytes().await.map_err(broken)?);
            if binding == Binding::Rest {
                assert_eq!(
                    i64::from(status),
                    result.as_ref().map_or_else(|failure| failure.code, |_| 200)
                );
            }
            return Ok(stream::iter([Ok(result?)]).boxed());
        }
        let events = stream::try_unfold(
            (response, bytes::BytesMut::new()),
            move |(mut response, mut text)| async move {
                loop {
                    match text
                        .iter()
                        .position(|byte| *byte == b'\n')
                        .map(|end| text.split_to(end + 1))
                    {
                        Some(line) if line.starts_with(b"data: ") => {
                            return Ok(Some((open(&line[6..])?, (response, text))));
                        }
                        Some(_) => {}
                        None => match response.chunk().await.map_err(broken)? {
                            Some(chunk) => text.extend_from_slice(&chunk),
                            None => return Ok(None),
                        },
                    }
                }
            },
        );
        Ok(events.boxed())
    }
}

fn rest_route(
    base: &str,
    method: &str,
    mut request: Value,
) -> (&'static str, String, Option<Value>) {
    let (verb, template) = match method {
        "SendMessage" => ("POST", "/message:send"),
        "SendStreamingMessage" => ("POST", "/message:stream"),
        "GetTask" => ("GET", "/tasks/{id}"),
        "ListTasks" => ("GET", "/tasks"),
        "CancelTask" => ("POST", "/tasks/{id}:cancel"),
        "SubscribeToTask" => ("POST", "/tasks/{id}:subscribe"),
        "CreateTaskPushNotificationConfig" => ("POST", "/tasks/{taskId}/pushNotificationConfigs"),
        "GetTaskPushNotificationConfig" => ("GET", "/tasks/{taskId}/pushNotificationConfigs/{id}"),
        "ListTaskPushNotificationConfigs" => ("GET", "/tasks/{taskId}/pushNotificationConfigs"),
        "DeleteTaskPushNotificationConfig" => {
            ("DELETE", "/tasks/{taskId}/pushNotificationConfigs/{id}")
        }
        "GetExtendedAgentCard" => ("GET", "/extendedAgentCard"),
        _ => panic!("no route for {method}"),
    };
    let fields = request.as_object_mut().unwrap();
    let plain = |value: &Value| {
        value
            .as_str()
            .map_or_else(|| value.to_string(), str::to_owned)
    };
    let tenant = fields
        .remove("tenant")
        .map(|tenant| format!("/{}", plain(&tenant)))
        .unwrap_or_default();
    let mut url = format!("{base}{tenant}{template}");
    for (name, variable) in [("id", "{id}"), ("taskId", "{taskId}")]
        .into_iter()
        .filter(|(_, one)| template.contains(one))
    {
        let value = fields
            .remove(name)
            .map(|value| plain(&value))
            .unwrap_or_default();
        url = url.replace(
            variable,
            &percent_encoding::utf8_percent_encode(&value, percent_encoding::NON_ALPHANUMERIC)
                .to_string(),
        );
    }
    if verb == "POST" {
        return (verb, url, Some(request));
    }
    let pairs = fields.iter().map(|(name, value)| (name, plain(value)));
    (
        verb,
        format!(
            "{url}?{}",
            form_urlencoded::Serializer::new(String::new())
                .extend_pairs(pairs)
                .finish()
        ),
        None,
    )
}

/// As the server prints them, so that results compare across bindings.
fn whole_numbers(json: Value) -> Value {
    match json {
        Value::Number(number)
            if let Some(whole) = number
                .as_f64()
                .filter(|n| n.fract() == 0.0 && n.abs() < 1e21) =>
        {
            // Adding zero drops the sign of -0.
            (whole + 0.0).to_string().parse().unwrap()
        }
        Value::Array(items) => items.into_iter().map(whole_numbers).collect(),
        Value::Object(fields) => fields
            .into_iter()
            .map(|(name, value)| (name, whole_numbers(value)))
            .collect(),
        other => other,
    }
}

type Responses = BoxStream<'static, Result<Value, Failure>>;

pub struct Events(Responses);

impl std::fmt::Debug for Events {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("an open stream")
    }
}

impl Events {
    pub async fn try_next(&mut self) -> Result<Option<Value>, Failure> {
        tokio::time::timeout(PATIENCE, self.0.try_next())
            .await
            .expect("the stream is stuck")
    }

    pub async fn next(&mut self) -> Value {
        self.try_next().await.unwrap().expect("another event")
    }

    /// Every event that is left. The stream must end without an error.
    pub async fn rest(mut self) -> Vec<Value> {
        let mut events = Vec::new();
        while let Some(event) = self.try_next().await.unwrap() {
            events.push(event);
        }
        events
    }
}

fn broken(error: impl std::fmt::Debug) -> Failure {
    Failure {
        code: Code::Unavailable as i64,
        message: format!("{error:?}"),
        ..Failure::default()
    }
}

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        let info = status.get_details_error_info();
        let violation = status
            .get_details_bad_request()
            .map(|bad| bad.field_violations[0].field.clone());
        Self {
            code: status.code() as i64,
            reason: info
                .as_ref()
                .map(|info| info.reason.clone())
                .unwrap_or_default(),
            domain: info
                .as_ref()
                .map(|info| info.domain.clone())
                .unwrap_or_default(),
            metadata: info
                .filter(|info| !info.metadata.is_empty())
                .map(|info| json!(info.metadata))
                .unwrap_or_default(),
            message: status.message().to_owned(),
            field: violation.unwrap_or_default(),
            has_retry_info: status.get_details_retry_info().is_some(),
        }
    }
}

impl From<&Value> for Failure {
    fn from(error: &Value) -> Self {
        let details = error
            .get("data")
            .unwrap_or(&error["details"])
            .as_array()
            .unwrap();
        let detail = |name: &str| {
            let url = format!("type.googleapis.com/google.rpc.{name}");
            details
                .iter()
                .find(|detail| detail["@type"] == url)
                .unwrap_or(&Value::Null)
        };
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        Self {
            code: error["code"].as_i64().unwrap(),
            reason: text(&detail("ErrorInfo")["reason"]),
            domain: text(&detail("ErrorInfo")["domain"]),
            metadata: detail("ErrorInfo")["metadata"].clone(),
            message: text(&error["message"]),
            field: text(&detail("BadRequest")["fieldViolations"][0]["field"]),
            has_retry_info: !detail("RetryInfo").is_null(),
        }
    }
}
