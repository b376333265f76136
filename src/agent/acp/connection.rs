//! JSON-RPC with a child process: one message a line, and requests both ways.

use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::dialects;
use crate::agent::Turn;
use crate::agent::process::{Child, Line, Lines, OutputPipe, PIPE_LINGER, Program, os};
use crate::error::{ErrorKind, excerpt};
use crate::json;
use crate::task::{Ending, Reason};

/// Messages that the agent has not read yet.
const MAX_UNREAD: usize = 1024;
/// An answer repeats its request's id, so this bounds the size of unread answers.
const MAX_ID_BYTES: usize = 256;
/// How long a process gets to exit once its stdin is closed.
const EXIT_TIME: Duration = Duration::from_millis(500);
const METHOD_NOT_FOUND: i64 = -32601;
const INVALID_PARAMS: i64 = -32602;
const AUTH_REQUIRED: i64 = -32000;
const NOT_FOUND: i64 = -32002;

/// A message from the agent. Its request ids overlap ours, so only `method` tells a request from a response.
pub enum Incoming {
    /// The answer to our latest request.
    Response(Result<Value, RpcError>),
    /// The parameters of `session/update`.
    Update(Value),
    /// A `session/request_permission`, which must be answered.
    Permission { id: Value, params: Value },
    /// The id of a request that the agent takes back. That must still be answered.
    Withdrawal(Value),
}

#[derive(Debug, Deserialize)]
pub struct RpcError {
    code: i64,
    #[serde(default)]
    message: String,
    #[serde(default)]
    data: Value,
}

/// Why a process is of no more use.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("The agent was killed: it closed its stdin or stdout, or stopped reading.")]
    HungUp,
    #[error("The agent broke the Agent Client Protocol: {0}.")]
    Protocol(String),
    #[error("The agent wrote a line that is too large: {0}.")]
    TooLarge(String),
    #[error(
        "The agent did not answer `{method}` within {} (--start-timeout). Check that the command speaks ACP on stdin and stdout.",
        humantime::format_duration(*.waited)
    )]
    Silent {
        method: &'static str,
        waited: Duration,
    },
    /// With the ids of its ways to log in, if none could be chosen.
    #[error(
    "The agent is not logged in: {0}. The server's operator must log it in, or give it an API key.{hint}",
    hint = if .1.is_empty() { String::new() } else { format!(" --acp-auth chooses among: {:.500}.", .1) }
)]
    NotLoggedIn(RpcError, String),
    #[error("The agent has no such mode as --acp-mode names. It has: {0:.500}.")]
    NoSuchMode(String),
    #[error(
        "The agent could not restore this context's session just now: {0}. The session is kept, so send the message again."
    )]
    NotRestored(RpcError),
    #[error("The agent refused `{0}`: {1}.")]
    Refused(&'static str, RpcError),
    /// The turn was stopped, and the agent did not finish in time.
    #[error("The agent was stopped.")]
    Stopped,
}

/// A running agent. Dropping it kills the process.
pub struct Connection {
    child: Child,
    to_agent: mpsc::Sender<Vec<u8>>,
    stdout: OutputPipe,
    lines: Lines,
    /// The id of our request that has no answer yet. There is never more than one.
    awaited: Option<u64>,
    last_id: u64,
}

impl RpcError {
    pub fn needs_login(&self) -> bool {
        self.code == AUTH_REQUIRED
    }

    /// For a refusal to restore a session: whether it would be the same tomorrow.
    pub fn is_for_good(&self) -> bool {
        matches!(self.code, METHOD_NOT_FOUND | INVALID_PARAMS | NOT_FOUND)
            || dialects::says_session_is_gone(&self.to_string())
    }
}

impl std::fmt::Display for RpcError {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let message = self.message.trim_end_matches('.');
        write!(formatter, "{message:.1000} (error {}", self.code)?;
        if !self.data.is_null() {
            write!(formatter, ", {:.1000}", self.data.to_string())?;
        }
        write!(formatter, ")")
    }
}

impl Connection {
    /// Starts `command`, which is the program's for the context of `turn`.
    pub fn open(program: &Program, command: os::Command, turn: &Turn) -> std::io::Result<Self> {
        let context = turn.message().context_id.clone();
        let spawned = os::spawn_blocking(command)?;
        let agent = program.agent.clone();
        tracing::info!(%agent, context, worker = spawned.group.id(), "worker started");
        let log = move |worker, line: &str| tracing::info!(%agent, context, worker, stderr = line);
        let (mut child, mut stdin, stdout) = Child::new(spawned, log);
        program.log_refusals(&mut child);
        turn.show_stderr(child.stderr_tail());

        let (to_agent, mut unread) = mpsc::channel::<Vec<u8>>(MAX_UNREAD);
        tokio::spawn(async move {
            while let Some(line) = unread.recv().await {
                if !stdin.write(&line).await {
                    return;
                }
            }
        });
        Ok(Self {
            child,
            to_agent,
            stdout,
            lines: Lines::new(program.max_task_bytes, turn.outputs.sibling()),
            awaited: None,
            last_id: 0,
        })
    }

    pub fn pid(&self) -> i32 {
        self.child.id()
    }

    pub fn show_stderr(&self, turn: &Turn) {
        turn.show_stderr(self.child.stderr_tail());
    }

    pub fn request(&mut self, method: &str, params: Value) -> Result<(), Failure> {
        self.last_id += 1;
        self.awaited = Some(self.last_id);
        let mut request = json!({"id": self.last_id, "method": method});
        request["params"] = params;
        self.send(request)
    }

    pub fn notify(&self, method: &str, params: Value) -> Result<(), Failure> {
        self.send(json!({"method": method, "params": params}))
    }

    /// Answers a permission request with the chosen option, or else as cancelled.
    pub fn decide(&self, id: &Value, option_id: Option<&str>) -> Result<(), Failure> {
        let outcome = match option_id {
            Some(option_id) => json!({"outcome": "selected", "optionId": option_id}),
            None => json!({"outcome": "cancelled"}),
        };
        self.send(json!({"id": id, "result": {"outcome": outcome}}))
    }

    fn send(&self, mut message: Value) -> Result<(), Failure> {
        message["jsonrpc"] = "2.0".into();
        let mut line = json::to_vec(&message);
        line.push(b'\n');
        self.to_agent.try_send(line).map_err(|_| Failure::HungUp)
    }

    /// The next message that needs attention. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Result<Incoming, Failure> {
        loop {
            let line = self.next_line().await?;
            if let Some(incoming) = self.sort(&line)? {
                return Ok(incoming);
            }
            tokio::task::coop::consume_budget().await;
        }
    }

    /// The next response. Updates are dropped and permissions refused meanwhile, since no task is there for them.
    pub async fn response(&mut self) -> Result<Result<Value, RpcError>, Failure> {
        loop {
            match self.next().await? {
                Incoming::Response(response) => return Ok(response),
                Incoming::Update(_) | Incoming::Withdrawal(_) => {}
                Incoming::Permission { id, .. } => self.decide(&id, None)?,
            }
        }
    }

    async fn next_line(&mut self) -> Result<Vec<u8>, Failure> {
        // A child of the agent may hold stdout open after the agent has gone.
        let gone = async {
            tokio::select! {
                () = self.child.exited() => {}
                () = self.to_agent.closed() => {}
            }
            sleep(PIPE_LINGER).await;
        };
        let line = tokio::select! {
            biased;
            line = self.lines.read(&mut self.stdout) => line,
            () = gone => None,
        };
        match line.map(|(line, _permit)| line) {
            Some(Line::Whole(line)) => Ok(line),
            Some(Line::TooLong(_)) => Err(Failure::TooLarge("it passes --max-task-bytes".into())),
            None => Err(Failure::HungUp),
        }
    }

    /// Deals with the messages that mean the same in any state, and returns the others.
    fn sort(&mut self, line: &[u8]) -> Result<Option<Incoming>, Failure> {
        let quoted = || excerpt(&String::from_utf8_lossy(line));
        let broken = |cause: &str| Failure::Protocol(format!("{cause}: {}", quoted()));
        let mut message = match json::parse(line) {
            Ok(message)
                if ["jsonrpc", "method", "result"]
                    .iter()
                    .any(|key| message.get(key).is_some()) =>
            {
                message
            }
            Ok(message)
                if message
                    .get("id")
                    .is_some_and(|id| self.awaited.is_some_and(|awaited| *id == awaited))
                    && message.get("error").is_some() =>
            {
                message
            }
            // The agent died in mid-line, and its exit says more.
            _ if self.lines.may_be_torn() => return Err(Failure::HungUp),
            Err(error) if error.kind == ErrorKind::TooLarge => {
                return Err(Failure::TooLarge(error.message));
            }
            // A banner, or a line of its log.
            _ => {
                tracing::info!(worker = self.child.id(), stdout = quoted());
                return Ok(None);
            }
        };

        let (id, params) = (message["id"].take(), message["params"].take());
        let Some(method) = message["method"].as_str() else {
            if self.awaited.take().is_none_or(|awaited| id != awaited) {
                return Err(broken("a line has no `method`, and answers no request"));
            }
            let response =
                match message["error"].take() {
                    Value::Null => Ok(message["result"].take()),
                    error => Err(RpcError::deserialize(error)
                        .map_err(|_| broken("an error is malformed"))?),
                };
            return Ok(Some(Incoming::Response(response)));
        };
        match method {
            "session/update" => Ok(Some(Incoming::Update(params))),
            "$/cancel_request" => Ok(Some(Incoming::Withdrawal(params["requestId"].clone()))),
            _ if id.is_null() => Ok(None),
            _ if id.to_string().len() > MAX_ID_BYTES => Err(broken("a request's `id` is too long")),
            "session/request_permission" => Ok(Some(Incoming::Permission { id, params })),
            _ => {
                let error = json!({"code": METHOD_NOT_FOUND, "message": "Method not found"});
                self.send(json!({"id": id, "error": error}))?;
                Ok(None)
            }
        }
    }

    /// Ends the process and all that it started. The agent gets a moment to save its session first.
    pub async fn close(self) {
        let Self {
            mut child,
            to_agent,
            ..
        } = self;
        drop(to_agent);
        let _ = timeout(EXIT_TIME, child.exited()).await;
        child.kill().await;
    }

    /// Kills the process and all that it started, and gives the ending of its turn.
    pub async fn fail(mut self, failure: Failure) -> Ending {
        let hung_up = matches!(failure, Failure::HungUp);
        let has_died = hung_up && timeout(EXIT_TIME, self.child.exited()).await.is_ok();
        let exit = self.child.kill().await;
        let reason = match failure {
            Failure::Stopped => return Ending::canceled(),
            Failure::HungUp if has_died => return exit.failure(),
            // The cause quotes what the agent wrote.
            Failure::Protocol(cause) => {
                let explanation = "The agent broke the Agent Client Protocol.";
                let ending = exit.explain(Reason::Protocol, explanation);
                return ending.with_details(&format!("The fault: {cause}."));
            }
            Failure::HungUp | Failure::Silent { .. } => Reason::Protocol,
            Failure::TooLarge(_) => Reason::Limit,
            Failure::NotLoggedIn(..)
            | Failure::NoSuchMode(_)
            | Failure::NotRestored(_)
            | Failure::Refused(..) => Reason::Spawn,
        };
        exit.explain(reason, &failure.to_string())
    }
}
