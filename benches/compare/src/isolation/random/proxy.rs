//! Agents that exchange large bodies with an API, through the server's proxy.

use anyhow::Result;
use fastrand::Rng;
use futures_util::future::join_all;
use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::{Request, Response, StatusCode};

use super::caller::{Caller, all_served, python_command};
use crate::check;
use crate::isolation::mock::Mock;
use crate::pb::TaskState;
use crate::procfs::MIB;

pub const KEY_VARIABLE: &str = "BENCH_KEY";
pub const KEY: &str = "the-key-of-the-benchmark";
/// The proxy reads the HTTP of the first, and only tunnels that of the second.
const AGENTS: [&str; 2] = ["secret", "allow-net"];
/// One turn of each runs at a time. A sandboxed interpreter cannot leave the cap, so it needs room there.
pub const AGENTS_BYTES: u64 = 2 * 12 * MIB;

pub async fn start_api() -> Result<Mock> {
    Mock::start(echo).await
}

/// Answers with the request's body, unless that came with a wrong key.
async fn echo(request: Request<Incoming>) -> Response<Full<Bytes>> {
    let (head, body) = request.into_parts();
    let needs_key = head.uri.path() == "/secret";
    let is_allowed = !needs_key || head.headers.get("x-api-key").is_some_and(|key| key == KEY);
    let mut response = Response::default();
    match body.collect().await {
        Ok(body) if is_allowed => *response.body_mut() = body.to_bytes().into(),
        Ok(_) => *response.status_mut() = StatusCode::UNAUTHORIZED,
        Err(_) => *response.status_mut() = StatusCode::BAD_REQUEST,
    }
    response
}

/// Their tables in the configuration.
pub fn agents(api: &Mock) -> String {
    let addr = api.addr.to_string();
    let options = [
        format!("secret = {{ {KEY_VARIABLE} = '{addr}' }}"),
        format!("allow-net = ['{addr}']"),
    ];
    let table = |(name, option)| {
        let command = python_command("exchange.py", &[&addr, name]);
        format!("[agents.{name}]\ncommand = {command}\nmax-running = 1\n{option}\n")
    };
    AGENTS.into_iter().zip(options).map(table).collect()
}

pub async fn run(caller: &Caller, mut random: Rng) -> Result<()> {
    let exchanges = AGENTS.map(|agent| exchange(caller, agent, random.fork()));
    all_served(join_all(exchanges).await)
}

async fn exchange(caller: &Caller, agent: &'static str, mut random: Rng) -> Result<()> {
    // No limit of the server's bounds these bodies, so they may be larger than a task.
    let (connections, size) = (random.usize(1..8), 4 * caller.draw_size(&mut random));
    let order = format!("{connections} {size}");
    let task = caller.order(agent, &order, 0, TaskState::Completed).await?;
    check::completed_with(&task, &format!("{}\n", connections * size))
}
