//! The heavy caller that all of a seed's loads act as, and the refusals that it has to expect.

use std::iter;
use std::net::SocketAddr;
use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use fastrand::Rng;
use futures_util::future::join_all;
use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::client::conn::http1::handshake;
use hyper::http::request;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::time::sleep;
use tonic::{Code, Status};

use crate::check;
use crate::client::{self, Call, Client};
use crate::pb::{ListTasksRequest, ListTasksResponse, Task, TaskState};
use crate::server::{python, script};

pub const TOKEN: &str = "heavy";
/// Workers of `heavy.py`, which are there in whatever mode a seed draws.
pub const WRITER: &str = "writer";
/// How long a client that stalls takes nothing.
pub const STALL: Duration = Duration::from_millis(300);
/// What `heavy.py` repeats for the shape `letters`. Its length is a prime, so a range from the wrong place shows.
const LETTERS: &str = "abcdefghijklmnopqrstuvw";

/// A heavy caller may find no room, and its task may have ended or been evicted.
fn is_refusal(error: &anyhow::Error) -> bool {
    [
        Code::ResourceExhausted,
        Code::FailedPrecondition,
        Code::NotFound,
        Code::Aborted,
    ]
    .into_iter()
    .any(|code| client::is(error, code))
}

/// For a refusal that did not come as a gRPC status.
pub fn refusal(words: impl Into<String>) -> anyhow::Error {
    Status::resource_exhausted(words).into()
}

pub fn unless_refused<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if is_refusal(&error) => Ok(None),
        result => result.map(Some),
    }
}

/// Runs `count` clients at once. It is a refusal only if all are refused.
pub async fn crowd(
    count: usize,
    mut random: Rng,
    client: impl AsyncFn(Rng) -> Result<()>,
) -> Result<()> {
    any_served(join_all((0..count).map(|_| client(random.fork()))).await)
}

pub fn any_served(results: Vec<Result<()>>) -> Result<()> {
    let mut outcome = Err(refusal("no client was served"));
    for result in results {
        if unless_refused(result)?.is_some() {
            outcome = Ok(());
        }
    }
    outcome
}

/// For kinds of work of which each must be served. A failure of one is not hidden by a refusal of another.
pub fn all_served(results: impl IntoIterator<Item = Result<()>>) -> Result<()> {
    let mut outcome = Ok(());
    for result in results {
        match result {
            Err(error) if is_refusal(&error) => outcome = Err(error),
            result => result?,
        }
    }
    outcome
}

/// That stretch of what the shape `letters` writes.
pub fn letters(range: Range<usize>) -> Bytes {
    let start = range.start % LETTERS.len();
    let text = LETTERS.repeat((start + range.len()).div_ceil(LETTERS.len()));
    Bytes::from(text).slice(start..start + range.len())
}

/// The value of `command` for one of the benchmark's scripts.
pub fn python_command(name: &str, arguments: &[&str]) -> String {
    let script = script(name).to_string_lossy().into_owned();
    let python = python();
    let words = iter::once(&*python)
        .chain([&*script])
        .chain(arguments.iter().copied());
    format!("{:?}", Vec::from_iter(words))
}

pub async fn whole(response: Response<Incoming>) -> Result<Bytes> {
    Ok(response.into_body().collect().await?.to_bytes())
}

pub struct Caller {
    pub addr: SocketAddr,
    pub client: Client,
    /// `--max-task-bytes`. A request may have half of that.
    pub max_bytes: usize,
}

impl Caller {
    pub async fn connect(addr: SocketAddr, max_bytes: usize) -> Result<Self> {
        let client = Client::connect(addr).await?.with_token(TOKEN);
        Ok(Self {
            addr,
            client,
            max_bytes,
        })
    }

    /// A size that fits in a request, and twice in a task.
    pub fn draw_size(&self, random: &mut Rng) -> usize {
        (self.max_bytes * 9 / 20) >> random.u32(..3)
    }

    /// Sends `order` and `padding` more bytes, and waits for the task to reach `state`.
    pub async fn order(
        &self,
        tenant: &'static str,
        order: &str,
        padding: usize,
        state: TaskState,
    ) -> Result<Task> {
        let call = Call {
            tenant,
            history_length: Some(0),
            ..Call::new(format!("{order}\n{}", "p".repeat(padding)))
        };
        self.send(call, state).await
    }

    /// A task that ran out of room counts as refused, and so does one whose agent was refused and has rejected it.
    pub async fn send(&self, call: Call, state: TaskState) -> Result<Task> {
        let task = self.client.send(call).await?;
        if check::reason(&task) == Some("limit") || check::state(&task) == TaskState::Rejected {
            bail!(refusal(format!("{:?}", task.status)));
        }
        check::in_state(&task, state).with_context(|| format!("{:?}", task.status))?;
        Ok(task)
    }

    /// Sends a request on a connection of its own, which closes when the response is dropped. Gives that as soon as
    /// its head has come.
    pub async fn http(&self, request: request::Builder, body: Bytes) -> Result<Response<Incoming>> {
        let socket = TcpStream::connect(self.addr).await?;
        socket.set_nodelay(true)?;
        let (mut sender, connection) = handshake(TokioIo::new(socket)).await?;
        tokio::spawn(connection);
        let request = request
            .header("host", self.addr.to_string())
            .header("authorization", format!("Bearer {TOKEN}"))
            .header("content-type", "application/json");
        let response = sender.send_request(request.body(Full::new(body))?).await?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let words = String::from_utf8_lossy(&whole(response).await?).into_owned();
        let is_evicted = words.contains("TASK_NOT_FOUND");
        ensure!(
            status == StatusCode::TOO_MANY_REQUESTS || is_evicted,
            "status {status}: {words:.300}"
        );
        Err(refusal(words))
    }

    /// Checks that the task's output is `len` [`letters`]. It is downloaded, since a response may have only its URL.
    pub async fn check_letters(&self, tenant: &str, id: &str, len: usize) -> Result<()> {
        let request = Request::get(format!("/{tenant}/tasks/{id}/artifacts/output"));
        let output = whole(self.http(request, Bytes::new()).await?).await?;
        ensure!(
            output == letters(0..len),
            "the output is not the {len} letters; it has {} bytes",
            output.len()
        );
        Ok(())
    }

    /// Returns when none of the agent's tasks is queued or running.
    pub async fn all_end(&self, tenant: &str) -> Result<()> {
        for state in [TaskState::Submitted, TaskState::Working] {
            while self.first_in(tenant, state).await?.total_size > 0 {
                sleep(STALL / 10).await;
            }
        }
        Ok(())
    }

    /// Gives back the room that the agent's open questions hold.
    pub async fn cancel_questions(&self, tenant: &str) -> Result<()> {
        while let Some(task) = self
            .first_in(tenant, TaskState::InputRequired)
            .await?
            .tasks
            .pop()
        {
            unless_refused(self.client.cancel(tenant, &task.id).await)?;
        }
        Ok(())
    }

    async fn first_in(&self, tenant: &str, state: TaskState) -> Result<ListTasksResponse> {
        let request = ListTasksRequest {
            tenant: tenant.into(),
            status: state.into(),
            page_size: Some(1),
            history_length: Some(0),
            ..Default::default()
        };
        self.client.list(request).await
    }
}
