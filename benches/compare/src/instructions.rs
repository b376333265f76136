//! Instructions per operation, counted by callgrind. Unlike a time, the count hardly depends on what
//! else the machine is doing. It leaves out the kernel, and the cost of a cache miss.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use tempfile::NamedTempFile;

use crate::cases::or_all;
use crate::client::{Call, Client, echo_text};
use crate::http::JsonRpc;
use crate::pb::ListTasksRequest;
use crate::report;
use crate::server::{Kind, Server, Threads, Variant, wrapped};

const CHUNKS: usize = 1000;
const PAGE: usize = 50;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Work {
    /// A blocking echo
    Echo,
    /// 1,000 chunks on one stream
    Stream,
    /// GetTask of a task with 1,000 chunks
    Get,
    /// A page of 50 tasks
    Page,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Protocol {
    Grpc,
    /// JSON-RPC, in A2A 1.0
    Json,
    /// JSON-RPC, in A2A 0.3
    Json03,
}

#[derive(Args)]
pub struct Options {
    /// The operations to count [default: all]
    #[arg(long, value_delimiter = ',')]
    cases: Vec<Work>,
    /// The protocols to use [default: all]
    #[arg(long, value_delimiter = ',')]
    protocols: Vec<Protocol>,
    /// Keep the last profile here, for callgrind_annotate
    #[arg(long)]
    profile: Option<PathBuf>,
}

pub async fn run(options: &Options) -> Result<()> {
    println!("| Operation | Protocol | Instructions |\n|---|---|---|");
    let scratch = NamedTempFile::new()?;
    let profile = options.profile.as_deref().unwrap_or(scratch.path());
    for &work in or_all(&options.cases) {
        for &protocol in or_all(&options.protocols) {
            // A2A 0.3 cannot list tasks.
            if (work, protocol) == (Work::Page, Protocol::Json03) {
                continue;
            }
            // The difference between two runs leaves out the start, the warm-up and the exit.
            let few = if work == Work::Echo { 500 } else { 10 };
            let short = total(work, protocol, few, profile).await?;
            let long = total(work, protocol, 4 * few, profile).await?;
            let each = long.saturating_sub(short) / (3 * few);
            println!(
                "| {} | {} | {} |",
                name(work),
                name(protocol),
                report::count(each)
            );
        }
    }
    Ok(())
}

fn name(value: impl ValueEnum) -> String {
    value
        .to_possible_value()
        .unwrap_or_default()
        .get_name()
        .to_owned()
}

/// All the instructions of a server with default settings that does `count` operations, one at a time.
async fn total(work: Work, protocol: Protocol, count: usize, profile: &Path) -> Result<usize> {
    let mut command = Variant {
        kind: Kind::A2ad,
        threads: Threads::One,
    }
    .command(&[])?;
    command.env_remove("RUST_LOG");
    let mut callgrind = Command::new("valgrind");
    callgrind.args([
        "--tool=callgrind",
        &format!("--callgrind-out-file={}", profile.display()),
    ]);
    let server = Server::start(wrapped(callgrind, &command), Some(NamedTempFile::new()?)).await?;

    let grpc = Client::connect(server.addr).await?;
    let mut json = JsonRpc::connect(server.addr, None).await?;
    // A connection that stays silent would be closed.
    json.call("GetTask", "{}").await?;
    let large = grpc.send(Call::new(format!("chunks {CHUNKS}"))).await?.id;
    for number in 0..PAGE {
        grpc.echo(number).await?;
    }
    for number in 0..count {
        match protocol {
            Protocol::Grpc => over_grpc(&grpc, work, number, &large).await?,
            _ => over_json(&mut json, protocol, work, number, &large).await?,
        }
    }
    server.stop().await?;

    let profile = fs::read_to_string(profile)?;
    let total = profile
        .lines()
        .find_map(|line| line.strip_prefix("summary: "));
    Ok(total.context("callgrind wrote no total")?.trim().parse()?)
}

async fn over_grpc(client: &Client, work: Work, number: usize, large: &str) -> Result<()> {
    match work {
        Work::Echo => {
            client.echo(number).await?;
        }
        Work::Stream => {
            let stream = client.stream(Call::new(format!("chunks {CHUNKS}"))).await?;
            stream.complete(CHUNKS).await?;
        }
        Work::Get => {
            let task = client.get(large).await?;
            ensure!(
                crate::check::chunks(&task.artifacts, 0)? == CHUNKS,
                "chunks are missing"
            );
        }
        Work::Page => {
            let page = client.list(ListTasksRequest::default()).await?;
            ensure!(page.tasks.len() == PAGE, "the page is not full");
        }
    }
    Ok(())
}

async fn over_json(
    client: &mut JsonRpc,
    protocol: Protocol,
    work: Work,
    number: usize,
    large: &str,
) -> Result<()> {
    let is_old = protocol == Protocol::Json03;
    let send = |text: String| {
        let (role, kind) = if is_old {
            ("user", r#""kind":"text","#)
        } else {
            ("ROLE_USER", "")
        };
        format!(
            r#"{{"message":{{"messageId":"m{number}","role":"{role}","parts":[{{{kind}"text":"{text}"}}]}}}}"#
        )
    };
    let (methods, params, mark, expected) = match work {
        Work::Echo => (
            ["SendMessage", "message/send"],
            send(format!("echo {}", echo_text(number))),
            "artifactId",
            1,
        ),
        Work::Stream => (
            ["SendStreamingMessage", "message/stream"],
            send(format!("chunks {CHUNKS}")),
            " ...",
            CHUNKS,
        ),
        Work::Get => (
            ["GetTask", "tasks/get"],
            format!(r#"{{"id":"{large}"}}"#),
            " ...",
            CHUNKS,
        ),
        Work::Page => (
            ["ListTasks"; 2],
            "{}".to_owned(),
            "TASK_STATE_COMPLETED",
            PAGE,
        ),
    };
    let (_, body) = client.call(methods[usize::from(is_old)], &params).await?;
    ensure!(
        body.matches(mark).count() == expected,
        "the answer is wrong: {body:.200}"
    );
    Ok(())
}
