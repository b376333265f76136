//! `text` mode: one process per task, with the message on stdin and the result on stdout.

use std::io;

use tokio::process::Command;
use tokio::task::spawn_blocking;

use super::Program;
use super::child::{Child, Exit, spawn_failure};
use super::files::{self, Folder};
use super::pipes::Stdout;
use crate::agent::{Agent, Turn};
use crate::json;
use crate::pb::part::Content;
use crate::pb::{Artifact, Message, Part};
use crate::task::{Ending, Output, Reason};

pub const STDOUT_ARTIFACT: &str = "output";
const READ_BYTES: usize = 64 << 10;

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
        let mut command = self.0.command_for(&turn);
        command.env("A2A_INPUT_DIR", input.path()).env("A2A_OUTPUT_DIR", output.path());
        let (mut ending, finished) = match supervise(&turn, command).await {
            Ok(exit) => (self.0.ending_for(&exit), exit.code().is_some() && !turn.is_stopped()),
            Err(error) => (spawn_failure(&error), false),
        };
        if finished {
            turn.chunk(Artifact { artifact_id: STDOUT_ARTIFACT.into(), ..Artifact::default() }, true).await;
        }

        if let Some(output) = output.remove_if_empty() {
            if let Err(error) = self.send_files(&turn, &output, finished).await {
                ending =
                    Ending::fault(Reason::Protocol, format!("The output folder could not be read: {error}."));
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
            let artifact = match spawn_blocking(move || files::read_output(&name, &path, room)).await? {
                Ok(artifact) => artifact,
                Err(error) => {
                    result = result.and(Err(error));
                    continue;
                }
            };
            let output = Output::Chunk { artifact, last: finished };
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

/// Runs the process to its end, and streams its stdout.
async fn supervise(turn: &Turn, command: Command) -> io::Result<Exit> {
    let id = turn.message().task_id.clone();
    let log = move |_, line: &str| tracing::debug!(task = %id, stderr = line);
    let (mut child, mut stdin, stdout) = Child::spawn(command, log)?;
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
    Ok(tokio::join!(life, feed, stream_stdout(turn, stdout)).0)
}

async fn make_folders(message: &Message) -> io::Result<(Folder, Folder)> {
    let (input, output) = (Folder::new("a2ad-in-")?, Folder::new("a2ad-out-")?);
    if message.parts.iter().any(|part| matches!(part.content, Some(Content::Raw(_)))) {
        let (path, parts) = (input.path().to_owned(), message.parts.clone());
        spawn_blocking(move || files::write_inputs(&path, &parts)).await??;
    }
    Ok((input, output))
}

fn stdin_of(message: &Message) -> Vec<u8> {
    let pieces = message.parts.iter().filter_map(|part| match part.content.as_ref()? {
        Content::Text(text) | Content::Url(text) => Some(text.clone().into_bytes()),
        Content::Data(data) => {
            json::from_message("google.protobuf.Value", data).ok().map(|data| json::to_vec(&data))
        }
        Content::Raw(_) => None,
    });
    pieces.collect::<Vec<_>>().join(&b'\n')
}

async fn stream_stdout(turn: &Turn, mut stdout: Stdout) {
    let mut buffer = Vec::with_capacity(READ_BYTES);
    while stdout.read(&mut buffer).await {
        if let Some(part) = take_part(&mut buffer) {
            turn.chunk(Artifact::new(STDOUT_ARTIFACT, part), false).await;
        }
    }
    if !buffer.is_empty() {
        turn.chunk(Artifact::new(STDOUT_ARTIFACT, Content::Raw(buffer)), false).await;
    }
}

/// Takes all of `buffer` but a character that is still incomplete.
fn take_part(buffer: &mut Vec<u8>) -> Option<Part> {
    let incomplete = |bytes: &&[u8]| str::from_utf8(bytes).is_err_and(|error| error.error_len().is_none());
    let rest =
        buffer.utf8_chunks().last().map(|chunk| chunk.invalid()).filter(incomplete).map_or(0, <[u8]>::len);
    let end = buffer.len() - rest;
    let content = match String::from_utf8(buffer[..end].to_vec()) {
        Ok(text) => Content::Text(text),
        Err(error) => Content::Raw(error.into_bytes()),
    };
    buffer.drain(..end);
    (end > 0).then(|| content.into())
}
