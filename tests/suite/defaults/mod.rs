//! What a user gets who has read no manual and set no option.

mod contexts;
#[cfg(feature = "sqlite")]
mod erasure;
mod exit_codes;
mod files;
mod references;
#[cfg(target_os = "linux")]
mod refusals;
#[cfg(all(target_os = "linux", feature = "sqlite"))]
mod sandbox;
mod separation;
mod starting;
#[cfg(feature = "sqlite")]
mod stored;
mod tools;
mod upgrade_steps;

use crate::support::common::*;
use crate::support::probes::{JSON, fetch};

const TOKENS: &str = "ann:ann-secret\nbob:bob-secret\nolga:olga-secret\n";

/// A server for Ann and Bob, whose operator is Olga.
fn shared(launch: Launch) -> Launch {
    let launch = launch.file("tokens", TOKENS).env("A2AD_TOKENS", "tokens");
    launch.env("A2AD_OPERATORS", "olga")
}

fn caller(server: &Server, name: &str) -> Client {
    server.client().with_token(&format!("{name}-secret"))
}

fn stdout(task: &Value) -> String {
    text(artifact(task, "output"))
}

fn with_parts(parts: Value) -> Value {
    let mut request = say("");
    request["message"]["parts"] = parts;
    request
}

/// Sends one part as a client of A2A 0.3 does, and gives the task in that form.
async fn send_in_0_3(server: &Server, part: &Value) -> Value {
    let message = json!({"kind": "message", "messageId": "1", "role": "user", "parts": [part]});
    let call = json!({"jsonrpc": "2.0", "id": 1, "method": "message/send", "params": {"message": message}});
    fetch(server, "POST /", &[JSON], &call.to_string())
        .await
        .json()["result"]
        .take()
}

fn in_context(mut request: Value, context: &str) -> Value {
    request["message"]["contextId"] = context.into();
    request
}
