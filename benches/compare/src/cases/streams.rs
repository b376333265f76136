//! Floods of chunks, to one reader and to many.

use std::time::Duration;

use anyhow::Result;
use clap::ValueEnum;
use futures_util::future::try_join_all;

use super::options::Options;
use crate::client::{Call, Client};
use crate::drive::{CONNECTIONS, measure};
use crate::report;
use crate::server::{Kind, Protocol, Server, Variant};
use crate::table::{Base, CPU_MS, NOISE, Sample, Table, Target};

pub const CHUNKS: usize = 10_000;
const SUBSCRIBERS: usize = 100;
const SHARED_CHUNKS: usize = 1000;

pub async fn chunks(options: &Options, table: &mut Table) {
    let window = options.effort.window();
    let short = table.add_row(
        "10,000 chunks on one stream",
        CPU_MS,
        vec![Target::floor(1.25)],
    );
    options
        .take_turns(table, short, Kind::value_variants(), async |variant| {
            one_reader(&start(variant, CHUNKS).await?, CHUNKS, window).await
        })
        .await;

    let count = options.effort.scale(500_000);
    let label = format!("{} chunks on one stream, per 10,000", report::count(count));
    let long = table.add_row(
        label,
        CPU_MS,
        vec![Target::a2ad(NOISE, Base::Row(short, "the short stream"))],
    );
    options
        .take_turns(table, long, &[Kind::Floor, Kind::A2ad], async |variant| {
            let sample = one_reader(
                &variant.start(&["--max-task-bytes", "1GiB"]).await?,
                count,
                window,
            )
            .await?;
            Ok(Sample {
                value: sample.value * CHUNKS as f64 / count as f64,
                ..sample
            })
        })
        .await;
}

/// A server's first flood takes fresh memory from the kernel, which would be much of what a few floods cost.
async fn warm_then_measure(
    server: &Server,
    clients: &[Client],
    window: Duration,
    operation: impl AsyncFn(&Client, usize) -> Result<usize>,
) -> Result<Sample> {
    let warm_up = measure(server, clients, 1, window / 4, &operation).await?;
    // A flood that takes a second is not worth repeating for that.
    if warm_up.value > 1.0 {
        return Ok(warm_up);
    }
    measure(server, clients, 1, window, &operation).await
}

async fn start(variant: Variant, count: usize) -> Result<Server> {
    Server::start(variant.command_for(Protocol::Grpc, Some(count))?).await
}

/// One operation is a whole stream of `count` chunks.
pub async fn one_reader(server: &Server, count: usize, window: Duration) -> Result<Sample> {
    let client = Client::connect(server.addr).await?;
    client
        .stream(Call::new("chunks 10"))
        .await?
        .complete(10)
        .await?;
    warm_then_measure(server, &[client], window, async |client, _| {
        client
            .stream(Call::new(format!("chunks {count}")))
            .await?
            .complete(count)
            .await
    })
    .await
}

pub async fn fan_out(options: &Options, table: &mut Table) {
    let row = table.add_row(
        "1,000 chunks to 100 subscribers",
        CPU_MS,
        vec![Target::floor(1.1)],
    );
    options
        .take_turns(table, row, Kind::value_variants(), async |variant| {
            let server = start(variant, SHARED_CHUNKS).await?;
            let clients = Client::connect_many(server.addr, CONNECTIONS).await?;
            try_join_all(clients.iter().map(|client| client.echo(0))).await?;
            let operation = async |_: &Client, _| flood(variant.kind, &clients).await;
            warm_then_measure(&server, &clients, options.effort.window() * 2, operation).await
        })
        .await;
}

/// Makes a task that waits, attaches every subscriber, and only then lets the chunks go. Attaching
/// is part of the cost, since the floor starts sending to each subscriber as it comes.
async fn flood(kind: Kind, clients: &[Client]) -> Result<usize> {
    let sender = &clients[0];
    let (id, release) = if kind.is_a2ad() {
        let id = sender.ask().await?;
        (
            id.clone(),
            Call {
                task_id: id,
                ..Call::immediate(format!("chunks {SHARED_CHUNKS}"))
            },
        )
    } else {
        (
            sender
                .send(Call::immediate(format!("gated {SHARED_CHUNKS}")))
                .await?
                .id,
            Call::immediate("open"),
        )
    };
    let attach = clients
        .iter()
        .cycle()
        .take(SUBSCRIBERS)
        .map(|client| client.subscribe(&id));
    let readers = try_join_all(attach)
        .await?
        .into_iter()
        .map(|follower| follower.complete(SHARED_CHUNKS));
    let (_, bytes) = tokio::try_join!(sender.send(release), try_join_all(readers))?;
    Ok(bytes.iter().sum())
}
