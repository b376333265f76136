//! Blocking echoes from many callers, with a worker or a database behind the server.

use anyhow::Result;

use super::options::{CALLERS, OURS, Options};
use crate::client::Client;
use crate::database::{Database, Store};
use crate::drive::{CONNECTIONS, measure};
use crate::server::{Kind, Server, Variant, python, script};
use crate::table::{Base, CPU_US, Sample, Table, Target, WALL_US};

pub async fn worker(options: &Options, table: &mut Table) {
    let target = Target::a2ad(1.0 / 35.0, Base::Column(Kind::PythonSdk.name()));
    let row = table.add_row("Python echo agent, server and worker", CPU_US, vec![target]);
    let (python, script) = (python(), script("worker.py"));
    let script = script.to_string_lossy();
    let workers = ["--mode=jsonl", "--workers=1", "--worker-concurrency=64"];
    let args = [&workers[..], &["--", &python, &script]].concat();
    let kinds = [Kind::A2ad, Kind::Release, Kind::PythonSdk];
    let round = async |variant: Variant| echoes(options, variant.start(&args).await?).await;
    options.take_turns(table, row, &kinds, round).await;
}

/// `python/function.py`, which the SDK's server calls too.
pub async fn function(options: &Options, table: &mut Table) {
    let target = Target::a2ad(1.0 / 20.0, Base::Column(Kind::PythonSdk.name()));
    let row = table.add_row("Python function, server and worker", CPU_US, vec![target]);
    let function = format!("--python={}:echo", script("function.py").display());
    let kinds = [Kind::A2ad, Kind::PythonSdk];
    let round = async |variant: Variant| echoes(options, variant.start(&[&function]).await?).await;
    options.take_turns(table, row, &kinds, round).await;
}

/// The CPU time is the server's alone, without PostgreSQL's.
pub async fn stored(store: Store, options: &Options, table: &mut Table) {
    let label = format!("Echo on {}", store.name());
    let cpu = table.add_row(&label, CPU_US, vec![Target::release(1.0)]);
    let pace = table.add_row(&label, WALL_US, vec![Target::release(1.0)]);
    let round = async |variant: Variant| {
        let database = Database::create(store).await?;
        echoes(options, variant.start(&["--store", &database.url()]).await?).await
    };
    options.take_turns(table, cpu, &OURS, round).await;
    table.record_pace(pace, cpu);
}

async fn echoes(options: &Options, server: Server) -> Result<Sample> {
    let clients = Client::connect_many(server.addr, CONNECTIONS).await?;
    let window = options.effort.window() * 2;
    measure(&server, &clients, CALLERS, window / 4, Client::echo).await?;
    measure(&server, &clients, CALLERS, window, Client::echo).await
}
