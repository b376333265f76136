//! The server's own JSON routes, for what A2A has no operation. The console and `--all` use them.

mod artifact;
mod conversations;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use bytes::Bytes;
use http::header::CACHE_CONTROL;
use http::request::Parts;
use http::{HeaderValue, Method};
use serde_json::{Value, json};

use crate::agent::AgentKind;
use crate::api::body::Unread;
use crate::api::compose::Printed;
use crate::api::dispatch::Binding;
use crate::api::reply::{Reply, Response};
use crate::api::{Api, Peer};
use crate::console::markdown;
use crate::engine::{Call, task_id};
use crate::error::{Error, ErrorKind, Result, excerpt};
use crate::json;
use crate::overview::Summary;
use crate::pb::{ListTasksRequest, TaskState};
use crate::proxy;
use crate::store::page;
use crate::store::timeline;
use crate::task::{Micros, check};

/// No agent's name has an `@`.
pub const PREFIX: &str = "/@a2ad/";
pub const TASK_PREFIX: &str = "/@a2ad/tasks/";

impl Api {
    /// `path` is what follows the [`PREFIX`].
    pub async fn overview(
        &self,
        peer: &Peer,
        head: &Parts,
        body: Unread,
        path: &str,
    ) -> Result<Response> {
        let request = self
            .dispatcher
            .authenticate(Binding::Rest, peer, head)
            .await?;
        let (call, composer) = (&request.call, &self.dispatcher.composer);
        let caller = &call.caller;
        let segments: Vec<&str> = path.trim_end_matches('/').split('/').collect();
        let text = match (&head.method, &segments[..]) {
            (&Method::POST, ["markdown"]) if self.settings.console => {
                let answer = |body, _| self.markdown(call, body);
                self.bodies.json(caller, head, body, answer).await?
            }
            (&Method::POST, ["erase"]) => {
                let answer = |body, _| self.erase(call, body);
                self.bodies.json(caller, head, body, answer).await?
            }
            (&Method::GET, ["tasks", id, "artifact"]) => {
                return self.artifact(call, head, id).await;
            }
            (_, segments) => {
                composer
                    .print(caller, || self.look_up(call, head, segments))
                    .await?
            }
        };
        let mut response = Reply::to(&head.headers).json(text);
        let headers = response.headers_mut();
        headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        Ok(response)
    }

    /// The routes that have no body and change nothing.
    async fn look_up(&self, call: &Call, head: &Parts, segments: &[&str]) -> Result<Vec<u8>> {
        let answer = match (&head.method, segments) {
            // A browser tells the page's origin only with a POST, so the console learns at once whether it may send.
            (&Method::GET | &Method::POST, ["session"]) => {
                let session = || Ok(json::to_vec(&self.session(call)?));
                return self.dispatcher.describe_agents(call, session).await;
            }
            (&Method::GET, [list @ ("tasks" | "approvals")]) => {
                self.summaries(call, head, *list == "approvals").await?
            }
            (&Method::GET, ["tasks", id]) => self.outline(call, id).await?,
            (&Method::GET, ["tasks", id, "order"]) => self.order(call, id).await?,
            (&Method::GET, ["conversations"]) => self.conversations(call, head).await?,
            (&Method::GET, ["conversation"]) => self.conversation(call, head).await?,
            _ => {
                let path = excerpt(&segments.join("/"));
                let message = format!("nothing takes {} {PREFIX}{path}", head.method);
                return Err(ErrorKind::MethodNotFound.error(message));
            }
        };
        Ok(json::to_vec(&answer))
    }

    /// All that a turn gets of a task's outline: which agent has its child `id`.
    pub async fn agent_of_child(&self, peer: &Peer, head: &Parts, id: &str) -> Result<Response> {
        let request = self.dispatcher.authenticate(Binding::Rest, peer, head);
        let (parent, child_id) = (request.await?.turn, task_id("id", id)?);
        let mut children = parent.iter().flat_map(|parent| &parent.head.children);
        let child = children.find(|child| child.task_id() == child_id);
        let agent = &child.ok_or_else(|| Error::task_not_found(id))?.agent;
        let text = json::to_vec(&json!({"id": id, "agent": agent}));
        Ok(Reply::to(&head.headers).json(Printed::short(text)))
    }

    fn session(&self, call: &Call) -> Result<Value> {
        let (engine, overview) = (&self.dispatcher.engine, &self.dispatcher.overview);
        let mut agents = Vec::new();
        for agent in overview.agents_for(call) {
            let agent = &agent.settings;
            let card = agent.extended_card.as_ref().unwrap_or(&agent.card);
            let card = json::from_message("AgentCard", &*agent.published(card))?;
            // ACP defines an agent's words as Markdown, though their parts have no media type.
            let is_acp = matches!(agent.kind, AgentKind::Acp(..));
            agents.push(json!({"name": &*agent.name, "card": card, "writesMarkdown": is_acp}));
        }
        Ok(json!({
            "version": env!("CARGO_PKG_VERSION"),
            "caller": &*call.caller,
            "operator": overview.is_operator(call),
            "approver": overview.is_approver(call),
            "listsNeedContext": engine.policy.lists_need_context,
            "maxRequestBytes": self.settings.max_request_bytes,
            "agents": agents,
            "otherAgents": if overview.is_operator(call) { Vec::from_iter(engine.agents.names().iter().map(ToString::to_string)) } else { Vec::new() },
        }))
    }

    async fn summaries(&self, call: &Call, head: &Parts, of_approvals: bool) -> Result<Value> {
        let (caller, request) = ListQuery::of(head).request()?;
        let overview = &self.dispatcher.overview;
        let listing = match of_approvals {
            true => overview.approvals(call, request).await?,
            false => overview.list(call, caller, request).await?,
        };
        let tasks: Vec<_> = listing.tasks.iter().map(|task| row(call, task)).collect();
        Ok(json!({
            "tasks": tasks,
            "nextPageToken": listing.next_page_token,
            "totalSize": listing.total,
        }))
    }

    async fn outline(&self, call: &Call, id: &str) -> Result<Value> {
        let outline = self.dispatcher.overview.outline(call, id).await?;
        let step = |step: &timeline::Step| {
            let state = step.state.as_str_name();
            json!({"state": state, "timestamp": time(step.at), "attempt": step.attempt})
        };
        let mut answer = row(call, &outline.summary);
        answer["timeline"] = outline.timeline.iter().map(step).collect();
        answer["children"] = outline
            .children
            .iter()
            .map(|child| json!({"id": child.task_id(), "agent": child.agent}))
            .collect();
        if call.all_callers {
            let task = &outline.summary;
            let ended_at = task.state.is_terminal().then_some(task.sort_key.status_at);
            let life = timeline::created_at(task.sort_key.id)..=ended_at.unwrap_or(Micros::MAX);
            answer["refusedHosts"] = proxy::refusals(&task.owner.agent, life).into();
        }
        if let Some(stderr) = outline.stderr {
            answer["stderr"] = stderr.into();
        }
        Ok(answer)
    }

    async fn markdown(&self, call: &Call, body: Bytes) -> Result<Printed> {
        if !(1..=markdown::MAX_BYTES).contains(&body.len()) {
            return Err(Error::invalid("text", "is missing or too long"));
        }
        let tree = || {
            let body = json::parse(&body)?;
            let text = body["text"].as_str().unwrap_or_default();
            let mut answer = json!({});
            answer["tree"] = markdown::tree(text, body["isDeclared"] == true).into();
            Ok(json::to_vec(&answer))
        };
        // Even a short text can have thousands of elements, so its length says nothing of its cost.
        let composer = &self.dispatcher.composer;
        let make = || composer.convert(&call.caller, usize::MAX, tree);
        composer.print(&call.caller, make).await
    }

    async fn erase(&self, call: &Call, body: Bytes) -> Result<Printed> {
        let body = (!body.is_empty()).then(|| json::parse(&body)).transpose()?;
        let caller = body.as_ref().and_then(|body| body["caller"].as_str());
        let caller = caller
            .ok_or_else(|| Error::invalid("caller", "is missing; name whose tasks to erase"))?;
        check::id("caller", caller)?;
        let (erased, left) = self.dispatcher.overview.erase(call, caller.into()).await?;
        Ok(Printed::short(json::to_vec(
            &json!({"erased": erased, "left": left}),
        )))
    }
}

/// A query string. An empty value counts as left out.
struct ListQuery(HashMap<String, String>);

impl ListQuery {
    fn of(head: &Parts) -> Self {
        let pairs = form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
        Self(
            pairs
                .into_owned()
                .filter(|(_, value)| !value.is_empty())
                .collect(),
        )
    }

    fn text(&self, name: &str) -> Option<String> {
        self.0.get(name).cloned()
    }

    /// The caller whose tasks an operator wants, and the filters.
    fn request(&self) -> Result<(Option<Arc<str>>, ListTasksRequest)> {
        let state = match self.0.get("status") {
            Some(name) => TaskState::from_str_name(name).ok_or_else(page::unknown_state)?,
            None => TaskState::Unspecified,
        };
        let page_size = self.0.get("pageSize").map(|size| size.parse()).transpose();
        let request = ListTasksRequest {
            tenant: self.text("agent").unwrap_or_default(),
            context_id: self.text("contextId").unwrap_or_default(),
            status: state.into(),
            page_size: page_size.map_err(|_| Error::invalid("pageSize", "is not a number"))?,
            page_token: self.text("pageToken").unwrap_or_default(),
            ..Default::default()
        };
        let caller = self.text("caller");
        check::id("agent", &request.tenant)?;
        check::id("caller", caller.as_deref().unwrap_or_default())?;
        Ok((caller.map(Into::into), request))
    }
}

/// The fields that a `Task` also has are spelled the same.
fn row(call: &Call, task: &Summary) -> Value {
    let mut row = json!({
        "id": task.sort_key.id,
        "contextId": task.context_id,
        "status": {"state": task.state.as_str_name(), "timestamp": time(task.sort_key.status_at)},
        "createdAt": time(timeline::created_at(task.sort_key.id)),
        "agent": &*task.owner.agent,
        "caller": &*task.owner.caller,
        "title": task.title,
    });
    if let Some(question) = &task.question {
        row["question"] = question.as_str().into();
        // `a2ad.answerTo` needs the time to the microsecond.
        let asked_at = UNIX_EPOCH + Duration::from_micros(task.sort_key.status_at.unsigned_abs());
        row["status"]["timestamp"] = humantime::format_rfc3339_micros(asked_at)
            .to_string()
            .into();
    }
    if let Some(parent) = &task.parent {
        row["parent"] = json!({"id": parent.task_id(), "agent": parent.agent});
    }
    // The names of hosts are no business of ordinary callers.
    if call.all_callers
        && let Some(replica) = &task.replica
    {
        row["replica"] = (**replica).into();
    }
    row
}

fn time(at: Micros) -> String {
    humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_micros(at.unsigned_abs()))
        .to_string()
}
