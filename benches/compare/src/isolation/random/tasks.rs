//! The load of every seed: A2A clients that start large tasks, and then stall, repeat, resubscribe or answer.

use anyhow::Result;
use fastrand::Rng;
use futures_util::future::{join_all, try_join_all};
use tokio::time::{sleep, timeout};

use super::caller::{Caller, STALL, TOKEN, unless_refused};
use crate::client::{self, Call};
use crate::http::JsonRpc;
use crate::isolation::mock::Mock;
use crate::pb::ListTasksRequest;

pub const TENANT: &str = "heavy";

pub async fn run(caller: &Caller, mut random: Rng) -> Result<()> {
    let hook = Mock::hook(STALL / random.u32(1..100)).await?;
    let clients = Clients { caller, hook };
    try_join_all((0..random.usize(4..16)).map(|_| clients.act(random.fork()))).await?;
    caller.all_end(TENANT).await
}

struct Clients<'a> {
    caller: &'a Caller,
    hook: Mock,
}

impl Clients<'_> {
    fn draw_call(&self, random: &mut Rng, earlier: &[String]) -> Call {
        let size = (self.caller.max_bytes * 9 / 10) >> random.u32(..4);
        let order = match random.u8(..5) {
            0 => format!("chunks 20 {}", size / 20),
            1 => format!("replace {} {size}", random.u8(2..6)),
            2 => format!("records 1 {}", size / 8),
            3 => format!("ask 1 {size}"),
            _ => format!("replace 1 {size}"),
        };
        let padding = if random.u8(..4) == 0 { size / 2 } else { 0 };
        Call {
            tenant: TENANT,
            context_id: format!("context-{}", random.u8(..6)),
            references: earlier.iter().filter(|_| random.bool()).cloned().collect(),
            message_id: Some(client::message_id()),
            webhook: (random.u8(..3) == 0).then(|| self.hook.url()),
            ..Call::new(format!("{order}\n{}", "p".repeat(padding)))
        }
    }

    /// One client: it starts a few tasks, and has a crowd do one thing to each.
    async fn act(&self, mut random: Rng) -> Result<()> {
        let mut earlier = Vec::new();
        for _ in 0..2 {
            let call = self.draw_call(&mut random, &earlier);
            let first = Call {
                return_immediately: random.bool(),
                history_length: Some(0),
                ..call.clone()
            };
            let Some(task) = unless_refused(self.caller.client.send(first).await)? else {
                continue;
            };
            let (deed, crowd) = (random.u8(..7), random.usize(1..8));
            for result in join_all((0..crowd).map(|_| self.do_to(deed, &task.id, &call))).await {
                unless_refused(result)?;
            }
            earlier.push(task.id);
        }
        Ok(())
    }

    async fn do_to(&self, deed: u8, id: &str, call: &Call) -> Result<()> {
        let client = &self.caller.client;
        match deed {
            0 => drop(client.send(call.clone()).await?),
            1 => drop(client.get_from(TENANT, id).await?),
            2 => {
                let _unread = client.events(call.clone()).await?;
                sleep(STALL).await;
            }
            3 => {
                let mut events = client.resubscribe(TENANT, id).await?;
                // A question keeps the stream open.
                while let Ok(event) = timeout(STALL, events.message()).await
                    && event?.is_some()
                {}
            }
            4 => drop(
                client
                    .list(ListTasksRequest {
                        tenant: TENANT.into(),
                        include_artifacts: Some(true),
                        ..Default::default()
                    })
                    .await?,
            ),
            5 => {
                let mut http = JsonRpc::connect(self.caller.addr, Some(TOKEN)).await?;
                let _unread = http
                    .start(
                        "GetTask",
                        &format!(r#"{{"tenant":"{TENANT}","id":"{id}"}}"#),
                    )
                    .await?;
                sleep(STALL).await;
            }
            _ => drop(
                client
                    .send(Call {
                        task_id: id.into(),
                        message_id: None,
                        ..call.clone()
                    })
                    .await?,
            ),
        }
        Ok(())
    }
}
