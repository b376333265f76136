//! Adds a task's events up, tells of its progress, and prints its [`Outcome`] once it stops.

use std::io::{IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::ArgMatches;
use prost::Message as _;
use serde_json::Value;
use tokio::sync::watch;

use super::failure::{Failure, Result, exit_code, plain};
use super::stdout::Stdout;
pub use super::stdout::print;
use super::{arguments, save};
use crate::agent::labels;
use crate::json;
use crate::outcome::{self, Content, Outcome};
use crate::pb::stream_response::Payload;
use crate::pb::{self, Artifact, Message, StreamResponse, Task, TaskState, TaskStatus, part};

/// The most unsaved files that a warning names.
const MAX_NAMED_FILES: usize = 10;

/// What `--json` prints.
#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    /// The task, once, at the end.
    WholeTask,
    /// A line for each `StreamResponse`.
    EachEvent,
}

pub struct Printer {
    /// Set under `--json`.
    json: Option<Style>,
    is_quiet: bool,
    /// For hints.
    arguments: ArgMatches,
    save_in: Option<PathBuf>,
    /// Empty until the server has named the task.
    pub task_id: watch::Sender<String>,
    /// What the events so far add up to.
    task: Task,
    /// A bare message that stands in for the task.
    reply: Option<Message>,
    /// What an operator's `get` knows besides.
    outline: Option<Value>,
    /// Whether this command has had an event of the task.
    has_heard: bool,
    /// Whether text is printed as it comes, although the agent may yet take it back.
    streams: bool,
    stdout: Stdout,
}

impl Printer {
    pub fn new(arguments: &ArgMatches, style: Style) -> Self {
        let (stdout, prints_json) = (Stdout::new(), arguments.get_flag("json"));
        // `get` has no such option.
        let streams = (arguments.try_get_one::<bool>("stream"))
            .is_ok_and(|chosen| chosen.copied().unwrap_or(stdout.is_terminal()));
        Self {
            json: prints_json.then_some(style),
            is_quiet: arguments.get_flag("quiet"),
            arguments: arguments.clone(),
            save_in: arguments.get_one("save").cloned(),
            task_id: watch::Sender::default(),
            task: Task::default(),
            reply: None,
            outline: None,
            has_heard: false,
            streams: streams && !prints_json,
            stdout,
        }
    }

    /// Whether the result is held back until the task stops.
    pub fn holds_result(&self) -> bool {
        !self.streams && self.json.is_none()
    }

    /// See [`arguments::hint`]. A task's id comes from the server, and may be anything.
    pub fn hint(&self, command: &str, rest: &str) -> String {
        let id = shlex::try_quote(&self.task.id).unwrap_or_default();
        arguments::hint(&self.arguments, command, &rest.replace("ID", &id))
    }

    pub fn prints_json(&self) -> bool {
        self.json.is_some()
    }

    pub fn context_id(&self) -> &str {
        &self.task.context_id
    }

    pub fn state(&self) -> TaskState {
        match &self.task.status {
            _ if self.reply.is_some() => TaskState::Completed,
            Some(status) => status.state(),
            None => TaskState::Unspecified,
        }
    }

    pub fn status_time(&self) -> Option<pb::Timestamp> {
        self.task.status.as_ref()?.timestamp
    }

    pub fn status_message(&self) -> Option<&Message> {
        self.task.status.as_ref()?.message.as_ref()
    }

    /// What a person does about the open question.
    pub fn how_to_answer(&self) -> String {
        let question = self.status_message();
        let is_relayed = question.and_then(labels::asking_agent).is_some();
        if is_relayed && labels::is_for_others(question, None) {
            "an approver finds it with: a2ad list --approvals".to_owned()
        } else {
            format!("answer with: {}", self.hint("send", "--task ID TEXT"))
        }
    }

    /// Takes in a task's earlier turns, which are then no news to stream.
    pub fn skip(&mut self, task: Task) {
        for artifact in task.artifacts.iter().filter(|_| self.streams) {
            self.stdout.skip(artifact);
        }
        self.task_id.send_replace(task.id.clone());
        self.task = task;
    }

    pub fn outline(&mut self, outline: Value) {
        self.outline = Some(outline);
    }

    pub fn snapshot(&mut self, task: Task) -> Result<()> {
        if task == self.task {
            return Ok(());
        }
        self.event(StreamResponse {
            payload: Some(Payload::Task(task)),
        })
    }

    pub fn event(&mut self, event: StreamResponse) -> Result<()> {
        if self.json == Some(Style::EachEvent) {
            print_message("StreamResponse", &event)?;
        }
        self.has_heard = true;
        match event.payload {
            Some(Payload::Task(task)) => {
                self.name_task(task.id, task.context_id);
                (self.task.history, self.task.metadata) = (task.history, task.metadata);
                for artifact in task.artifacts {
                    self.replace(artifact)?;
                }
                self.set_status(task.status);
            }
            Some(Payload::StatusUpdate(update)) => {
                self.name_task(update.task_id, update.context_id);
                self.set_status(update.status);
            }
            Some(Payload::ArtifactUpdate(update)) => match update.artifact {
                Some(artifact) if update.append => self.append(artifact)?,
                Some(artifact) => self.replace(artifact)?,
                None => {}
            },
            Some(Payload::Message(message)) => self.reply = Some(message),
            None => {}
        }
        Ok(())
    }

    fn name_task(&mut self, id: String, context_id: String) {
        if self.task.id.is_empty() {
            if std::io::stderr().is_terminal() {
                self.progress(&format!("task {id}"));
            }
            self.task_id.send_replace(id.clone());
            (self.task.id, self.task.context_id) = (id, context_id);
        }
    }

    fn set_status(&mut self, status: Option<TaskStatus>) {
        if status == self.task.status {
            return;
        }
        self.task.status = status;
        let (state, words) = (self.state(), self.status_words());
        if state.is_interrupted() {
            self.remark(&format!("{}: {words}", state_name(state)));
        } else if !state.is_terminal() && !words.is_empty() {
            self.progress(&words);
        }
    }

    fn status_words(&self) -> String {
        let status = self.task.status.as_ref();
        status.map(outcome::words).unwrap_or_default()
    }

    fn append(&mut self, chunk: Artifact) -> Result<()> {
        let mut artifacts = self.task.artifacts.iter_mut();
        let Some(known) = artifacts.rfind(|known| known.artifact_id == chunk.artifact_id) else {
            return self.replace(chunk);
        };
        if let Some(more) = chunk.metadata {
            let metadata = known.metadata.get_or_insert_default();
            metadata.fields.extend(more.fields);
        }
        if self.streams {
            self.stdout.append(Artifact {
                parts: chunk.parts.clone(),
                metadata: known.metadata.clone(),
                ..chunk
            })?;
        }
        known.parts.extend(chunk.parts);
        Ok(())
    }

    fn replace(&mut self, artifact: Artifact) -> Result<()> {
        let id = &artifact.artifact_id;
        if self.streams {
            self.stdout.replace(&artifact, || {
                if !self.is_quiet {
                    note(&format!("{id} starts over"));
                }
            })?;
        }
        let mut artifacts = self.task.artifacts.iter_mut();
        match artifacts.rfind(|known| known.artifact_id == *id) {
            Some(known) => *known = artifact,
            None => self.task.artifacts.push(artifact),
        }
        Ok(())
    }

    pub fn end_line(&mut self) {
        self.stdout.end_line();
    }

    fn remark(&mut self, text: &str) {
        self.end_line();
        note(text);
    }

    pub fn progress(&mut self, text: &str) {
        if !self.is_quiet {
            self.remark(text);
        }
    }

    /// Like [`finish`](Self::finish), but if the task was lost on the way, only prints what it had by then.
    pub fn finish_after(mut self, followed: Result<()>) -> Result<ExitCode> {
        let Err(failure) = followed else {
            return self.finish();
        };
        if self.has_heard && self.json.is_none() && !matches!(failure, Failure::Stdout(_)) {
            let task = self.task.encode_to_vec();
            // The failure that lost the task is the one to report.
            let _ = self.print_result(&Outcome::of(&task, self.stdout.reader));
        }
        Err(failure)
    }

    /// Prints what is left, saves the artifacts, and says how the task stands.
    pub fn finish(mut self) -> Result<ExitCode> {
        if self.json == Some(Style::WholeTask) {
            self.print_whole_json()?;
        }
        let is_reply = self.reply.is_some();
        if let Some(reply) = self.reply.take() {
            let task = outcome::task_of_reply(reply);
            self.task.status = task.status;
            for artifact in task.artifacts {
                self.replace(artifact)?;
            }
        } else if let Some(files) = self.files_in_status() {
            self.replace(files)?;
        }
        self.task.history.clear();
        let task = self.task.encode_to_vec();
        let outcome = Outcome::of(&task, self.stdout.reader);
        let remark = self.print_result(&outcome)?;
        if !is_reply {
            self.conclude(&outcome, remark);
        }
        Ok(exit_code(&outcome))
    }

    fn print_whole_json(&mut self) -> Result<()> {
        if let Some(reply) = &self.reply {
            return print_message("Message", reply);
        }
        let mut task = message_json("Task", &self.task)?;
        if let Some(outline) = self.outline.take() {
            task["outline"] = outline;
        }
        print_json(&task)
    }

    /// The bytes that an agent has attached to its last status message, which words cannot show.
    fn files_in_status(&self) -> Option<Artifact> {
        let mut parts = self.task.status.as_ref()?.message.as_ref()?.parts.clone();
        parts.retain(|part| matches!(part.content, Some(part::Content::Raw(_))));
        (!parts.is_empty() && self.state() == TaskState::Completed).then(|| Artifact {
            artifact_id: "status-message".to_owned(),
            parts,
            ..Artifact::default()
        })
    }

    /// Prints or saves all of the result that was not streamed, and gives the words that remain to be said.
    fn print_result(&mut self, outcome: &Outcome<'_>) -> Result<String> {
        let mut remark = outcome.remark();
        if self.json.is_none() {
            if let Some(bytes) = self.lone_file(outcome) {
                self.stdout.write(&bytes)?;
                if outcome.is_answered_by_status() {
                    remark = outcome.status_as_answer();
                }
            } else {
                self.print_pieces(outcome)?;
            }
            self.end_line();
            if let Some(stderr) = outcome.stderr() {
                // Compilers line their messages up with tabs.
                let cells = Vec::from_iter(stderr.split('\t').map(plain)).join("\t");
                let text = cells.strip_suffix('\n').unwrap_or(&cells);
                let _ = writeln!(std::io::stderr(), "{text}");
            }
        }
        if let Some(folder) = self.save_in.clone() {
            for path in save::save(&folder, &self.task.artifacts)? {
                self.progress(&format!("saved {}", path.display()));
            }
        }
        Ok(remark)
    }

    /// The bytes of the task's only output, if that is a file and stdout is the place for it.
    fn lone_file(&self, outcome: &Outcome<'_>) -> Option<Vec<u8>> {
        let file = outcome.lone_file().filter(|_| self.save_in.is_none())?;
        let bytes = Vec::from_iter(file.parts.iter().map(outcome::printed)).concat();
        let is_text = || !bytes.contains(&0) && str::from_utf8(&bytes).is_ok();
        (!self.stdout.is_terminal() || is_text()).then_some(bytes)
    }

    fn print_pieces(&mut self, outcome: &Outcome<'_>) -> Result<()> {
        let has_streamed = self.streams && !outcome.is_answered_by_status();
        let mut files = Vec::new();
        for piece in outcome.pieces() {
            match piece.content {
                Content::Text(_) if has_streamed => {}
                Content::Text(text) => self.stdout.write(&text)?,
                Content::File { file, .. } => files.push(file.name()),
            }
        }
        if self.save_in.is_none() && !files.is_empty() {
            let mut names = files[..files.len().min(MAX_NAMED_FILES)].join(", ");
            if files.len() > MAX_NAMED_FILES {
                names += &format!(" and {} more", files.len() - MAX_NAMED_FILES);
            }
            self.remark(&format!(
                "warning: not saved: {names}; --save DIR keeps files"
            ));
        }
        Ok(())
    }

    fn conclude(&mut self, outcome: &Outcome<'_>, mut words: String) {
        let state = outcome.state();
        let is_success = state == TaskState::Completed && outcome.exit_code().is_none();
        if is_success && outcome.has_warning() {
            note(&format!("warning: {}", std::mem::take(&mut words)));
        }
        let (id, context) = (&self.task.id, &self.task.context_id);
        let line = format!("{}: task {id} in context {context}", state_name(state));
        if state.is_interrupted() {
            note(&format!("{line}\n{}", self.how_to_answer()));
        } else if !state.is_terminal() {
            self.progress(&line);
        } else if is_success {
            self.progress(format!("{words}\n{line}").trim_start());
        } else {
            note(format!("{words}\n{line}").trim_start());
        }
        if let Some(outline) = &self.outline {
            let steps = outline["timeline"].as_array().into_iter().flatten();
            note(&format!(
                "attempts: {}",
                steps
                    .filter_map(|step| step["attempt"].as_u64())
                    .max()
                    .unwrap_or(1)
            ));
            for field in ["agent", "caller", "createdAt", "replica", "stderr"] {
                if let Some(value) = outline[field].as_str() {
                    note(&format!("{field}: {}", value.trim_end()));
                }
            }
        }
    }
}

/// `input-required` for `TASK_STATE_INPUT_REQUIRED`.
pub fn state_name(state: TaskState) -> String {
    state.short_name().to_ascii_lowercase().replace('_', "-")
}

pub fn note(text: &str) {
    let _ = writeln!(std::io::stderr(), "{}", plain(text));
}

pub fn message_json(name: &str, message: &impl prost::Message) -> Result<Value> {
    json::from_message(name, message).map_err(|error| Failure::Call(error.message))
}

pub fn print_message(name: &str, message: &impl prost::Message) -> Result<()> {
    print_json(&message_json(name, message)?)
}

pub fn print_json(value: &Value) -> Result<()> {
    let mut line = json::to_vec(value);
    line.push(b'\n');
    print(&line)
}
