//! Agents as MCP tools, on the wire. `tests/external/mcp` has the real clients.

mod access;
mod arguments;
mod bounds;
mod cancels;
mod protocol;
mod questions;
mod results;

use crate::support::common::*;
use crate::support::probes::{self, JSON};

const NEW: &str = "2026-07-28";

struct Session<'a> {
    server: &'a Server,
    id: String,
}

/// The messages of one response, whether that is JSON or a stream.
struct Messages(reqwest::Response, Vec<u8>);

impl Messages {
    async fn next(&mut self) -> Option<Value> {
        loop {
            if let Some(end) = self.1.windows(2).position(|pair| pair == b"\n\n") {
                let event: Vec<_> = self.1.drain(..end + 2).collect();
                match event.strip_prefix(b"data: ") {
                    Some(data) => return serde_json::from_slice(data).ok(),
                    None => continue,
                }
            }
            match self.0.chunk().await.unwrap() {
                Some(chunk) => self.1.extend(chunk),
                None => return serde_json::from_slice(&std::mem::take(&mut self.1)).ok(),
            }
        }
    }

    /// The next message that is not about progress.
    async fn news(&mut self) -> Option<Value> {
        loop {
            let message = self.next().await?;
            if message["method"] != "notifications/progress" {
                return Some(message);
            }
        }
    }

    async fn result(mut self) -> Value {
        loop {
            let message = self.next().await.expect("a result");
            if message.get("method").is_none() {
                return message["result"].clone();
            }
        }
    }
}

fn message(id: Option<u32>, method: &str, params: Value) -> Value {
    let mut message = json!({"jsonrpc": "2.0", "method": method, "params": params});
    if let Some(id) = id {
        message["id"] = id.into();
    }
    message
}

impl<'a> Session<'a> {
    async fn open(server: &'a Server, capabilities: Value) -> Self {
        Self::in_revision(server, "2025-06-18", capabilities).await
    }

    async fn with_forms(server: &'a Server) -> Self {
        Self::open(server, json!({"elicitation": {}})).await
    }

    /// A client that has skipped the handshake.
    fn none(server: &'a Server) -> Self {
        Self {
            server,
            id: String::new(),
        }
    }

    async fn in_revision(server: &'a Server, revision: &str, capabilities: Value) -> Self {
        let hello = message(
            Some(0),
            "initialize",
            json!({"protocolVersion": revision, "capabilities": capabilities}),
        );
        let page = probes::fetch(server, "POST /mcp", &[JSON], &hello.to_string()).await;
        assert_eq!(page.json()["result"]["protocolVersion"], revision);
        Self {
            server,
            id: page.headers["mcp-session-id"].to_str().unwrap().to_owned(),
        }
    }

    async fn post(&self, message: Value) -> Messages {
        let mut request = probes::request(self.server, "POST /mcp", &[JSON]);
        if !self.id.is_empty() {
            request = request.header("mcp-session-id", &self.id);
        }
        Messages(
            request.body(message.to_string()).send().await.unwrap(),
            Vec::new(),
        )
    }

    async fn start(&self, id: u32, tool: &str, arguments: Value) -> Messages {
        let params = json!({"name": tool, "arguments": arguments, "_meta": {"progressToken": "p"}});
        self.post(message(Some(id), "tools/call", params)).await
    }

    async fn reply(&self, form: &Value, action: &str, answer: &str) {
        let response = json!({"jsonrpc": "2.0", "id": form["id"], "result": reply(action, answer)});
        assert_eq!(self.post(response).await.0.status(), 202);
    }

    async fn cancel(&self, id: u32) {
        let cancel = message(None, "notifications/cancelled", json!({"requestId": id}));
        assert_eq!(self.post(cancel).await.0.status(), 202);
    }

    async fn call(&self, tool: &str, arguments: Value) -> Value {
        self.start(1, tool, arguments).await.result().await
    }
}

async fn new_call(server: &Server, mut params: Value) -> Messages {
    params["name"] = "demo".into();
    params["_meta"] = json!({"io.modelcontextprotocol/protocolVersion": NEW, "io.modelcontextprotocol/clientCapabilities": {"elicitation": {}}});
    let headers = [
        JSON,
        ("mcp-protocol-version", NEW),
        ("mcp-method", "tools/call"),
        ("mcp-name", "=?base64?ZGVtbw==?="),
    ];
    let request = probes::request(server, "POST /mcp", &headers)
        .body(message(Some(1), "tools/call", params).to_string());
    Messages(request.send().await.unwrap(), Vec::new())
}

/// Calls again, with the reply to the form in `asked`.
async fn new_reply(server: &Server, asked: &Value, action: &str, answer: &str) -> Value {
    let params = json!({"arguments": {"message": "ask"}, "requestState": asked["requestState"], "inputResponses": {"question": reply(action, answer)}});
    new_call(server, params).await.result().await
}

fn reply(action: &str, answer: &str) -> Value {
    json!({"action": action, "content": {"answer": answer}})
}

fn task_id(result: &Value) -> &str {
    result["_meta"]["a2ad/taskId"].as_str().unwrap()
}

fn last_words(result: &Value) -> &str {
    result["content"].as_array().unwrap().last().unwrap()["text"]
        .as_str()
        .unwrap()
}

async fn working_task(server: &Server) -> String {
    let list = async || {
        server
            .client()
            .call("ListTasks", json!({"status": "TASK_STATE_WORKING"}))
            .await
            .unwrap()
    };
    eventually("a task works", async || {
        list().await["tasks"][0]["id"].as_str().map(str::to_owned)
    })
    .await
}

/// For a task that must have been left alone. A cancel that was on its way has arrived once a slow call is done.
async fn still_works(server: &Server, task: &str) {
    server.client().run("sleep 0.2").await;
    assert_eq!(state(&server.client().get(task).await.unwrap()), "WORKING");
}

async fn until_streams(server: &Server, count: f64) {
    eventually("the streams are counted", async || {
        (probes::metric(server, "a2ad_open_streams").await == Some(count)).then_some(())
    })
    .await;
}
