//! `GET /@a2ad/files/{agent}/{id}`: a task's state, and its artifacts as URL parts, for `a2ad send --from`.

use http::HeaderValue;
use http::header::CACHE_CONTROL;
use http::request::Parts;
use prost::Message as _;
use serde_json::json;

use crate::api::dispatch::Binding;
use crate::api::reply::{Reply, Response};
use crate::api::{Api, Peer};
use crate::artifact_file::repeated;
use crate::downloads;
use crate::engine::Scope;
use crate::error::{ErrorKind, Result};
use crate::json;
use crate::outcome::{self, Outcome, Reader};
use crate::wire::{self, tag};

/// The agent's name and the task's id, if `path` is this route.
pub fn route(path: &str) -> Option<(&str, &str)> {
    path.strip_prefix("/@a2ad/files/")?.split_once('/')
}

impl Api {
    pub async fn files(
        &self,
        peer: &Peer,
        head: &Parts,
        (tenant, id): (&str, &str),
    ) -> Result<Response> {
        let dispatcher = &self.dispatcher;
        let request = dispatcher.authenticate(Binding::Rest, peer, head).await?;
        let scope = Scope::new(&request.call, dispatcher.engine.agents.find(tenant)?)?;
        let publisher = &dispatcher.publisher;
        let agent_url = publisher.agent_url(&scope.agent.settings.name, &request.address())?;
        let (caller, composer) = (&request.call.caller, &dispatcher.composer);
        let make = || async {
            let task = downloads::read_task(&dispatcher.engine, &scope, id).await?;
            let list = || list(&task, id, &agent_url, self.settings.max_request_bytes);
            // A part of a few bytes gets a link of a hundred.
            composer
                .convert(caller, task.len().saturating_mul(32), list)
                .await
        };
        let mut response = Reply::to(&head.headers).json(composer.print(caller, make).await?);
        let headers = response.headers_mut();
        headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        Ok(response)
    }
}

/// The response's text. Links of over `max_bytes` are refused, because no request could carry them.
fn list(task: &[u8], id: &str, agent_url: &str, max_bytes: usize) -> Result<Vec<u8>> {
    let state = Outcome::of(task, Reader::Pipe).state().as_str_name();
    let mut text = format!(r#"{{"state":"{state}","artifacts":["#).into_bytes();
    let begin_item = |text: &mut Vec<u8>| text.extend((!text.ends_with(b"[")).then_some(b','));
    for artifact in repeated(task, tag::TASK_ARTIFACTS) {
        let artifact_id = wire::field(artifact, tag::ARTIFACT_ID).unwrap_or_default();
        begin_item(&mut text);
        text.extend(br#"{"artifactId":"#);
        json::print(&json!(String::from_utf8_lossy(artifact_id)), &mut text);
        text.extend(format!(r#","isStderr":{},"parts":["#, outcome::is_stderr(artifact)).bytes());
        for link in downloads::links_to(agent_url, id.as_bytes(), artifact) {
            begin_item(&mut text);
            json::print_encoded("Part", &link.encode_to_vec(), &mut text)?;
            if text.len() > max_bytes {
                return Err(ErrorKind::TooLarge.error(format!(
                    "the links to the task's files are over {max_bytes} bytes (--max-request-bytes); download the files instead"
                )));
            }
        }
        text.extend(b"]}");
    }
    text.extend(b"]}");
    Ok(text)
}
