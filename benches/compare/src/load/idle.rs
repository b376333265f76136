//! A server whose tasks all wait for input uses no CPU.

use std::time::Duration;

use anyhow::Result;
use futures_util::future::try_join_all;
use tokio::time::sleep;

use super::Findings;
use crate::check;
use crate::client::Client;
use crate::drive::within;
use crate::pb::TaskState;
use crate::server::{Server, Variant};

const TASKS: usize = 1000;
const SUBSCRIPTIONS: usize = 50;
const PERIOD: Duration = Duration::from_secs(10);
/// Room for a keepalive or an expiring thread, but not for a timer that polls several times a second.
const ALLOWED: Duration = Duration::from_millis(2);

pub async fn run() -> Result<()> {
    let mut server = Variant::A2AD.start(&[]).await?;
    let result = within(PERIOD * 6, watch(&server)).await;
    server.explain(result)
}

async fn watch(server: &Server) -> Result<()> {
    let client = Client::connect(server.addr).await?;
    let mut waiting = Vec::new();
    for number in 0..TASKS {
        client.echo(number).await?;
        waiting.push(client.ask().await?);
    }
    let _open = try_join_all(
        waiting[..SUBSCRIPTIONS]
            .iter()
            .map(|id| client.subscribe(id)),
    )
    .await?;
    sleep(Duration::from_secs(1)).await;

    let before = server.cpu().await?;
    sleep(PERIOD).await;
    let used = server.cpu().await? - before;
    for id in &waiting {
        check::in_state(&client.get(id).await?, TaskState::InputRequired)?;
    }

    println!(
        "{TASKS} interrupted tasks, {TASKS} finished ones and {SUBSCRIPTIONS} open subscriptions.\n"
    );
    let mut findings = Findings::default();
    findings.require(
        used <= ALLOWED,
        format!("{used:.1?} of CPU in {PERIOD:?} (at most {ALLOWED:?})"),
    );
    findings.conclude()
}
