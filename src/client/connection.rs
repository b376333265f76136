//! One HTTP/2 connection, which carries the gRPC calls and a2ad's own routes.

use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::Bytes;
use clap::ArgMatches;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use http_body_util::{BodyExt, Full};
use percent_encoding::percent_decode_str;
use serde_json::Value;
use tonic::body::Body;
use tonic::client::Grpc;
use tonic::metadata::MetadataMap;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};
use tonic::{Code, Request, Streaming};
use tonic_prost::ProstCodec;
use tower::ServiceExt;

use super::arguments::text;
use super::failure::{Failure, Result};
use crate::json;
use crate::pb::part::Content;
use crate::pb::{self, Artifact, CancelTaskRequest, GetTaskRequest, Task};

const DEFAULT_ADDRESS: &str = "127.0.0.1:50051";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A quiet stream is pinged this often, so that a dead server is noticed. Stock gRPC servers take no more.
const PING_INTERVAL: Duration = Duration::from_secs(300);
/// How often a task is read if its links fail, as they do when an artifact is replaced meanwhile.
const MAX_READS: usize = 3;
const ALL_CALLERS: &str = "a2ad-all";

#[derive(Clone)]
pub struct Connection {
    channel: Channel,
    /// Sent with every call.
    headers: HeaderMap,
    pub tenant: String,
}

impl Connection {
    pub async fn open(arguments: &ArgMatches) -> Result<Self> {
        let address = setting(arguments, "addr", "A2AD_CLIENT_ADDR");
        let address = address.unwrap_or_else(|| DEFAULT_ADDRESS.to_owned());
        let headers = headers(arguments)?;
        let channel = endpoint(&address, arguments)?.connect().await;
        let channel = channel.map_err(|error| Failure::Unreachable {
            cause: root_cause(&error),
            address,
        })?;
        Ok(Self {
            channel,
            headers,
            tenant: text(arguments, "agent").to_owned(),
        })
    }

    /// The same connection, for another agent of its server.
    pub fn to(&self, agent: &str) -> Self {
        Self {
            tenant: agent.to_owned(),
            ..self.clone()
        }
    }

    /// Does `work` on the task `id`. If no agent was named and the default one does not have the task,
    /// this turns to the agent that does, and does the work there.
    pub async fn at_task<T>(
        &mut self,
        id: &str,
        mut work: impl AsyncFnMut(&Self) -> Result<T>,
    ) -> Result<T> {
        let result = work(self).await;
        let may_be_elsewhere = matches!(&result, Err(Failure::Refused(status))
            if matches!(status.code(), Code::NotFound | Code::PermissionDenied));
        if may_be_elsewhere
            && self.tenant.is_empty()
            && let Some(agent) = self.agent_of(id).await
        {
            self.tenant = agent;
            return work(self).await;
        }
        result
    }

    /// Only an a2ad can tell which of its agents has a task.
    pub async fn agent_of(&self, id: &str) -> Option<String> {
        let outline = self.get_json(&format!("tasks/{id}")).await.ok()?;
        outline["agent"].as_str().map(str::to_owned)
    }

    /// Gets a task from whichever agent has it. See [`at_task`](Self::at_task).
    pub async fn find_task(&mut self, id: &str) -> Result<Task> {
        self.at_task(id, async |at| at.get_task(id).await).await
    }

    pub fn is_for_all_callers(&self) -> bool {
        self.headers.contains_key(ALL_CALLERS)
    }

    /// On the wire, a call with one response is a stream of one.
    pub async fn stream<Response: prost::Message + Default + 'static>(
        &self,
        method: &str,
        request: impl prost::Message + 'static,
    ) -> Result<Streaming<Response>> {
        let mut grpc = Grpc::new(self.channel.clone()).max_decoding_message_size(usize::MAX);
        grpc.ready().await.map_err(broken)?;
        let mut request = Request::new(request);
        *request.metadata_mut() = MetadataMap::from_headers(self.headers.clone());
        let path = format!("/{}/{method}", pb::SERVICE).parse();
        let path = path.expect("the names of methods are plain text");
        let response = grpc.server_streaming(request, path, ProstCodec::default());
        Ok(response.await?.into_inner())
    }

    pub async fn call<Response: prost::Message + Default + 'static>(
        &self,
        method: &str,
        request: impl prost::Message + 'static,
    ) -> Result<Response> {
        let response = self.stream(method, request).await?.message().await?;
        response.ok_or_else(|| Failure::Call(format!("the server did not answer {method}")))
    }

    pub async fn get_task(&self, id: &str) -> Result<Task> {
        let request = GetTaskRequest {
            tenant: self.tenant.clone(),
            id: id.to_owned(),
            history_length: None,
        };
        let mut reads = 1;
        loop {
            let task = self.call("GetTask", request.clone()).await?;
            match self.inline(task).await {
                Err(_) if reads < MAX_READS => reads += 1,
                task => return task,
            }
        }
    }

    pub async fn cancel_task(&self, id: &str) -> Result<Task> {
        let request = CancelTaskRequest {
            tenant: self.tenant.clone(),
            id: id.to_owned(),
            ..Default::default()
        };
        self.inline(self.call("CancelTask", request).await?).await
    }

    async fn inline(&self, mut task: Task) -> Result<Task> {
        for artifact in &mut task.artifacts {
            self.inline_artifact(&task.id, artifact).await?;
        }
        Ok(task)
    }

    /// Fetches the parts that a2ad's `--inline-bytes` has replaced with links. They come over this
    /// connection, so no link can lead the credential to another host. Gives whether there were any.
    pub async fn inline_artifact(&self, task: &str, artifact: &mut Artifact) -> Result<bool> {
        let mut had_links = false;
        for part in &mut artifact.parts {
            if let Some(Content::Url(url)) = &part.content
                && let Some(path) = self.download_path(url, task, &artifact.artifact_id)
            {
                let bytes = self.http(Method::GET, &path, Bytes::new()).await?;
                part.content = Some(match String::from_utf8(bytes.into()) {
                    Ok(text) if part.media_type == "application/octet-stream" => {
                        Content::Raw(text.into_bytes())
                    }
                    Ok(text)
                        if part.media_type == "application/json" && part.filename.is_empty() =>
                    {
                        data_printed_as(&text).map_or(Content::Text(text), Content::Data)
                    }
                    Ok(text) => Content::Text(text),
                    Err(error) => Content::Raw(error.into_bytes()),
                });
                had_links = true;
            }
        }
        Ok(had_links)
    }

    /// The path and query to ask this server for, if `url` is the artifact's own download.
    fn download_path(&self, url: &str, task: &str, artifact: &str) -> Option<String> {
        let route = format!("/tasks/{task}/artifacts/");
        let (_, rest) = url.split_once(&route)?;
        let id = rest.split('?').next()?;
        let agent = if self.tenant.is_empty() { "" } else { "/" };
        let is_own = percent_decode_str(id).decode_utf8_lossy() == artifact;
        is_own.then(|| format!("{agent}{}{route}{rest}", self.tenant))
    }

    pub async fn get_json(&self, route: &str) -> Result<Value> {
        self.json(Method::GET, route, Bytes::new()).await
    }

    pub async fn post_json(&self, route: &str, body: &Value) -> Result<Value> {
        self.json(Method::POST, route, body.to_string().into())
            .await
    }

    async fn json(&self, method: Method, route: &str, body: Bytes) -> Result<Value> {
        let answer = self.http(method, &format!("/@a2ad/{route}"), body).await;
        serde_json::from_slice(&answer?).map_err(|_| not_a2ad())
    }

    async fn http(&self, method: Method, path: &str, body: Bytes) -> Result<Bytes> {
        let request = http::Request::builder().method(method).uri(path);
        let request = request.header(CONTENT_TYPE, "application/json");
        let mut request = request.body(Body::new(Full::new(body))).map_err(broken)?;
        request.headers_mut().extend(self.headers.clone());
        let response = self.channel.clone().oneshot(request).await;
        // A server that speaks only gRPC resets the stream.
        let (head, body) = response.map_err(|_| not_a2ad())?.into_parts();
        let body = body.collect().await?.to_bytes();
        if head.status.is_success() {
            return Ok(body);
        }
        let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
        Err(match answer["error"]["message"].as_str() {
            Some(message) => Failure::Call(format!("{}: {message}", head.status)),
            None => not_a2ad(),
        })
    }
}

fn not_a2ad() -> Failure {
    Failure::Call("this needs an a2ad server, and a way to it that also carries HTTP".to_owned())
}

fn broken(error: impl std::error::Error + 'static) -> Failure {
    Failure::Call(format!("the call broke off: {}", root_cause(&error)))
}

/// The layers above it only say "transport error".
fn root_cause(mut error: &(dyn std::error::Error + 'static)) -> String {
    while let Some(cause) = error.source() {
        error = cause;
    }
    error.to_string()
}

fn setting(arguments: &ArgMatches, name: &str, variable: &str) -> Option<String> {
    let flag = arguments.get_one::<String>(name).cloned();
    let value = flag.or_else(|| std::env::var(variable).ok());
    value.filter(|value| !value.is_empty())
}

/// No error quotes a value, since it may be a secret.
fn headers(arguments: &ArgMatches) -> Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    headers.insert("a2a-version", HeaderValue::from_static("1.0"));
    if let Ok(Some(true)) = arguments.try_get_one::<bool>("all") {
        headers.insert(ALL_CALLERS, HeaderValue::from_static("true"));
    }
    for (variable, name) in [("TRACEPARENT", "traceparent"), ("TRACESTATE", "tracestate")] {
        if let Some(value) = std::env::var(variable)
            .ok()
            .and_then(|value| value.try_into().ok())
        {
            headers.insert(name, value);
        }
    }
    // A turn's token must not go to another server.
    let is_elsewhere = arguments.get_one::<String>("addr").is_some_and(|addr| {
        let own = ["A2AD_CLIENT_ADDR", "A2A_SERVER_URL"].map(std::env::var);
        !arguments.contains_id("token") && !own.iter().flatten().any(|own| own == addr)
    });
    let is_meant =
        |token: &String| !(is_elsewhere && token.starts_with(crate::delegation::TOKEN_PREFIX));
    if let Some(token) = setting(arguments, "token", "A2AD_CLIENT_TOKEN").filter(is_meant) {
        let problem = |_| Failure::Usage("the token must be one line of plain text".to_owned());
        let value = format!("Bearer {}", token.trim()).try_into();
        headers.insert(AUTHORIZATION, value.map_err(problem)?);
    }
    for header in arguments.get_many::<String>("header").into_iter().flatten() {
        let parse = |(name, value): (&str, &str)| {
            let name = HeaderName::try_from(name.trim()).ok()?;
            Some((name, HeaderValue::try_from(value.trim()).ok()?))
        };
        let problem = || Failure::Usage("write --header as NAME:VALUE, in plain text".to_owned());
        let (name, value) = header.split_once(':').and_then(parse).ok_or_else(problem)?;
        if name == "traceparent" || name == "tracestate" {
            headers.remove(&name);
        }
        headers.append(name, value);
    }
    Ok(headers)
}

fn endpoint(address: &str, arguments: &ArgMatches) -> Result<Endpoint> {
    let (scheme, host) = address.split_once("://").unwrap_or(("http", address));
    let has_tls_option = ["tls-ca", "tls-cert", "tls-name"]
        .into_iter()
        .any(|name| arguments.contains_id(name));
    let uses_tls = scheme == "https" || arguments.get_flag("tls") || has_tls_option;
    let url = format!("{}://{host}", if uses_tls { "https" } else { "http" });
    let endpoint = Endpoint::from_shared(url)
        .ok()
        .filter(|endpoint| matches!(scheme, "http" | "https") && endpoint.uri().path() == "/");
    let endpoint = endpoint.ok_or_else(|| {
        Failure::Usage(format!(
            "cannot use the address {address:?}; use HOST:PORT, and name an agent with --agent"
        ))
    })?;
    let endpoint = endpoint
        .connect_timeout(CONNECT_TIMEOUT)
        .http2_keep_alive_interval(PING_INTERVAL);
    if !uses_tls {
        return Ok(endpoint);
    }
    endpoint.tls_config(tls(arguments)?).map_err(|error| {
        Failure::Usage(format!(
            "cannot use the TLS options: {}",
            root_cause(&error)
        ))
    })
}

fn tls(arguments: &ArgMatches) -> Result<ClientTlsConfig> {
    let file = |name| {
        arguments
            .get_one::<PathBuf>(name)
            .map(|path| read(path))
            .transpose()
    };
    let config = ClientTlsConfig::new().timeout(CONNECT_TIMEOUT);
    let mut config = match file("tls-ca")? {
        Some(authorities) => config.ca_certificate(Certificate::from_pem(authorities)),
        None => config.with_native_roots(),
    };
    if let (Some(certificate), Some(key)) = (file("tls-cert")?, file("tls-key")?) {
        config = config.identity(Identity::from_pem(certificate, key));
    }
    if let Some(name) = arguments.get_one::<String>("tls-name") {
        config = config.domain_name(name);
    }
    Ok(config)
}

/// A file that the command line names.
pub fn read(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path)
        .map_err(|error| Failure::Usage(format!("cannot read {}: {error}", path.display())))
}

/// The data that a download was printed from, so that a linked part shows as an inline one does.
fn data_printed_as(download: &str) -> Option<pb::Value> {
    let line = download.strip_suffix('\n')?.as_bytes();
    let data = json::read_exact(line)?;
    let printed = json::to_text(
        "google.protobuf.Value",
        &prost::Message::encode_to_vec(&data),
    );
    (printed.ok()? == line).then_some(data)
}
