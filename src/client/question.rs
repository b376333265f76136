//! Answering a question, which someone else may answer first, or must.

use std::io::{IsTerminal, Write};

use futures_util::FutureExt;
use tokio::io::{BufReader, Lines, Stdin};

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
    match &found {
        Ok(task) => confirm_after_another(connection, task).await?,
        Err(_) if session(connection).await["approver"] == true => printer::note(
            "an approver finds a task only while it waits, so someone else may have answered first",
        ),
        Err(_) => {}
    }
    found
}

/// If another approver has given the last answer, the user may mean the question that it was for. A person is then shown
/// the one that is open.
async fn confirm_after_another(connection: &Connection, task: &Task) -> Result<()> {
    let status = task.status.clone().unwrap_or_default();
    let is_approval = labels::is_for_others(status.message.as_ref(), None);
    let other = task.history.iter().rev().find_map(labels::answering_caller);
    let Some(other) = other.filter(|_| is_approval && can_ask()) else {
        return Ok(());
    };
    if session(connection).await["caller"] == other {
        return Ok(());
    }
    let question = outcome::words(&status);
    printer::note(&format!(
        "{other} has answered an earlier question, and the task now asks: {question}"
    ));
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
