//! The options of an agent that is another program.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use super::interpreter::{self, BadScript};
use super::isolation::{self, Secrets};
use super::options::Key;
use super::resolver::Resolver;
use crate::agent::AgentKind;
use crate::agent::acp::{AcpSettings, Approve};
use crate::agent::process::{PoolSize, Program};
use crate::store::Limits;

/// Coding agents take about 500 MB each.
const DEFAULT_ACP_WORKERS: usize = 4;

/// The options that mean nothing without a command.
const PROGRAM_OPTIONS: &[Key] = &[
    Key::Mode,
    Key::OkExit,
    Key::FinalNewline,
    Key::Env,
    Key::Sandbox,
    Key::AllowRead,
    Key::AllowWrite,
    Key::MemoryLimit,
    Key::Workers,
    Key::WorkerConcurrency,
    Key::WorkerIdle,
    Key::Approve,
    Key::StartTimeout,
];

/// The value of `--mode`.
#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Text,
    Jsonl,
    Acp,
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
    #[error("cannot run {0:?}: {1}")]
    Script(String, BadScript),
}

pub fn read(resolver: &mut Resolver<'_>, limits: Limits, secrets: &Secrets) -> AgentKind {
    let program = read_program(resolver, limits, secrets);
    let modes = [
        ("text", Mode::Text),
        ("jsonl", Mode::Jsonl),
        ("acp", Mode::Acp),
    ];
    let mode = resolver.choice(Key::Mode, &modes);
    let size = PoolSize {
        workers: match mode {
            Mode::Acp => resolver.count_or(Key::Workers, 1, DEFAULT_ACP_WORKERS),
            Mode::Text | Mode::Jsonl => resolver.count_or(Key::Workers, 0, 0),
        },
        concurrency: resolver.count(Key::WorkerConcurrency, 1),
        idle: resolver.duration(Key::WorkerIdle),
    };
    if size.workers > 0 && mode == Mode::Text {
        resolver.fault(Key::Workers, "this needs --mode jsonl or acp");
    }
    if program.may_reply && mode != Mode::Jsonl {
        resolver.fault(Key::MayReply, "this needs --mode jsonl");
    }
    if program.final_newline && mode != Mode::Text {
        resolver.fault(Key::FinalNewline, "this is for --mode text only");
    }
    if size.concurrency > 1 && size.workers == 0 {
        resolver.fault(Key::WorkerConcurrency, "this needs --workers as well");
    }
    for key in [Key::Approve, Key::StartTimeout] {
        if mode != Mode::Acp && resolver.is_given(key) {
            resolver.fault(key, "this needs --mode acp");
        }
    }
    match mode {
        Mode::Text => AgentKind::Text(program),
        Mode::Jsonl if size.workers == 0 => AgentKind::PerTurn(program),
        Mode::Jsonl => AgentKind::Workers(program, size),
        Mode::Acp => AgentKind::Acp(program, read_acp(resolver, size)),
    }
}

fn read_acp(resolver: &mut Resolver<'_>, size: PoolSize) -> AcpSettings {
    if size.concurrency > 1 {
        resolver.fault(
            Key::WorkerConcurrency,
            "an ACP process serves one context; raise --workers instead",
        );
    }
    let policies = [
        ("ask", Approve::Ask),
        ("allow", Approve::Allow),
        ("deny", Approve::Deny),
    ];
    AcpSettings {
        workers: size.workers,
        idle: size.idle,
        start_timeout: resolver.duration(Key::StartTimeout),
        approve: resolver.choice(Key::Approve, &policies),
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

/// Sees to it that a sandboxed agent reaches no more of `--context-dir` than it has to.
pub fn guard_context_folders(resolver: &mut Resolver<'_>, kind: &mut AgentKind, root: &Path) {
    match kind {
        // A worker serves any context, and a sandbox cannot be widened later.
        AgentKind::Workers(program, _) => program.confinement.writable.push(root.to_owned()),
        _ => {
            if let Some(program) = kind.program_mut()
                && program.confinement.is_sandboxed
            {
                let what = "the other contexts' folders";
                isolation::refuse_if_reachable(resolver, &program.confinement, root, what);
            }
        }
    }
}

fn read_program(resolver: &mut Resolver<'_>, limits: Limits, secrets: &Secrets) -> Program {
    let mut words = resolver.items(Key::Command).into_iter();
    let name = words.next().unwrap_or_default();
    let args: Vec<OsString> = words.map(Into::into).collect();
    let directory = resolver.folder_of(Key::Command);
    let here = match &directory {
        Some(directory) => directory.clone(),
        None => std::env::current_dir().unwrap_or_default(),
    };
    let variables = isolation::variables(resolver, secrets);
    let search_path = variables.get(OsStr::new("PATH")).map(OsString::as_os_str);
    let found = find_program(name.clone(), &here, search_path).and_then(|path| {
        match interpreter::find(&path, &here, search_path) {
            Ok(interpreter) => Ok((path, interpreter)),
            Err(cause) => Err(NotRunnable::Script(name, cause)),
        }
    });
    let (path, interpreter) = resolver.or_fault(Key::Command, found).unwrap_or_default();
    let mut own_files: Vec<PathBuf> = args.iter().map(|arg| here.join(arg)).collect();
    own_files.extend(interpreter.into_iter().chain([path.clone()]));
    own_files.retain(|path| path.is_file());
    let exit_code = |text: &str| {
        text.parse::<u8>()
            .map(i32::from)
            .map_err(|_| "use exit codes such as 0,1")
    };
    Program {
        agent: Default::default(),
        path,
        args,
        variables,
        confinement: isolation::confinement(resolver, secrets, own_files),
        final_newline: resolver.switch(Key::FinalNewline),
        directory,
        ok_exit: resolver.list(Key::OkExit, exit_code),
        may_reply: resolver.switch(Key::MayReply),
        cancel_grace: resolver.duration(Key::CancelGrace),
        max_task_bytes: limits.max_task_bytes as usize,
    }
}

fn find_program(
    name: String,
    here: &Path,
    search_path: Option<&OsStr>,
) -> Result<PathBuf, NotRunnable> {
    if let Ok(path) = which::which_in(&name, search_path, here) {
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
