//! a2ad on each of its stores. These report wall time, since much of it is spent waiting for a disk.

mod listing;

use std::time::{Duration, Instant};

use anyhow::Result;
use clap::{Args, ValueEnum};

use crate::cases::streams::{CHUNKS, one_reader};
use crate::cases::{Effort, or_all};
use crate::client::Client;
use crate::database::{Database, Store};
use crate::drive::{measure, within};
use crate::pb::ListTasksRequest;
use crate::server::{Server, Threads};
use crate::table::{Base, NOISE, RowId, Sample, Table, Target, WALL_MS, WALL_US};
use crate::{check, report};
use listing::{Contents, Filter, sizes};

/// Many callers at once let a store commit in large groups.
const FILLERS: usize = 512;
const FILL_LIMIT: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, ValueEnum)]
enum Case {
    /// Blocking echoes from one caller
    Echo,
    Chunks,
    /// ListTasks and start-up on large tables
    Scale,
}

#[derive(Args)]
pub struct Options {
    /// The cases to run [default: all]
    #[arg(long, value_delimiter = ',')]
    cases: Vec<Case>,
    /// The stores to run [default: all]
    #[arg(long, value_delimiter = ',')]
    stores: Vec<Store>,
    #[command(flatten)]
    effort: Effort,
}

pub async fn run(options: &Options) -> Table {
    let stores = or_all(&options.stores);
    let mut table = Table::new(stores.iter().map(|store| store.name()).collect());
    for case in or_all(&options.cases) {
        match case {
            Case::Echo => echo(stores, &options.effort, &mut table).await,
            Case::Chunks => chunks(stores, &options.effort, &mut table).await,
            Case::Scale => scale(stores, &options.effort, &mut table).await,
        }
    }
    table
}

/// The stores take turns, so that a slow spell of the machine falls on all of them.
async fn echo(stores: &[Store], effort: &Effort, table: &mut Table) {
    let target = Target {
        subject: Store::Sqlite.name(),
        factor: 1.7,
        base: Base::Column(Store::Memory.name()),
    };
    let row = table.add_row("Blocking echo, one caller", WALL_US, vec![target]);
    for _ in 0..effort.rounds() {
        for &store in stores {
            let round = async {
                let database = Database::create(store).await?;
                let server = database.serve().await?;
                let clients = [Client::connect(server.addr).await?];
                measure(&server, &clients, 1, effort.window() / 4, Client::echo).await?;
                measure(&server, &clients, 1, effort.window(), Client::echo).await
            };
            let result = round.await.map(Sample::by_latency);
            table.record(row, store.name(), Threads::Default, result);
        }
    }
}

async fn chunks(stores: &[Store], effort: &Effort, table: &mut Table) {
    let targets = [(Store::Sqlite, 5.0), (Store::Postgres, 10.0)].map(|(store, factor)| Target {
        subject: store.name(),
        factor,
        base: Base::Column(Store::Memory.name()),
    });
    let row = table.add_row("10,000 chunks on one stream", WALL_MS, targets.into());
    for &store in stores {
        let rounds = async {
            let database = Database::create(store).await?;
            let server = database.serve().await?;
            for _ in 0..effort.rounds() {
                let sample = within(
                    effort.limit() * 4,
                    one_reader(&server, CHUNKS, effort.window()),
                )
                .await?;
                table.record(row, store.name(), Threads::Default, Ok(sample.by_latency()));
            }
            Ok(())
        };
        if let Err(error) = rounds.await {
            table.record(row, store.name(), Threads::Default, Err(error));
        }
    }
}

/// The rows for one size of table.
struct Stage {
    size: usize,
    lists: [(Filter, RowId); Filter::ALL.len()],
    start_up: RowId,
}

async fn scale(stores: &[Store], effort: &Effort, table: &mut Table) {
    let [small, large] = sizes(effort);
    let mut add_rows = |label: &dyn Fn(usize) -> String, stores: &[Store]| {
        let first = table.add_row(label(small), WALL_MS, vec![]);
        let flat = |store: &Store| Target {
            subject: store.name(),
            factor: NOISE,
            base: Base::Row(first, "the smaller table"),
        };
        [
            first,
            table.add_row(label(large), WALL_MS, stores.iter().map(flat).collect()),
        ]
    };
    let lists = Filter::ALL.map(|filter| (filter, add_rows(&|size| filter.label(size), stores)));
    let durable: Vec<_> = stores
        .iter()
        .copied()
        .filter(|&store| store != Store::Memory)
        .collect();
    let start_up = add_rows(
        &|size| format!("Start-up at {} tasks", report::count(size)),
        &durable,
    );
    let stages = [(0, small), (1, large)].map(|(place, size)| Stage {
        size,
        lists: lists.map(|(filter, rows)| (filter, rows[place])),
        start_up: start_up[place],
    });

    for &store in stores {
        if let Err(error) = scale_one(store, &stages, effort, table).await {
            table.record(
                stages[1].lists[0].1,
                store.name(),
                Threads::Default,
                Err(error),
            );
        }
    }
}

/// Each size has a database of its own. They take turns, so that a slow spell of the machine falls on both.
async fn scale_one(
    store: Store,
    stages: &[Stage],
    effort: &Effort,
    table: &mut Table,
) -> Result<()> {
    let mut filled = Vec::new();
    for stage in stages {
        let database = Database::create(store).await?;
        let (server, mut contents) = (database.serve().await?, Contents::new());
        contents
            .grow(&server, FILLERS, stage.size, FILL_LIMIT)
            .await?;
        filled.push((server, database, stage, contents));
    }
    for _ in 0..effort.rounds() {
        for place in 0..Filter::ALL.len() {
            for (server, _, stage, contents) in &filled {
                let (filter, row) = stage.lists[place];
                let result = contents.measure(server, filter, effort).await;
                table.record(
                    row,
                    store.name(),
                    Threads::Default,
                    result.map(Sample::by_latency),
                );
            }
        }
        if store != Store::Memory {
            for (server, database, stage, contents) in std::mem::take(&mut filled) {
                let (server, sample) =
                    within(effort.limit() * 20, restart(server, &database)).await?;
                table.record(stage.start_up, store.name(), Threads::Default, Ok(sample));
                filled.push((server, database, stage, contents));
            }
        }
    }
    Ok(())
}

/// Times a new server from its spawn until it has answered for a stored task.
async fn restart(server: Server, database: &Database) -> Result<(Server, Sample)> {
    let page = Client::connect(server.addr)
        .await?
        .list(ListTasksRequest::default())
        .await?;
    let known = page
        .tasks
        .first()
        .ok_or_else(|| anyhow::anyhow!("the store is empty"))?;
    server.stop().await?;

    let start = Instant::now();
    let server = database.serve().await?;
    let task = Client::connect(server.addr).await?.get(&known.id).await?;
    let value = start.elapsed().as_secs_f64();
    check::in_state(&task, check::state(known))?;
    Ok((server, Sample { value, speed: None }))
}
