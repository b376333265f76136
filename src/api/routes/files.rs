//! `GET /@a2ad/files/{agent}/{id}`: a task's state, and its artifacts as URL parts, for `a2ad send --from`.

use http::HeaderValue;
use http::header::CACHE_CONTROL;
use http::request::Parts;
use serde_json::json;

use crate::api::dispatch::Binding;
use crate::api::reply::{Reply, Response};
use crate::api::{Api, Peer};
use crate::artifact_file::repeated;
use crate::downloads;
use crate::engine::Scope;
use crate::error::Result;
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
        let task = downloads::read_task(&dispatcher.engine, &scope, id).await?;
        let publisher = &dispatcher.publisher;
        let agent_url = publisher.agent_url(&scope.agent.settings.name, &request.address())?;

        let mut artifacts = Vec::new();
        for artifact in repeated(&task, tag::TASK_ARTIFACTS) {
            let artifact_id = wire::field(artifact, tag::ARTIFACT_ID).unwrap_or_default();
            let parts = downloads::links_to(&agent_url, id.as_bytes(), artifact);
            let parts = parts.iter().map(|part| json::from_message("Part", part));
            artifacts.push(json!({
                "artifactId": String::from_utf8_lossy(artifact_id),
                "isStderr": outcome::is_stderr(artifact),
                "parts": parts.collect::<Result<Vec<_>>>()?,
            }));
        }
        let state = Outcome::of(&task, Reader::Pipe).state().as_str_name();
        let answer = json!({"state": state, "artifacts": artifacts});
        let mut response = Reply::to(&head.headers).json(&answer);
        let headers = response.headers_mut();
        headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        Ok(response)
    }
}
