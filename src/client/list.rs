//! `a2ad list`. A page of `ListTasks` and one of an operator's listing have the same shape as JSON.

use std::process::ExitCode;
use std::time::SystemTime;

use clap::ArgMatches;
use serde_json::{Value, json};

use super::arguments::text;
use super::connection::Connection;
use super::failure::{Failure, Result, plain};
use super::printer::{self, state_name};
use crate::pb::{ListTasksRequest, ListTasksResponse, TaskState};

const MAX_PAGE_SIZE: usize = 100;
const TITLE_CHARACTERS: usize = 48;

/// A column's heading, and how a task fills it.
type Column = (&'static str, fn(&Value) -> String);

const OWN_COLUMNS: &[Column] = &[
    ("TASK", |task| cell(&task["id"])),
    ("STATE", state),
    ("UPDATED", |task| age(&task["status"]["timestamp"])),
    ("CONTEXT", |task| cell(&task["contextId"])),
    ("MESSAGE", |task| {
        title(&task["history"][0]["parts"][0]["text"])
    }),
];
const OPERATOR_COLUMNS: &[Column] = &[
    ("TASK", |task| cell(&task["id"])),
    ("STATE", state),
    ("AGE", |task| age(&task["createdAt"])),
    ("AGENT", |task| cell(&task["agent"])),
    ("CALLER", |task| cell(&task["caller"])),
    ("REPLICA", |task| cell(&task["replica"])),
    ("MESSAGE", |task| title(&task["title"])),
];

pub async fn list(arguments: &ArgMatches) -> Result<ExitCode> {
    let state = parse_state(text(arguments, "state"))?;
    let limit = arguments
        .get_one::<u32>("limit")
        .map_or(0, |limit| *limit as usize);
    let connection = Connection::open(arguments).await?;
    let mut request = ListTasksRequest {
        tenant: connection.tenant.clone(),
        context_id: text(arguments, "context").to_owned(),
        status: state.into(),
        ..Default::default()
    };
    let mut tasks = Vec::new();
    let total = loop {
        request.page_size = Some((limit - tasks.len()).min(MAX_PAGE_SIZE) as i32);
        let page = page(&connection, &request, text(arguments, "caller")).await?;
        tasks.extend(page["tasks"].as_array().into_iter().flatten().cloned());
        request.page_token = page["nextPageToken"]
            .as_str()
            .unwrap_or_default()
            .to_owned();
        if request.page_token.is_empty() || tasks.len() >= limit {
            break page["totalSize"].as_u64().unwrap_or_default();
        }
    };

    if arguments.get_flag("json") {
        printer::print_json(&json!({"tasks": tasks, "totalSize": total}))?;
        return Ok(ExitCode::SUCCESS);
    }
    let columns = if connection.is_for_all_callers() {
        OPERATOR_COLUMNS
    } else {
        OWN_COLUMNS
    };
    printer::print(table(columns, &tasks).as_bytes())?;
    if !request.page_token.is_empty() {
        printer::note(&format!(
            "{} of {total} tasks; --limit shows more",
            tasks.len()
        ));
    }
    Ok(ExitCode::SUCCESS)
}

async fn page(connection: &Connection, request: &ListTasksRequest, caller: &str) -> Result<Value> {
    if !connection.is_for_all_callers() {
        let page: ListTasksResponse = connection.call("ListTasks", request.clone()).await?;
        return printer::message_json("ListTasksResponse", &page);
    }
    let query = form_urlencoded::Serializer::new(String::new())
        .append_pair("agent", &request.tenant)
        .append_pair("caller", caller)
        .append_pair("contextId", &request.context_id)
        .append_pair("status", request.status().as_str_name())
        .append_pair("pageSize", &request.page_size().to_string())
        .append_pair("pageToken", &request.page_token)
        .finish();
    connection.get_json(&format!("tasks?{query}")).await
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

fn table(columns: &[Column], tasks: &[Value]) -> String {
    let mut lines = vec![String::new(); tasks.len() + 1];
    for (heading, fill) in columns {
        let mut cells = vec![heading.to_string()];
        cells.extend(tasks.iter().map(fill));
        let width = cells
            .iter()
            .map(|cell| cell.chars().count())
            .max()
            .unwrap_or_default();
        for (line, cell) in lines.iter_mut().zip(cells) {
            *line += &format!("{cell:width$}  ");
        }
    }
    lines
        .iter()
        .map(|line| format!("{}\n", line.trim_end()))
        .collect()
}

fn cell(value: &Value) -> String {
    match value.as_str() {
        None | Some("") => "-".to_owned(),
        Some(text) => plain(text).replace('\n', " "),
    }
}

fn title(text: &Value) -> String {
    cell(text).chars().take(TITLE_CHARACTERS).collect()
}

fn state(task: &Value) -> String {
    let name = task["status"]["state"].as_str().unwrap_or_default();
    state_name(TaskState::from_str_name(name).unwrap_or_default())
}

fn age(timestamp: &Value) -> String {
    let Ok(time) = humantime::parse_rfc3339(timestamp.as_str().unwrap_or_default()) else {
        return "-".to_owned();
    };
    match SystemTime::now()
        .duration_since(time)
        .unwrap_or_default()
        .as_secs()
    {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}
