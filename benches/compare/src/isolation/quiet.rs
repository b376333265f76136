//! The caller that must not notice the others.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::sync::oneshot;
use tokio::task::{JoinHandle, spawn_blocking};

use crate::check;
use crate::client::{Call, Client};
use crate::pb::TaskState;
use crate::table::percentile;

const PAUSE: Duration = Duration::from_millis(5);
const IDLE_TURNS: usize = 5;

/// Keeps a few turns running, and sends one echo after another. It has a thread of its own, so the
/// heavy caller's work in this process does not count as the server's delay.
pub struct QuietCaller {
    stop: oneshot::Sender<()>,
    thread: JoinHandle<Result<Delays>>,
}

/// How long its echoes took.
pub struct Delays {
    pub p99: Duration,
    /// It sends one echo at a time, so a stall of any length delays only one, which the p99 does not show.
    pub longest: Duration,
}

impl QuietCaller {
    /// Returns once its turns are running.
    pub async fn start(addr: SocketAddr) -> Result<Self> {
        let (stop, stopped) = oneshot::channel();
        let (ready, is_ready) = oneshot::channel();
        let thread = spawn_blocking(move || {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()?;
            runtime.block_on(call(addr, ready, stopped))
        });
        // If it has failed instead, `finish` says why.
        let _ = is_ready.await;
        Ok(Self { stop, thread })
    }

    /// An error if any call or any of its turns has failed.
    pub async fn finish(self) -> Result<Delays> {
        drop(self.stop);
        self.thread.await?.context("the quiet caller")
    }
}

async fn call(
    addr: SocketAddr,
    ready: oneshot::Sender<()>,
    mut stopped: oneshot::Receiver<()>,
) -> Result<Delays> {
    let client = Client::connect(addr).await?.with_token("quiet");
    let mut held = Vec::new();
    for _ in 0..IDLE_TURNS {
        held.push(client.send(Call::immediate("hold")).await?.id);
    }
    drop(ready);

    let mut times = Vec::new();
    loop {
        let sent = Instant::now();
        client.echo(times.len()).await?;
        times.push(sent.elapsed());
        if tokio::time::timeout(PAUSE, &mut stopped).await.is_ok() {
            break;
        }
    }
    for id in held {
        check::in_state(&client.get(&id).await?, TaskState::Working)?;
        check::in_state(&client.cancel("", &id).await?, TaskState::Canceled)?;
    }
    Ok(Delays {
        p99: percentile(&mut times, 99),
        longest: percentile(&mut times, 100),
    })
}
