//! `text` mode against a bare spawn and wait, which stands in the floor's column.

use std::io::Write;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use prost::Message;

use super::options::Options;
use crate::check;
use crate::client::{Call, Client, echo_text};
use crate::drive::measure;
use crate::server::{Kind, Variant};
use crate::table::{CPU_US, Sample, Speed, Table, Target};

const AT_ONCE: usize = 4;

pub async fn cat(options: &Options, table: &mut Table) {
    let plain = table.add_row(
        "`text` mode `cat`, with the process",
        CPU_US,
        vec![Target::floor(1.6)],
    );
    let shared = table.add_row(
        "The same on a shared server",
        CPU_US,
        vec![Target::floor(1.9)],
    );
    let window = options.effort.window() * 2;
    for _ in 0..options.effort.rounds() {
        for (row, option) in [
            (plain, "--allow-anonymous=false"),
            (shared, "--allow-anonymous"),
        ] {
            let run = async |variant: Variant| match variant.kind {
                Kind::Floor => bare(window),
                _ => served(variant, &[option, "--", "/bin/cat"], window).await,
            };
            options
                .one_round(table, row, &[Kind::Floor, Kind::A2ad], run)
                .await;
        }
    }
}

async fn served(variant: Variant, args: &[&str], window: Duration) -> Result<Sample> {
    let server = variant.start(args).await?;
    let clients = [Client::connect(server.addr).await?];
    let operation = async |client: &Client, number| {
        let text = echo_text(number) + "\n";
        let task = client.send(Call::new(&text)).await?;
        check::completed_with(&task, &text)?;
        Ok(task.encoded_len())
    };
    measure(&server, &clients, AT_ONCE, window / 8, operation).await?;
    measure(&server, &clients, AT_ONCE, window, operation).await
}

/// Runs `cat` from this process, with nothing else going on in it.
fn bare(window: Duration) -> Result<Sample> {
    let (cpu_before, start) = (own_cpu()?, Instant::now());
    let caller = || {
        let mut latencies = vec![cat_once()?];
        while start.elapsed() < window {
            latencies.push(cat_once()?);
        }
        Ok(latencies)
    };
    let latencies = std::thread::scope(|scope| {
        let callers = [(); AT_ONCE].map(|()| scope.spawn(caller));
        callers
            .into_iter()
            .map(|caller| caller.join().expect("a caller panicked"))
            .collect::<Result<Vec<_>>>()
    })?
    .concat();
    let value = (own_cpu()? - cpu_before) / latencies.len() as f64;
    Ok(Sample {
        value,
        speed: Some(Speed::new(latencies, start.elapsed(), 0)),
    })
}

fn cat_once() -> Result<Duration> {
    let (start, text) = (Instant::now(), echo_text(0));
    let mut child = Command::new("/bin/cat")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    child
        .stdin
        .take()
        .context("no stdin")?
        .write_all(text.as_bytes())?;
    let output = child.wait_with_output()?;
    ensure!(
        output.status.success() && output.stdout == text.as_bytes(),
        "cat gave the wrong output"
    );
    Ok(start.elapsed())
}

/// The CPU seconds of this process and its reaped children.
fn own_cpu() -> Result<f64> {
    let (own, reaped) = (
        getrusage(UsageWho::RUSAGE_SELF)?,
        getrusage(UsageWho::RUSAGE_CHILDREN)?,
    );
    let total = own.user_time() + own.system_time() + reaped.user_time() + reaped.system_time();
    Ok(total.num_microseconds() as f64 / 1e6)
}
