//! Unary calls from many callers.

use anyhow::Result;
use clap::ValueEnum;
use futures_util::future::try_join_all;
use prost::Message;

use super::{CALLERS, Options};
use crate::check;
use crate::client::{Call, Client, echo_text};
use crate::drive::{CONNECTIONS, measure};
use crate::server::{Kind, Server, Variant, python, script};
use crate::table::{Base, CPU_US, Sample, Table, Target};

pub async fn echo(options: &Options, table: &mut Table) {
    let targets = vec![Target::floor(1.3), Target::a2ad(1.0, Base::BestPeer)];
    let row = table.add_row(format!("Blocking echo, {CALLERS} callers"), CPU_US, targets);
    let round = async |variant: Variant| echoes(options, variant.start(&[]).await?).await;
    options
        .take_turns(table, row, Kind::value_variants(), round)
        .await;
}

/// The other rows silence a2ad, since the peers log nothing.
pub async fn echo_logged(options: &Options, table: &mut Table) {
    let row = table.add_row("Blocking echo with the default log", CPU_US, vec![]);
    options
        .take_turns(table, row, &[Kind::A2ad], async |variant| {
            let mut command = variant.command(&[])?;
            command.env_remove("RUST_LOG");
            echoes(options, Server::start(command, None).await?).await
        })
        .await;
}

pub async fn worker(options: &Options, table: &mut Table) {
    let target = Target::a2ad(1.0 / 25.0, Base::Column(Kind::PythonSdk.name()));
    let row = table.add_row("Python echo agent, server and worker", CPU_US, vec![target]);
    let (python, script) = (python(), script("worker.py"));
    let script = script.to_string_lossy();
    let args = [
        "--mode",
        "jsonl",
        "--workers",
        "1",
        "--worker-concurrency",
        "64",
        "--",
        &python,
        &script,
    ];
    options
        .take_turns(
            table,
            row,
            &[Kind::A2ad, Kind::PythonSdk],
            async |variant| echoes(options, variant.start(&args).await?).await,
        )
        .await;
}

pub async fn get(options: &Options, table: &mut Table) {
    let row = table.add_row(
        format!("GetTask, {CALLERS} callers"),
        CPU_US,
        vec![Target::floor(1.1)],
    );
    // Every task holds the same text, since the floor cannot remember one.
    let text = echo_text(0);
    options
        .take_turns(table, row, Kind::value_variants(), async |variant| {
            let server = variant.start(&[]).await?;
            let clients = Client::connect_many(server.addr, CONNECTIONS).await?;
            let sends = (0..CALLERS).map(|_| clients[0].send(Call::new(format!("echo {text}"))));
            let tasks = try_join_all(sends).await?;
            warm_and_measure(options, &server, &clients, async |client, number| {
                let task = client.get(&tasks[number % tasks.len()].id).await?;
                check::completed_with(&task, &text)?;
                Ok(task.encoded_len())
            })
            .await
        })
        .await;
}

async fn echoes(options: &Options, server: Server) -> Result<Sample> {
    let clients = Client::connect_many(server.addr, CONNECTIONS).await?;
    warm_and_measure(options, &server, &clients, Client::echo).await
}

async fn warm_and_measure(
    options: &Options,
    server: &Server,
    clients: &[Client],
    operation: impl AsyncFn(&Client, usize) -> Result<usize>,
) -> Result<Sample> {
    let window = options.effort.window();
    measure(server, clients, CALLERS, window / 4, &operation).await?;
    measure(server, clients, CALLERS, window, &operation).await
}
