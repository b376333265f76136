//! `a2ad get --tree`: a task and its descendants.

use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use clap::ArgMatches;
use serde_json::{Value, json};
use tonic::Code;

use super::arguments::text;
use super::connection::Connection;
use super::failure::{Failure, Result, plain};
use super::matches::created_at;
use super::printer::{self, state_name};
use crate::a2a_client::Method;
use crate::pb::{GetTaskRequest, Task, TaskState};

/// Another server's answers could lead on for ever.
const MAX_DEPTH: usize = 100;

pub async fn print(arguments: &ArgMatches) -> Result<ExitCode> {
    let (connection, id) = (Connection::open(arguments).await?, text(arguments, "id"));
    let agent = connection.agent_of(id).await;
    let agent = agent.unwrap_or_else(|| connection.tenant.clone());
    let mut rows = Vec::new();
    let mut next = vec![(0, agent, id.to_owned())];
    while let Some((depth, agent, id)) = next.pop() {
        let request = GetTaskRequest {
            tenant: agent.clone(),
            id: id.clone(),
            history_length: Some(0),
        };
        let task: Task = match connection.call(Method::GetTask, request).await {
            // The child was refused, or has been purged.
            Err(Failure::Refused(status)) if depth > 0 && status.code() == Code::NotFound => {
                continue;
            }
            task => task?,
        };
        let state = task
            .status
            .as_ref()
            .map_or(TaskState::Unspecified, |status| status.state());
        let metadata = crate::json::from_message(
            "google.protobuf.Struct",
            &task.metadata.clone().unwrap_or_default(),
        );
        let metadata = metadata.unwrap_or_default();
        let children = metadata["a2ad.children"]
            .as_array()
            .into_iter()
            .flatten()
            .rev();
        let name = |child: &Value, key| child[key].as_str().unwrap_or_default().to_owned();
        next.extend(
            children
                .filter(|_| depth < MAX_DEPTH)
                .map(|child| (depth + 1, name(child, "agent"), name(child, "id"))),
        );

        let seconds = time_taken(&task, state).unwrap_or_default().as_secs_f64();
        if arguments.get_flag("json") {
            rows.push(json!({"id": id, "parent": metadata["a2ad.parent"], "agent": agent, "state": state.as_str_name(), "seconds": seconds}));
        } else {
            let line = format!(
                "{}{id}  {agent}  {}  {seconds:.1}s",
                "  ".repeat(depth),
                state_name(state)
            );
            printer::print(format!("{}\n", plain(&line)).as_bytes())?;
        }
    }
    if arguments.get_flag("json") {
        printer::print_json(&json!({"tasks": rows}))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// From its start, which an a2ad's ids tell, to its end or to now.
fn time_taken(task: &Task, state: TaskState) -> Option<Duration> {
    let ended = task
        .status
        .as_ref()?
        .timestamp
        .filter(|_| state.is_terminal());
    let end = ended
        .map_or(Ok(SystemTime::now()), SystemTime::try_from)
        .ok()?;
    end.duration_since(created_at(&task.id)?).ok()
}
