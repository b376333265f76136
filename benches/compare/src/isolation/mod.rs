//! A quiet caller beside each kind of heavy one, on each store.

mod heavy;
mod mock;
mod quiet;
pub mod random;

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use tempfile::TempDir;

use self::heavy::{Heavy, Load};
use self::quiet::{Delays, QuietCaller};
use crate::cases::or_all;
use crate::cgroup::MemoryCap;
use crate::database::{Database, Store};
use crate::drive::within;
use crate::procfs::{self, MIB};
use crate::server::{Server, Variant, script};

/// The quiet caller's p99 may be this many times that on an idle server, or else this long.
const MAX_RATIO: f64 = 10.0;
const ALWAYS_FINE: Duration = Duration::from_millis(100);
/// A case on a disk begins after so many seconds in which no echo of the idle server took as long as `STALL`.
const CALM_SECONDS: usize = 5;
const STALL: Duration = Duration::from_millis(30);
const MAX_IDLE_SECONDS: usize = 30;
const LIMIT: Duration = Duration::from_secs(300);

/// The message is the script that `sh` or `python` runs. Few slots make a queue easy to fill.
const AGENTS: &str = r#"
tokens = "tokens"
push-allow = "127.0.0.1"

[agents.demo]
max-running = 32

[agents.sh]
command = ["sh"]

[agents.python]
command = ["python3", "-c", "import json; exec(json.loads(input())['text'])"]
mode = "jsonl"

[agents.heavy]
command = ["python3", "HEAVY"]
mode = "jsonl"
sandbox = "off"
dedupe = "1h"
context-history = 20
serial-contexts = false
"#;

#[derive(Args)]
pub struct Options {
    /// The heavy callers to run [default: all]
    #[arg(long, value_delimiter = ',')]
    cases: Vec<Heavy>,
    /// The stores to run [default: all]
    #[arg(long, value_delimiter = ',')]
    stores: Vec<Store>,
    /// The sizes of the loads, in percent. Give two to see how time and memory grow
    #[arg(long, value_delimiter = ',', default_value = "100")]
    percent: Vec<usize>,
    /// The memory that the kernel allows the server and its agents; 0 for no cap
    #[arg(long, default_value_t = 2048)]
    cap_mib: u64,
    /// Fail if the server's resident memory was ever above this. Unlike the cap, it needs no root
    #[arg(long)]
    max_peak_mib: Option<u64>,
    /// Judge no time
    #[arg(long)]
    outcomes_only: bool,
    /// More options for the server, such as smaller budgets
    #[arg(last = true)]
    server_options: Vec<String>,
}

/// What one heavy caller did to one server.
struct Outcome {
    idle_p99: Duration,
    delays: Delays,
    /// How long the heavy caller took.
    time: Duration,
    peak_bytes: u64,
    /// How many of the heavy caller's calls or tasks the server turned down for lack of room.
    refused: usize,
}

pub async fn run(options: &Options) -> Result<()> {
    println!(
        "| Heavy caller | Store | Size | Quiet p99, ms | To idle | Longest, ms | Heavy, s | Refused | Peak, MiB | Result |"
    );
    println!("|---|---|---|---|---|---|---|---|---|---|");
    let mut failures = 0;
    for &heavy in or_all(&options.cases) {
        for &store in or_all(&options.stores) {
            for &percent in &options.percent {
                let name = heavy.to_possible_value().unwrap_or_default();
                print!("| {} | {} | {percent}% | ", name.get_name(), store.name());
                let is_fine = match measure(heavy, store, percent, options).await {
                    Ok(outcome) => outcome.print(options),
                    Err(error) => {
                        println!("| | | | | | **FAILED**: {error:#} |");
                        false
                    }
                };
                failures += usize::from(!is_fine);
            }
        }
    }
    ensure!(failures == 0, "{failures} of the runs failed");
    Ok(())
}

impl Outcome {
    /// Ends the table's row, and returns whether time and memory were within their bounds.
    fn print(&self, options: &Options) -> bool {
        let Delays { p99, longest } = self.delays;
        let ratio = p99.div_duration_f64(self.idle_p99);
        let is_quick = options.outcomes_only || ratio <= MAX_RATIO || p99 <= ALWAYS_FINE;
        let is_small = options
            .max_peak_mib
            .is_none_or(|most| self.peak_bytes <= most * MIB);
        println!(
            "{:.1} | {ratio:.1} × | {:.0} | {:.1} | {} | {} | {} |",
            p99.as_secs_f64() * 1000.0,
            longest.as_secs_f64() * 1000.0,
            self.time.as_secs_f64(),
            self.refused,
            self.peak_bytes / MIB,
            match (is_quick, is_small) {
                (true, true) => "ok",
                (false, true) => "**too slow**",
                (true, false) => "**too large**",
                (false, false) => "**too slow and too large**",
            }
        );
        is_quick && is_small
    }
}

async fn measure(heavy: Heavy, store: Store, percent: usize, options: &Options) -> Result<Outcome> {
    let folder = TempDir::new()?;
    let config = folder.path().join("a2ad.toml");
    fs::write(
        &config,
        AGENTS.replace("HEAVY", &script("heavy.py").to_string_lossy()),
    )?;
    fs::write(folder.path().join("tokens"), "quiet:quiet\nheavy:heavy\n")?;
    let database = Database::create(store).await?;
    let mut command = Variant::A2AD.command(&[
        "--config",
        &config.to_string_lossy(),
        "--store",
        &database.url(),
    ])?;
    command.args(&options.server_options);
    command.env("TMPDIR", folder.path());
    let cap = (options.cap_mib > 0)
        .then(|| MemoryCap::new(options.cap_mib * MIB))
        .transpose()?;
    if let Some(cap) = &cap {
        command = cap.around(&command);
    }
    let mut server = Server::start(command).await?;

    let outcome = within(LIMIT, press(&server, heavy, store, percent, options)).await;
    server.explain(outcome)
}

/// The lowest p99 of an idle server, once its store has been calm for a while. A virtual disk stalls now and then for
/// seconds after the last case has written and deleted gigabytes. Those stalls would count against this case, or else
/// excuse it by making the idle server slow.
async fn idle_p99(server: &Server, store: Store) -> Result<Duration> {
    let wanted = if store == Store::Memory {
        1
    } else {
        CALM_SECONDS
    };
    let (mut lowest, mut calm) = (Duration::MAX, 0);
    for _ in 0..MAX_IDLE_SECONDS {
        let idle = QuietCaller::start(server.addr).await?;
        tokio::time::sleep(Duration::from_secs(1)).await;
        let delays = idle.finish().await?;
        lowest = lowest.min(delays.p99);
        calm = if delays.longest < STALL { calm + 1 } else { 0 };
        if calm == wanted {
            break;
        }
    }
    Ok(lowest)
}

async fn press(
    server: &Server,
    heavy: Heavy,
    store: Store,
    percent: usize,
    options: &Options,
) -> Result<Outcome> {
    let idle_p99 = match options.outcomes_only {
        true => QuietCaller::start(server.addr).await?.finish().await?.p99,
        false => idle_p99(server, store).await?,
    };

    let quiet = QuietCaller::start(server.addr).await?;
    let started = Instant::now();
    let refused = Load::run(heavy, server.addr, percent).await;
    let time = started.elapsed();
    let delays = quiet.finish().await?;
    Ok(Outcome {
        idle_p99,
        delays,
        time,
        peak_bytes: procfs::peak_rss(server.pid)?,
        refused: refused?,
    })
}
