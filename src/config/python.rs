//! What `--python` stands for: a command, and other defaults.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use super::options::Key;
use super::resolver::Resolver;
use super::server_context::ServerContext;
use crate::agent::process::{PoolSize, Program, WorkerScope, python};

/// A turn that waits for a model or for an answer costs little, so one process takes many.
const CONCURRENCY: usize = 256;
/// Each caller needs a worker with `--worker-scope caller`.
const WORKERS_FOR_CALLERS: usize = 4;
/// A new worker takes seconds to import a framework.
const IDLE: Duration = Duration::from_secs(24 * 3600);

/// The value of `--python`.
pub struct Target {
    /// A module, or a file that ends in `.py`.
    place: String,
    object: String,
}

impl Target {
    pub fn read(resolver: &mut Resolver<'_>) -> Option<Self> {
        resolver.value(Key::Python, |text| match text.rsplit_once(':') {
            Some((place, object)) if !place.is_empty() && !object.is_empty() => Ok(Self {
                place: place.to_owned(),
                object: object.to_owned(),
            }),
            _ => Err("write MODULE:NAME or FILE.py:NAME, such as app:agent"),
        })
    }

    /// As with a script, the agent is named for its module.
    fn agent_name(&self) -> String {
        let module = self.place.strip_suffix(".py").unwrap_or(&self.place);
        let name = module.rsplit(['.', '/']).next();
        name.unwrap_or_default().to_owned()
    }

    /// The module's file or its whole package, if that is in `here` and not installed.
    pub fn own_code(&self, here: &Path) -> Option<PathBuf> {
        if self.place.ends_with(".py") {
            let file = here.join(&self.place).canonicalize().ok()?;
            let is_own = |path: &&Path| *path == file || path.join("__init__.py").is_file();
            return file
                .ancestors()
                .take_while(is_own)
                .last()
                .map(Path::to_owned);
        }
        let top = self.place.split('.').next().filter(|top| !top.is_empty())?;
        let paths = [here.join(format!("{top}.py")), here.join(top)];
        paths.into_iter().find(|path| path.exists())
    }
}

pub fn refuse_conflicts(resolver: &mut Resolver<'_>) {
    if resolver.is_given(Key::Command) {
        resolver.fault(Key::Python, "give either this or a command, not both");
    }
    if resolver.text(Key::Mode).is_some_and(|mode| mode != "jsonl") && resolver.is_given(Key::Mode)
    {
        resolver.fault(
            Key::Mode,
            "--python has only the mode jsonl; leave this out",
        );
    }
    resolver.show(Key::Mode, "jsonl");
}

pub fn command(
    resolver: &mut Resolver<'_>,
    target: Option<&Target>,
    here: &Path,
    server: &ServerContext<'_>,
) -> Vec<String> {
    let mut command = Vec::from(["python3", "-c", python::START].map(String::from));
    command.extend(target.map(|target| format!("{}:{}", target.place, target.object)));
    command.push(format!("--folder={}", here.display()));
    if resolver.switch_or(Key::ShowStderr, !server.is_shared) {
        command.push("--show-errors".to_owned());
    }
    command
}

/// The agent's default name and description. An object that cannot be served is a fault.
pub fn describe(resolver: &mut Resolver<'_>, program: &Program) -> (String, String) {
    // Without a target or an interpreter there is a fault already.
    let Some(target) = Target::read(resolver).filter(|_| program.path.is_file()) else {
        return ("python".to_owned(), String::new());
    };
    let description = resolver.or_fault(Key::Python, python::describe(program));
    let description = description.filter(|text| !text.is_empty());
    let plain = || format!("Runs {} on each message.", target.object);
    (target.agent_name(), description.unwrap_or_else(plain))
}

pub fn pool_size(resolver: &mut Resolver<'_>, scope: WorkerScope) -> PoolSize {
    let workers = match scope {
        WorkerScope::Server => 1,
        WorkerScope::Caller => WORKERS_FOR_CALLERS,
    };
    let mut size = PoolSize {
        workers: resolver.count_or(Key::Workers, 1, workers),
        concurrency: resolver.count(Key::WorkerConcurrency, 1),
        idle: resolver.duration(Key::WorkerIdle),
    };
    if !resolver.is_given(Key::WorkerConcurrency) {
        size.concurrency = CONCURRENCY;
        resolver.show(Key::WorkerConcurrency, CONCURRENCY);
    }
    if !resolver.is_given(Key::WorkerIdle) {
        size.idle = IDLE;
        resolver.show(Key::WorkerIdle, "24h");
    }
    size
}

/// The interpreter that a launcher starts, such as pyenv's shim. The strict sandbox opens only the program's own files.
pub fn behind_launcher(launcher: PathBuf, here: &Path, search_path: Option<&OsStr>) -> PathBuf {
    let mut command = Command::new(&launcher);
    command.args(["-I", "-c", "import sys; print(sys.executable)"]);
    command.envs(search_path.map(|path| ("PATH", path)));
    let printed = command
        .current_dir(here)
        .output()
        .map(|output| output.stdout);
    let path = PathBuf::from(String::from_utf8_lossy(&printed.unwrap_or_default()).trim_end());
    if path.is_file() { path } else { launcher }
}
