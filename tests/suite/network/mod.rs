//! `--secret` and `--allow-net`, on loopback. `tests/external/network` has the cases that need other addresses.
#![cfg(target_os = "linux")]

mod host;
mod keys;
mod rules;

use crate::support::common::*;
use crate::support::shell::*;

/// The server does not run as root, and has none of the proxies and keys of whoever runs the tests.
fn launch() -> Launch {
    let mut launch = Launch::unprivileged().env("PATH", "/usr/bin:/bin");
    for (name, _) in std::env::vars() {
        let upper = name.to_uppercase();
        if ["_PROXY", "_KEY", "_TOKEN", "_BASE_URL"]
            .iter()
            .any(|end| upper.ends_with(end))
        {
            launch.command.env_remove(name);
        }
    }
    launch
}

fn shared(launch: Launch, options: &[&str]) -> Shell {
    Shell::text(
        launch,
        &[&["--allow-anonymous", "--show-stderr"], options].concat(),
    )
}

fn printed(task: &Value) -> String {
    assert_eq!(state(task), "COMPLETED", "{task:#}");
    text(artifact(task, "output")).trim().to_owned()
}

async fn output(shell: &Shell, script: &str) -> String {
    printed(&shell.run(script).await)
}

fn python(program: &str) -> String {
    format!("python3 - <<'END'\n{program}\nEND")
}
