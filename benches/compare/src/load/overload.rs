//! Ten times more work than the agent can do, beside 10,000 open subscriptions.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use futures_util::stream::{FuturesUnordered, TryStreamExt};
use tokio::time::{sleep, sleep_until};
use tonic::Code;

use super::Findings;
use crate::check::{self, Follower};
use crate::client::{self, Call, Client};
use crate::drive::{CONNECTIONS, within};
use crate::pb::TaskState;
use crate::server::{Server, Variant};
use crate::table::percentile;

const FOLLOWED_TASKS: usize = 100;
const SUBSCRIBERS_EACH: usize = 100;
/// Each task takes a second, so this is also how many the agent can do per second.
const RUNNING: usize = 100;
const QUEUED: usize = 100;
const SECONDS: usize = 10;
const OFFERED: usize = 10 * RUNNING * SECONDS;
const PROBES: usize = 200;

#[derive(clap::Args)]
pub struct Options {
    /// The slowest p99 allowed for a refusal, GetTask, CancelTask and health
    #[arg(long, default_value_t = 50)]
    p99_ms: u64,
}

pub async fn run(options: &Options) -> Result<()> {
    let (running, tasks) = (
        RUNNING.to_string(),
        (FOLLOWED_TASKS + PROBES + RUNNING + QUEUED).to_string(),
    );
    let mut server = Variant::A2AD
        .start(&["--max-running", &running, "--max-tasks", &tasks])
        .await?;
    let result = within(
        Duration::from_secs(120),
        press(&server, Duration::from_millis(options.p99_ms)),
    )
    .await;
    server.explain(result)
}

async fn press(server: &Server, allowed: Duration) -> Result<()> {
    let prober = Client::connect(server.addr).await?;
    let mut followed = Vec::new();
    for _ in 0..FOLLOWED_TASKS {
        let (id, client) = (prober.ask().await?, Client::connect(server.addr).await?);
        let followers = try_join_all((0..SUBSCRIBERS_EACH).map(|_| client.subscribe(&id))).await?;
        followed.push((id, client, followers));
    }
    let mut to_cancel = Vec::new();
    for _ in 0..PROBES {
        to_cancel.push(prober.ask().await?);
    }

    let senders = Client::connect_many(server.addr, CONNECTIONS).await?;
    let (refusals, [gets, cancels, healths]) =
        tokio::try_join!(offer(&senders), probe(&prober, &to_cancel))?;
    for (id, _, followers) in &mut followed {
        prober.cancel("", id).await?;
        try_join_all(followers.iter_mut().map(ends_canceled)).await?;
    }

    let subscriptions = FOLLOWED_TASKS * SUBSCRIBERS_EACH;
    println!("{OFFERED} tasks offered in {SECONDS} s to an agent that can do {RUNNING} a second.");
    println!("All {subscriptions} subscriptions stayed open, and then got their ending.\n");
    let mut findings = Findings::default();
    let (completed, capacity) = (OFFERED - refusals.len(), RUNNING * SECONDS);
    // Each canceled probe frees one more place in the queue.
    let most = capacity + RUNNING + QUEUED + PROBES;
    findings.require(
        (capacity * 9 / 10..=most).contains(&completed),
        format!(
            "{completed} completed, {} refused with RESOURCE_EXHAUSTED",
            refusals.len()
        ),
    );
    for (name, mut times) in [
        ("refusal", refusals),
        ("GetTask", gets),
        ("CancelTask", cancels),
        ("health", healths),
    ] {
        if !times.is_empty() {
            let [p50, p99, worst] = [50, 99, 100].map(|percent| percentile(&mut times, percent));
            let finding = format!(
                "{name}: p50 {p50:.2?}, p99 {p99:.2?} (at most {allowed:?}), worst {worst:.2?}"
            );
            findings.require(p99 <= allowed, finding);
        }
    }
    findings.conclude()
}

/// Sends on a fixed schedule, however the server answers, and gives the time that each refusal took.
async fn offer(senders: &[Client]) -> Result<Vec<Duration>> {
    let start = Instant::now();
    let send = async |(number, client): (usize, &Client)| {
        sleep_until(
            (start + Duration::from_secs_f64((number * SECONDS) as f64 / OFFERED as f64)).into(),
        )
        .await;
        let sent = Instant::now();
        match client.send(Call::new("sleep 1")).await {
            Ok(task) => check::in_state(&task, TaskState::Completed).map(|()| None),
            Err(error) if client::is(&error, Code::ResourceExhausted) => Ok(Some(sent.elapsed())),
            Err(error) => Err(error),
        }
    };
    let sends: FuturesUnordered<_> = (0..OFFERED).zip(senders.iter().cycle()).map(send).collect();
    Ok(sends
        .try_collect::<Vec<_>>()
        .await?
        .into_iter()
        .flatten()
        .collect())
}

/// Times GetTask, CancelTask and health, spread over the overload.
async fn probe(client: &Client, ids: &[String]) -> Result<[Vec<Duration>; 3]> {
    let [mut gets, mut cancels, mut healths] = [const { Vec::new() }; 3];
    for id in ids {
        sleep(Duration::from_secs_f64(
            0.9 * SECONDS as f64 / ids.len() as f64,
        ))
        .await;
        check::in_state(
            &timed(&mut gets, client.get(id)).await?,
            TaskState::InputRequired,
        )?;
        check::in_state(
            &timed(&mut cancels, client.cancel("", id)).await?,
            TaskState::Canceled,
        )?;
        timed(&mut healths, client.check_health()).await?;
    }
    Ok([gets, cancels, healths])
}

async fn timed<T>(times: &mut Vec<Duration>, call: impl Future<Output = T>) -> T {
    let start = Instant::now();
    let answer = call.await;
    times.push(start.elapsed());
    answer
}

async fn ends_canceled(follower: &mut Follower) -> Result<()> {
    follower.finish().await?;
    ensure!(
        follower.state == TaskState::Canceled,
        "a subscriber saw {:?}",
        follower.state
    );
    Ok(())
}
