//! `text` mode against a bare spawn and wait, which stands in the floor's column.

use std::io::Write;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use prost::Message;

use super::listing::Contents;
use super::{CALLERS, Options};
use crate::check;
use crate::client::{Call, Client, echo_text};
use crate::drive::{measure, within};
use crate::report;
use crate::server::{Kind, Threads, Variant};
use crate::table::{CPU_US, RowId, Sample, Speed, Table, Target};

const AT_ONCE: usize = 4;

pub async fn cat(options: &Options, table: &mut Table) {
    let rows = [0, options.effort.scale(100_000)].map(|size| {
        let label = format!(
            "`text` mode `cat` after {} tasks, server and process",
            report::count(size)
        );
        (size, table.add_row(label, CPU_US, vec![Target::floor(1.5)]))
    });
    for variant in options.variants(&[Kind::A2ad]) {
        for (size, row) in rows {
            if let Err(error) = rounds(options, table, variant, size, row).await {
                table.record(row, variant.kind.name(), variant.threads, Err(error));
            }
        }
    }
}

async fn rounds(
    options: &Options,
    table: &mut Table,
    variant: Variant,
    size: usize,
    row: RowId,
) -> Result<()> {
    let effort = &options.effort;
    let server = variant.start_mixed(&[]).await?;
    if size > 0 {
        Contents::new(false)
            .grow(&server, CALLERS, size, effort.limit() * 4)
            .await?;
    }
    let clients = [Client::connect(server.addr).await?];
    for _ in 0..effort.rounds() {
        table.record(
            row,
            Kind::Floor.name(),
            Threads::Default,
            bare(effort.window()),
        );
        let tasks = measure(
            &server,
            &clients,
            AT_ONCE,
            effort.window(),
            async |client, number| {
                let text = echo_text(number);
                let task = client
                    .send(Call {
                        tenant: "cat",
                        ..Call::new(&text)
                    })
                    .await?;
                check::completed_with(&task, &text)?;
                Ok(task.encoded_len())
            },
        );
        table.record(
            row,
            variant.kind.name(),
            variant.threads,
            Ok(within(effort.limit(), tasks).await?),
        );
    }
    Ok(())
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

/// The CPU seconds of this process and its reaped children, which leaves out the running server.
fn own_cpu() -> Result<f64> {
    let (own, reaped) = (
        getrusage(UsageWho::RUSAGE_SELF)?,
        getrusage(UsageWho::RUSAGE_CHILDREN)?,
    );
    let total = own.user_time() + own.system_time() + reaped.user_time() + reaped.system_time();
    Ok(total.num_microseconds() as f64 / 1e6)
}
