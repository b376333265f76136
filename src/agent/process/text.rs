//! `text` mode: one process per task, with the message on stdin and the result on stdout.

use std::io;
use std::time::Duration;

use tokio::process::Command;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::child::{Child, Exit, spawn_failure};
use super::files::{self, Folder};
use super::pipes::OutputPipe;
use super::{Program, STDOUT_ARTIFACT, os};
use crate::agent::{Agent, Turn};
use crate::json;
use crate::pb::part::Content;
use crate::pb::{Artifact, Message, Part};
use crate::task::{Ending, Output, Reason};

const READ_BYTES: usize = 64 << 10;
/// How long output waits to see whether it is the last, which spares most commands an empty closing chunk.
const HOLD: Duration = Duration::from_millis(5);

pub struct Text(pub Program);

impl Agent for Text {
    async fn run(&self, turn: Turn) -> Ending {
        let (input, output) = match make_folders(turn.message()).await {
            Ok(folders) => folders,
            Err(error) => {
                return Ending::fault(
                    Reason::Spawn,
                    format!("The task's folders could not be made: {error}."),
                );
            }
        };
        if turn.attempt() > 1 {
            turn.send(Output::StartOver).await;
        }
        let mut command = self.0.command_for(&turn);
        command
            .env("A2A_INPUT_DIR", input.path())
            .env("A2A_OUTPUT_DIR", output.path());
        let (mut ending, finished, closing) = match supervise(&turn, command).await {
            Ok((exit, closing)) => (
                self.0.ending_for(&exit),
                exit.code().is_some() && !turn.is_stopped(),
                closing,
            ),
            Err(error) => (spawn_failure(&error), false, None),
        };
        if let Some(part) = closing.filter(|part| finished || *part != "".into()) {
            turn.chunk(Artifact::new(STDOUT_ARTIFACT, part), finished)
                .await;
        }

        if let Some(output) = output.remove_if_empty() {
            if let Err(error) = self.send_files(&turn, &output, finished).await {
                let reason = if error.kind() == io::ErrorKind::QuotaExceeded {
                    Reason::Limit
                } else {
                    Reason::Protocol
                };
                ending = Ending::fault(
                    reason,
                    format!("The output folder could not be read: {error}."),
                );
            }
            let _ = spawn_blocking(|| output.remove()).await;
        }
        if let Some(input) = input.remove_if_empty() {
            let _ = spawn_blocking(|| input.remove()).await;
        }
        ending
    }
}

impl Text {
    /// A file that cannot be read is reported, and does not cost the others.
    async fn send_files(&self, turn: &Turn, folder: &Folder, finished: bool) -> io::Result<()> {
        let (mut room, mut result) = (self.0.max_task_bytes, Ok(()));
        let path = folder.path().to_owned();
        for (name, path) in spawn_blocking(move || files::list(&path)).await?? {
            let artifact =
                match spawn_blocking(move || files::read_output(&name, &path, room)).await? {
                    Ok(artifact) => artifact,
                    Err(error) => {
                        result = result.and(Err(error));
                        continue;
                    }
                };
            let output = Output::Chunk {
                artifact,
                last: finished,
            };
            let left = room.checked_sub(output.size());
            turn.send(output).await;
            match left {
                Some(left) => room = left,
                // The task has failed on its size limit.
                None => break,
            }
        }
        result
    }
}

/// Runs the process to its end, and streams its stdout. Also gives the closing part of that.
async fn supervise(turn: &Turn, command: Command) -> io::Result<(Exit, Option<Part>)> {
    let id = turn.message().task_id.clone();
    let log = move |_, line: &str| tracing::debug!(task = %id, stderr = line);
    let (mut child, mut stdin, stdout) = Child::new(os::spawn(command)?, log);
    let output = stream_stdout(turn, stdout, child.killed());
    let life = async {
        let stops = async {
            tokio::select! {
                () = child.exited() => child.linger().await,
                _ = turn.stopped() => child.terminate().await,
            }
        };
        tokio::select! {
            () = stops => {}
            () = turn.expired() => {}
        }
        child.kill().await
    };
    let feed = async move {
        // A program need not read its input.
        stdin.write(&stdin_of(turn.message())).await;
        drop(stdin);
    };
    let (exit, (), closing) = tokio::join!(life, feed, output);
    Ok((exit, closing))
}

async fn make_folders(message: &Message) -> io::Result<(Folder, Folder)> {
    let (input, output) = (Folder::new("a2ad-in-")?, Folder::new("a2ad-out-")?);
    if message
        .parts
        .iter()
        .any(|part| matches!(part.content, Some(Content::Raw(_))))
    {
        let (path, parts) = (input.path().to_owned(), message.parts.clone());
        spawn_blocking(move || files::write_inputs(&path, &parts)).await??;
    }
    Ok((input, output))
}

fn stdin_of(message: &Message) -> Vec<u8> {
    let pieces = message
        .parts
        .iter()
        .filter_map(|part| match part.content.as_ref()? {
            Content::Text(text) | Content::Url(text) => Some(text.clone().into_bytes()),
            Content::Data(data) => json::from_message("google.protobuf.Value", data)
                .ok()
                .map(|data| json::to_vec(&data)),
            Content::Raw(_) => None,
        });
    pieces.collect::<Vec<_>>().join(&b'\n')
}

/// Streams all but the closing part, which it gives back: only the exit tells whether that is the last chunk.
/// It is what the process wrote just before it ended, or else empty. `None` if there was no output.
async fn stream_stdout(
    turn: &Turn,
    mut stdout: OutputPipe,
    killed: CancellationToken,
) -> Option<Part> {
    let send = async |part: Option<Part>| {
        if let Some(part) = part {
            turn.chunk(Artifact::new(STDOUT_ARTIFACT, part), false)
                .await;
        }
    };
    let mut buffer = Vec::with_capacity(READ_BYTES);
    let (mut held, mut has_output, mut is_open) = (None, false, true);
    while is_open {
        tokio::select! {
            biased;
            more = stdout.read(&mut buffer) => is_open = more,
            () = sleep(HOLD), if held.is_some() => send(held.take()).await,
        }
        if let Some(part) = take_part(&mut buffer, is_open) {
            has_output = true;
            send(held.replace(part)).await;
        }
    }
    drop(stdout);
    if timeout(HOLD, killed.cancelled()).await.is_err() {
        send(held.take()).await;
    }
    held.or_else(|| has_output.then(|| "".into()))
}

/// Takes all of `buffer`, but for a character that more input may still complete.
fn take_part(buffer: &mut Vec<u8>, is_open: bool) -> Option<Part> {
    let incomplete = |bytes: &&[u8]| {
        is_open && str::from_utf8(bytes).is_err_and(|error| error.error_len().is_none())
    };
    let rest = buffer
        .utf8_chunks()
        .last()
        .map(|chunk| chunk.invalid())
        .filter(incomplete)
        .map_or(0, <[u8]>::len);
    let end = buffer.len() - rest;
    let content = match String::from_utf8(buffer[..end].to_vec()) {
        Ok(text) => Content::Text(text),
        Err(error) => Content::Raw(error.into_bytes()),
    };
    buffer.drain(..end);
    (end > 0).then(|| content.into())
}
