//! What an agent is given: one client message, and the means to answer it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use prost::Message as _;
use tokio::sync::mpsc;

use super::{ProcessAdditions, StderrTail, TurnChannel};
use crate::artifact_file::repeated;
use crate::budget::Permit;
use crate::params::Values;
use crate::pb::{Artifact, Message, Struct, Task, TaskState};
use crate::task::log::{EventKind, events};
use crate::task::{Ending, Output, Reason, RequestDetails, TaskId, snapshot};
use crate::wire::tag;

/// An agent's work on one client message.
///
/// The methods that write wait while the store catches up. Invalid output, such as an artifact with no id or no
/// parts, fails the task.
pub struct Turn {
    pub(crate) input: Box<TurnInput>,
    pub(crate) channel: Arc<TurnChannel>,
    /// An empty one, of the budget for what the agent writes.
    pub(crate) outputs: Permit,
}

/// What is known when a turn starts.
#[derive(Default)]
pub struct TurnInput {
    pub id: TaskId,
    pub caller: Arc<str>,
    pub message: Message,
    pub details: RequestDetails,
    pub params: Values,
    /// The task's events so far.
    pub log: Vec<Bytes>,
    /// Encoded `Task`s.
    pub references: Vec<Bytes>,
    /// Older referenced tasks were too large to be among them.
    pub are_references_cut: bool,
    pub attempt: u32,
    pub context: ContextInput,
    /// The agent's option.
    pub max_running: usize,
    /// The agent's option.
    pub show_stderr: bool,
    pub has_approvers: bool,
    pub lease: u64,
    pub delegation: Option<Box<Delegation>>,
    pub parenthood: Option<Box<Parenthood>>,
    pub additions: ProcessAdditions,
}

/// What the server's own agents need beside the [`Delegation`].
pub struct Parenthood {
    /// Where the agents that the turn may call are MCP tools.
    pub mcp_url: String,
    /// Takes an ending that comes before the agent returns, so that it can name the children that have failed.
    pub early_endings: mpsc::Sender<Ending>,
}

/// How a turn calls the agents that its option `may-call` names. The tasks that it sends them are its task's children.
#[derive(serde::Serialize)]
#[non_exhaustive]
pub struct Delegation {
    /// `HOST:PORT`, on loopback and without TLS.
    pub addr: String,
    /// A bearer token, which is good while the turn runs.
    pub token: String,
    /// The address as a URL. An agent's own is this, a slash and its name.
    pub url: String,
}

/// What is known of a turn's context when the turn starts.
#[derive(Default)]
pub struct ContextInput {
    /// JSON text, or empty.
    pub memo: Bytes,
    /// Its last finished `Task`s, encoded and oldest first.
    pub tasks: Vec<Bytes>,
    pub folder: Option<PathBuf>,
    /// Whether it has one turn at a time.
    pub is_serial: bool,
}

impl Turn {
    pub(crate) fn new(input: Box<TurnInput>, channel: Arc<TurnChannel>, outputs: Permit) -> Self {
        if !input.context.memo.is_empty() {
            channel.swap_context_memo(input.context.memo.clone());
        }
        Self {
            input,
            channel,
            outputs,
        }
    }

    /// The client's message, with the ids of its task and context filled in.
    pub fn message(&self) -> &Message {
        &self.input.message
    }

    /// A value for each parameter that the option `param` declares: that of the task's first message, or its default.
    pub fn params(&self) -> &serde_json::Map<String, serde_json::Value> {
        &self.input.params
    }

    /// The authenticated caller. Empty if the server has no authentication.
    pub fn caller(&self) -> &str {
        &self.input.caller
    }

    /// The metadata of the request that carried the message.
    pub fn metadata(&self) -> Option<&Struct> {
        self.input.details.metadata.as_ref()
    }

    /// The W3C `traceparent` header of the request that carried the message, or the turn's own span if spans are exported.
    pub fn traceparent(&self) -> Option<&str> {
        self.input.details.traceparent.as_deref()
    }

    /// The media types that the request would like the output in. Empty if it named none.
    pub fn accepted_output_modes(&self) -> &[String] {
        &self.input.details.accepted_output_modes
    }

    /// The URIs of the extensions that the request asked for.
    pub fn extensions(&self) -> &[String] {
        &self.input.details.extensions
    }

    /// The W3C `tracestate` header that came with the `traceparent`.
    pub fn tracestate(&self) -> Option<&str> {
        self.input.details.tracestate.as_deref()
    }

    /// The task as it was when the turn began.
    pub fn task(&self) -> Task {
        Task::decode(self.encoded_task()).unwrap_or_default()
    }

    /// Those of the message's `referenceTaskIds` that the caller may see.
    pub fn references(&self) -> Vec<Task> {
        self.input
            .references
            .iter()
            .filter_map(|task| Task::decode(task.clone()).ok())
            .collect()
    }

    /// What an earlier turn last passed to [`remember`](Self::remember).
    pub fn memo(&self) -> Option<serde_json::Value> {
        serde_json::from_slice(self.memo_text()?).ok()
    }

    pub(super) fn memo_text(&self) -> Option<&[u8]> {
        let events = self.input.log.iter().flat_map(|segment| events(segment));
        let memos = events.filter(|event| event.kind == EventKind::Memo);
        Some(memos.last()?.body)
    }

    /// Stores a value for the task's later turns. Clients never see it.
    pub async fn remember(&self, memo: &serde_json::Value) {
        self.send(Output::Memo(memo.to_string().into_bytes())).await;
    }

    /// What a task of this context had last passed to [`remember_context`](Self::remember_context) when the turn began.
    pub fn context_memo(&self) -> Option<serde_json::Value> {
        serde_json::from_slice(&self.input.context.memo).ok()
    }

    /// Stores a value of up to 1 MiB for the later turns of all the context's tasks. Clients never see it.
    ///
    /// If another turn has stored one since this turn began, the task fails with the reason `conflict`.
    pub async fn remember_context(&self, memo: &serde_json::Value) {
        self.send(Output::ContextMemo(memo.to_string().into_bytes()))
            .await;
    }

    /// The context's last finished tasks, oldest first. The option `context-history` says how many.
    pub fn context_tasks(&self) -> Vec<Task> {
        let tasks = self.input.context.tasks.iter();
        tasks
            .filter_map(|task| Task::decode(task.clone()).ok())
            .collect()
    }

    /// The context's own folder, if the option `context-dir` is set.
    pub fn context_dir(&self) -> Option<&Path> {
        self.input.context.folder.as_deref()
    }

    /// Set if the agent has the option `may-call`.
    pub fn delegation(&self) -> Option<&Delegation> {
        self.input.delegation.as_deref()
    }

    /// How often this turn has been started, from 1. It is more only with the option `retries`.
    pub fn attempt(&self) -> u32 {
        self.input.attempt
    }

    /// [`append`](Self::append) and [`remember`](Self::remember) in one write, so that a later
    /// [`attempt`](Self::attempt) finds both or neither.
    pub async fn checkpoint(&self, artifact: Artifact, last: bool, memo: &serde_json::Value) {
        let chunk = Output::JoinedChunk {
            artifact,
            last,
            replaces: false,
        };
        self.send_all([chunk, Output::Memo(memo.to_string().into_bytes())])
            .await;
    }

    /// Sets the state to `WORKING`, with a note that is not kept in the history.
    pub async fn progress(&self, note: impl Into<Message>) {
        self.send(Output::Working(Some(note.into()))).await;
    }

    /// Adds a whole artifact, or replaces the one with its id.
    pub async fn artifact(&self, artifact: Artifact) {
        self.send(Output::Artifact(artifact)).await;
    }

    /// Appends to the artifact with this id, which the first chunk creates. It counts as partial until `last`.
    pub async fn chunk(&self, artifact: Artifact, last: bool) {
        self.send(Output::Chunk { artifact, last }).await;
    }

    /// Like [`chunk`](Self::chunk), for text or bytes that come in pieces, such as a model's tokens.
    ///
    /// Streams get each piece at once. In the task, the first part of `artifact` is joined to the piece before
    /// it, so that the pieces read as one part. An empty piece adds nothing, and so can close the artifact.
    pub async fn append(&self, artifact: Artifact, last: bool) {
        self.send(Output::JoinedChunk {
            artifact,
            last,
            replaces: false,
        })
        .await;
    }

    /// Sets the state to `AUTH_REQUIRED` and keeps the turn and its streams open (§7.6.1).
    ///
    /// Resolves to the client's next message, or to `None` on a cancel. If authorization arrives some other way,
    /// drop the future and go on with [`progress`](Self::progress).
    pub async fn wait_for_auth(&self, request: impl Into<Message>) -> Option<Message> {
        self.ask(TaskState::AuthRequired, request.into()).await
    }

    /// Sets the state to `INPUT_REQUIRED` and keeps the turn open. The client's send returns, as for any question.
    ///
    /// Resolves to the client's answer, or to `None` on a cancel.
    pub async fn wait_for_input(&self, question: impl Into<Message>) -> Option<Message> {
        self.ask(TaskState::InputRequired, question.into()).await
    }

    async fn ask(&self, state: TaskState, question: Message) -> Option<Message> {
        self.channel.clear_inbox();
        self.send(Output::Waiting(state, Some(question))).await;
        self.next_message().await
    }

    /// Closes an open question. Afterwards, an answer that was on its way cannot be taken for that of the next.
    pub(super) async fn withdraw_question(&self, note: Message) {
        // The second is taken only once the first is stored, and what was sent before that has been delivered.
        for output in [Output::Working(Some(note)), Output::Working(None)] {
            self.send(output).await;
            self.channel.taken().await;
        }
    }

    /// Makes the task uncancelable until [`unlock`](Self::unlock) or the turn's end. False if a cancel came first.
    #[must_use = "if the lock is refused, the step must not start"]
    pub async fn lock(&self) -> bool {
        self.channel.lock().await
    }

    /// Ends the step that [`lock`](Self::lock) began.
    pub async fn unlock(&self) {
        self.send(Output::Unlock).await;
    }

    /// Resolves when the agent should stop, to the task's `a2ad.reason`. Artifacts written after it are still kept.
    pub async fn canceled(&self) -> &'static str {
        self.stopped().await.name()
    }

    pub(super) async fn stopped(&self) -> Reason {
        self.channel.stopped().await
    }

    pub(super) fn show_task(&self) {
        self.channel.show_task();
    }

    /// Lets operators read the stderr of the process that works on this turn.
    pub(super) fn show_stderr(&self, tail: StderrTail) {
        self.channel.show_stderr(tail);
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.channel.is_stopped()
    }

    /// Resolves when the turn has been stopped, or cut off without a stop.
    pub(super) async fn over(&self) {
        tokio::select! {
            _ = self.stopped() => {}
            () = self.expired() => {}
        }
    }

    /// Resolves when the grace period is over.
    pub(super) async fn expired(&self) {
        self.channel.expired().await;
    }

    pub(super) async fn next_message(&self) -> Option<Message> {
        self.channel.next_message().await
    }

    pub(super) fn send(&self, output: Output) -> impl Future<Output = ()> {
        self.channel.send([output])
    }

    /// The outputs are stored together.
    pub(super) async fn send_all(&self, outputs: impl IntoIterator<Item = Output>) {
        self.channel.send(outputs).await;
    }

    pub(super) fn context(&self) -> &ContextInput {
        &self.input.context
    }

    /// Ends the turn now, while the agent keeps its slot to clean up. What it returns then is ignored.
    pub(super) fn end_early(&self, ending: Ending) {
        match &self.input.parenthood {
            // Only the first ending counts, and there is room for that.
            Some(parent) if ending.is_failure() => _ = parent.early_endings.try_send(ending),
            _ => _ = self.channel.push(Output::End(ending)),
        }
    }

    /// About how many bytes the task holds, and never fewer, once what the agent has written is stored.
    pub(super) fn task_bytes(&self) -> usize {
        let log = &self.input.log;
        // Files that came by reference have a bound of their own. Each has a few bytes beside its content.
        let details = log.iter().flat_map(|segment| events(segment));
        let details = details.filter(|event| event.kind == EventKind::RequestDetails);
        let files = details.flat_map(|event| repeated(event.body, tag::DETAILS_FILES));
        let linked: usize = files.map(|file| file.len().saturating_sub(16)).sum();
        log.iter().map(Bytes::len).sum::<usize>() - linked + self.channel.written_bytes()
    }

    pub(super) fn encoded_task(&self) -> Bytes {
        snapshot::fold(
            self.input.id,
            &self.input.message.context_id,
            &self.input.log,
            true,
        )
    }

    pub(super) fn encoded_references(&self) -> &[Bytes] {
        &self.input.references
    }
}
