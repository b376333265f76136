//! `text` mode: one process per task, with the message on stdin and the result on stdout.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::beside_input::Before;
use super::child::{Child, Exit, spawn_failure};
use super::input::{self, Input};
use super::os::refusals::{Refusals, with_warnings};
use super::os::{self, Command, Reach};
use super::pieces::{self, Cutter, PIECE_BYTES};
use super::pipes::OutputPipe;
use super::unopened::Watch;
use super::{Program, STDERR_ARTIFACT, STDOUT_ARTIFACT, output_files, reference_dir};
use crate::agent::{Agent, StderrTail, Turn};
use crate::offload;
use crate::pb::part::Content;
use crate::pb::{self, Artifact, Part, STDERR_KEY, TaskState};
use crate::task::{Ending, EndingKind, Output, Reason};

/// Once stdout has ended, how long its last piece waits for the exit, which spares a stream an empty closing chunk.
const HOLD: Duration = Duration::from_millis(5);

/// How many files a warning names.
const MAX_NAMED: usize = 20;

/// The room that stderr leaves in a task for the final status, beside its warnings.
const STATUS_BYTES: usize = 1024;

/// Starts the program for each task.
pub struct Text(pub Program);

/// A process that is ready to start.
struct Prepared {
    command: Command,
    output: PathBuf,
    /// Set if there are files that the program has to open.
    watch: Option<Watch>,
    /// Set if the program is given their paths.
    before: Option<Before>,
}

/// A process that is gone.
struct Finished<'a> {
    exit: Exit,
    refusals: Refusals<'a>,
    /// The closing piece of its stdout.
    closing: Option<Content>,
    /// It exited while a process that it had started still held stdout.
    was_cut: bool,
}

impl Agent for Text {
    async fn run(&self, turn: Turn) -> Ending {
        let takes_paths = self.0.takes_paths();
        let mut input = match Input::new(turn.message(), &self.0, turn.params()) {
            Ok(input) => input,
            Err(error) => return Ending::rejected(error.to_string()),
        };
        let (stdin, unfetched) = (input.stdin.clone(), std::mem::take(&mut input.unfetched));
        let Prepared {
            command,
            output,
            watch,
            before,
        } = match self.prepare(&turn, input, takes_paths).await {
            Ok(prepared) => prepared,
            Err(error) => {
                let explanation = format!("The task's folders could not be made: {error}.");
                return Ending::fault(Reason::Spawn, explanation);
            }
        };
        if turn.attempt() > 1 {
            turn.send(Output::StartOver).await;
        }
        let folder = command.folder.clone().expect("it has an output folder");
        let stderr = if turn.input.show_stderr {
            StderrTail::with_transcript()
        } else {
            StderrTail::default()
        };
        let Finished {
            exit,
            refusals,
            closing,
            was_cut,
        } = match self.supervise(&turn, command, stdin, &stderr).await {
            Ok(finished) => finished,
            Err(error) => return spawn_failure(&error),
        };
        let mut ending = self.0.ending_for(&exit);
        let is_whole = exit.code().is_some() && !turn.is_stopped();
        if let Some(content) = closing.filter(|content| is_whole || !pieces::is_empty(content)) {
            send_stdout(&turn, content, is_whole).await;
        }

        let mut warnings = Vec::new();
        if let Some(before) = before {
            let stuck = spawn_blocking(|| before.move_results())
                .await
                .unwrap_or_default();
            warnings.extend(naming(
                "Left out of the output, because it cannot be moved",
                stuck,
            ));
        }
        if !folder.has_nothing_in(&output) {
            let max_bytes = self.0.max_task_bytes;
            let reserved: &[&str] = match ending.exit_code {
                Some(_) if completes(&turn, &ending) => &[STDOUT_ARTIFACT, STDERR_ARTIFACT],
                _ => &[STDOUT_ARTIFACT],
            };
            match output_files::send_all(&turn, &folder, output, max_bytes, is_whole, reserved)
                .await
            {
                Ok(skipped) => warnings.extend(naming(
                    "Left out of the output, because it is no file of this task",
                    skipped,
                )),
                Err(error) => ending = exit.add_code(unreadable_output(&error)),
            }
        }
        let mut unopened = Vec::new();
        if let Some(watch) = watch {
            unopened = spawn_blocking(|| watch.unopened())
                .await
                .unwrap_or_default();
        }
        if exit
            .code()
            .is_some_and(|code| self.0.ok_exit.contains(&code))
        {
            let names = unopened.iter().filter_map(|path| path.file_name());
            warnings.extend(naming("The agent did not open", names.collect()));
            warnings.extend(naming("The agent got only the URL of", unfetched));
            warnings.extend(turn.references_warning());
            warnings.extend(was_cut.then(|| CUT_OFF.to_owned()));
        }
        // With an exit code or with no output, stderr is likely to be the answer, as from a compiler or a test runner.
        let has_no_output = turn.channel.written_bytes() == 0;
        if completes(&turn, &ending) && (ending.exit_code.is_some() || has_no_output) {
            let taken = turn.task_bytes() + STATUS_BYTES + warnings.concat().len();
            let room = self.0.max_task_bytes.saturating_sub(taken);
            if !turn.input.show_stderr {
                ending = ending.with_details(&exit.stderr_tail);
            } else if !send_stderr(&turn, &stderr, room).await {
                warnings.push(STDERR_CUT.to_owned());
            }
        }
        folder.release().await;
        with_warnings(refusals.judge(ending, &exit.stderr_tail), &warnings)
    }
}

fn completes(turn: &Turn, ending: &Ending) -> bool {
    ending.kind == EndingKind::Chosen(TaskState::Completed) && !turn.is_stopped()
}

/// Makes an artifact of what the process wrote to stderr, if anything. False if not all of it is there.
async fn send_stderr(turn: &Turn, stderr: &StderrTail, room: usize) -> bool {
    let transcript = stderr.take_transcript().unwrap_or_default();
    let (text, is_cut) = offload::run(transcript.kept_bytes(), || transcript.into_text(room));
    // A task that is full must not fail over this.
    if !text.trim().is_empty() && text.len() <= room {
        let artifact = Artifact {
            metadata: pb::metadata(STDERR_KEY, true),
            ..Artifact::new(STDERR_ARTIFACT, text)
        };
        turn.artifact(artifact).await;
    }
    !is_cut
}

const STDERR_CUT: &str =
    "The agent wrote more to stderr than a task keeps, so part of that is left out.";

const CUT_OFF: &str = "The agent exited while a process that it had started could still write to its output. \
    Whatever that wrote later is missing.";

fn unreadable_output(error: &io::Error) -> Ending {
    let reason = match error.kind() {
        io::ErrorKind::QuotaExceeded => Reason::Limit,
        _ => Reason::Protocol,
    };
    Ending::fault(
        reason,
        format!("The output folder could not be read: {error}."),
    )
}

/// A sentence that ends with `names`, if there are any.
fn naming(start: &str, names: Vec<impl std::fmt::Debug>) -> Option<String> {
    let mut shown: Vec<_> = names
        .iter()
        .take(MAX_NAMED)
        .map(|name| format!("{name:?}"))
        .collect();
    if names.len() > MAX_NAMED {
        shown.push(format!("and {} more", names.len() - MAX_NAMED));
    }
    (!names.is_empty()).then(|| format!("{start}: {}.", shown.join(", ")))
}

impl Text {
    /// Makes the task's folders, and puts the message's files and its references in theirs.
    async fn prepare(&self, turn: &Turn, input: Input, takes_paths: bool) -> io::Result<Prepared> {
        let mut command = self.0.command_for(turn)?;
        let (folder, output) = (command.add_folder("in")?, command.add_folder("out")?);
        command
            .env("A2A_INPUT_DIR", &folder)
            .env("A2A_OUTPUT_DIR", &output);
        // With no references no folder is made. The variable is still set, or `"$A2A_REFERENCE_DIR"/*` would mean `/*`.
        let mut references = folder.with_file_name("no-references");
        if !turn.message().reference_task_ids.is_empty() {
            references = command.add_folder("ref")?;
            let (root, tasks) = (references.clone(), turn.encoded_references().to_vec());
            spawn_blocking(move || reference_dir::write(&root, &tasks)).await??;
        }
        command.env("A2A_REFERENCE_DIR", references);
        let (mut paths, mut watch, mut before) = (Vec::new(), None, None);
        if !input.files.is_empty() {
            let output = output.clone();
            let write = move || {
                let paths = input.write_files(&folder)?;
                let to_open = paths
                    .iter()
                    .zip(&input.files)
                    .filter(|(_, file)| !file.is_on_stdin);
                let watch = Watch::new(to_open.map(|(path, _)| path.clone()).collect());
                let before = takes_paths.then(|| Before::new(&folder, &output));
                io::Result::Ok((paths, Some(watch), before.transpose()?))
            };
            (paths, watch, before) = spawn_blocking(write).await??;
        }
        command.args = input::fill_arguments(&command.args, turn.params(), &paths, &output);
        Ok(Prepared {
            command,
            output,
            watch,
            before,
        })
    }

    /// Runs the process to its end, and streams its stdout.
    async fn supervise<'a>(
        &'a self,
        turn: &'a Turn,
        command: Command,
        input: Bytes,
        stderr: &StderrTail,
    ) -> io::Result<Finished<'a>> {
        let (mut child, mut stdin, stdout) = Child::with_stderr_in(
            stderr.clone(),
            os::spawn(command).await?,
            self.0.stderr_logger(turn),
        );
        turn.show_stderr(child.stderr_tail());
        let refusals = Refusals::of(&mut child, &self.0, turn);
        let output = stream_stdout(turn, stdout, child.killed());
        let mut was_cut = false;
        let life = async {
            let stops = async {
                tokio::select! {
                    () = child.exited() => was_cut = !child.linger().await,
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
            // A program need not read its input.
            stdin.write(&input).await;
            drop(stdin);
        };
        let (exit, (), closing) = tokio::join!(life, feed, output);
        Ok(Finished {
            exit,
            refusals,
            closing,
            was_cut,
        })
    }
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
    // If the end is there already, what has been read is the closing piece.
    while read_more(&mut stdout, &mut cutter)
        .now_or_never()
        .unwrap_or(true)
    {
        let piece = cutter.cut(false);
        if !pieces::is_empty(&piece) {
            send_stdout(turn, piece, false).await;
        }
        if !stdout.read(cutter.buffer()).await {
            break;
        }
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
