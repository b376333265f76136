//! What a tool call sends to its client, and the responses that carry it.

use std::time::Duration;

use futures_util::{Stream, StreamExt, stream};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::api::compose::Printed;
use crate::api::reply::{self, Response};
use crate::json::{self, LineReader};

/// Progress beyond this is dropped for a client that does not read.
const MAX_UNREAD: usize = 8;
/// A result that comes this soon is plain JSON. Otherwise the headers of a stream go out.
const QUICK_CALL: Duration = Duration::from_millis(20);

pub enum Outbound {
    KeepAlive,
    /// Progress, a form, or the cancel of one.
    Notice(Printed),
    /// The last message of a call.
    Response(Printed),
}

pub struct Outbox {
    pub sender: mpsc::Sender<Outbound>,
    /// Null if the client wants no progress.
    progress_token: Value,
    /// The agent's latest.
    note: String,
    notes_sent: u64,
}

impl Outbox {
    pub fn new(progress_token: Value) -> (Self, mpsc::Receiver<Outbound>) {
        let (sender, messages) = mpsc::channel(MAX_UNREAD);
        let outbox = Self {
            sender,
            progress_token,
            note: String::new(),
            notes_sent: 0,
        };
        (outbox, messages)
    }

    /// False if the client has left, or has made no room within `patience`.
    pub async fn send(&self, message: Outbound, patience: Duration) -> bool {
        self.sender.send_timeout(message, patience).await.is_ok()
    }

    /// Waits until the client has left.
    pub async fn closed(&self) {
        self.sender.closed().await;
    }

    pub fn show(&mut self, note: String) {
        self.note = note;
        self.send_progress();
    }

    pub fn send_progress(&mut self) {
        // The last place is kept for the cancel of a form.
        if self.sender.capacity() <= 1 {
            return;
        }
        self.notes_sent += 1;
        let _ = self.sender.try_send(match &self.progress_token {
            Value::Null => Outbound::KeepAlive,
            token => {
                let note = if self.note.is_empty() {
                    "The agent is at work."
                } else {
                    &self.note
                };
                let params =
                    json!({"progressToken": token, "progress": self.notes_sent, "message": note});
                notification("notifications/progress", params)
            }
        });
    }
}

/// `params` must be short.
pub fn notification(method: &str, params: Value) -> Outbound {
    Outbound::Notice(short(
        &json!({"jsonrpc": "2.0", "method": method, "params": params}),
    ))
}

/// Any message may end up as an event, so it must be one line for every reader.
pub fn text_of(message: &Value) -> Vec<u8> {
    json::escape_line_breaks(json::to_vec(message), LineReader::AnyCharset)
}

/// See [`Printed::short`].
pub fn short(message: &Value) -> Printed {
    Printed::short(text_of(message))
}

pub async fn call_response(mut messages: mpsc::Receiver<Outbound>) -> Response {
    let first = tokio::time::timeout(QUICK_CALL, messages.recv()).await;
    match first.ok().flatten().unwrap_or(Outbound::KeepAlive) {
        Outbound::Response(text) => json_response(text),
        first => events_response(stream::iter([first]).chain(as_stream(messages))),
    }
}

pub fn as_stream(mut messages: mpsc::Receiver<Outbound>) -> impl Stream<Item = Outbound> + Unpin {
    stream::poll_fn(move |context| messages.poll_recv(context))
}

pub fn events_response(messages: impl Stream<Item = Outbound> + Send + 'static) -> Response {
    reply::events_response(Printed::joined(messages.map(|message| match message {
        Outbound::KeepAlive => Printed::short(b": keep-alive\n\n".into()),
        Outbound::Notice(text) | Outbound::Response(text) => text.between("data: ", "\n\n"),
    })))
}

pub fn json_response(text: Printed) -> Response {
    reply::printed("application/json", text)
}

/// `responses` is not empty.
pub fn array_response(responses: Vec<Printed>) -> Response {
    let last = responses.len() - 1;
    let items = responses.into_iter().enumerate().map(move |(index, text)| {
        let start = if index == 0 { "[" } else { "," };
        text.between(start, if index == last { "]" } else { "\n" })
    });
    json_response(Printed::joined(stream::iter(items)))
}
