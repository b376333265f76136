//! Starts and stops the servers under test.

use std::env;
use std::fs;
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::NamedTempFile;
use tokio::time::{sleep, timeout};

use crate::procfs;

const START_LIMIT: Duration = Duration::from_secs(60);
const STOP_LIMIT: Duration = Duration::from_secs(60);

/// The demo agent comes first, so it answers when a request names no tenant.
const MIXED_AGENTS: &str = r#"
[agents.demo]

[agents.cat]
command = ["/bin/cat"]
final-newline = false

[agents.sleep]
command = ["/bin/sleep", "60"]
"#;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Kind {
    Floor,
    A2ad,
    /// The last release of a2ad
    Release,
    RustSdk,
    ProtocolServer,
    GoSdk,
    JsSdk,
    PythonSdk,
}

impl Kind {
    pub const PEERS: [Self; 5] = [
        Self::RustSdk,
        Self::ProtocolServer,
        Self::GoSdk,
        Self::JsSdk,
        Self::PythonSdk,
    ];

    /// a2ad, and the floor that stands for it, run as they do by default. A peer keeps its best.
    pub const fn threads(self) -> &'static [Threads] {
        match self {
            Self::RustSdk | Self::ProtocolServer | Self::GoSdk => &[Threads::One, Threads::Default],
            _ => &[Threads::Default],
        }
    }

    pub const fn is_a2ad(self) -> bool {
        matches!(self, Self::A2ad | Self::Release)
    }

    pub const fn name(self) -> &'static str {
        match self {
            Self::Floor => "floor",
            Self::A2ad => "a2ad",
            Self::Release => "release",
            Self::RustSdk => "Rust SDK",
            Self::ProtocolServer => "protocol-server",
            Self::GoSdk => "Go SDK",
            Self::JsSdk => "JS SDK",
            Self::PythonSdk => "Python SDK",
        }
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Protocol {
    Grpc,
    /// JSON-RPC, in A2A 1.0
    Json,
    /// JSON-RPC, in A2A 0.3
    Json03,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Threads {
    One,
    Default,
}

/// One server, run one way.
#[derive(Clone, Copy, PartialEq)]
pub struct Variant {
    pub kind: Kind,
    pub threads: Threads,
}

impl Variant {
    pub const A2AD: Self = Self {
        kind: Kind::A2ad,
        threads: Threads::Default,
    };

    /// Only a2ad gets `a2ad_args`.
    pub fn command(self, a2ad_args: &[&str]) -> Result<Command> {
        let beside = |name| env::current_exe().map(|path| Command::new(path.with_file_name(name)));
        let mut command = match self.kind {
            Kind::Floor => beside("floor")?,
            Kind::RustSdk => beside("rust-sdk")?,
            Kind::ProtocolServer => beside("protocol-server")?,
            Kind::GoSdk => beside("go-sdk")?,
            Kind::JsSdk => {
                let mut command = Command::new("node");
                let script = concat!(env!("CARGO_MANIFEST_DIR"), "/js/server.js");
                command.arg(script).env("NODE_ENV", "production");
                command
            }
            Kind::PythonSdk => {
                let mut command = Command::new(python());
                // Its tracing wrappers cost time even when nothing collects the spans.
                command
                    .arg(script("sdk_server.py"))
                    .env("OTEL_INSTRUMENTATION_A2A_SDK_ENABLED", "false");
                command
            }
            Kind::A2ad => a2ad("BENCH_A2AD", a2ad_args)?,
            Kind::Release => a2ad("BENCH_RELEASE", a2ad_args)?,
        };
        for (name, _) in
            env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("A2AD_"))
        {
            command.env_remove(name);
        }
        for name in ["TOKIO_WORKER_THREADS", "GOMAXPROCS"] {
            match self.threads {
                Threads::One => command.env(name, "1"),
                Threads::Default => command.env_remove(name),
            };
        }
        command.env_remove("RUST_LOG");
        Ok(command)
    }

    pub async fn start(self, a2ad_args: &[&str]) -> Result<Server> {
        Server::start(self.command(a2ad_args)?).await
    }

    /// A peer serves only one protocol, and a2a-protocol-server must know how many chunks may queue up.
    pub fn command_for(self, protocol: Protocol, flood: Option<usize>) -> Result<Command> {
        let mut command = self.command(&[])?;
        if protocol != Protocol::Grpc {
            command.env("BENCH_JSON", "1");
        }
        if let Some(chunks) = flood {
            // The status updates need room too.
            command.env("BENCH_FLOOD_EVENTS", (chunks + 10).to_string());
        }
        Ok(command)
    }

    /// Starts a2ad with the demo agent and the `text` agents `cat` and `sleep`.
    pub async fn start_mixed(self, a2ad_args: &[&str]) -> Result<Server> {
        let config = tempfile::Builder::new().suffix(".toml").tempfile()?;
        fs::write(&config, MIXED_AGENTS)?;
        self.start(&[&["--config", &config.path().to_string_lossy()], a2ad_args].concat())
            .await
    }
}

/// `variable` names the binary.
fn a2ad(variable: &str, args: &[&str]) -> Result<Command> {
    let binary = env::var_os(variable).with_context(|| format!("{variable} is not set"))?;
    let mut command = Command::new(binary);
    command
        .args(["serve", "--listen", "127.0.0.1:0"])
        .args(args);
    Ok(command)
}

/// `wrapper`, with `command` as its last arguments and with that command's variables.
pub fn wrapped(mut wrapper: Command, command: &Command) -> Command {
    wrapper.arg(command.get_program()).args(command.get_args());
    for (name, value) in command.get_envs() {
        match value {
            Some(value) => wrapper.env(name, value),
            None => wrapper.env_remove(name),
        };
    }
    wrapper
}

pub fn python() -> String {
    // A version manager's `python3` is a script, which can take longer to start than the interpreter.
    static INTERPRETER: LazyLock<String> = LazyLock::new(|| {
        let ask = ["-c", "import sys; print(sys.executable, end='')"];
        let output = Command::new("python3").args(ask).output().ok();
        let path = output.and_then(|output| String::from_utf8(output.stdout).ok());
        path.filter(|path| !path.is_empty())
            .unwrap_or_else(|| "python3".into())
    });
    env::var("BENCH_PYTHON").unwrap_or_else(|_| INTERPRETER.clone())
}

pub fn script(name: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "python", name]
        .iter()
        .collect()
}

/// A running server, which is killed with its children when dropped.
pub struct Server {
    pub addr: SocketAddr,
    pub pid: Pid,
    child: Child,
    log: NamedTempFile,
}

impl Server {
    /// Stderr goes to a file.
    pub async fn start(mut command: Command) -> Result<Self> {
        let log = NamedTempFile::new()?;
        command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(log.reopen()?);
        let mut child = command
            .spawn()
            .with_context(|| format!("starting {:?}", command.get_program()))?;
        let stdout = child.stdout.take().context("no stdout")?;
        let pid = Pid::from_raw(child.id().try_into()?);
        let mut server = Self {
            addr: ([127, 0, 0, 1], 0).into(),
            pid,
            child,
            log,
        };

        let first_line =
            tokio::task::spawn_blocking(|| BufReader::new(stdout).lines().next().transpose());
        let line = timeout(START_LIMIT, first_line)
            .await
            .context("the server did not start in time")???;
        let Some(addr) = line
            .as_deref()
            .and_then(|line| line.strip_prefix("listening on "))
        else {
            bail!("the server did not start: {}", server.log_tail());
        };
        server.addr = addr.parse()?;
        ensure!(
            server.addr.ip().is_loopback(),
            "the server is not on loopback"
        );
        Ok(server)
    }

    /// The CPU time so far, after a pause in which the server can finish what it put off.
    pub async fn cpu(&self) -> Result<Duration> {
        sleep(Duration::from_millis(20)).await;
        procfs::cpu(self.pid)
    }

    /// Puts a crash ahead of the errors that it caused for the callers.
    pub fn explain<T>(&mut self, result: Result<T>) -> Result<T> {
        match self.child.try_wait()? {
            Some(status) => bail!("the server ended with {status}: {}", self.log_tail()),
            None => result,
        }
    }

    /// Asks the server to drain, and waits until it has gone.
    pub async fn stop(mut self) -> Result<()> {
        kill(self.pid, Signal::SIGTERM)?;
        let gone = async {
            while self.child.try_wait()?.is_none() {
                sleep(Duration::from_millis(10)).await;
            }
            Ok(())
        };
        timeout(STOP_LIMIT, gone)
            .await
            .context("the server did not stop in time")?
    }

    fn log_tail(&self) -> String {
        let log = fs::read_to_string(&self.log).unwrap_or_default();
        let lines: Vec<_> = log.lines().collect();
        lines[lines.len().saturating_sub(5)..].join(" ")
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // Once it has been reaped, its id may be another process's.
        if let Ok(None) = self.child.try_wait() {
            for pid in procfs::descendants(self.pid) {
                let _ = kill(pid, Signal::SIGKILL);
            }
            let _ = self.child.kill();
            let _ = self.child.wait();
        }
    }
}
