//! What the proxy adds to an agent's calls of its model. The agent times them, with and without it in turn.

use std::collections::BTreeMap;
use std::net::TcpListener;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::client::{Call, Client};
use crate::pb::TaskState;
use crate::server::{Server, Variant, python, script};
use crate::{check, report};

const KEY: &str = "the-key-of-the-benchmark";
const MAKE_CERTIFICATE: &str = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost \
    -addext subjectAltName=DNS:localhost -addext basicConstraints=critical,CA:FALSE -keyout model.key -out model.pem";

#[derive(clap::Args)]
pub struct Options {
    /// 100 calls of each kind, and not 2,000
    #[arg(long)]
    quick: bool,
}

pub async fn run(options: &Options) -> Result<()> {
    let folder = tempfile::TempDir::new()?;
    let mut openssl = Command::new("openssl");
    let made = openssl
        .args(MAKE_CERTIFICATE.split_whitespace())
        .current_dir(&folder)
        .output()?;
    ensure!(made.status.success(), "openssl made no certificate");
    let port = TcpListener::bind("127.0.0.1:0")?
        .local_addr()?
        .port()
        .to_string();
    let (secret, program) = (format!("KEY=localhost:{port}"), script("model_calls.py"));
    let program = program.to_str().context("the path is not UTF-8")?;
    let mut command = Variant::A2AD.command(&[
        "--secret",
        &secret,
        "--sandbox=off",
        "--",
        &python(),
        program,
        &port,
        KEY,
    ])?;
    command
        .current_dir(&folder)
        .env("KEY", KEY)
        .env("SSL_CERT_FILE", folder.path().join("model.pem"));
    let server = Server::start(command).await?;

    let calls = if options.quick { "100" } else { "2000" };
    let task = Client::connect(server.addr)
        .await?
        .send(Call::new(calls))
        .await?;
    check::in_state(&task, TaskState::Completed)?;
    let printed: String = check::texts(&task.artifacts).collect::<Result<_>>()?;
    let medians: BTreeMap<String, [f64; 2]> = serde_json::from_str(&printed)?;
    report::header(&["Median, over TLS", "Direct", "Through the proxy", "Added"]);
    for (case, [direct, proxied]) in medians {
        let times =
            [direct, proxied, proxied - direct].map(|seconds| format!("{:.2} ms", seconds * 1e3));
        report::line(&[&[case], &times[..]].concat());
    }
    Ok(())
}
