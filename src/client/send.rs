//! `a2ad send`: one message, and in a terminal the answers to the agent's questions.

use std::io::{IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::ArgMatches;
use tokio::io::{AsyncBufReadExt, BufReader};

use tokio::sync::watch;

use super::arguments::text;
use super::connection::{self, Connection};
use super::failure::{Failure, Result};
use super::follow::{self, Links, Until};
use super::inputs;
use super::printer::{self, Printer, Style};
use super::question::{self, Reply};
use crate::a2a_client::{Method, Responses};
use crate::agent::labels::{self, ANSWER_TO_KEY};
use crate::pb::part::Content;
use crate::pb::stream_response::Payload;
use crate::pb::{
    self, Message, PIPED_KEY, Part, Role, SendMessageConfiguration, SendMessageRequest,
    StreamResponse, Task, TaskState,
};

/// The longest chain of agents that each run `a2ad send`.
const MAX_DEPTH: u32 = 16;

pub async fn send(arguments: &ArgMatches) -> Result<ExitCode> {
    let result = send_message(arguments).await;
    // The data stays there, because shell loops share their stdin.
    if may_have_data(&std::io::stdin()) {
        printer::note("warning: stdin has data that was not sent; add `-` to send it");
    }
    result
}

/// A pipe whose writer is still there counts, because that may only be slow.
fn may_have_data(stdin: &std::io::Stdin) -> bool {
    use rustix::event::{PollFd, PollFlags, Timespec, poll};
    let is_pipe = rustix::fs::fstat(stdin)
        .is_ok_and(|found| rustix::fs::FileType::from_raw_mode(found.st_mode).is_fifo());
    let is_silent = || {
        poll(
            &mut [PollFd::new(stdin, PollFlags::IN)],
            Some(&Timespec::default()),
        ) == Ok(0)
    };
    let has_bytes = || rustix::io::ioctl_fionread(stdin).is_ok_and(|bytes| bytes > 0);
    !stdin.is_terminal() && ((is_pipe && is_silent()) || has_bytes())
}

async fn send_message(arguments: &ArgMatches) -> Result<ExitCode> {
    let mut metadata = metadata(arguments)?;
    let (task_id, asked_at) = labels::split_task_and_time(text(arguments, "task"));
    let mut message = Message {
        message_id: text(arguments, "id").to_owned(),
        parts: parts(arguments)?,
        task_id: task_id.to_owned(),
        context_id: text(arguments, "context").to_owned(),
        ..Message::default()
    };
    let mut connection = Connection::open(arguments).await?;
    let linked = inputs::linked_parts(arguments, &connection).await?;
    message.parts.extend(linked);
    let mut printer = Printer::new(arguments, Style::WholeTask);
    if !message.task_id.is_empty() {
        let task = question::find_asking(&mut connection, task_id).await?;
        if asked_at.is_none() {
            question::confirm_if_unclear(&connection, &task, arguments).await?;
        }
        printer.skip(task);
        pin_answer(&mut metadata, &printer);
        if let Some(time) = asked_at {
            let fields = &mut metadata.get_or_insert_default().fields;
            fields.insert(ANSWER_TO_KEY.into(), time.into());
        }
    }
    let answers_approval = labels::is_for_others(printer.status_message(), None);
    if let Some(id) = arguments.get_one::<String>("refine") {
        let earlier = connection.find_task(id).await?;
        message.context_id = earlier.context_id;
        message.reference_task_ids = vec![earlier.id];
    }
    let first = SendMessageRequest {
        metadata,
        ..request(&connection, message)
    };
    if arguments.get_flag("detach") {
        return detach(&connection, first, printer).await;
    }

    let interrupted = interruption()?;
    let task_id = printer.task_id.subscribe();
    let canceled = tokio::select! {
        result = converse(&connection, first, arguments.get_flag("wait"), &mut printer) => result.map(|()| None),
        task = cancel_when(interrupted, &connection, task_id) => task.map(Some),
    };
    let canceled = match canceled {
        Ok(canceled) => canceled,
        Err(failure) => return printer.finish_after(Err(failure)),
    };
    // A denial often fails the task, which would read as if the answer had failed.
    if answers_approval && printer.state().is_terminal() && printer.state() != TaskState::Completed
    {
        printer.end_line();
        printer::note("your answer was accepted, and the task has ended");
    }
    let id = printer.task_id.borrow().clone();
    if let Some(task) = canceled {
        printer.snapshot(task)?;
    } else if arguments.get_flag("json") && !id.is_empty() {
        // A stream leaves out the history. A task that is already purged is printed without it.
        if let Ok(task) = connection.get_task(&id).await {
            printer.snapshot(task)?;
        }
    }
    printer.finish()
}

/// Keeps an answer to the question that `printer` has, in case someone else answers that first.
fn pin_answer(metadata: &mut Option<pb::Struct>, printer: &Printer) {
    if let Some(time) = printer
        .status_time()
        .filter(|_| printer.state().is_interrupted())
    {
        let fields = &mut metadata.get_or_insert_default().fields;
        fields.insert(ANSWER_TO_KEY.into(), time.to_string().into());
    }
}

/// An agent's process is told how deep in a chain its task is.
fn metadata(arguments: &ArgMatches) -> Result<Option<pb::Struct>> {
    let mut metadata = pb::Struct::default();
    if let Ok(Ok(depth)) = std::env::var("A2A_DEPTH").map(|depth| depth.parse::<u32>()) {
        if depth >= MAX_DEPTH {
            return Err(Failure::Call(format!(
                "a chain of `a2ad send` calls may be {MAX_DEPTH} deep, and this is one more; do agents call each other in a circle?"
            )));
        }
        metadata
            .fields
            .insert("a2ad.depth".into(), (depth + 1).into());
    }
    if arguments.get_flag("outlive") {
        metadata
            .fields
            .insert("a2ad.outliveParent".into(), true.into());
    }
    if !text(arguments, "id").is_empty() {
        metadata.fields.insert("a2ad.dedupe".into(), true.into());
    }
    Ok(Some(metadata).filter(|metadata| !metadata.fields.is_empty()))
}

fn parts(arguments: &ArgMatches) -> Result<Vec<Part>> {
    let words = arguments.get_many::<String>("text").into_iter().flatten();
    let (dashes, words): (Vec<&str>, Vec<&str>) =
        words.map(String::as_str).partition(|word| *word == "-");
    let files: Vec<&PathBuf> = arguments.get_many("file").into_iter().flatten().collect();
    let has_nothing = words.is_empty() && files.is_empty() && dashes.is_empty();
    let has_nothing = has_nothing && !arguments.contains_id("from");
    let (params, is_terminal) = (
        inputs::params_part(arguments)?,
        std::io::stdin().is_terminal(),
    );
    if has_nothing && is_terminal && params.is_none() {
        return Err(Failure::Usage(
            "there is nothing to send; give TEXT, --file, --from, --param or a pipe".to_owned(),
        ));
    }

    let mut parts = Vec::new();
    if !words.is_empty() {
        parts.push(words.join(" ").into());
    }
    // Stdin is not read unasked beside other input, because a script's may never close.
    if (has_nothing && !is_terminal) || !dashes.is_empty() {
        parts.push(stdin_part()?);
    }
    if params.is_some() {
        parts.retain(|part| part.content != Some(Content::Text(String::new())));
    }
    for path in files {
        parts.push(file_part(path)?);
    }
    parts.extend(params);
    Ok(parts)
}

fn stdin_part() -> Result<Part> {
    let mut bytes = Vec::new();
    let read = std::io::stdin().read_to_end(&mut bytes);
    read.map_err(|error| Failure::Usage(format!("cannot read stdin: {error}")))?;
    let content = match String::from_utf8(bytes) {
        Ok(text) => Content::Text(text),
        Err(error) => Content::Raw(error.into_bytes()),
    };
    Ok(Part {
        metadata: pb::metadata(PIPED_KEY, true),
        ..content.into()
    })
}

fn file_part(path: &Path) -> Result<Part> {
    Ok(Part {
        filename: path.file_name().unwrap_or_default().display().to_string(),
        media_type: mime_guess::from_path(path)
            .first_or_octet_stream()
            .to_string(),
        ..Content::Raw(connection::read(path)?).into()
    })
}

fn request(connection: &Connection, mut message: Message) -> SendMessageRequest {
    if message.message_id.is_empty() {
        message.message_id = uuid::Uuid::new_v4().to_string();
    }
    SendMessageRequest {
        tenant: connection.tenant.clone(),
        message: Some(Message {
            role: Role::User.into(),
            ..message
        }),
        ..Default::default()
    }
}

/// Returns as soon as there is a task or a reply. A `SendMessageResponse` is also a `StreamResponse`.
async fn submit(
    connection: &Connection,
    mut request: SendMessageRequest,
) -> Result<StreamResponse> {
    request.configuration = Some(SendMessageConfiguration {
        return_immediately: true,
        ..Default::default()
    });
    connection.call(Method::SendMessage, request).await
}

async fn detach(
    connection: &Connection,
    request: SendMessageRequest,
    mut printer: Printer,
) -> Result<ExitCode> {
    let response = submit(connection, request).await?;
    match response.payload {
        Some(Payload::Task(task)) if printer.prints_json() => {
            printer::print_message("Task", &task)?
        }
        Some(Payload::Task(task)) => printer::print(format!("{}\n", task.id).as_bytes())?,
        _ => {
            printer.event(response)?;
            return printer.finish();
        }
    }
    Ok(ExitCode::SUCCESS)
}

async fn converse(
    connection: &Connection,
    mut next: SendMessageRequest,
    waits: bool,
    printer: &mut Printer,
) -> Result<()> {
    let can_ask = question::can_ask();
    let mut answers = BufReader::new(tokio::io::stdin()).lines();
    loop {
        let mut metadata = next.metadata.clone();
        take_turn(connection, next, printer).await?;
        if waits && printer.state().is_interrupted() {
            printer.end_line();
            printer::note(&format!(
                "waiting for an answer; {}",
                printer.how_to_answer()
            ));
            let id = printer.task_id.borrow().clone();
            return follow::follow(connection, &id, Until::TaskEnds, printer).await;
        }
        let answer = loop {
            if !(can_ask && printer.state().is_interrupted()) {
                return Ok(());
            }
            match question::ask(connection, &mut answers, printer).await? {
                Reply::Typed(answer) => break answer,
                Reply::None => return Ok(()),
                Reply::NotNeeded => {
                    let id = printer.task_id.borrow().clone();
                    follow::follow(connection, &id, Until::ClientIsNeeded, printer).await?;
                }
            }
        };
        pin_answer(&mut metadata, printer);
        let message = Message {
            task_id: printer.task_id.borrow().clone(),
            context_id: printer.context_id().to_owned(),
            ..answer.into()
        };
        next = SendMessageRequest {
            metadata,
            ..request(connection, message)
        };
    }
}

/// Sends one message, and follows the task until it ends or needs its client.
async fn take_turn(
    connection: &Connection,
    request: SendMessageRequest,
    printer: &mut Printer,
) -> Result<()> {
    let (mut is_accepted, mut links) = (false, Links::default());
    let streamed = async {
        let mut stream: Responses<StreamResponse> = connection
            .stream(Method::SendStreamingMessage, request.clone())
            .await?;
        while let Some(event) = stream.next().await? {
            is_accepted = true;
            let is_status = matches!(event.payload, Some(Payload::StatusUpdate(_)));
            links.show(connection, event, printer).await?;
            // An authorization may arrive by another way, so for that the stream is read while it is open.
            if is_status && printer.state() == TaskState::InputRequired {
                break;
            }
        }
        Ok(())
    };
    match streamed.await {
        Err(failure) if !is_accepted && follow::is_unsupported(&failure) => {
            let response = submit(connection, request).await?;
            links.show(connection, response, printer).await?;
        }
        // The message is never sent twice. The task is followed by its id instead.
        Err(Failure::Refused(_) | Failure::Lost(_)) if is_accepted => {}
        result => result?,
    }
    // A task that is not at rest is read again anyway, when it is followed.
    if Until::ClientIsNeeded.is_met(printer.state()) {
        links.settle(connection, printer).await?;
    }
    let id = printer.task_id.borrow().clone();
    if Until::ClientIsNeeded.is_met(printer.state()) {
        Ok(())
    } else if id.is_empty() {
        Err(Failure::Call(
            "the server answered with neither a task nor a message".to_owned(),
        ))
    } else {
        follow::follow(connection, &id, Until::ClientIsNeeded, printer).await
    }
}

pub fn interruption() -> Result<impl Future<Output = ()>> {
    crate::signals::shutdown(true)
        .map_err(|error| Failure::Call(format!("cannot handle Ctrl-C: {error}")))
}

/// Waits for a signal, and gives the canceled task. A second one gives up on that.
async fn cancel_when(
    interrupted: impl Future<Output = ()>,
    connection: &Connection,
    mut task_id: watch::Receiver<String>,
) -> Result<Task> {
    interrupted.await;
    let again = interruption()?;
    printer::note("\ncanceling; press Ctrl-C again to leave at once");
    let cancel = async {
        let id = task_id
            .wait_for(|id| !id.is_empty())
            .await
            .map(|id| id.clone());
        match connection.cancel_task(&id.unwrap_or_default()).await {
            Ok(task) => Ok(task),
            // The turn that runs this is being stopped, so the server decides what becomes of the task.
            Err(failure) if follow::is_unsupported(&failure) => Err(failure),
            // The task has ended, or is in a locked step. Either way its stream tells the rest.
            Err(failure) => {
                printer::note(&format!("cannot cancel: {failure}"));
                std::future::pending().await
            }
        }
    };
    tokio::select! {
        task = cancel => task,
        () = again => Err(Failure::Call("interrupted; the task may still run".to_owned())),
    }
}
