//! `a2ad list` and `a2ad export`.

use std::cmp::Reverse;
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use clap::ArgMatches;
use serde_json::{Value, json};

use super::connection::Connection;
use super::failure::{Result, plain};
use super::matches::{self, Matches};
use super::printer::{self, state_name};
use crate::pb::TaskState;

const TITLE_CHARACTERS: usize = 48;
const QUESTION_CHARACTERS: usize = 120;
/// How long a listing waits to learn of other agents. A server that is no a2ad may never answer.
const AGENTS_TIMEOUT: Duration = Duration::from_secs(2);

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
const APPROVAL_COLUMNS: &[Column] = &[
    ("TASK", |task| cell(&task["id"])),
    ("ASKED", |task| age(&task["status"]["timestamp"])),
    ("AGENT", |task| cell(&task["agent"])),
    ("CALLER", |task| cell(&task["caller"])),
    ("QUESTION", |task| {
        cell(&task["question"])
            .chars()
            .take(QUESTION_CHARACTERS)
            .collect()
    }),
];

fn limit(arguments: &ArgMatches) -> usize {
    arguments
        .get_one::<u32>("limit")
        .map_or(usize::MAX, |limit| *limit as usize)
}

/// Holds one page of rows and one task at a time, and the ids so far.
pub async fn export(arguments: &ArgMatches) -> Result<ExitCode> {
    let mut matches = Matches::open(arguments, true, limit(arguments)).await?;
    for _ in 0..limit(arguments) {
        let Some(row) = matches.next().await? else {
            break;
        };
        if let Some(task) = matches.task_of(&row).await? {
            printer::print_json(
                &json!({"agent": row["agent"], "caller": row["caller"], "task": task}),
            )?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

pub async fn list(arguments: &ArgMatches) -> Result<ExitCode> {
    let mut matches = Matches::open(arguments, false, limit(arguments)).await?;
    let mut tasks = Vec::new();
    while tasks.len() < limit(arguments)
        && let Some(task) = matches.next().await?
    {
        tasks.push(task);
    }
    if !matches.across_agents && matches.connection.tenant.is_empty() {
        note_other_agents(&matches.connection).await;
    }
    // A task that changed during the listing was found last.
    tasks.sort_by_cached_key(|task| Reverse(matches::changed_at(task)));
    if arguments.get_flag("json") {
        let total = matches
            .total
            .or((!matches.may_have_more()).then_some(tasks.len() as u64));
        printer::print_json(&json!({"tasks": tasks, "totalSize": total}))?;
        return Ok(ExitCode::SUCCESS);
    }
    let columns = if matches.of_approvals {
        APPROVAL_COLUMNS
    } else if matches.connection.is_for_all_callers() {
        OPERATOR_COLUMNS
    } else {
        OWN_COLUMNS
    };
    printer::print(table(columns, &tasks).as_bytes())?;
    if matches.may_have_more() {
        let of_all = matches
            .total
            .map(|total| format!(" of {total}"))
            .unwrap_or_default();
        printer::note(&format!(
            "{}{of_all} tasks; --limit shows more",
            tasks.len()
        ));
    }
    Ok(ExitCode::SUCCESS)
}

/// A listing that names no agent has only the first one's tasks, and would pass for all of them.
async fn note_other_agents(connection: &Connection) {
    let session = tokio::time::timeout(AGENTS_TIMEOUT, connection.get_json("session"));
    let Ok(Ok(session)) = session.await else {
        return;
    };
    let agents = session["agents"].as_array().into_iter().flatten();
    let names = Vec::from_iter(agents.filter_map(|agent| agent["name"].as_str()));
    if names.len() > 1 {
        printer::note(&format!(
            "only the first agent's tasks are listed; --agent picks one of: {}",
            names.join(", ")
        ));
    }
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
    let Some(time) = matches::time(timestamp) else {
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
