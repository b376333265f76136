//! A command, and the options on how it is run.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::os::{Command, Confinement};
use crate::agent::Turn;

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
    /// The whole environment, but for what a turn adds.
    pub variables: BTreeMap<OsString, OsString>,
    pub confinement: Confinement,
    /// The exit codes that mean `COMPLETED`.
    pub ok_exit: Vec<i32>,
    pub may_reply: bool,
    pub final_newline: bool,
    pub cancel_grace: Duration,
    pub max_task_bytes: usize,
}

impl Program {
    pub fn command(&self) -> Command {
        Command {
            path: self.path.clone(),
            args: self.args.clone(),
            variables: self.variables.clone(),
            directory: self.directory.clone(),
            confinement: self.confinement.clone(),
        }
    }

    /// For a process that serves only this turn.
    pub fn command_for(&self, turn: &Turn) -> Command {
        let mut command = self.command();
        command.env("A2A_TASK_ID", &turn.message().task_id);
        command.env("A2A_CONTEXT_ID", &turn.message().context_id);
        command.env("A2A_CALLER", turn.caller());
        command.env("A2A_ATTEMPT", turn.attempt().to_string());
        if let Some(folder) = turn.context_dir() {
            command.env("A2A_CONTEXT_DIR", folder).allow_write(folder);
        }
        command.envs(turn.traceparent().map(|value| ("TRACEPARENT", value)));
        command.envs(turn.tracestate().map(|value| ("TRACESTATE", value)));
        command
    }

    /// Logs a line of stderr from a process that serves only this turn.
    pub(super) fn stderr_logger(&self, turn: &Turn) -> impl Fn(i32, &str) + use<> {
        let (agent, task) = (self.agent.clone(), turn.message().task_id.clone());
        move |_, line| tracing::info!(%agent, %task, stderr = line)
    }
}
