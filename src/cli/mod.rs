//! The `a2ad` command.

mod allocator;
mod arguments;
mod check;
mod health;
mod host;
mod init;
mod log_text;
mod logging;
mod otlp;
mod reload;

use std::io::Write;
use std::process::ExitCode;

use futures_util::FutureExt;

use crate::agent::process::os;
use crate::config::sources::{self, Faults};
use crate::config::{self, Config};
use crate::server::Server;
use crate::signals::{self, Hangups};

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

    /// What to say, and the exit code.
    fn into_parts(self) -> (Vec<String>, ExitCode) {
        match self {
            Self::Settings(faults) => (faults, BAD_SETTINGS.into()),
            Self::Other(message) => (vec![message], ExitCode::FAILURE),
        }
    }
}

/// Runs the command line.
pub fn main() -> ExitCode {
    if let Some(code) = os::run_helper() {
        return code;
    }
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
        let layers = [arguments::flags(matches), variables];
        let config =
            config::load(&layers, &[], sources::default_port(), faults).map_err(Failure::Settings);
        if subcommand == "serve" {
            allocator::configure();
            return serve_and_log(config, &layers);
        }
        config.and_then(|config| check(config, matches.get_flag("full")))
    };
    result.map_or_else(report, |()| ExitCode::SUCCESS)
}

fn report(failure: Failure) -> ExitCode {
    let (lines, code) = failure.into_parts();
    for line in lines {
        eprintln!("error: {line}");
    }
    code
}

/// With JSON logs, the reason why the server did not start is JSON too.
fn serve_and_log(config: Result<Config, Failure>, layers: &[sources::Layer]) -> ExitCode {
    let as_json = match &config {
        Ok(config) => config.json_logs,
        Err(_) => config::wants_json_logs(layers),
    };
    logging::start(as_json);
    let result = config.and_then(|config| block_on(serve(config, layers.to_vec())));
    logging::flush();
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) if as_json => {
            let (lines, code) = failure.into_parts();
            for line in lines {
                tracing::error!("{line}");
            }
            logging::flush();
            code
        }
        Err(failure) => report(failure),
    }
}

fn block_on<T>(work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .thread_keep_alive(allocator::idle_thread_life())
        .build()
        .map_err(|error| Failure::Other(format!("cannot start: {error}")))?;
    let result = runtime.block_on(work.boxed_local());
    // Dropping the tasks kills the workers. A name lookup that hangs must not hold up the exit.
    runtime.shutdown_timeout(std::time::Duration::from_millis(200));
    result
}

async fn serve(mut config: Config, layers: Vec<sources::Layer>) -> Result<(), Failure> {
    let unhandled = |error| Failure::Other(format!("cannot handle signals: {error}"));
    let shutdown = signals::shutdown(false).map_err(unhandled)?;
    let hangups = Hangups::new().map_err(unhandled)?;
    let exporter = otlp::Exporter::start().map_err(|error| {
        Failure::Other(format!(
            "cannot export spans as the OTEL_* variables ask: {error}"
        ))
    })?;
    host::prepare(&mut config.settings);
    let mut served = reload::Served::default();
    served.set(&config.settings.agents);
    let server = Server::bind(config.settings, Vec::new())
        .await
        .map_err(Failure::other)?;
    print(&format!("listening on {}\n", server.local_addr()));
    let reloader = reload::Reloader {
        layers,
        at_start: config.file_top,
        named_by_agents: config.named_by_agents,
        host: server.host.clone(),
        served,
    };
    let until = async {
        tokio::select! {
            () = shutdown => {}
            () = reloader.run(hangups) => {}
        }
    };
    server.run(until).await;
    if let Some(exporter) = exporter {
        exporter.finish().await;
    }
    Ok(())
}

fn check(config: Config, is_full: bool) -> Result<(), Failure> {
    for warning in &config.settings.warnings {
        eprintln!("warning: {warning}");
    }
    // The cards are made even for the summary, since that can fail.
    let full = check::full(&config).map_err(|error| Failure::Other(error.to_string()))?;
    print(&if is_full {
        full
    } else {
        check::summary(config.settings)
    });
    Ok(())
}

/// Unlike `print!`, this does not panic if no one is reading.
fn print(text: &str) {
    let _ = std::io::stdout().write_all(text.as_bytes());
}
