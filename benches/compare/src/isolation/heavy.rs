//! The heavy callers. Each does something legal and large, and checks what it gets.

use std::cell::Cell;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use futures_util::future::try_join_all;
use tokio::time::sleep;
use tonic::Code;

use super::mock::Mock;
use crate::check;
use crate::client::{self, Call, Client};
use crate::drive::{CONNECTIONS, each};
use crate::http::JsonRpc;
use crate::pb::{Task, TaskState};

const TOKEN: &str = "heavy";
const MB: usize = 1_000_000;
const TOO_MANY_REQUESTS: u16 = 429;

#[derive(Clone, Copy, ValueEnum)]
pub enum Heavy {
    /// Reads a 15 MB task of small records as JSON, 5 times
    JsonRead,
    /// Sends 3.7 MB of small records as JSON, 5 times
    JsonSend,
    /// 2,000 subscribers follow a task that has 50 chunks a second
    Subscribers,
    /// 12 agents each leave a 60 MB file
    Files,
    /// 16 agents each print 60 MB
    Printers,
    /// 400 reads at once of a 2 MB task
    ReadBurst,
    /// 40 messages each reference a 60 MB task
    References,
    /// 20 clients ask for a 60 MB task and stop reading
    StalledReaders,
    /// Queues 15,000 tasks for the quiet caller's agent
    Queue,
    /// Replaces a 100 KB artifact 700 times, and writes 250,000 progress notes
    Rewrites,
    /// 3 agents each replace a 20 MB artifact 20 times
    Replacers,
    /// 100 streams that no one reads, each of a task with one 20 MB artifact
    UnreadStreams,
    /// Repeats the message of a 50 MB task 120 times at once
    Repeats,
    /// 32 short messages at once, in a context with a history of twenty 3 MB tasks
    History,
    /// 20 tasks of 20 MB, each with a slow webhook
    LargeHooks,
    /// Finishes 50,000 tasks whose webhook never answers
    DeadHooks,
    /// Leaves 1,300 HTTP/1 connections idle after a request of 60 kB
    IdleConnections,
}

/// One heavy caller at work.
pub struct Load {
    addr: SocketAddr,
    clients: Vec<Client>,
    percent: usize,
    refused: Cell<usize>,
}

impl Load {
    /// Gives how often the server had no room. That is a fair answer to a heavy caller.
    pub async fn run(heavy: Heavy, addr: SocketAddr, percent: usize) -> Result<usize> {
        let clients = Client::connect_many(addr, CONNECTIONS).await?;
        let clients = clients
            .into_iter()
            .map(|client| client.with_token(TOKEN))
            .collect();
        let load = Self {
            addr,
            clients,
            percent,
            refused: Cell::new(0),
        };
        let bytes = load.scale(60 * MB);
        match heavy {
            Heavy::JsonRead => load.json_read().await,
            Heavy::JsonSend => load.json_send().await,
            Heavy::Subscribers => load.subscribers().await,
            Heavy::Files => {
                load.scripts(12, &format!("{} >\"$A2A_OUTPUT_DIR/result\"", print(bytes)))
                    .await
            }
            Heavy::Printers => load.scripts(16, &print(bytes)).await,
            Heavy::ReadBurst => load.read_burst().await,
            Heavy::References => load.references(bytes).await,
            Heavy::StalledReaders => load.stalled_readers(bytes).await,
            Heavy::Queue => load.queue().await,
            Heavy::Rewrites => load.rewrites().await,
            Heavy::Replacers => load.orders(3, order(20, bytes / 3)).await,
            Heavy::UnreadStreams => load.unread_streams(order(1, bytes / 3)).await,
            Heavy::Repeats => load.repeats(order(1, load.scale(50 * MB))).await,
            Heavy::History => load.history().await,
            Heavy::LargeHooks => load.large_hooks(order(1, bytes / 3)).await,
            Heavy::DeadHooks => load.dead_hooks().await,
            Heavy::IdleConnections => load.idle_connections().await,
        }?;
        Ok(load.refused.get())
    }

    fn scale(&self, count: usize) -> usize {
        (count * self.percent).div_ceil(100)
    }

    fn count_refusal(&self) {
        self.refused.set(self.refused.get() + 1);
    }

    /// Runs `count` operations at once. One that is refused for lack of room is counted.
    async fn at_once(
        &self,
        count: usize,
        operation: impl AsyncFn(&Client) -> Result<()>,
    ) -> Result<()> {
        each(
            &self.clients,
            count,
            0..count,
            || false,
            async |client, _| match operation(client).await {
                Err(error) if client::is(&error, Code::ResourceExhausted) => {
                    self.count_refusal();
                    Ok(())
                }
                result => result,
            },
        )
        .await?;
        Ok(())
    }

    /// Runs a script to its end, and gives the task without its artifacts.
    async fn script(&self, tenant: &'static str, script: &str) -> Result<Task> {
        let client = &self.clients[0];
        let context_id = format!("{:x}", fastrand::u64(..));
        client
            .send(Call {
                tenant,
                context_id: context_id.clone(),
                ..Call::immediate(script)
            })
            .await?;
        loop {
            let request = crate::pb::ListTasksRequest {
                tenant: tenant.into(),
                context_id: context_id.clone(),
                history_length: Some(0),
                ..Default::default()
            };
            let page = client.list(request).await?;
            if let Some(task) = page
                .tasks
                .into_iter()
                .find(|task| check::is_terminal(check::state(task)))
            {
                return Ok(task);
            }
            sleep(Duration::from_millis(50)).await;
        }
    }

    async fn completed_script(&self, tenant: &'static str, script: &str) -> Result<String> {
        let task = self.script(tenant, script).await?;
        check::in_state(&task, TaskState::Completed)?;
        Ok(task.id)
    }

    async fn scripts(&self, count: usize, script: &str) -> Result<()> {
        self.at_once(count, async |_| {
            let task = self.script("sh", script).await?;
            if check::reason(&task) == Some("limit") {
                self.count_refusal();
                return Ok(());
            }
            check::in_state(&task, TaskState::Completed)
        })
        .await
    }

    async fn json_read(&self) -> Result<()> {
        let lines = self.scale(300);
        let script = format!(
            "for n in range({lines}): print(json.dumps({{'type': 'chunk', 'id': 'records', \
             'data': [{{'id': i, 'name': 'record', 'ok': True}} for i in range(1000)]}}))"
        );
        let id = self.completed_script("python", &script).await?;
        let mut http = JsonRpc::connect(self.addr, Some(TOKEN)).await?;
        for _ in 0..5 {
            let (_, body) = http
                .call("GetTask", &format!(r#"{{"tenant":"python","id":"{id}"}}"#))
                .await?;
            ensure!(
                body.matches("\"record\"").count() == lines * 1000,
                "records are missing: {body:.200}"
            );
        }
        Ok(())
    }

    async fn json_send(&self) -> Result<()> {
        let records = vec![r#"{"id":123456,"name":"a record"}"#; self.scale(115_000)].join(",");
        let params = format!(
            r#"{{"configuration":{{"historyLength":0}},"message":{{"messageId":"m","role":"ROLE_USER",
                "parts":[{{"text":"echo done"}},{{"data":[{records}]}}]}}}}"#
        );
        let mut http = JsonRpc::connect(self.addr, Some(TOKEN)).await?;
        for _ in 0..5 {
            match http.call("SendMessage", &params).await? {
                (TOO_MANY_REQUESTS, _) => self.count_refusal(),
                (_, body) => ensure!(
                    body.contains("TASK_STATE_COMPLETED"),
                    "the send failed: {body:.200}"
                ),
            }
        }
        Ok(())
    }

    async fn subscribers(&self) -> Result<()> {
        const CHUNKS: usize = 100;
        let id = self.clients[0].ask().await?;
        let subscribe = self
            .clients
            .iter()
            .cycle()
            .take(self.scale(2000))
            .map(|client| client.subscribe(&id));
        let followers = try_join_all(subscribe).await?;
        self.clients[0]
            .send(Call {
                task_id: id,
                ..Call::immediate(format!("chunks {CHUNKS} 20"))
            })
            .await?;
        try_join_all(
            followers
                .into_iter()
                .map(|follower| follower.complete(CHUNKS)),
        )
        .await?;
        Ok(())
    }

    async fn read_burst(&self) -> Result<()> {
        let id = self.completed_script("sh", &print(2 * MB)).await?;
        self.at_once(self.scale(400), async |client| {
            let task = client.get_from("sh", &id).await?;
            ensure!(
                prost::Message::encoded_len(&task) > 2 * MB,
                "the task is cut short"
            );
            Ok(())
        })
        .await
    }

    async fn references(&self, bytes: usize) -> Result<()> {
        let id = self.completed_script("sh", &print(bytes)).await?;
        self.at_once(40, async |client| {
            let task = client
                .send(Call {
                    tenant: "sh",
                    references: vec![id.clone()],
                    ..Call::new("sleep 0.5; printf done")
                })
                .await?;
            check::completed_with(&task, "done")
        })
        .await
    }

    async fn stalled_readers(&self, bytes: usize) -> Result<()> {
        let id = self.completed_script("sh", &print(bytes)).await?;
        let params = format!(r#"{{"tenant":"sh","id":"{id}"}}"#);
        let stall_time = Duration::from_millis(self.scale(5000) as u64);
        self.at_once(20, async |_| {
            let mut http = JsonRpc::connect(self.addr, Some(TOKEN)).await?;
            // The server may also keep the call waiting for room.
            if let Ok(response) =
                tokio::time::timeout(stall_time, http.start("GetTask", &params)).await
            {
                let response = response?;
                match response.status().as_u16() {
                    200 => sleep(stall_time).await,
                    TOO_MANY_REQUESTS => self.count_refusal(),
                    status => anyhow::bail!("the read got status {status}"),
                }
            }
            Ok(())
        })
        .await
    }

    async fn queue(&self) -> Result<()> {
        let submit = async |client: &Client, _| {
            client.send(Call::immediate("sleep 0.01")).await?;
            Ok(())
        };
        each(&self.clients, 256, 0..self.scale(15_000), || false, submit).await?;
        // A caller's own tasks start in order, so this one waits for all the others.
        self.clients[0].echo(0).await?;
        Ok(())
    }

    async fn rewrites(&self) -> Result<()> {
        let script = format!(
            "for n in range({}): print(json.dumps({{'type': 'artifact', 'id': 'draft', 'text': 'x' * 100000}}))\n\
             for n in range({}): print('{{\"type\":\"status\",\"state\":\"working\",\"text\":\"step %d\"}}' % n)",
            self.scale(700),
            self.scale(250_000)
        );
        let id = self.completed_script("python", &script).await?;
        check::completed_with(
            &self.clients[0].get_from("python", &id).await?,
            &"x".repeat(100_000),
        )
    }
}

/// Has `heavy.py` write one artifact, `times` over.
fn order(times: usize, bytes: usize) -> Call {
    Call {
        tenant: "heavy",
        history_length: Some(0),
        ..Call::new(format!("replace {times} {bytes}"))
    }
}

/// The cases that combine features.
impl Load {
    async fn orders(&self, count: usize, call: Call) -> Result<()> {
        self.at_once(count, async |client| {
            let task = client.send(call.clone()).await?;
            if check::reason(&task) == Some("limit") {
                self.count_refusal();
                return Ok(());
            }
            check::in_state(&task, TaskState::Completed)
        })
        .await
    }

    async fn unread_streams(&self, call: Call) -> Result<()> {
        // The unread streams may use up their connections' windows.
        let watcher = Client::connect(self.addr).await?.with_token(TOKEN);
        self.at_once(self.scale(100), async |client| {
            let _unread = client.events(call.clone()).await?;
            sleep(Duration::from_millis(self.scale(15_000) as u64)).await;
            // A slow server has not written the artifacts by now, so its streams would have held nothing.
            while has_unfinished(&watcher, call.tenant).await? {
                sleep(Duration::from_secs(1)).await;
            }
            Ok(())
        })
        .await
    }

    async fn repeats(&self, call: Call) -> Result<()> {
        let call = Call {
            message_id: Some(client::message_id()),
            ..call
        };
        self.orders(1, call.clone()).await?;
        self.orders(self.scale(120), call).await
    }

    async fn history(&self) -> Result<()> {
        let in_context = |call| Call {
            context_id: "chat".into(),
            ..call
        };
        self.orders(20, in_context(order(1, self.scale(3 * MB))))
            .await?;
        self.orders(32, in_context(order(1, 1))).await
    }

    async fn large_hooks(&self, call: Call) -> Result<()> {
        let delay = Duration::from_millis(self.scale(1000) as u64);
        let hook = Mock::hook(delay).await?;
        self.orders(
            20,
            Call {
                webhook: Some(hook.url()),
                ..call
            },
        )
        .await?;
        sleep(5 * delay).await;
        Ok(())
    }

    async fn dead_hooks(&self) -> Result<()> {
        let hook = Mock::hook(Duration::from_secs(3600)).await?;
        let call = Call {
            webhook: Some(hook.url()),
            ..Call::new("echo done")
        };
        let finish = async |client: &Client, _| client.send(call.clone()).await.map(drop);
        each(&self.clients, 16, 0..self.scale(50_000), || false, finish).await?;
        sleep(Duration::from_millis(self.scale(3000) as u64)).await;
        Ok(())
    }

    async fn idle_connections(&self) -> Result<()> {
        let params = format!(r#"{{"id":"none","padding":"{}"}}"#, "x".repeat(60_000));
        let mut idle = Vec::new();
        // Under the default cap, `--max-connections` shrinks to 1,365.
        for _ in 0..self.scale(1300) {
            let mut http = JsonRpc::connect(self.addr, Some(TOKEN)).await?;
            let (_, body) = http.call("GetTask", &params).await?;
            ensure!(body.contains("TASK_NOT_FOUND"), "{body:.200}");
            idle.push(http);
        }
        Ok(())
    }
}

async fn has_unfinished(client: &Client, tenant: &str) -> Result<bool> {
    for state in [TaskState::Submitted, TaskState::Working] {
        let request = crate::pb::ListTasksRequest {
            tenant: tenant.into(),
            status: state.into(),
            page_size: Some(1),
            history_length: Some(0),
            ..Default::default()
        };
        if !client.list(request).await?.tasks.is_empty() {
            return Ok(true);
        }
    }
    Ok(false)
}

/// A shell command that prints this many bytes of text.
fn print(bytes: usize) -> String {
    format!("yes 'a line of the result' | head -c {bytes}")
}
