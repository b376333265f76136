//! Answering a question, which someone else may answer first, or must.

use std::io::{IsTerminal, Write};

use clap::ArgMatches;
use futures_util::FutureExt;
use tokio::io::{BufReader, Lines, Stdin};

use super::arguments::hint;
use super::connection::Connection;
use super::failure::{Failure, Result};
use super::follow::POLL_INTERVAL;
use super::printer::{self, Printer};
use crate::agent::labels;
use crate::outcome;
use crate::pb::Task;

/// What became of a question.
pub enum Reply {
    Typed(String),
    /// The task has gone on without the user, and the printer has it as it is now.
    NotNeeded,
    /// Ctrl-D leaves the question open.
    None,
}

/// The task that `--task` answers.
pub async fn find_asking(connection: &mut Connection, id: &str) -> Result<Task> {
    let found = connection.find_task(id).await;
    if found.is_err() && session(connection).await["approver"] == true {
        printer::note(
            "an approver can see another caller's task only while it waits for approval, and never its parent; \
             find the task that asks with `a2ad list --approvals`, and if it is not there, someone else may have answered first",
        );
    }
    found
}

/// At a task's later question, an approver may still mean the one before. A person is shown the one that is
/// open, and a script must name it.
pub async fn confirm_if_unclear(
    connection: &Connection,
    task: &Task,
    arguments: &ArgMatches,
) -> Result<()> {
    let status = task.status.clone().unwrap_or_default();
    if !(status.state().is_interrupted() && labels::ends_in_later_approval(&task.history)) {
        return Ok(());
    }
    let session = session(connection).await;
    let caller = session["caller"].as_str();
    // The server tells someone who is no approver. Where it has not said who this is, it may be one.
    if caller.is_some() && labels::is_for_others(status.message.as_ref(), caller) {
        return Ok(());
    }
    let question = outcome::words(&status);
    printer::note(&format!(
        "the task has gone on from an earlier question, and now asks: {question}"
    ));
    if !can_ask() {
        let named = format!("{}@{}", task.id, status.timestamp.unwrap_or_default());
        let named = shlex::try_quote(&named).unwrap_or_default();
        let command = hint(arguments, "send", &format!("--task {named} TEXT"));
        return Err(Failure::Call(format!(
            "the answer was not sent; if it is for this question, send it with: {command}"
        )));
    }
    let _ = write!(std::io::stderr(), "is your answer for this one? [y/N] ");
    let mut line = String::new();
    let _ = std::io::stdin().read_line(&mut line);
    match line.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(Failure::Call("the answer was not sent".to_owned())),
    }
}

pub fn can_ask() -> bool {
    std::io::stdin().is_terminal() && std::io::stderr().is_terminal()
}

/// Who the server takes the user for. Null if it is no a2ad.
async fn session(connection: &Connection) -> serde_json::Value {
    connection.get_json("session").await.unwrap_or_default()
}

/// Asks the user the question that `printer` has shown.
pub async fn ask(
    connection: &Connection,
    lines: &mut Lines<BufReader<Stdin>>,
    printer: &mut Printer,
) -> Result<Reply> {
    printer.end_line();
    let may_answer = may_answer(connection, printer).await;
    if may_answer {
        // What was typed before the question showed is no answer to it.
        let _ = rustix::termios::tcflush(std::io::stdin(), rustix::termios::QueueSelector::IFlush);
        // The read for a question that closed unanswered goes on, and may have got a line since.
        while let Some(Ok(Some(_))) = lines.next_line().now_or_never() {}
        let _ = write!(std::io::stderr(), "> ");
    } else {
        printer::note("waiting for an approver");
    }
    let task = tokio::select! {
        line = lines.next_line(), if may_answer => return Ok(match line {
            Ok(Some(answer)) => Reply::Typed(answer),
            _ => {
                printer::note("");
                Reply::None
            }
        }),
        task = next_status(connection, printer) => task,
    };
    if may_answer {
        printer::note("\nthe question is no longer open");
    }
    printer.snapshot(task)?;
    Ok(Reply::NotNeeded)
}

async fn may_answer(connection: &Connection, printer: &Printer) -> bool {
    if !labels::is_for_others(printer.status_message(), None) {
        return true;
    }
    let session = session(connection).await;
    !labels::is_for_others(printer.status_message(), session["caller"].as_str())
}

/// The task, once its status has changed. A read that fails is tried again, since the user may still answer.
async fn next_status(connection: &Connection, printer: &Printer) -> Task {
    let id = printer.task_id.borrow().clone();
    loop {
        tokio::time::sleep(2 * POLL_INTERVAL).await;
        if let Ok(task) = connection.get_task(&id).await
            && task.status.as_ref().and_then(|status| status.timestamp) != printer.status_time()
        {
            return task;
        }
    }
}
