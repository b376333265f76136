//! The commands' way to their server, which carries the A2A calls and a2ad's own routes.

use std::path::{Path, PathBuf};

use bytes::Bytes;
use clap::ArgMatches;
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderValue};
use serde_json::Value;
use tonic::Code;

use super::arguments::text;
use super::failure::{Failure, Result};
use crate::a2a_client::{self, CallError, Client, Method, Responses, Target, Tls};
use crate::artifact_file::downloaded_id;
use crate::json;
use crate::pb::part::Content;
use crate::pb::{self, Artifact, CancelTaskRequest, GetTaskRequest, Task};

const DEFAULT_ADDRESS: &str = "127.0.0.1:50051";
/// How often a task is read if its links fail, as they do when an artifact is replaced meanwhile.
const MAX_READS: usize = 3;
const ALL_CALLERS: &str = "a2ad-all";

#[derive(Clone)]
pub struct Connection {
    client: Client,
    is_for_all_callers: bool,
    pub tenant: String,
}

impl Connection {
    pub async fn open(arguments: &ArgMatches) -> Result<Self> {
        let address = setting(arguments, "addr", "A2AD_CLIENT_ADDR");
        let address = address.unwrap_or_else(|| DEFAULT_ADDRESS.to_owned());
        let target = target(&address, arguments)?;
        let client = match Client::connect(&target).await {
            Err(CallError::Unreachable(cause)) => Err(Failure::Unreachable { address, cause }),
            client => client.map_err(Failure::from),
        }?;
        let tenant = match text(arguments, "agent") {
            "" => client.tenant.clone(),
            agent => agent.to_owned(),
        };
        Ok(Self {
            client,
            is_for_all_callers: target.headers.contains_key(ALL_CALLERS),
            tenant,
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
            && self.tenant == self.client.tenant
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
        self.is_for_all_callers
    }

    pub async fn stream<Response>(
        &self,
        method: Method,
        request: impl prost::Message,
    ) -> Result<Responses<Response>> {
        Ok(self.client.stream(method, &request).await?)
    }

    pub async fn call<Response: prost::Message + prost::Name + Default>(
        &self,
        method: Method,
        request: impl prost::Message,
    ) -> Result<Response> {
        Ok(self.client.call(method, &request).await?)
    }

    pub async fn get_task(&self, id: &str) -> Result<Task> {
        let request = GetTaskRequest {
            tenant: self.tenant.clone(),
            id: id.to_owned(),
            history_length: None,
        };
        let mut reads = 1;
        loop {
            let task = self.call(Method::GetTask, request.clone()).await?;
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
        self.inline(self.call(Method::CancelTask, request).await?)
            .await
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
                let bytes = self.http(http::Method::GET, &path, Bytes::new()).await?;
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
        let (in_path, query) = rest.split_once('?').unwrap_or((rest, ""));
        let agent = if self.tenant.is_empty() { "" } else { "/" };
        let is_own = downloaded_id(in_path, query) == artifact;
        is_own.then(|| format!("{agent}{}{route}{rest}", self.tenant))
    }

    pub async fn get_json(&self, route: &str) -> Result<Value> {
        self.json(http::Method::GET, route, Bytes::new()).await
    }

    pub async fn post_json(&self, route: &str, body: &Value) -> Result<Value> {
        self.json(http::Method::POST, route, body.to_string().into())
            .await
    }

    async fn json(&self, verb: http::Method, route: &str, body: Bytes) -> Result<Value> {
        let answer = self.http(verb, &format!("/@a2ad/{route}"), body).await;
        serde_json::from_slice(&answer?).map_err(|_| not_a2ad())
    }

    async fn http(&self, verb: http::Method, path: &str, body: Bytes) -> Result<Bytes> {
        let (status, body) = match self.client.http(verb, path, body).await {
            Err(CallError::Nonsense(_)) => return Err(not_a2ad()),
            response => response?,
        };
        if status.is_success() {
            return Ok(body);
        }
        let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
        Err(match answer["error"]["message"].as_str() {
            Some(message) => Failure::Call(format!("{status}: {message}")),
            None => not_a2ad(),
        })
    }
}

fn not_a2ad() -> Failure {
    Failure::Call("this needs an a2ad server, and a way to it that also carries HTTP".to_owned())
}

fn setting(arguments: &ArgMatches, name: &str, variable: &str) -> Option<String> {
    let flag = arguments.get_one::<String>(name).cloned();
    let value = flag.or_else(|| std::env::var(variable).ok());
    value.filter(|value| !value.is_empty())
}

/// No error quotes a value, since it may be a secret.
fn headers(arguments: &ArgMatches) -> Result<HeaderMap> {
    let mut headers = HeaderMap::new();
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
        let parse = |(name, value)| a2a_client::parse_header(name, value);
        let problem = || Failure::Usage("write --header as NAME:VALUE, in plain text".to_owned());
        let (name, value) = header.split_once(':').and_then(parse).ok_or_else(problem)?;
        if name == "traceparent" || name == "tracestate" {
            headers.remove(&name);
        }
        headers.append(name, value);
    }
    Ok(headers)
}

fn target(address: &str, arguments: &ArgMatches) -> Result<Target> {
    let (scheme, rest) = address.split_once("://").unwrap_or(("http", address));
    let has_tls_option = ["tls-ca", "tls-cert", "tls-name"]
        .into_iter()
        .any(|name| arguments.contains_id(name));
    let adds_tls = scheme == "http" && (arguments.get_flag("tls") || has_tls_option);
    let scheme = if adds_tls { "https" } else { scheme };
    let url = a2a_client::parse_url(&format!("{scheme}://{rest}")).ok_or_else(|| {
        let rule = "use HOST:PORT, or an http:// or https:// URL with no password in it";
        Failure::Usage(format!("cannot use the address; {rule}"))
    })?;
    let file = |name| {
        let path = arguments.get_one::<PathBuf>(name);
        path.map(|path| read(path)).transpose()
    };
    Ok(Target {
        url,
        headers: headers(arguments)?,
        tls: Tls {
            authorities: file("tls-ca")?,
            identity: file("tls-cert")?.zip(file("tls-key")?),
            name: arguments.get_one("tls-name").cloned(),
        },
        max_response_bytes: a2a_client::ANY_SIZE,
        may_use_proxy: false,
    })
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
