//! MCP calls that are large, and small ones that read a large task.

use anyhow::{Context, Result, bail, ensure};
use fastrand::Rng;
use futures_util::future::join_all;
use hyper::body::{Bytes, Incoming};
use hyper::{Request, Response};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::caller::{Caller, STALL, WRITER, any_served, crowd, refusal, unless_refused, whole};
use crate::pb::TaskState;

const REVISION: &str = "2026-07-28";
const MAX_CALLS: usize = 40;
/// A result is for a model, so it is short whatever its task holds. The manual allows 600 KiB of files, in base64.
const MAX_RESULT_BYTES: usize = 1 << 20;

/// Calls whose `_meta` has a long text or many small objects. Some get an echo, and the others stay open until they are closed.
pub async fn calls(caller: &Caller, mut random: Rng) -> Result<()> {
    // At the larger counts, a server that kept each open call's `_meta` would be over the formula.
    let (padding, open_calls) = match random.bool() {
        true => (
            format!("\"{}\"", "p".repeat(caller.max_bytes * 9 / 20)),
            100,
        ),
        false => (
            format!("[{}0]", r#"{"a":1},"#.repeat(20_000 >> random.u32(..3))),
            40,
        ),
    };
    let open_calls = open_calls >> random.u32(..3);
    let [echo, hold] =
        ["echo done", "hold"].map(|text| body("demo", &json!({"message": text}), &padding));
    crowd(random.usize(2..MAX_CALLS / 2), random.fork(), async |_| {
        let result = result(start(caller, "demo", &echo).await?).await?;
        ensure!(
            result["content"][0]["text"] == "done",
            "the echo is {result}"
        );
        Ok(())
    })
    .await?;
    let outcome = keep_open(caller, &hold, open_calls).await;
    // Closing a call cancels its task.
    caller.all_end("demo").await?;
    outcome
}

/// The calls start one after another. All at once, the budget for requests would turn most of them away.
async fn keep_open(caller: &Caller, hold: &Bytes, count: usize) -> Result<()> {
    let mut responses = Vec::new();
    for _ in 0..count {
        responses.extend(unless_refused(start(caller, "demo", hold).await)?);
    }
    let stays_open = async |response| match timeout(STALL, result(response)).await {
        Ok(result) => {
            // On a slow machine, the first calls may have used up their 50 s by now.
            let result = result?;
            ensure!(
                result["_meta"]["a2ad/state"] == TaskState::Working.as_str_name(),
                "a call that should stay open has the result {result}"
            );
            Ok(())
        }
        Err(_) => Ok(()),
    };
    any_served(join_all(responses.into_iter().map(stays_open)).await)
}

/// Calls that wait for a task with very many parts, or for a question with very many options.
pub async fn reads(caller: &Caller, mut random: Rng) -> Result<()> {
    let shift = random.u32(..3);
    let (order, state) = match random.bool() {
        true => (format!("parts {} 1000", 60 >> shift), TaskState::Completed),
        false => (
            format!("options 1 {}", 50_000 >> shift),
            TaskState::InputRequired,
        ),
    };
    let task = caller.order(WRITER, &order, 0, state).await?;
    let read = body(WRITER, &json!({"taskId": task.id}), "0");
    crowd(random.usize(2..MAX_CALLS), random, async |_| {
        let result = result(start(caller, WRITER, &read).await?).await?;
        ensure!(
            result["_meta"]["a2ad/state"] == state.as_str_name(),
            "the state is wrong in {:.300}",
            result.to_string()
        );
        ensure!(
            result["content"].to_string().contains("item-0"),
            "the first item is not in {:.300}",
            result.to_string()
        );
        Ok(())
    })
    .await
}

/// `padding` is JSON text, which goes in `_meta`.
fn body(tool: &str, arguments: &Value, padding: &str) -> Bytes {
    let meta = format!(
        r#"{{"io.modelcontextprotocol/protocolVersion":"{REVISION}","io.modelcontextprotocol/clientCapabilities":{{}},"padding":{padding}}}"#
    );
    let params = format!(r#"{{"name":"{tool}","arguments":{arguments},"_meta":{meta}}}"#);
    format!(r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{params}}}"#).into()
}

async fn start(caller: &Caller, tool: &str, body: &Bytes) -> Result<Response<Incoming>> {
    let request = Request::post("/mcp")
        .header("mcp-protocol-version", REVISION)
        .header("mcp-method", "tools/call")
        .header("mcp-name", tool);
    caller.http(request, body.clone()).await
}

/// The response is one message, or a stream of events that ends with it.
async fn result(response: Response<Incoming>) -> Result<Value> {
    let body = whole(response).await?;
    ensure!(
        body.len() <= MAX_RESULT_BYTES,
        "a result has {} bytes",
        body.len()
    );
    let last = str::from_utf8(&body)?
        .trim_end()
        .lines()
        .last()
        .context("the response is empty")?;
    let mut message: Value = serde_json::from_str(last.trim_start_matches("data:"))?;
    let result = message
        .get_mut("result")
        .with_context(|| format!("no result in {last:.300}"))?
        .take();
    if result["isError"] == true {
        // MCP has no code for these, so only the words tell: they name the bound, or the task that was evicted.
        let words = result["content"].to_string();
        ensure!(
            words.contains("--max-") || words.contains("purged"),
            "the call failed: {words:.300}"
        );
        bail!(refusal(words));
    }
    Ok(result)
}
