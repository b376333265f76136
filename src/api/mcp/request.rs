//! One message from a client, in any revision of MCP.

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use http::request::Parts;
use http::{HeaderMap, HeaderName, StatusCode};
use serde_json::{Value, json};

use super::fault::{Fault, HEADER_MISMATCH, INVALID_PARAMS, UNSUPPORTED_VERSION};
use super::revision::{self, Revision, SESSION_HEADER};
use crate::api::headers::{self, first_text};
use crate::digest::sha256;
use crate::engine::Call;
use crate::error::excerpt;

const VERSION_HEADER: &str = "mcp-protocol-version";
/// For a request's id and its progress token.
const MAX_ID_BYTES: usize = 1024;

pub struct Request {
    /// Null in a notification.
    pub id: Value,
    /// `None` in a response to a request of the server.
    pub method: Option<String>,
    /// For such a response, its result.
    pub params: Value,
    pub revision: Revision,
    /// Whether the client can put a question to its user.
    pub has_forms: bool,
    pub session: Option<String>,
}

/// The revision that a request's headers name, or else its session's.
pub fn revision_of(head: &Parts) -> Result<Revision, Fault> {
    let Some(name) = first_text(&head.headers, VERSION_HEADER) else {
        let session = first_text(&head.headers, SESSION_HEADER);
        return Ok(Revision::of_session(session));
    };
    Revision::named(name).ok_or_else(|| {
        let supported = Revision::NEWEST_FIRST.map(Revision::name);
        Fault::new(UNSUPPORTED_VERSION, "Unsupported protocol version")
            .with_data(json!({"supported": supported, "requested": excerpt(name)}))
            .with_status(StatusCode::BAD_REQUEST)
    })
}

impl Request {
    /// Sets `id` before it checks the rest.
    pub fn read(head: &Parts, mut message: Value, id: &mut Value) -> Result<Self, Fault> {
        let malformed = |problem: &str| Err(Fault::malformed(problem));
        if !message.is_object() {
            return malformed(
                "a message must be one JSON object; only MCP version 2025-03-26 has batches",
            );
        }
        match message.get_mut("id") {
            Some(given) if is_id(given) => *id = given.take(),
            Some(_) => return malformed("`id` must be a number or a short string"),
            None => {}
        }
        let method = message["method"].as_str().map(str::to_owned);
        let is_response = !id.is_null()
            && ["result", "error"]
                .iter()
                .any(|key| message.get(key).is_some());
        if message["jsonrpc"] != "2.0" || (method.is_none() && !is_response) {
            return malformed("a message needs `jsonrpc`, as \"2.0\", and a `method`");
        }
        let params = message[if method.is_some() { "params" } else { "result" }].take();
        if !params.is_object() && !params.is_null() {
            return Err(Fault::new(INVALID_PARAMS, "`params` must be an object"));
        }
        let in_body = params["_meta"]["io.modelcontextprotocol/protocolVersion"].as_str();
        if in_body.is_some() && in_body != first_text(&head.headers, VERSION_HEADER) {
            let problem = "the header MCP-Protocol-Version must name the version that `_meta` does";
            return Err(Fault::new(HEADER_MISMATCH, problem).with_status(StatusCode::BAD_REQUEST));
        }
        let session = first_text(&head.headers, SESSION_HEADER);
        let mut request = Self {
            id: id.clone(),
            method,
            params,
            revision: revision_of(head)?,
            has_forms: session.is_some_and(revision::session_has_forms),
            session: session.map(str::to_owned),
        };
        if request.revision.is_new() && !id.is_null() {
            request
                .read_new_revision(head)
                .map_err(|fault| fault.with_status(StatusCode::BAD_REQUEST))?;
        }
        Ok(request)
    }

    /// With no handshake, each request says what its client can do, and its headers repeat its body.
    fn read_new_revision(&mut self, head: &Parts) -> Result<(), Fault> {
        let meta = &self.params["_meta"];
        let has_version = meta["io.modelcontextprotocol/protocolVersion"].is_string();
        let capabilities = &meta["io.modelcontextprotocol/clientCapabilities"];
        if !has_version || !capabilities.is_object() {
            return Err(Fault::new(
                INVALID_PARAMS,
                "`_meta` needs io.modelcontextprotocol/protocolVersion and clientCapabilities",
            ));
        }
        self.has_forms = revision::declares_forms(capabilities);
        let name = self.params["name"]
            .as_str()
            .filter(|_| self.method.as_deref() == Some("tools/call"));
        for (header, expected) in [("mcp-method", self.method.as_deref()), ("mcp-name", name)] {
            if expected.is_some()
                && first_text(&head.headers, header)
                    .and_then(decoded)
                    .as_deref()
                    != expected
            {
                return Err(Fault::new(
                    HEADER_MISMATCH,
                    format!("the header {header} must say what the body does"),
                ));
            }
        }
        Ok(())
    }

    pub fn response(&self, mut result: Value) -> Value {
        if self.revision.is_new() {
            if result["resultType"].is_null() {
                result["resultType"] = "complete".into();
            }
            result["_meta"]["io.modelcontextprotocol/serverInfo"] = server_info();
        }
        let mut response = json!({"jsonrpc": "2.0", "id": self.id});
        response["result"] = result;
        response
    }

    /// Null if the client wants no progress.
    pub fn progress_token(&self) -> Value {
        let token = &self.params["_meta"]["progressToken"];
        if is_id(token) {
            token.clone()
        } else {
            Value::Null
        }
    }

    /// Gives `call` the trace that `_meta` names. That is the tool call's own, while a header's may be a proxy's.
    pub fn join_trace(&self, call: &mut Call) {
        let header = |name| {
            let value = self.params["_meta"][name].as_str()?.parse().ok()?;
            Some((HeaderName::from_static(name), value))
        };
        let trace: HeaderMap = ["traceparent", "tracestate"]
            .into_iter()
            .filter_map(header)
            .collect();
        if let Some(parent) = headers::traceparent(&trace) {
            call.traceparent = Some(parent.to_owned());
            call.tracestate = headers::tracestate(&trace);
        }
    }

    /// What the ids of this session's messages start with. It is a digest, so it does not give the session away.
    pub fn session_mark(&self, call: &Call) -> Option<String> {
        let has_session = self.session.is_some();
        has_session.then(|| format!("{:016x}-", self.key(call, "message", &Value::Null)))
    }

    /// The key for [news](super::news) of this kind about the request `id`. It is the same on every replica.
    /// Without a session, only its address tells a client from the caller's others.
    pub fn key(&self, call: &Call, kind: &str, id: &Value) -> u64 {
        let host = call
            .client
            .as_ref()
            .and_then(|client| client.address.rsplit_once(':'))
            .unwrap_or_default()
            .0;
        let client = self.session.as_deref().unwrap_or(host);
        let digest = sha256(format!("{}\n{client}\n{kind}\n{id}", call.caller));
        u64::from_be_bytes(std::array::from_fn(|index| digest[index]))
    }
}

pub fn server_info() -> Value {
    json!({"name": "a2ad", "version": env!("CARGO_PKG_VERSION")})
}

fn is_id(value: &Value) -> bool {
    value.is_number() || value.as_str().is_some_and(|id| id.len() <= MAX_ID_BYTES)
}

fn decoded(header: &str) -> Option<String> {
    match header
        .strip_prefix("=?base64?")
        .and_then(|rest| rest.strip_suffix("?="))
    {
        Some(encoded) => String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok(),
        None => Some(header.to_owned()),
    }
}
