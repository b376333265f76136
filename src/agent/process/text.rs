//! `text` mode: one process per task, with the message on stdin and the result on stdout.

use std::io;

use tokio::io::AsyncWriteExt;
use tokio::process::ChildStdout;
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::Program;
use super::child::{Child, PIPE_LINGER, Pipes, Tail, read_until_killed, spawn_failure};
use super::files::{self, Folder};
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
        let (mut ending, finished) = match Child::spawn(command) {
            Ok((child, pipes)) => self.supervise(&turn, child, pipes).await,
            Err(error) => (spawn_failure(&error), false),
        };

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
    /// Also returns whether the process ended by itself.
    async fn supervise(&self, turn: &Turn, mut child: Child, pipes: Pipes) -> (Ending, bool) {
        let Pipes { mut stdin, stdout, stderr } = pipes;
        let (drained, killed) = (CancellationToken::new(), CancellationToken::new());
        let mut tail = Tail::default();

        let life = async {
            tokio::select! {
                _ = child.exited() => drop(timeout(PIPE_LINGER, drained.cancelled()).await),
                () = turn.expired() => {}
                _ = turn.stopped() => {
                    child.terminate();
                    // A shell dies at once, while its children may still be writing their partial result.
                    let all_done = async { tokio::join!(child.exited(), drained.cancelled()) };
                    tokio::select! {
                        _ = all_done => {}
                        () = turn.expired() => {}
                    }
                }
            }
            let status = child.kill().await;
            killed.cancel();
            status
        };
        let output = async {
            stream_stdout(turn, stdout, &killed).await;
            drained.cancel();
        };
        let input_and_errors = async {
            // A program need not read its input.
            let feed = async move { drop(stdin.write_all(&stdin_of(turn.message())).await) };
            let id = &turn.message().task_id;
            let errors = tail.collect(stderr, |line| tracing::debug!(task = %id, stderr = line));
            tokio::select! {
                biased;
                _ = async { tokio::join!(feed, errors) } => {}
                () = async { killed.cancelled().await; tokio::time::sleep(PIPE_LINGER).await } => {}
            }
        };
        let (status, (), ()) = tokio::join!(life, output, input_and_errors);

        let finished = !turn.is_stopped() && status.is_some_and(|status| status.code().is_some());
        if finished {
            turn.chunk(Artifact { artifact_id: STDOUT_ARTIFACT.into(), ..Artifact::default() }, true).await;
        }
        (self.0.ending_for(status, &tail), finished)
    }

    async fn send_files(&self, turn: &Turn, folder: &Folder, finished: bool) -> io::Result<()> {
        let mut room = self.0.max_task_bytes;
        for (name, path) in folder.files()? {
            let artifact = spawn_blocking(move || files::read_output(&name, &path, room)).await??;
            let output = Output::Chunk { artifact, last: finished };
            let left = room.checked_sub(output.size());
            turn.send(output).await;
            match left {
                Some(left) => room = left,
                // The task has failed on its size limit.
                None => break,
            }
        }
        Ok(())
    }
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

async fn stream_stdout(turn: &Turn, mut stdout: ChildStdout, killed: &CancellationToken) {
    let mut buffer = Vec::with_capacity(READ_BYTES);
    while read_until_killed(&mut stdout, &mut buffer, killed).await {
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
