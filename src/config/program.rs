//! The options of an agent that is another program.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use super::environment::{self, Inheritance};
use super::interpreter::{self, BadScript};
use super::naming::{self, Script};
use super::network;
use super::options::Key;
use super::resolver::Resolver;
use super::sandbox::{self, Belongings};
use super::server_context::ServerContext;
use super::sources::{Layer, Setting};
use super::{acp, homes, python};
use crate::agent::AgentKind;
use crate::agent::acp::ASKING_VARIABLES;
use crate::agent::process::os::{OnRefusal, Sandbox, real_path, task_folders_parent};
use crate::agent::process::python as runner;
use crate::agent::process::{Folder, Original, PoolSize, Program, WorkDir, WorkerScope};
use crate::params::template::{INPUT_PLACEHOLDER, OUTPUT_PLACEHOLDER};

/// Coding agents take about 500 MB each.
const DEFAULT_ACP_WORKERS: usize = 4;

/// The options that mean nothing without a command.
const PROGRAM_OPTIONS: &[Key] = &[
    Key::Mode,
    Key::OkExit,
    Key::FinalNewline,
    Key::WorkDir,
    Key::CopyWorkDir,
    Key::Home,
    Key::Env,
    Key::Secret,
    Key::Sandbox,
    Key::AllowRead,
    Key::AllowWrite,
    Key::AllowNet,
    Key::OnRefusal,
    Key::MemoryLimit,
    Key::Workers,
    Key::WorkerConcurrency,
    Key::WorkerIdle,
    Key::WorkerScope,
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

/// The option that says what to run.
pub fn key(resolver: &Resolver<'_>) -> Key {
    match resolver.is_given(Key::Python) {
        true => Key::Python,
        false => Key::Command,
    }
}

/// The setting of `layer` that says what to run.
pub fn named_in(layer: &Layer) -> Option<&Setting> {
    layer.get(&Key::Command).or(layer.get(&Key::Python))
}

pub fn read(resolver: &mut Resolver<'_>, server: &ServerContext<'_>) -> AgentKind {
    let modes = [
        ("text", Mode::Text),
        ("jsonl", Mode::Jsonl),
        ("acp", Mode::Acp),
    ];
    let scopes = [
        ("server", WorkerScope::Server),
        ("caller", WorkerScope::Caller),
    ];
    let worker_scope = resolver.choice(Key::WorkerScope, &scopes);
    let (mode, size) = if resolver.is_given(Key::Python) {
        python::refuse_conflicts(resolver);
        (Mode::Jsonl, python::pool_size(resolver, worker_scope))
    } else {
        let mode = resolver.choice(Key::Mode, &modes);
        (mode, pool_size(resolver, mode))
    };
    let has_workers = mode == Mode::Jsonl && size.workers > 0;
    if worker_scope == WorkerScope::Caller && !has_workers {
        resolver.fault(Key::WorkerScope, "this needs --mode jsonl and --workers");
    }
    let mixes_callers = has_workers && worker_scope == WorkerScope::Server;
    let program = Program {
        worker_scope,
        ..read_program(resolver, mode, mixes_callers, server)
    };
    if size.workers > 0 && mode == Mode::Text {
        resolver.fault(Key::Workers, "this needs --mode jsonl or acp");
    }
    if program.may_reply && mode != Mode::Jsonl {
        resolver.fault(Key::MayReply, "this needs --mode jsonl");
    }
    check_folders(resolver, &program, mode, size.workers);
    if program.final_newline && resolver.is_given(Key::FinalNewline) && mode != Mode::Text {
        resolver.fault(Key::FinalNewline, "this is for --mode text only");
    }
    if size.concurrency > 1 && size.workers == 0 {
        resolver.fault(Key::WorkerConcurrency, "this needs --workers as well");
    }
    for key in acp::OPTIONS {
        if mode != Mode::Acp && resolver.is_given(key) {
            resolver.fault(key, "this needs --mode acp");
        }
    }
    match mode {
        Mode::Text => AgentKind::Text(program),
        Mode::Jsonl if size.workers == 0 => AgentKind::PerTurn(program),
        Mode::Jsonl => AgentKind::Workers(program, size),
        Mode::Acp => AgentKind::Acp(program, acp::read(resolver, size, server)),
    }
}

fn pool_size(resolver: &mut Resolver<'_>, mode: Mode) -> PoolSize {
    PoolSize {
        workers: match mode {
            Mode::Acp => resolver.count_or(Key::Workers, 1, DEFAULT_ACP_WORKERS),
            Mode::Text | Mode::Jsonl => resolver.count_or(Key::Workers, 0, 0),
        },
        concurrency: resolver.count(Key::WorkerConcurrency, 1),
        idle: resolver.duration(Key::WorkerIdle),
    }
}

/// Notes a fault for each folder that the command needs and could not have.
fn check_folders(resolver: &mut Resolver<'_>, program: &Program, mode: Mode, workers: usize) {
    match program.work_dir {
        WorkDir::Task if workers > 0 => {
            resolver.fault(Key::WorkDir, "this process serves many tasks; name a path")
        }
        WorkDir::Context if workers > 0 && mode == Mode::Jsonl => {
            resolver.fault(Key::WorkDir, "a worker serves many contexts; name a path")
        }
        WorkDir::Context => resolver.needs(Key::WorkDir, Key::ContextDir),
        WorkDir::Task | WorkDir::Fixed => {}
    }
    if mode == Mode::Acp && program.original.is_some() {
        resolver.needs(Key::CopyWorkDir, Key::ContextDir);
    }
    // In a worktree or a submodule, `.git` only names the repository, and so does its copy. The sandbox refuses writes there.
    if let Some(Original { path, .. }) = &program.original
        && program.confinement.sandbox == Sandbox::Off
        && (path.join(".git").symlink_metadata()).is_ok_and(|found| !found.is_dir())
    {
        let problem = format!(
            "{} has its git repository elsewhere, as a worktree or a submodule does, so git in the copy would change the original; serve a clone, or add --sandbox=basic",
            path.display()
        );
        resolver.fault(Key::CopyWorkDir, problem);
    }
    for argument in program.args.iter().map(|one| one.to_string_lossy()) {
        let has_input = argument.contains(INPUT_PLACEHOLDER);
        if mode != Mode::Text && (has_input || argument.contains(OUTPUT_PLACEHOLDER)) {
            let problem = format!("{INPUT_PLACEHOLDER} and {OUTPUT_PLACEHOLDER} need --mode text");
            resolver.fault(Key::Command, problem);
        } else if has_input && argument != INPUT_PLACEHOLDER {
            // Callers choose the names of files, so those must never become part of a script.
            let problem = format!(
                "{INPUT_PLACEHOLDER} must be a whole argument; a shell takes it as in: sh -c 'cat \"$@\"' sh {INPUT_PLACEHOLDER}"
            );
            resolver.fault(Key::Command, problem);
        }
    }
    let needs_folder = mode == Mode::Text
        || program.work_dir == WorkDir::Task
        || program.original.is_some()
        || program.confinement.sandbox != Sandbox::Off;
    if needs_folder && let Err(cause) = Folder::new() {
        resolver.fault_at(format!(
            "cannot make a task's folders in {}: {cause}; set TMPDIR to a folder that can be written",
            task_folders_parent().display()
        ));
    }
}

/// For a server that has no command.
pub fn refuse_options(resolver: &mut Resolver<'_>) {
    for key in PROGRAM_OPTIONS.iter().chain(&acp::OPTIONS) {
        if resolver.is_given(*key) {
            resolver.fault(
                *key,
                "this is for a command, and there is none; add one after `--` or as `command`",
            );
        }
    }
}

pub fn check_context_folders(resolver: &mut Resolver<'_>, kind: &AgentKind, root: &Path) {
    if let Some(program) = kind.program()
        && program.confinement.sandbox != Sandbox::Off
        && !kind.mixes_callers()
    {
        let what = "the other contexts' folders";
        sandbox::check_overlap(resolver, &program.confinement, root, what);
    }
}

/// The folder that the command was written for: that of its file, or else the server's.
pub fn own_folder(resolver: &Resolver<'_>) -> PathBuf {
    let of_server = || std::env::current_dir().unwrap_or_default();
    resolver.folder_of(key(resolver)).unwrap_or_else(of_server)
}

/// Also gives the folder, if the option names one.
fn work_dir(resolver: &mut Resolver<'_>) -> (WorkDir, Option<PathBuf>) {
    let base = resolver.folder_of(Key::WorkDir).unwrap_or_default();
    let parse = |text: &str| match (text, base.join(text).canonicalize()) {
        ("task", _) => Ok((WorkDir::Task, None)),
        ("context", _) => Ok((WorkDir::Context, None)),
        (_, Ok(path)) if path.is_dir() => Ok((WorkDir::Fixed, Some(path))),
        _ => Err("use task, context or a folder that exists"),
    };
    resolver.value(Key::WorkDir, parse).unwrap_or_default()
}

/// An argument that names something in `here`, so that it does so from any other folder.
fn anchored(argument: &str, here: &Path, script: &Option<Script<'_>>) -> OsString {
    let value_at = argument.find('=').filter(|_| argument.starts_with('-'));
    let (option, value) = argument.split_at(value_at.map_or(0, |at| at + 1));
    let path = here.join(value);
    // A bare word that is also a file's name is more likely a pattern or a subcommand, such as `error` or `test`.
    let is_file = value.contains(['/', '.']) && path.is_file();
    let is_folder = value.contains('/') && Path::new(value).file_name().is_some() && path.is_dir();
    if !(is_file || is_folder || *script == Some(Script::Path(argument))) {
        return argument.into();
    }
    [option.as_ref(), path.as_os_str()].join(OsStr::new(""))
}

fn read_program(
    resolver: &mut Resolver<'_>,
    mode: Mode,
    mixes_callers: bool,
    server: &ServerContext<'_>,
) -> Program {
    let (target, here) = (python::Target::read(resolver), own_folder(resolver));
    let is_python = resolver.is_given(Key::Python);
    let command = match is_python {
        true => python::command(resolver, target.as_ref(), &here, server),
        false => resolver.items(Key::Command),
    };
    let mut words = command.iter();
    let name = words.next().cloned().unwrap_or_default();
    let (work_dir, fixed_dir) = work_dir(resolver);
    let mut original = resolver.switch(Key::CopyWorkDir).then(|| Original {
        path: real_path(fixed_dir.as_ref().unwrap_or(&here)),
        hidden: server.secrets.paths(),
    });
    // In a copy of its own folder, the command finds its files by the names that it has for them.
    let starts_elsewhere = resolver.is_given(Key::WorkDir)
        && original
            .as_ref()
            .is_none_or(|one| one.path != real_path(&here));
    let script = naming::script(&command, &here).filter(|_| starts_elsewhere);
    let args: Vec<OsString> = if starts_elsewhere {
        words.map(|word| anchored(word, &here, &script)).collect()
    } else {
        words.map(Into::into).collect()
    };
    let restricts_network = network::is_restricted(resolver);
    let has_sandbox_by_default =
        server.is_shared || restricts_network || resolver.is_given(Key::Secret);
    if !has_sandbox_by_default {
        resolver.needs(Key::AllowRead, Key::Sandbox);
        resolver.needs(Key::AllowWrite, Key::Sandbox);
        resolver.needs(Key::OnRefusal, Key::Sandbox);
    }
    let sandbox = sandbox::level(resolver, has_sandbox_by_default, server.is_authenticated);
    let inheritance = Inheritance {
        secrets: &server.secrets,
        is_shared: server.is_shared,
        sandbox,
        is_acp: mode == Mode::Acp,
        has_homes: !mixes_callers && homes::are_given(resolver, server, sandbox, mode == Mode::Acp),
        named_by_agents: &server.named_by_agents,
    };
    let mut variables = environment::variables(resolver, &inheritance);
    if let Some(Script::Module(_)) = script {
        // `python -m` looks in the folder that it starts in.
        let path = variables.entry("PYTHONPATH".into()).or_default();
        let folders = std::env::split_paths(path).filter(|one| *one != Path::new(""));
        *path = std::env::join_paths([here.clone()].into_iter().chain(folders)).unwrap_or_default();
    }
    if is_python {
        variables.extend(runner::variables());
    }
    let search_path = variables.get(OsStr::new("PATH")).map(OsString::as_os_str);
    let found = find_program(name.clone(), &here, search_path).and_then(|path| {
        match interpreter::find(&path, &here, search_path) {
            Ok(Some(_)) if is_python && sandbox == Sandbox::Strict => {
                Ok((python::behind_launcher(path, &here, search_path), None))
            }
            Ok(interpreter) => Ok((path, interpreter)),
            Err(cause) => Err(NotRunnable::Script(name, cause)),
        }
    });
    let (path, interpreter) = resolver.or_fault(key(resolver), found).unwrap_or_default();
    let mut own_files: Vec<PathBuf> = args.iter().map(|arg| here.join(arg)).collect();
    own_files.extend(interpreter.into_iter().chain([path.clone()]));
    own_files.retain(|path| path.is_file());
    own_files.extend(target.and_then(|target| target.own_code(&here)));
    let own = Belongings {
        files: own_files,
        folder: here,
        work_dir: fixed_dir.clone(),
        hides_credentials: mode == Mode::Acp
            && variables
                .get(OsStr::new("HOME"))
                .is_none_or(|home| Some(home.into()) != std::env::home_dir()),
    };
    let mut confinement = sandbox::confinement(resolver, sandbox, &server.secrets, own);
    confinement.network =
        network::read(resolver, server, sandbox, mode == Mode::Acp, &mut variables);
    if mode == Mode::Acp && server.is_shared {
        environment::withhold_credentials(resolver, &mut variables);
    }
    if mode == Mode::Acp && sandbox == Sandbox::Off && resolver.is_given(Key::Approvers) {
        resolver.warn(
            "with no sandbox, one allowed command can read or change the server's credentials, and so act as an approver from then on; add --sandbox=basic"
                .to_owned(),
        );
    }
    if mode == Mode::Acp && acp::must_ask(resolver) {
        for (name, value) in ASKING_VARIABLES {
            variables.entry(name.into()).or_insert_with(|| value.into());
        }
    }
    if let Some(original) = &mut original {
        // The server makes the copy, and can read what the sandbox keeps from this agent.
        original.hidden.extend_from_slice(&confinement.secrets);
    }
    let exit_code = |text: &str| {
        text.parse::<u8>()
            .map(i32::from)
            .map_err(|_| "use exit codes such as 0,1")
    };
    Program {
        agent: Default::default(),
        path,
        args,
        variables: variables.into(),
        confinement,
        on_refusal: resolver.choice(
            Key::OnRefusal,
            &[("fail", OnRefusal::Fail), ("warn", OnRefusal::Warn)],
        ),
        final_newline: resolver.switch(Key::FinalNewline),
        directory: fixed_dir.or(resolver.folder_of(key(resolver))),
        work_dir,
        original,
        worker_scope: WorkerScope::default(),
        ok_exit: resolver.list(Key::OkExit, exit_code),
        is_python,
        may_reply: resolver.switch(Key::MayReply),
        cancel_grace: resolver.duration(Key::CancelGrace),
        max_task_bytes: server.limits.max_task_bytes as usize,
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
