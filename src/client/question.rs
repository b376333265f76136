//! A question at a terminal: the user answers it, unless someone else does so first or must.

use std::io::Write;

use futures_util::FutureExt;
use tokio::io::{BufReader, Lines, Stdin};

use super::connection::Connection;
use super::failure::Result;
use super::follow::POLL_INTERVAL;
use super::printer::{self, Printer};
use crate::agent::labels;
use crate::pb::Task;

/// What became of a question.
pub enum Reply {
    Typed(String),
    /// The task has gone on without the user, and the printer has it as it is now.
    NotNeeded,
    /// Ctrl-D leaves the question open.
    None,
}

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
    let session = connection.get_json("session").await.unwrap_or_default();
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
