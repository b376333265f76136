//! Heavy work that is drawn from a seed. The server's peak memory must stay within the manual's formula.
//!
//! Every seed has the load in [`tasks`], and beside it two of the [`Feature`]s, which have a file each.

mod caller;
mod children;
mod console;
mod feature;
mod mcp;
mod proxy;
mod remote;
mod setup;
mod tasks;

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Args;
use fastrand::Rng;
use futures_util::future::try_join_all;
use tempfile::TempDir;

use self::caller::Caller;
use self::feature::Feature;
use self::setup::Setup;
use super::quiet::QuietCaller;
use crate::cgroup::MemoryCap;
use crate::database::Database;
use crate::drive::within;
use crate::procfs::{self, MIB};
use crate::report;
use crate::server::{Server, Variant};

/// Longer than any wait that the server allows itself.
const LIMIT: Duration = Duration::from_secs(120);

#[derive(Args)]
pub struct Options {
    #[arg(long, default_value_t = 0)]
    first_seed: u64,
    #[arg(long, default_value_t = 200)]
    seeds: u64,
    /// The features to load, in place of each seed's own two. With no value, none
    #[arg(long, value_delimiter = ',', num_args = 0..)]
    features: Option<Vec<Feature>>,
    /// Run with no cap, which needs no root
    #[arg(long)]
    no_cap: bool,
}

pub async fn run(options: &Options) -> Result<()> {
    report::header(&[
        "Seed",
        "Store",
        "Mode",
        "Features",
        "Formula, MiB",
        "Peak, MiB",
        "To the formula",
        "Time, s",
        "Result",
    ]);
    let mut failures = 0;
    for seed in options.first_seed..options.first_seed + options.seeds {
        let mut random = Rng::with_seed(seed);
        let features = options.features.clone();
        let setup = Setup::draw(
            &mut random,
            features.unwrap_or_else(|| Feature::pair_of(seed)),
        );
        let (formula, started) = (setup.formula(), Instant::now());
        let peak = measure(&setup, random, options).await;
        let is_fine = peak.as_ref().is_ok_and(|&peak| peak <= formula);
        failures += usize::from(!is_fine);
        let (peak, ratio, result) = match peak {
            Ok(peak) => (
                (peak / MIB).to_string(),
                format!("{:.2} ×", peak as f64 / formula as f64),
                if is_fine { "ok" } else { "**too large**" }.into(),
            ),
            Err(error) => (
                String::new(),
                String::new(),
                format!("**FAILED**: {error:#}"),
            ),
        };
        report::line(&[
            seed.to_string(),
            setup.store.name().into(),
            setup.mode.into(),
            Vec::from_iter(setup.features.iter().map(Feature::name)).join(", "),
            (formula / MIB).to_string(),
            peak,
            ratio,
            format!("{:.1}", started.elapsed().as_secs_f64()),
            result,
        ]);
    }
    ensure!(failures == 0, "{failures} of the seeds failed");
    Ok(())
}

/// Gives the server's peak resident memory.
async fn measure(setup: &Setup, random: Rng, options: &Options) -> Result<u64> {
    let mut config = setup.config();
    // These run outside the cap, until the seed is over.
    let (mut far_server, mut api) = (None, None);
    if setup.has(Feature::Remote) {
        config += &remote::agent(far_server.insert(remote::start_far_server().await?));
    }
    if setup.has(Feature::Proxy) {
        config += &proxy::agents(api.insert(proxy::start_api().await?));
    }
    let folder = TempDir::new()?;
    let file = folder.path().join("a2ad.toml");
    fs::write(&file, config)?;
    fs::write(folder.path().join("tokens"), "quiet:quiet\nheavy:heavy\n")?;
    let database = Database::create(setup.store).await?;
    let mut command = Variant::A2AD.command(&[
        "--config",
        &file.to_string_lossy(),
        "--store",
        &database.url(),
    ])?;
    command.env(proxy::KEY_VARIABLE, proxy::KEY);
    let cap = (!options.no_cap)
        .then(|| MemoryCap::new(setup.cap()))
        .transpose()?;
    if let Some(cap) = &cap {
        command = cap.around(&command);
    } else {
        // The formula is for a server under a small limit, which sets its allocator like this by itself.
        command.envs([("MIMALLOC_PURGE_DELAY", "0"), ("MIMALLOC_ALLOW_THP", "0")]);
    }
    let mut server = Server::start(command).await?;
    let outcome = within(LIMIT, press(&server, setup, random)).await;
    server.explain(outcome)?;
    procfs::peak_rss(server.pid)
}

async fn press(server: &Server, setup: &Setup, random: Rng) -> Result<()> {
    let quiet = QuietCaller::start(server.addr).await?;
    let caller = Caller::connect(server.addr, setup.task as usize).await?;
    let load = async |feature: Feature| {
        let served = feature.load(&caller, feature.own_random(&random)).await;
        served.with_context(|| feature.name())
    };
    let features = try_join_all(setup.features.iter().copied().map(load));
    let ((), were_served) = tokio::try_join!(tasks::run(&caller, random.clone()), features)?;

    // A load that found no room at all has checked nothing, so it gets the server to itself.
    for (&feature, was_served) in setup.features.iter().zip(were_served) {
        if !was_served {
            caller.cancel_questions(tasks::TENANT).await?;
            ensure!(
                load(feature).await?,
                "{}: even an idle server refuses it",
                feature.name()
            );
        }
    }
    quiet.finish().await.map(drop)
}
