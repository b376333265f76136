//! The tasks that the options of `list` and `export` pick, page by page.

use std::collections::{HashSet, VecDeque};
use std::time::{Duration, SystemTime};

use clap::ArgMatches;
use serde_json::Value;
use tonic::Code;

use super::arguments::text;
use super::connection::Connection;
use super::failure::{Failure, Result};
use super::passes::{Front, Passes};
use super::printer;
use crate::a2a_client::Method;
use crate::clock;
use crate::pb::{ListTasksRequest, ListTasksResponse, TaskState};
use crate::task::Reason;

const MAX_PAGE_SIZE: usize = 100;
/// The log's word for an ending that has no `a2ad.reason`.
const CHOSEN_BY_AGENT: &str = "agent";

/// Yields each as JSON. A page of `ListTasks` and one of a2ad's own listing have the same shape.
pub struct Matches {
    pub connection: Connection,
    /// Whether to read a2ad's own listing, whose rows name their agent and caller.
    pub across_agents: bool,
    /// Whether that listing is the one of the caller's approvals.
    pub of_approvals: bool,
    /// For the next page. It has no token at the start of a pass, and is `None` once the listing has ended.
    request: Option<ListTasksRequest>,
    caller: String,
    since: Option<SystemTime>,
    reason: String,
    page: VecDeque<Value>,
    /// How many there are in all, if the server can tell.
    pub total: Option<u64>,
    /// The ids of all rows so far.
    seen: HashSet<String>,
    passes: Passes,
    /// When the listing began, by the server's clock. Tasks that are younger do not belong to it.
    began_at: Option<SystemTime>,
    /// How many rows to expect. Unknown if a change can also make a task match.
    expected_rows: Option<usize>,
    has_begun: bool,
}

impl Matches {
    /// `expected` is about how many will be taken.
    pub async fn open(
        arguments: &ArgMatches,
        across_agents: bool,
        expected: usize,
    ) -> Result<Self> {
        let (since, reason) = (
            parse_since(text(arguments, "since"))?,
            text(arguments, "reason"),
        );
        let mut state = parse_state(text(arguments, "state"))?;
        if let (Some(of_reason), TaskState::Unspecified) = (state_for(reason)?, state) {
            state = of_reason;
        }
        let connection = Connection::open(arguments).await?;
        let page_size = if reason.is_empty() {
            expected.min(MAX_PAGE_SIZE)
        } else {
            MAX_PAGE_SIZE
        };
        // `export` has no such option.
        let of_approvals = matches!(arguments.try_get_one("approvals"), Ok(Some(&true)));
        Ok(Self {
            of_approvals,
            request: Some(ListTasksRequest {
                tenant: connection.tenant.clone(),
                context_id: text(arguments, "context").to_owned(),
                status: state.into(),
                page_size: Some(page_size as i32),
                status_timestamp_after: since.map(Into::into),
                ..Default::default()
            }),
            across_agents: across_agents || of_approvals || connection.is_for_all_callers(),
            connection,
            caller: text(arguments, "caller").to_owned(),
            since,
            reason: reason.to_owned(),
            page: VecDeque::new(),
            total: None,
            seen: HashSet::new(),
            passes: Passes::default(),
            began_at: None,
            expected_rows: None,
            has_begun: false,
        })
    }

    pub fn may_have_more(&self) -> bool {
        let has_older = |request: &ListTasksRequest| !request.page_token.is_empty();
        !self.page.is_empty() || self.request.as_ref().is_some_and(has_older)
    }

    pub async fn next(&mut self) -> Result<Option<Value>> {
        while !self.page.is_empty() || self.request.is_some() {
            match self.page.pop_front() {
                None => self.read_page().await?,
                Some(row) if self.has_reason(&row).await? => return Ok(Some(row)),
                Some(_) => {}
            }
        }
        Ok(None)
    }

    /// The whole task of a row of a2ad's own listing. `None` if it has been purged since.
    pub async fn task_of(&self, row: &Value) -> Result<Option<Value>> {
        let field = |name: &str| row[name].as_str().unwrap_or_default();
        match self
            .connection
            .to(field("agent"))
            .get_task(field("id"))
            .await
        {
            Err(Failure::Refused(status)) if status.code() == Code::NotFound => Ok(None),
            task => printer::message_json("Task", &task?).map(Some),
        }
    }

    async fn has_reason(&self, row: &Value) -> Result<bool> {
        if self.reason.is_empty() {
            return Ok(true);
        }
        let whole = if self.across_agents {
            self.task_of(row).await?
        } else {
            Some(row.clone())
        };
        let status = &whole.unwrap_or_default()["status"];
        let state = status["state"].as_str().and_then(TaskState::from_str_name);
        let reason = status["message"]["metadata"]["a2ad.reason"].as_str();
        Ok(state.is_some_and(TaskState::is_terminal)
            && reason.unwrap_or(CHOSEN_BY_AGENT) == self.reason)
    }

    async fn read_page(&mut self) -> Result<()> {
        let Some(mut request) = self.request.take() else {
            return Ok(());
        };
        let begins_pass = request.page_token.is_empty();
        if begins_pass && self.has_begun && !self.needs_another_pass(&request)? {
            return Ok(());
        }
        let page = self.fetch(&request).await?;
        let token = page["nextPageToken"].as_str().unwrap_or_default();
        let rows = page["tasks"].as_array().map_or(&[][..], Vec::as_slice);
        if !self.has_begun {
            self.begin(
                &request,
                rows,
                page["totalSize"].as_u64().unwrap_or_default(),
            );
        }
        if begins_pass {
            self.passes.begin(&Front {
                newest_change: rows.first().and_then(changed_at),
                oldest_change: rows.last().and_then(changed_at),
                is_only_page: token.is_empty(),
            });
        }

        let oldest = self.since.max(self.passes.oldest_needed());
        // The newest come first, so the first that is too old ends the pass.
        let is_recent = |row: &&Value| changed_at(row).is_none_or(|time| Some(time) >= oldest);
        let recent = rows.iter().take_while(is_recent).count();
        for row in &rows[..recent] {
            let id = row["id"].as_str().unwrap_or_default();
            let is_younger = self.passes.is_repeat() && created_at(id) > self.began_at;
            if !is_younger && self.seen.insert(id.to_owned()) {
                self.page.push_back(row.clone());
            }
        }
        request.page_token = if recent == rows.len() { token } else { "" }.to_owned();
        self.request = Some(request);
        Ok(())
    }

    /// Takes note of what the first page tells about the whole listing.
    fn begin(&mut self, request: &ListTasksRequest, rows: &[Value], total: u64) {
        self.has_begun = true;
        let is_counted = self.reason.is_empty() && !(self.across_agents && self.since.is_some());
        self.total = is_counted.then_some(total);
        let is_fixed = request.status() == TaskState::Unspecified
            && self.since.is_none()
            && !self.of_approvals;
        // Some servers leave the total out.
        self.expected_rows = (is_fixed && total > 0).then_some(total as usize);
        let times = |row: &Value| changed_at(row).max(row["id"].as_str().and_then(created_at));
        self.began_at = rows.iter().filter_map(times).max();
    }

    fn needs_another_pass(&self, request: &ListTasksRequest) -> Result<bool> {
        let has_all = self
            .expected_rows
            .is_some_and(|rows| self.seen.len() >= rows);
        // A task that has ended never changes, so it cannot have moved.
        if has_all || request.status().is_terminal() {
            return Ok(false);
        }
        self.passes.needs_another()
    }

    async fn fetch(&self, request: &ListTasksRequest) -> Result<Value> {
        if self.across_agents {
            let query = form_urlencoded::Serializer::new(String::new())
                .append_pair("agent", &request.tenant)
                .append_pair("caller", &self.caller)
                .append_pair("contextId", &request.context_id)
                .append_pair("status", request.status().as_str_name())
                .append_pair("pageSize", &request.page_size().to_string())
                .append_pair("pageToken", &request.page_token)
                .finish();
            let route = if self.of_approvals {
                "approvals"
            } else {
                "tasks"
            };
            self.connection.get_json(&format!("{route}?{query}")).await
        } else {
            let page: ListTasksResponse = self
                .connection
                .call(Method::ListTasks, request.clone())
                .await?;
            printer::message_json("ListTasksResponse", &page)
        }
    }
}

/// When a row's task last changed.
pub fn changed_at(row: &Value) -> Option<SystemTime> {
    time(&row["status"]["timestamp"])
}

/// An a2ad's task ids tell when they were made.
pub fn created_at(id: &str) -> Option<SystemTime> {
    let (seconds, nanos) = uuid::Uuid::try_parse(id).ok()?.get_timestamp()?.to_unix();
    SystemTime::UNIX_EPOCH.checked_add(Duration::new(seconds, nanos))
}

pub fn time(timestamp: &Value) -> Option<SystemTime> {
    humantime::parse_rfc3339(timestamp.as_str()?).ok()
}

/// A time ago, a day, or a moment. Without a zone it is UTC.
fn parse_since(text: &str) -> Result<Option<SystemTime>> {
    if text.is_empty() {
        return Ok(None);
    }
    let ago = clock::parse_duration(text).map(|ago| {
        SystemTime::now()
            .checked_sub(ago)
            .unwrap_or(SystemTime::UNIX_EPOCH)
    });
    let moment = || SystemTime::try_from(text.parse::<crate::pb::Timestamp>().ok()?).ok();
    let since = ago
        .or_else(moment)
        .map(|since| since.max(SystemTime::UNIX_EPOCH));
    since.map(Some).ok_or_else(|| {
        Failure::Usage(format!(
            "{text:?} is no time; use one such as 2h, 2026-01-31 or 2026-01-31T09:00:00+01:00"
        ))
    })
}

/// The state that all tasks with this reason have, if there is one.
fn state_for(name: &str) -> Result<Option<TaskState>> {
    let reasons = || (0..).map_while(|number| Reason::try_from(number).ok());
    match reasons().find(|reason| reason.name() == name) {
        None if !name.is_empty() && name != CHOSEN_BY_AGENT => {
            let names: std::collections::BTreeSet<_> = reasons()
                .map(Reason::name)
                .chain([CHOSEN_BY_AGENT])
                .collect();
            Err(Failure::Usage(format!(
                "{name:?} is no reason; use one of: {}",
                Vec::from_iter(names).join(", ")
            )))
        }
        reason => Ok(reason.map(Reason::state)),
    }
}

/// Takes `input-required`, `INPUT_REQUIRED` and `TASK_STATE_INPUT_REQUIRED` alike.
fn parse_state(text: &str) -> Result<TaskState> {
    if text.is_empty() {
        return Ok(TaskState::Unspecified);
    }
    let name = text.to_ascii_uppercase().replace('-', "_");
    let name = format!("TASK_STATE_{}", name.trim_start_matches("TASK_STATE_"));
    TaskState::from_str_name(&name).ok_or_else(|| {
        Failure::Usage(format!(
            "{text:?} is no state; use submitted, working, input-required, auth-required, \
             completed, failed, rejected or canceled"
        ))
    })
}
