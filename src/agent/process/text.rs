//! `text` mode: one process per task, with the message on stdin and the result on stdout.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::child::{Child, Exit, spawn_failure};
use super::folder::Folder;
use super::os::{self, Command, Reach};
use super::pieces::{self, Cutter, PIECE_BYTES};
use super::pipes::OutputPipe;
use super::{Program, STDOUT_ARTIFACT, input, output_files};
use crate::agent::{Agent, Turn};
use crate::pb::part::Content;
use crate::pb::{Artifact, Message, Part};
use crate::task::{Ending, Output, Reason};

/// How long the first output waits to see whether it is also the last, which spares most commands an empty
/// closing chunk. Later output does not wait, unless stdout has ended.
const HOLD: Duration = Duration::from_millis(5);

/// Starts the program for each task.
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
        for (name, folder) in [("A2A_INPUT_DIR", &input), ("A2A_OUTPUT_DIR", &output)] {
            command.env(name, folder.path()).allow_write(folder.path());
        }
        let (mut ending, finished, closing) = match self.supervise(&turn, command).await {
            Ok((exit, closing)) => (
                self.0.ending_for(&exit),
                exit.code().is_some() && !turn.is_stopped(),
                closing,
            ),
            Err(error) => (spawn_failure(&error), false, None),
        };
        if let Some(content) = closing.filter(|content| finished || !pieces::is_empty(content)) {
            send_stdout(&turn, content, finished).await;
        }

        if let Some(output) = output.remove_if_empty().map(Arc::new) {
            let sent = output_files::send_all(&turn, &output, self.0.max_task_bytes, finished);
            if let Err(error) = sent.await {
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
            let _ = spawn_blocking(|| drop(output)).await;
        }
        input.remove().await;
        ending
    }
}

impl Text {
    /// Runs the process to its end, and streams its stdout. Also gives the closing piece of that.
    async fn supervise(
        &self,
        turn: &Turn,
        command: Command,
    ) -> io::Result<(Exit, Option<Content>)> {
        let (mut child, mut stdin, stdout) =
            Child::new(os::spawn(command)?, self.0.stderr_logger(turn));
        turn.show_stderr(child.stderr_tail());
        let output = stream_stdout(turn, stdout, child.killed());
        let life = async {
            let stops = async {
                tokio::select! {
                    () = child.exited() => child.linger().await,
                    _ = turn.stopped() => child.terminate().await,
                }
            };
            let is_in_time = tokio::select! {
                () = stops => true,
                () = turn.expired() => false,
            };
            if is_in_time && !turn.is_stopped() {
                child.reach = Reach::Group;
            }
            child.kill().await
        };
        let feed = async move {
            let bytes = input::stdin_of(turn.message(), self.0.final_newline);
            // A program need not read its input.
            stdin.write(&bytes).await;
            drop(stdin);
        };
        let (exit, (), closing) = tokio::join!(life, feed, output);
        Ok((exit, closing))
    }
}

async fn make_folders(message: &Message) -> io::Result<(Folder, Folder)> {
    let (input, output) = (Folder::new()?, Folder::new()?);
    if message
        .parts
        .iter()
        .any(|part| matches!(part.content, Some(Content::Raw(_))))
    {
        let (path, parts) = (input.path().to_owned(), message.parts.clone());
        spawn_blocking(move || input::write_files(&path, &parts)).await??;
    }
    Ok((input, output))
}

/// Streams all but the closing piece, which it gives back: only the exit tells whether that is the last chunk.
/// It is what the process wrote just before it ended, or else empty. `None` if there was no output.
async fn stream_stdout(
    turn: &Turn,
    mut stdout: OutputPipe,
    killed: CancellationToken,
) -> Option<Content> {
    let mut cutter = Cutter::new(true);
    if !stdout.read(cutter.buffer()).await {
        return None;
    }
    let second_read = timeout(HOLD, read_more(&mut stdout, &mut cutter));
    let mut is_open = second_read.await.unwrap_or(true);
    while is_open {
        let piece = cutter.cut(false);
        if !pieces::is_empty(&piece) {
            send_stdout(turn, piece, false).await;
        }
        is_open = stdout.read(cutter.buffer()).await
            // If the end is there already, what has been read is the closing piece.
            && read_more(&mut stdout, &mut cutter).now_or_never().unwrap_or(true);
    }
    drop(stdout);

    let rest = cutter.cut(true);
    let exits = timeout(HOLD, killed.cancelled());
    if pieces::is_empty(&rest) || exits.await.is_ok() {
        return Some(rest);
    }
    send_stdout(turn, rest, false).await;
    Some(cutter.cut(true))
}

/// Adds to a piece that is still small. False at the end of stdout.
async fn read_more(stdout: &mut OutputPipe, cutter: &mut Cutter) -> bool {
    cutter.buffer().len() > PIECE_BYTES / 2 || stdout.read(cutter.buffer()).await
}

async fn send_stdout(turn: &Turn, piece: Content, last: bool) {
    let artifact = Artifact::new(STDOUT_ARTIFACT, Part::from(piece));
    turn.append(artifact, last).await;
}
