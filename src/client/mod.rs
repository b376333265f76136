//! The client commands. They work with any A2A server; only `--all`, `--from`, `export` and `erase` need an a2ad.
//!
//! The answer goes to stdout, and everything else to stderr.

mod arguments;
mod connection;
mod failure;
mod follow;
mod inputs;
mod list;
mod matches;
mod passes;
mod printer;
mod question;
mod save;
mod send;
mod stdout;
mod tree;

use std::process::ExitCode;

use clap::ArgMatches;
use futures_util::future::OptionFuture;
use serde_json::json;

pub use self::arguments::commands;
use self::arguments::text;
use self::connection::Connection;
use self::failure::{Failure, Result};
use self::follow::Until;
use self::printer::{Printer, Style};
use crate::pb::TaskState;

/// Runs one of the [`commands`].
pub async fn run(command: &str, arguments: &ArgMatches) -> ExitCode {
    let result = match command {
        "send" => send::send(arguments).await,
        "get" if arguments.get_flag("tree") => tree::print(arguments).await,
        "get" => get(arguments).await,
        "watch" => watch(arguments).await,
        "cancel" => cancel(arguments).await,
        "erase" => erase(arguments).await,
        "export" => list::export(arguments).await,
        _ => list::list(arguments).await,
    };
    result.unwrap_or_else(Failure::report)
}

async fn get(arguments: &ArgMatches) -> Result<ExitCode> {
    let (mut connection, id) = (Connection::open(arguments).await?, text(arguments, "id"));
    let mut printer = Printer::new(arguments, Style::WholeTask);
    let task = connection.find_task(id).await?;
    let prints_output = !task.artifacts.is_empty() && !arguments.get_flag("json");
    printer.snapshot(task)?;
    // The exit code is 0, and with `--quiet` nothing else tells the state.
    if prints_output && printer.state() == TaskState::Working {
        printer::note("warning: the task is still at work, so this is only its result so far");
    }
    if connection.is_for_all_callers() {
        printer.outline(connection.get_json(&format!("tasks/{id}")).await?);
    }
    printer.finish()
}

async fn watch(arguments: &ArgMatches) -> Result<ExitCode> {
    let (mut connection, id) = (Connection::open(arguments).await?, text(arguments, "id"));
    let mut printer = Printer::new(arguments, Style::EachEvent);
    // A signal must not end the process while it holds text that it has not printed.
    let signal = printer
        .holds_result()
        .then(send::interruption)
        .transpose()?;
    let follow =
        async |at: &Connection| follow::follow(at, id, Until::TaskEnds, &mut printer).await;
    let followed = tokio::select! {
        followed = connection.at_task(id, follow) => followed,
        Some(()) = OptionFuture::from(signal) => Err(Failure::Call("interrupted; the task may still run".to_owned())),
    };
    printer.finish_after(followed)
}

/// A cancel that works is a success, though the task's own code would be 4.
async fn cancel(arguments: &ArgMatches) -> Result<ExitCode> {
    let (mut connection, id) = (Connection::open(arguments).await?, text(arguments, "id"));
    let cancel = async |at: &Connection| at.cancel_task(id).await;
    let task = connection.at_task(id, cancel).await?;
    if arguments.get_flag("json") {
        printer::print_message("Task", &task)?;
    } else {
        let state = task.status.map_or(TaskState::Unspecified, |it| it.state());
        printer::note(&format!("{}: task {}", printer::state_name(state), task.id));
    }
    Ok(ExitCode::SUCCESS)
}

async fn erase(arguments: &ArgMatches) -> Result<ExitCode> {
    let (connection, caller) = (
        Connection::open(arguments).await?,
        text(arguments, "caller"),
    );
    let answer = connection
        .post_json("erase", &json!({"caller": caller}))
        .await?;
    if let Some(left @ 1..) = answer["left"].as_u64() {
        printer::note(&format!(
            "warning: {left} unfinished tasks of {caller} stay; cancel them, and erase again"
        ));
    }
    if arguments.get_flag("json") {
        printer::print_json(&answer)?;
    } else {
        let line = format!("erased {} finished tasks of {caller}\n", answer["erased"]);
        printer::print(line.as_bytes())?;
    }
    Ok(ExitCode::SUCCESS)
}
