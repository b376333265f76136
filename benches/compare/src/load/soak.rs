//! A long, seeded mix of tasks, after which nothing may have leaked.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use fastrand::Rng;
use tonic::Code;

use super::Findings;
use super::mix::Scenario;
use crate::client::{self, Call, Client};
use crate::drive::{CONNECTIONS, each, within};
use crate::pb::{ListTasksRequest, TaskState};
use crate::procfs::{self, MIB};
use crate::server::{Server, Variant};
use crate::table::median;

const CALLERS: usize = 32;
const TASK_LIMIT: Duration = Duration::from_secs(60);
const RSS_SAMPLES: usize = 100;

#[derive(clap::Args)]
pub struct Options {
    /// How many tasks; at least 20000, since fewer would hardly fill the table
    #[arg(long, default_value_t = 1_000_000, value_parser = clap::value_parser!(u32).range(20_000..))]
    tasks: u32,
    /// Fixes each task's kind and size; their timing still varies
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

pub async fn run(options: &Options) -> Result<()> {
    // The mix stores about 3 KB a task, so this cap is reached within the first quarter.
    let retain = (u64::from(options.tasks) * 256).clamp(8 * MIB, 64 * MIB) / MIB;
    let mut server = Variant::A2AD
        .start_mixed(&["--retain-bytes", &format!("{retain}MiB")])
        .await?;
    println!(
        "{} tasks from seed {}, with `--retain-bytes {retain}MiB`.\n",
        options.tasks, options.seed
    );
    let result = soak(&server, options).await;
    server.explain(result)
}

async fn soak(server: &Server, options: &Options) -> Result<()> {
    let clients = Client::connect_many(server.addr, CONNECTIONS).await?;
    let first = within(TASK_LIMIT, warm_up(server, &clients)).await?;
    let baseline = procfs::descriptors(server.pid)?;

    let (start, tasks) = (Instant::now(), options.tasks as usize);
    let (counts, rss) = (
        RefCell::new(BTreeMap::<_, usize>::new()),
        RefCell::new(Vec::new()),
    );
    let seed = Rng::with_seed(options.seed).u64(..);
    each(
        &clients,
        CALLERS,
        0..tasks,
        || false,
        async |client, number| {
            if number.is_multiple_of(tasks / RSS_SAMPLES) {
                rss.borrow_mut()
                    .push(procfs::rss(server.pid)? as f64 / MIB as f64);
            }
            if number.is_multiple_of(tasks / 10) {
                eprintln!(
                    "[{:3} s] {number} tasks, {} MiB",
                    start.elapsed().as_secs(),
                    procfs::rss(server.pid)? / MIB
                );
            }
            let mut rng = Rng::with_seed(seed ^ number as u64);
            let scenario = Scenario::pick(&mut rng);
            *counts.borrow_mut().entry(scenario).or_default() += 1;
            let task = within(TASK_LIMIT, scenario.run(client, server.addr, &mut rng));
            task.await
                .with_context(|| format!("task {number}, {scenario:?}"))
        },
    )
    .await?;
    println!(
        "Every task had exactly one ending, in {:.0?}: {:?}\n",
        start.elapsed(),
        counts.into_inner()
    );

    let mut findings = Findings::default();
    check_memory(&mut findings, &rss.into_inner())?;
    within(TASK_LIMIT, check_table(&mut findings, &clients[0], &first)).await?;
    check_handles(&mut findings, server, baseline).await?;
    findings.conclude()
}

/// Makes the server open whatever it opens on first use. Gives the id of the oldest task.
async fn warm_up(server: &Server, clients: &[Client]) -> Result<String> {
    let first = clients[0].send(Call::new("echo first")).await?.id;
    for client in clients {
        Scenario::Process
            .run(client, server.addr, &mut Rng::with_seed(0))
            .await?;
    }
    tokio::time::sleep(Duration::from_millis(500)).await;
    Ok(first)
}

fn check_memory(findings: &mut Findings, rss: &[f64]) -> Result<()> {
    let quarter = |place: usize| {
        median(
            rss[place * RSS_SAMPLES / 4..][..RSS_SAMPLES / 4]
                .iter()
                .copied(),
        )
    };
    let (early, late) = quarter(1).zip(quarter(3)).context("no samples")?;
    // The allocator takes and returns memory in steps of several MiB.
    let allowed = early * 1.1 + 8.0;
    let finding = format!(
        "RSS {early:.0} MiB in the second quarter, {late:.0} in the last (at most {allowed:.0})"
    );
    findings.require(late <= allowed, finding);
    Ok(())
}

async fn check_table(findings: &mut Findings, client: &Client, first: &str) -> Result<()> {
    let purged = client
        .get(first)
        .await
        .is_err_and(|error| client::is(&error, Code::NotFound));
    findings.require(purged, "the oldest task has been purged".into());
    let mut unfinished = 0;
    for tenant in ["demo", "cat", "sleep"] {
        for state in [
            TaskState::Submitted,
            TaskState::Working,
            TaskState::InputRequired,
        ] {
            let request = ListTasksRequest {
                tenant: tenant.into(),
                status: state.into(),
                ..Default::default()
            };
            unfinished += client.list(request).await?.total_size;
        }
    }
    findings.require(unfinished == 0, format!("{unfinished} unfinished tasks"));
    Ok(())
}

async fn check_handles(findings: &mut Findings, server: &Server, baseline: usize) -> Result<()> {
    // The last connections and processes take a moment to go.
    let start = Instant::now();
    let (descriptors, children) = loop {
        let (descriptors, children) = (
            procfs::descriptors(server.pid)?,
            procfs::descendants(server.pid).len(),
        );
        if (descriptors <= baseline && children == 0) || start.elapsed() > Duration::from_secs(10) {
            break (descriptors, children);
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    };
    findings.require(
        descriptors <= baseline,
        format!("{descriptors} descriptors ({baseline} at the start)"),
    );
    findings.require(children == 0, format!("{children} child processes"));
    Ok(())
}
