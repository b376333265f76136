//! Many callers send requests just under the size limit at once: more in each wave than the memory cap.
//!
//! The cap is checked against the kernel's high-water mark, which needs no privileges. RLIMIT_DATA
//! would count the address space that mimalloc reserves and never touches.

use std::time::Duration;

use anyhow::Result;
use futures_util::future::try_join_all;
use tonic::Code;

use super::Findings;
use crate::check;
use crate::client::{self, Call, Client};
use crate::drive::within;
use crate::pb::TaskState;
use crate::procfs::{self, MIB};
use crate::server::{Server, Variant};

const CALLERS: usize = 64;
const TEXT_BYTES: usize = 16 * MIB as usize - 4096;
const BUDGETS: [&str; 6] = [
    "--max-buffered-bytes",
    "64MiB",
    "--max-unfinished-bytes",
    "128MiB",
    "--retain-bytes",
    "64MiB",
];

#[derive(clap::Args)]
pub struct Options {
    /// The most resident memory allowed. The default leaves room for what the allocator keeps spare
    #[arg(long, default_value_t = 712)]
    cap_mib: u64,
}

pub async fn run(options: &Options) -> Result<()> {
    let mut server = Variant::A2AD.start(&BUDGETS).await?;
    let result = within(Duration::from_secs(300), waves(&server, options.cap_mib)).await;
    server.explain(result)
}

async fn waves(server: &Server, cap_mib: u64) -> Result<()> {
    println!(
        "{CALLERS} callers, {TEXT_BYTES} bytes each, with `{}`.\n",
        BUDGETS.join(" ")
    );
    let clients = Client::connect_many(server.addr, CALLERS).await?;
    // The server closes a connection that stays silent, and a busy machine takes long to build the first wave.
    try_join_all(clients.iter().map(Client::check_health)).await?;
    let filler = "x".repeat(TEXT_BYTES);
    let mut findings = Findings::default();

    // Echoes press on the memory for finished tasks, and holds on that for unfinished ones.
    let (mut echoed, mut held) = (0, Vec::new());
    for _ in 0..3 {
        let wave = clients
            .iter()
            .map(|client| unless_refused(echo(client, &filler)));
        echoed += try_join_all(wave).await?.into_iter().flatten().count();
    }
    for _ in 0..3 {
        let wave = clients.iter().map(|client| {
            let call = Call {
                history_length: Some(0),
                ..Call::immediate(format!("hold {filler}"))
            };
            unless_refused(client.send(call))
        });
        held.extend(try_join_all(wave).await?.into_iter().flatten());
    }
    let refused = 6 * CALLERS - echoed - held.len();
    findings.require(
        echoed > 0 && !held.is_empty() && refused > 0,
        format!(
            "{echoed} echoed, {} held, {refused} refused with RESOURCE_EXHAUSTED",
            held.len()
        ),
    );

    clients[0].check_health().await?;
    for task in &held {
        check::in_state(&clients[0].cancel("", &task.id).await?, TaskState::Canceled)?;
    }
    let recovered = unless_refused(echo(&clients[0], &filler)).await?.is_some();
    findings.require(
        recovered,
        "a request of that size is served once the held tasks are canceled".into(),
    );
    let peak = procfs::peak_rss(server.pid)?;
    findings.require(
        peak <= cap_mib * MIB,
        format!("peak RSS {} MiB (at most {cap_mib})", peak / MIB),
    );
    findings.conclude()
}

async fn echo(client: &Client, text: &str) -> Result<()> {
    let call = Call {
        history_length: Some(0),
        ..Call::new(format!("echo {text}"))
    };
    check::completed_with(&client.send(call).await?, text)
}

async fn unless_refused<T>(call: impl Future<Output = Result<T>>) -> Result<Option<T>> {
    match call.await {
        Err(error) if client::is(&error, Code::ResourceExhausted) => Ok(None),
        result => result.map(Some),
    }
}
