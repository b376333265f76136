//! A command, and the options on how it is run.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::Original;
use super::os::refusals::OnRefusal;
use super::os::{Command, Confinement};
use crate::agent::Turn;
use crate::offload;
use crate::params::template::INPUT_PLACEHOLDER;

/// The value of `--work-dir`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum WorkDir {
    /// [`Program::directory`].
    #[default]
    Fixed,
    Task,
    Context,
}

/// The value of `--worker-scope`: whose turns one `jsonl` worker serves.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum WorkerScope {
    #[default]
    Server,
    /// With no authentication, each context counts as a caller.
    Caller,
}

/// A command to run, with no shell in between.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Program {
    /// The agent's name, for the log.
    pub agent: Arc<str>,
    /// Resolved at start-up.
    pub path: PathBuf,
    pub args: Vec<OsString>,
    /// `None` keeps the server's.
    pub directory: Option<PathBuf>,
    pub work_dir: WorkDir,
    /// The folder that `--copy-work-dir` copies.
    pub original: Option<Original>,
    pub worker_scope: WorkerScope,
    /// The whole environment, but for what a turn adds.
    pub variables: Arc<BTreeMap<OsString, OsString>>,
    pub confinement: Confinement,
    pub on_refusal: OnRefusal,
    /// The exit codes that mean `COMPLETED`.
    pub ok_exit: Vec<i32>,
    /// It is the runner of `--python`.
    pub is_python: bool,
    pub may_reply: bool,
    pub final_newline: bool,
    pub cancel_grace: Duration,
    pub max_task_bytes: usize,
}

impl Program {
    /// Whether its command has a place for the paths of a message's files.
    pub fn takes_paths(&self) -> bool {
        self.args.iter().any(|one| one == INPUT_PLACEHOLDER)
    }

    pub fn command(&self) -> Command {
        Command {
            agent: self.agent.clone(),
            path: self.path.clone(),
            args: self.args.clone(),
            common_variables: self.variables.clone(),
            variables: BTreeMap::new(),
            directory: self.directory.clone(),
            confinement: self.confinement.clone(),
            folder: None,
            borrowed: Vec::new(),
        }
    }

    /// For a worker that serves all callers.
    pub(super) fn command_for_all(&self) -> io::Result<Command> {
        let mut command = self.command();
        self.add_work_folder(&mut command)?;
        Ok(command)
    }

    /// For a worker that this turn is the first to need.
    pub(super) fn command_for_worker(&self, turn: &Turn) -> io::Result<Command> {
        let mut command = match self.worker_scope {
            WorkerScope::Server => return self.command_for_all(),
            WorkerScope::Caller if turn.caller().is_empty() => self.command_for_context(turn),
            WorkerScope::Caller => self.command_for_caller(turn),
        };
        self.add_work_folder(&mut command)?;
        Ok(command)
    }

    fn command_for_caller(&self, turn: &Turn) -> Command {
        let mut command = self.command();
        command.env("A2A_CALLER", turn.caller());
        command.add(&turn.input.additions.for_caller);
        command
    }

    /// For a process that serves only this turn's context.
    pub fn command_for_context(&self, turn: &Turn) -> Command {
        let mut command = self.command_for_caller(turn);
        command.env("A2A_CONTEXT_ID", &turn.message().context_id);
        command.add(&turn.input.additions.for_context);
        if self.work_dir == WorkDir::Context
            && let Some(folder) = turn.context_dir()
        {
            self.start_in(&mut command, folder);
        }
        command
    }

    /// For a process that serves only this turn.
    pub fn command_for(&self, turn: &Turn) -> io::Result<Command> {
        let mut command = self.command_for_context(turn);
        command.env("A2A_TASK_ID", &turn.message().task_id);
        command.env("A2A_ATTEMPT", turn.attempt().to_string());
        let depth = turn.input.details.calls_before.saturating_add(1);
        command.env("A2A_DEPTH", depth.to_string());
        command.add(&turn.input.additions.for_turn);
        command.envs(turn.traceparent().map(|value| ("TRACEPARENT", value)));
        command.envs(turn.tracestate().map(|value| ("TRACESTATE", value)));
        self.add_work_folder(&mut command)?;
        Ok(command)
    }

    /// Starts the process in a folder of its own, if an option asks for that.
    fn add_work_folder(&self, command: &mut Command) -> io::Result<()> {
        let is_private = match self.work_dir {
            WorkDir::Task => true,
            WorkDir::Fixed => self.original.is_some(),
            WorkDir::Context => false,
        };
        if is_private {
            let folder = command.add_folder("work")?;
            if let Some(original) = &self.original {
                offload::blocking(|| original.copy_to(&folder))?;
            }
            self.start_in(command, &folder);
        }
        Ok(())
    }

    /// A program that has been copied runs from the copy, since a script often works beside itself.
    fn start_in(&self, command: &mut Command, folder: &Path) {
        command.start_in(folder);
        if let Some(original) = &self.original
            && let Ok(within) = self.path.strip_prefix(&original.path)
            && folder.join(within).is_file()
        {
            command.path = folder.join(within);
        }
    }

    /// Logs a line of stderr from a process that serves only this turn.
    pub(super) fn stderr_logger(&self, turn: &Turn) -> impl Fn(i32, &str) + use<> {
        let (agent, task) = (self.agent.clone(), turn.message().task_id.clone());
        move |_, line| tracing::info!(%agent, %task, stderr = line)
    }
}
