//! The `a2ad` command.

mod arguments;
mod health;
mod init;

use std::io::{IsTerminal, Write};
use std::process::ExitCode;

use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

use crate::config::sources::{self, Faults};
use crate::config::{self, Config};
use crate::server::Server;

/// As clap exits for a bad flag.
const BAD_SETTINGS: u8 = 2;

/// Why the command exits with an error.
enum Failure {
    Settings(Faults),
    Other(String),
}

impl Failure {
    fn other(error: impl std::error::Error) -> Self {
        Self::Other(error.to_string())
    }
}

/// Runs the command line.
pub fn main() -> ExitCode {
    let matches = arguments::parse();
    let Some((subcommand, matches)) = matches.subcommand() else {
        return BAD_SETTINGS.into();
    };
    if subcommand == "serve" && std::process::id() == 1 {
        return block_on(init::supervise()).unwrap_or_else(report);
    }
    if !matches!(subcommand, "serve" | "check" | "health") {
        let run = async { Ok(crate::client::run(subcommand, matches).await) };
        return block_on(run).unwrap_or_else(report);
    }

    let mut faults = Faults::new();
    let variables = sources::environment(&mut faults);
    let result = if subcommand == "health" {
        block_on(health::ask(
            matches.get_one::<String>("addr").cloned(),
            variables,
        ))
    } else {
        let config = config::load(&[arguments::flags(matches), variables], &[], faults);
        config
            .map_err(Failure::Settings)
            .and_then(|config| match subcommand {
                "check" => check(&config),
                _ => block_on(serve(config)),
            })
    };
    result.map_or_else(report, |()| ExitCode::SUCCESS)
}

fn report(failure: Failure) -> ExitCode {
    let (lines, code) = match failure {
        Failure::Settings(faults) => (faults, BAD_SETTINGS.into()),
        Failure::Other(message) => (vec![message], ExitCode::FAILURE),
    };
    for line in lines {
        eprintln!("error: {line}");
    }
    code
}

fn block_on<T>(work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    let runtime = tokio::runtime::Runtime::new()
        .map_err(|error| Failure::Other(format!("cannot start: {error}")))?;
    let result = runtime.block_on(work);
    // Dropping the tasks kills the workers. A name lookup that hangs must not hold up the exit.
    runtime.shutdown_timeout(std::time::Duration::from_millis(200));
    result
}

async fn serve(config: Config) -> Result<(), Failure> {
    start_logging(config.json_logs);
    let listen_for = |kind| {
        signal(kind).map_err(|error| Failure::Other(format!("cannot handle signals: {error}")))
    };
    let (mut terminate, mut interrupt) = (
        listen_for(SignalKind::terminate())?,
        listen_for(SignalKind::interrupt())?,
    );
    // Agents have process groups of their own, so a terminal that closes would leave them running. Under `nohup`
    // stderr is no terminal, and the signal stays ignored.
    let mut hangup = listen_for(if std::io::stderr().is_terminal() {
        SignalKind::hangup()
    } else {
        SignalKind::terminate()
    })?;
    let server = Server::bind(config.settings, Vec::new())
        .await
        .map_err(Failure::other)?;
    print(&format!("listening on {}\n", server.local_addr()));
    let shutdown = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
            _ = hangup.recv() => {}
        }
    };
    server.run(shutdown).await;
    Ok(())
}

fn check(config: &Config) -> Result<(), Failure> {
    let settings = &config.settings;
    let publisher = settings.publisher().map_err(Failure::other)?;
    let address = health::reachable(settings.listen).to_string();
    for warning in &settings.warnings {
        eprintln!("warning: {warning}");
    }
    let mut text = config.report.clone();
    for agent in &settings.agents {
        for (title, card) in [
            ("card", Some(&agent.card)),
            ("extended card", agent.extended_card.as_ref()),
        ] {
            let Some(card) = card else { continue };
            let card = publisher
                .draft(&agent.name, card, publisher.reader(&agent.name, &address))
                .and_then(|draft| publisher.json(draft))
                .map_err(Failure::other)?;
            text += &format!("\n# The {title} of {}\n{card:#}\n", agent.name);
        }
    }
    print(&text);
    Ok(())
}

/// Unlike `print!`, this does not panic if no one is reading.
fn print(text: &str) {
    let _ = std::io::stdout().write_all(text.as_bytes());
}

fn start_logging(as_json: bool) {
    let filter = EnvFilter::builder()
        .with_default_directive(tracing::Level::INFO.into())
        .from_env_lossy();
    let logs = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_target(false)
        .with_writer(std::io::stderr);
    let logs = logs.log_internal_errors(false);
    if as_json {
        logs.json().flatten_event(true).init();
    } else {
        logs.with_ansi(std::io::stderr().is_terminal()).init();
    }
    std::panic::set_hook(Box::new(|panic| {
        tracing::error!(
            at = panic.location().map(ToString::to_string),
            cause = panic.payload_as_str(),
            "panic"
        );
    }));
}
