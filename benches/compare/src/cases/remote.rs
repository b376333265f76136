//! What a server with `--remote` adds to a call, beside what the server behind it takes for a direct one.

use anyhow::Result;

use super::options::{CALLERS, Options};
use super::streams::one_reader;
use crate::check::CHUNKS;
use crate::client::Client;
use crate::drive::{CONNECTIONS, measure};
use crate::server::{Kind, Server, Variant};
use crate::table::{Base, CPU_MS, CPU_US, Sample, Table, Target, Unit};

pub async fn run(options: &Options, table: &mut Table) {
    let window = options.effort.window();
    let echoes = async |server: &Server| {
        let clients = Client::connect_many(server.addr, CONNECTIONS).await?;
        measure(server, &clients, CALLERS, window, Client::echo).await?;
        measure(server, &clients, CALLERS, window, Client::echo).await
    };
    compare(options, table, "Echo", CPU_US, echoes).await;
    let chunks = async |server: &Server| one_reader(server, CHUNKS, window).await;
    compare(options, table, "1,000 chunks", CPU_MS, chunks).await;
}

async fn compare(
    options: &Options,
    table: &mut Table,
    work: &str,
    unit: Unit,
    cost_at: impl AsyncFn(&Server) -> Result<Sample>,
) {
    let base = table.add_row(format!("{work}, direct"), unit, vec![]);
    let target = Target::a2ad(3.0, Base::Row(base, "the direct call"));
    let row = table.add_row(format!("{work}, added by `--remote`"), unit, vec![target]);
    let direct = async |variant: Variant| cost_at(&variant.start(&[]).await?).await;
    let added = async |variant: Variant| {
        let far = variant.start(&[]).await?;
        let url = format!("http://{}", far.addr);
        cost_at(&variant.start(&["--remote", &url]).await?).await
    };
    for _ in 0..options.effort.rounds() {
        options.one_round(table, base, &[Kind::A2ad], &direct).await;
        options.one_round(table, row, &[Kind::A2ad], &added).await;
    }
}
