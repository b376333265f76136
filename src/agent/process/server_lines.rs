//! The lines that the server writes to a `jsonl` agent.

use std::path::Path;

use bytes::Bytes;
use prost::Message as _;
use serde_json::{Value, json};

use crate::agent::Turn;
use crate::error::Result;
use crate::json::{self, LineReader};
use crate::pb::Message;
use crate::task::Reason;

const USUAL_LINE_BYTES: usize = 1 << 10;

pub fn turn_line(turn: &Turn) -> Result<Vec<u8>> {
    let message = turn.message();
    let mut text = Vec::with_capacity(USUAL_LINE_BYTES);
    let line = &mut text;
    line.extend(br#"{"type":"turn""#);
    for (name, value) in [
        ("taskId", Some(message.task_id.as_str())),
        ("contextId", Some(&message.context_id)),
        ("caller", Some(turn.caller())),
        ("text", Some(&message.text())),
        (
            "contextDir",
            turn.context_dir().map(Path::to_string_lossy).as_deref(),
        ),
        ("traceparent", turn.traceparent()),
        ("tracestate", turn.tracestate()),
    ] {
        if let Some(value) = value {
            json::print_str(value, key(name, line));
        }
    }
    json::print(&turn.attempt().into(), key("attempt", line));
    json::print(
        &turn.accepted_output_modes().into(),
        key("acceptedOutputModes", line),
    );
    json::print(&turn.extensions().into(), key("extensions", line));
    json::print(&turn.params().clone().into(), key("params", line));
    if let Some(delegation) = turn.delegation() {
        json::print(&json!(delegation), key("delegation", line));
    }

    // These may be large, so they are printed from their encoded form.
    json::print_encoded("Message", &message.encode_to_vec(), key("message", line))?;
    let metadata = turn.metadata().map(|metadata| metadata.encode_to_vec());
    json::print_encoded(
        "google.protobuf.Struct",
        &metadata.unwrap_or_default(),
        key("metadata", line),
    )?;
    json::print_encoded("Task", &turn.encoded_task(), key("task", line))?;
    print_tasks(turn.encoded_references(), key("references", line))?;
    print_tasks(&turn.context().tasks, key("contextTasks", line))?;
    key("memo", line).extend(turn.memo_text().unwrap_or(b"null"));
    key("contextMemo", line).extend(match &turn.context().memo[..] {
        [] => b"null",
        memo => memo,
    });
    line.push(b'}');
    Ok(end_line(text))
}

/// Begins a further member of an object.
fn key<'a>(name: &str, line: &'a mut Vec<u8>) -> &'a mut Vec<u8> {
    for piece in [",\"", name, "\":"] {
        line.extend(piece.as_bytes());
    }
    line
}

fn print_tasks(tasks: &[Bytes], text: &mut Vec<u8>) -> Result<()> {
    text.push(b'[');
    for (index, task) in tasks.iter().enumerate() {
        if index > 0 {
            text.push(b',');
        }
        json::print_encoded("Task", task, text)?;
    }
    text.push(b']');
    Ok(())
}

pub fn cancel_line(task_id: &str, reason: Reason) -> Vec<u8> {
    to_line(&json!({"type": "cancel", "taskId": task_id, "reason": reason.name()}))
}

pub fn locked_line(task_id: &str) -> Vec<u8> {
    to_line(&json!({"type": "locked", "taskId": task_id}))
}

pub fn message_line(message: &Message) -> Vec<u8> {
    let whole = json::from_message("Message", message).unwrap_or_default();
    to_line(
        &json!({"type": "message", "taskId": message.task_id, "text": message.text(), "message": whole}),
    )
}

fn to_line(json: &Value) -> Vec<u8> {
    end_line(json::to_vec(json))
}

/// The memos are an agent's own JSON text, which no printer has escaped.
fn end_line(text: Vec<u8>) -> Vec<u8> {
    let mut line = json::escape_line_breaks(text, LineReader::Unicode);
    line.push(b'\n');
    line
}
