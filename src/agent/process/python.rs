//! The runner for `--python`, which is the package in `python/`. To the server it is an ordinary `jsonl` worker.

use std::ffi::{OsStr, OsString};
use std::io;
use std::sync::{LazyLock, mpsc};
use std::time::Duration;

use serde_json::Value;
use tokio::runtime::{self, Runtime};
use tokio::time::timeout;

use super::{Child, Program, os};
use crate::json;
use crate::pb::Message;

/// The argument of `python3 -c`.
pub const START: &str = "import os; exec(os.environ['A2A_PYTHON_bootstrap'])";
/// Large frameworks take tens of seconds to import on a busy machine.
const IMPORT_TIME: Duration = Duration::from_secs(120);

macro_rules! sources {
    ($($name:literal)*) => {
        [
            ("A2A_PYTHON_bootstrap", include_str!("../../../python/bootstrap.py")),
            $((concat!("A2A_PYTHON_", $name), include_str!(concat!("../../../python/a2ad/", $name, ".py"))),)*
        ]
    };
}

/// The runner's source travels in these, so it needs no file that a sandbox or a read-only root could refuse.
pub fn variables() -> impl Iterator<Item = (OsString, OsString)> {
    let sources = sources!(
        "__init__" "__main__" "blocking" "chat" "content" "for_adk" "for_langgraph" "for_openai_agents"
        "for_pydantic_ai" "functions" "history" "langgraph_checkpoints" "langgraph_interrupts" "loader"
        "openai_mcp" "questions" "turn" "wire" "worker"
    );
    sources
        .into_iter()
        .map(|(name, source)| (name.into(), source.into()))
}

/// The `MODULE:NAME` that the program serves, if it is the runner.
pub fn target(program: &Program) -> Option<&OsStr> {
    let mut from_start = program.args.iter().skip_while(|word| *word != START);
    from_start.nth(1).map(OsString::as_os_str)
}

/// Imports the object as a worker would, in the same sandbox. Gives its description, or why it cannot be served.
pub fn describe(program: &Program) -> Result<String, String> {
    // Settings are read before the server has a runtime. This one lasts, because its keeper may be used again.
    static RUNTIME: LazyLock<io::Result<Runtime>> = LazyLock::new(|| {
        let mut builder = runtime::Builder::new_multi_thread();
        builder.worker_threads(1).enable_all().build()
    });
    let runtime = RUNTIME.as_ref().map_err(io::Error::to_string)?;
    let mut command = program.command();
    command.args.push("--describe".into());
    let (sender, answer) = mpsc::channel();
    runtime.spawn(async move { sender.send(run_to_describe(command).await) });
    answer.recv().map_err(|error| error.to_string())?
}

async fn run_to_describe(command: os::Command) -> Result<String, String> {
    let spawned = os::spawn(command).await;
    let spawned = spawned.map_err(|error| format!("cannot start python3: {error}"))?;
    let (mut child, _stdin, mut stdout) = Child::new(spawned, |_, _| {});
    let mut output = Vec::new();
    let is_late = timeout(IMPORT_TIME, child.exited()).await.is_err();
    let exit = child.kill().await;
    // The description is far shorter than a pipe holds.
    while stdout.read(&mut output).await {}
    // A `sitecustomize` module may have printed before the runner took stdout.
    let line = output.trim_ascii_end().rsplit(|byte| *byte == b'\n').next();
    serde_json::from_slice(line.unwrap_or_default()).map_err(|_| match exit.stderr_tail.trim() {
        _ if is_late => format!("the import has not ended after {IMPORT_TIME:?}; make sure that the module does not start a server or wait for input when it is imported"),
        "" => "Python ended during the import, and gave no cause".to_owned(),
        cause => cause.to_owned(),
    })
}

/// Whether `message` is one of the choices of `question`. Anything answers one that has none.
pub fn is_answer(question: &Message, message: &Message) -> bool {
    let question = json::from_message("Message", question).unwrap_or_default();
    let text = message.text().trim().to_lowercase();
    let is_text = |word: &Value| {
        word.as_str()
            .is_some_and(|word| word.to_lowercase() == text)
    };
    let is_chosen = |option: &Value| is_text(&option["optionId"]) || is_text(&option["name"]);
    let options = question["parts"][1]["data"]["options"].as_array();
    options.is_none_or(|options| options.iter().any(is_chosen))
}
