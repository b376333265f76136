//! The options of an agent that is another program.

use std::path::{Path, PathBuf};

use super::options::Key;
use super::resolver::Resolver;
use crate::agent::AgentKind;
use crate::agent::process::{PoolSize, Program};
use crate::store::Limits;

/// The options that mean nothing without a command.
const PROGRAM_OPTIONS: &[Key] = &[
    Key::Mode,
    Key::OkExit,
    Key::Workers,
    Key::WorkerConcurrency,
    Key::WorkerIdle,
];

/// The value of `--mode`.
#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Text,
    Jsonl,
}

/// Why a command's first word names nothing that can be run.
#[derive(Debug, thiserror::Error)]
enum NotRunnable {
    #[error("the command is empty; name a program")]
    Empty,
    #[error("{0:?} is not executable; run chmod +x on it")]
    NotExecutable(String),
    #[error("{0:?} is not on the PATH; write ./{0}")]
    NotOnPath(String),
    #[error("cannot find the program {0:?}; no shell splits it, so give each word apart")]
    NotSplit(String),
    #[error("cannot find the program {0:?}; check its name and the PATH")]
    NotFound(String),
}

pub fn read(resolver: &mut Resolver<'_>, limits: Limits) -> AgentKind {
    let program = read_program(resolver, limits);
    let size = PoolSize {
        workers: resolver.count(Key::Workers, 0),
        concurrency: resolver.count(Key::WorkerConcurrency, 1),
        idle: resolver.duration(Key::WorkerIdle),
    };
    let mode = resolver.choice(Key::Mode, &[("text", Mode::Text), ("jsonl", Mode::Jsonl)]);
    for (key, is_on) in [
        (Key::Workers, size.workers > 0),
        (Key::MayReply, program.may_reply),
    ] {
        if is_on && mode != Mode::Jsonl {
            resolver.fault(key, "this needs --mode jsonl");
        }
    }
    if size.concurrency > 1 && size.workers == 0 {
        resolver.fault(Key::WorkerConcurrency, "this needs --workers as well");
    }
    match mode {
        Mode::Text => AgentKind::Text(program),
        Mode::Jsonl if size.workers == 0 => AgentKind::PerTurn(program),
        Mode::Jsonl => AgentKind::Workers(program, size),
    }
}

/// For a server that has no command.
pub fn refuse_options(resolver: &mut Resolver<'_>) {
    for key in PROGRAM_OPTIONS {
        if resolver.is_given(*key) {
            resolver.fault(
                *key,
                "this is for a command, and there is none; add one after `--` or as `command`",
            );
        }
    }
}

fn read_program(resolver: &mut Resolver<'_>, limits: Limits) -> Program {
    let mut words = resolver.items(Key::Command).into_iter();
    let directory = resolver.folder_of(Key::Command);
    let path = find_program(words.next().unwrap_or_default(), directory.as_deref());
    let exit_code = |text: &str| {
        text.parse::<u8>()
            .map(i32::from)
            .map_err(|_| "use exit codes such as 0,1")
    };
    Program {
        path: resolver.or_fault(Key::Command, path).unwrap_or_default(),
        args: words.map(Into::into).collect(),
        directory,
        ok_exit: resolver.list(Key::OkExit, exit_code),
        may_reply: resolver.switch(Key::MayReply),
        cancel_grace: resolver.duration(Key::CancelGrace),
        max_task_bytes: limits.max_task_bytes as usize,
    }
}

fn find_program(name: String, directory: Option<&Path>) -> Result<PathBuf, NotRunnable> {
    let here = match directory {
        Some(directory) => directory.to_owned(),
        None => std::env::current_dir().unwrap_or_default(),
    };
    if let Ok(path) = which::which_in(&name, std::env::var_os("PATH"), &here) {
        return Ok(path);
    }
    let is_here = here.join(&name).is_file();
    Err(if name.is_empty() {
        NotRunnable::Empty
    } else if is_here && name.contains('/') {
        NotRunnable::NotExecutable(name)
    } else if is_here {
        NotRunnable::NotOnPath(name)
    } else if name.contains(' ') {
        NotRunnable::NotSplit(name)
    } else {
        NotRunnable::NotFound(name)
    })
}
