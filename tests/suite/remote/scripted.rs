//! A JSON-RPC server on loopback, whose answers a test writes byte by byte.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::support::common::{Value, json};

#[derive(Clone)]
pub struct Call {
    /// The request line and the headers, in lower case.
    pub head: String,
    /// `card` for a request with no body.
    pub method: String,
    pub params: Value,
    /// How many calls of this method came before.
    pub number: usize,
}

pub struct Scripted {
    pub url: String,
    calls: Arc<Mutex<Vec<Call>>>,
}

impl Scripted {
    /// It has a card that names the server itself, and `script` answers the rest.
    pub fn agent(script: impl Fn(&Call, &mut TcpStream) + Send + Sync + 'static) -> Self {
        Self::start(move |call, out| match &*call.method {
            "card" => whole(out, "200 OK", &card("/")),
            _ => script(call, out),
        })
    }

    /// The connection is closed when `script` returns.
    pub fn start(script: impl Fn(&Call, &mut TcpStream) + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (script, calls) = (Arc::new(script), Arc::<Mutex<Vec<Call>>>::default());
        let shared = calls.clone();
        std::thread::spawn(move || {
            for mut socket in listener.incoming().flatten() {
                let (script, calls) = (script.clone(), shared.clone());
                std::thread::spawn(move || {
                    let mut call = read(&socket)?;
                    let mut calls = calls.lock();
                    call.number = calls.iter().filter(|it| it.method == call.method).count();
                    calls.push(call.clone());
                    drop(calls);
                    script(&call, &mut socket);
                    Some(())
                });
            }
        });
        Self { url, calls }
    }

    /// The calls so far whose method starts with `prefix`.
    pub fn calls(&self, prefix: &str) -> Vec<Call> {
        let mut calls = self.calls.lock().clone();
        calls.retain(|call| call.method.starts_with(prefix));
        calls
    }
}

/// `None` for anything but HTTP/1.
fn read(socket: &TcpStream) -> Option<Call> {
    let (mut reader, mut head) = (BufReader::new(socket), String::new());
    while reader.read_line(&mut head).ok()? > 2 {}
    let head = Some(head.to_lowercase()).filter(|head| head.contains("http/1.1"))?;
    let length = head
        .lines()
        .find_map(|line| line.strip_prefix("content-length: "));
    let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
    reader.read_exact(&mut body).ok()?;
    let body: Value = serde_json::from_slice(&body).unwrap_or_default();
    Some(Call {
        head,
        method: body["method"].as_str().unwrap_or("card").to_owned(),
        params: body["params"].clone(),
        number: 0,
    })
}

pub fn card(url: &str) -> Value {
    let interface = json!({"url": url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"});
    json!({"supportedInterfaces": [interface], "capabilities": {"streaming": true}})
}

/// `status` may be followed by headers.
pub fn whole(out: &mut TcpStream, status: &str, body: &Value) {
    let _ = write!(out, "HTTP/1.1 {status}\r\nconnection: close\r\n\r\n{body}");
}

pub fn result(out: &mut TcpStream, result: Value) {
    whole(out, "200 OK", &json!({"result": result}));
}

pub fn error(out: &mut TcpStream, code: i32, message: &str) {
    whole(
        out,
        "200 OK",
        &json!({"error": {"code": code, "message": message}}),
    );
}

/// Begins a stream with these results.
pub fn events(out: &mut TcpStream, results: &[Value]) {
    let mut text =
        "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nconnection: close\r\n\r\n"
            .to_owned();
    for result in results {
        text += &format!(": a comment\r\ndata: {{\"result\":\r\ndata: {result}}}\r\n\r\n");
    }
    let _ = out.write_all(text.as_bytes());
}

/// The task `far`, whose artifact `output` has these parts.
pub fn task(state: &str, parts: &[&str]) -> Value {
    let parts: Vec<_> = parts.iter().map(|text| json!({"text": text})).collect();
    let artifact = (!parts.is_empty()).then(|| json!({"artifactId": "output", "parts": parts}));
    let status = json!({"state": format!("TASK_STATE_{state}")});
    json!({"id": "far", "status": status, "artifacts": Vec::from_iter(artifact)})
}

pub fn chunk(text: &str) -> Value {
    let artifact = json!({"artifactId": "output", "parts": [{"text": text}]});
    json!({"artifactUpdate": {"taskId": "far", "artifact": artifact, "append": true}})
}
