//! One operation on each protocol, and on each server that has both.

use anyhow::Result;
use clap::ValueEnum;
use futures_util::future::try_join_all;

use super::options::{CALLERS, Options, or_all};
use crate::drive::{CONNECTIONS, measure};
use crate::server::{Kind, Protocol, Server, Variant};
use crate::table::{Base, CPU_US, RowId, Sample, Table, Target};
use crate::work::{Caller, Work};

pub async fn compare(work: Work, options: &Options, table: &mut Table) {
    let mut rows: Vec<(Protocol, RowId)> = Vec::new();
    for &protocol in or_all(&options.protocols) {
        if work.is_served(protocol, Kind::A2ad) {
            let targets = targets(work, protocol, rows.last().copied());
            rows.push((
                protocol,
                table.add_row(work.label(protocol), CPU_US, targets),
            ));
        }
    }
    // The protocols take turns too, because each is held to the one before it.
    for _ in 0..options.effort.rounds() {
        for &(protocol, row) in &rows {
            let mut kinds = Kind::value_variants().to_vec();
            kinds.retain(|&kind| work.is_served(protocol, kind));
            let round = async |variant| round(work, protocol, variant, options).await;
            options.one_round(table, row, &kinds, round).await;
        }
    }
}

fn targets(work: Work, protocol: Protocol, above: Option<(Protocol, RowId)>) -> Vec<Target> {
    let factor = match work {
        Work::Echo | Work::Page => 0.8,
        Work::Stream | Work::Get => 1.0,
    };
    let ahead = Target::a2ad(factor, Base::BestPeer);
    match (protocol, above) {
        (Protocol::Grpc, _) if work == Work::Echo => {
            vec![ahead, Target::floor(2.5)]
        }
        (Protocol::Json, Some((Protocol::Grpc, row))) => {
            vec![ahead, Target::a2ad(2.0, Base::Row(row, "gRPC"))]
        }
        (Protocol::Json03, Some((Protocol::Json, row))) => {
            vec![Target::a2ad(1.3, Base::Row(row, "JSON-RPC 1.0"))]
        }
        (Protocol::Json03, _) => vec![],
        _ => vec![ahead],
    }
}

async fn round(
    work: Work,
    protocol: Protocol,
    variant: Variant,
    options: &Options,
) -> Result<Sample> {
    let server = Server::start(variant.command_for(protocol, work.flood())?).await?;
    let (callers, connections) = match (work, protocol) {
        (Work::Echo, Protocol::Grpc) => (CALLERS, CONNECTIONS),
        // An HTTP/1 connection carries one call at a time.
        (Work::Echo, _) => (CALLERS, CALLERS),
        _ => (1, 1),
    };
    let clients =
        try_join_all((0..connections).map(|_| Caller::connect(server.addr, protocol))).await?;
    let task = clients[0].prepare(work).await?;
    let operation = async |client: &Caller, number| client.perform(work, number, &task).await;
    // The warm-up is as long as the round, for the sake of the JS server's compiler.
    let window = options.effort.window();
    measure(&server, &clients, callers, window, operation).await?;
    measure(&server, &clients, callers, window, operation).await
}
