//! Measures a2ad. `benches/run` builds what this needs and starts it.

mod cases;
mod cgroup;
mod check;
mod client;
mod database;
mod drive;
mod http;
mod instructions;
mod isolation;
mod json_client;
mod load;
mod pb;
mod procfs;
mod report;
mod server;
mod stores;
mod table;
mod work;

use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use clap::{Parser, Subcommand};
use tokio::signal::unix::{SignalKind, signal};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Compares a2ad with bare gRPC and other A2A servers, or runs one of the commands.
#[derive(Parser)]
#[command(bin_name = "benches/run", args_conflicts_with_subcommands = true)]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    comparison: cases::Options,
}

#[derive(Subcommand)]
enum Command {
    /// Streaming, listing and start-up on each store
    Stores(stores::Options),
    /// Mixed tasks, after which nothing may have leaked
    Soak(load::soak::Options),
    /// Ten times too much work, beside 10,000 subscriptions
    Overload(load::overload::Options),
    /// Many requests at the size limit at once
    BigRequests(load::big_requests::Options),
    /// A quiet caller beside each kind of heavy one, on each store
    Isolation(isolation::Options),
    /// A quiet caller beside seeded mixes of heavy work, under a memory cap from the manual's formula
    Random(isolation::random::Options),
    /// Instructions per operation, which repeat where times do not; needs valgrind
    Instructions(instructions::Options),
    /// The time to cancel a tree of 1,000 tasks, on each store
    Tree,
    /// What the proxy adds to a request with a secret, and to a stream's first token
    Proxy(load::proxy::Options),
    /// CPU use with nothing to do
    Idle,
}

// One thread leaves the other cores to the server.
#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    match run_until_signal(Arguments::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

async fn run_until_signal(arguments: Arguments) -> Result<()> {
    let (mut interrupt, mut terminate) = (
        signal(SignalKind::interrupt())?,
        signal(SignalKind::terminate())?,
    );
    // Dropping the run stops the servers that it started.
    tokio::select! {
        result = run(arguments) => result,
        _ = interrupt.recv() => bail!("interrupted"),
        _ = terminate.recv() => bail!("terminated"),
    }
}

async fn run(arguments: Arguments) -> Result<()> {
    println!(
        "Hardware: {}, shared by the server and the load generator.\n",
        procfs::hardware()?
    );
    let table = match &arguments.command {
        None => cases::run(&arguments.comparison).await,
        Some(Command::Stores(options)) => stores::run(options).await,
        Some(Command::Soak(options)) => return load::soak::run(options).await,
        Some(Command::Overload(options)) => return load::overload::run(options).await,
        Some(Command::BigRequests(options)) => return load::big_requests::run(options).await,
        Some(Command::Isolation(options)) => return isolation::run(options).await,
        Some(Command::Random(options)) => return isolation::random::run(options).await,
        Some(Command::Instructions(options)) => return instructions::run(options).await,
        Some(Command::Tree) => return load::tree::run().await,
        Some(Command::Proxy(options)) => return load::proxy::run(options).await,
        Some(Command::Idle) => return load::idle::run().await,
    };
    report::print(&table);
    ensure!(!table.is_broken(), "a2ad or the floor failed a case");
    Ok(())
}
