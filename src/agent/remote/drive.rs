//! One turn of a remote agent: it delivers the message, and follows the remote task until that ends or asks.
//!
//! A turn that is cut off runs again, as under `--retries`. It then never sends, and only attaches to the task that its
//! memo names.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout};
use tonic::Code;

use super::link::{Link, Standing, Step};
use super::overlap::Overlap;
use super::send::{self, Sent};
use super::{Aftermath, PATIENCE, Remote, request};
use crate::a2a_client::{self, CallError, Client, Method, Responses};
use crate::agent::Turn;
use crate::pb::stream_response::Payload;
use crate::pb::{
    ListTasksRequest, ListTasksResponse, Message, SendMessageRequest, StreamResponse,
    SubscribeToTaskRequest, Task, TaskArtifactUpdateEvent, TaskState,
};
use crate::task::{Ending, Reason};

/// The pause between two reads of a task grows from the first of these to the second.
const FIRST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// A task is hidden for this long at most, in case the answer is a bare message.
const HIDDEN_TIME: Duration = Duration::from_secs(5);
/// A stream that is still open this long after `AUTH_REQUIRED` waits for an authorization that may come by another way.
const CLOSING_TIME: Duration = Duration::from_millis(250);
/// A task whose id was lost is looked for among this many of its context's latest, and as many of each one's messages.
const SEARCH_DEPTH: i32 = 100;
const UNKNOWN_FATE: &str = "It is not known whether the remote agent got the message, so it may have done the work. \
    The message was not sent again.";

type Stream = Responses<StreamResponse>;

pub struct Drive<'a> {
    remote: &'a Arc<Remote>,
    turn: &'a Turn,
    link: Link<'a>,
    overlap: Overlap,
    /// Set while a message is on its way.
    sending: Option<oneshot::Receiver<a2a_client::Result<Sent>>>,
}

impl<'a> Drive<'a> {
    pub fn new(remote: &'a Arc<Remote>, turn: &'a Turn) -> Self {
        Self {
            remote,
            turn,
            link: Link::new(remote, turn),
            overlap: Overlap::default(),
            sending: None,
        }
    }

    pub async fn run(mut self) -> Ending {
        if self.link.is_left_behind() {
            // The ending leaves a job, which cancels the task where it is.
            let words = "The agent now leads to another server, which does not have this task. Send the request again.";
            return self.link.fault(Reason::Crash, words);
        }
        let turn = self.turn;
        tokio::select! {
            biased;
            reason = turn.stopped() => self.stop(reason).await,
            Err(ending) = self.work() => ending,
        }
    }

    async fn work(&mut self) -> Step<Infallible> {
        let mut message = (self.turn.attempt() == 1).then(|| self.turn.message().clone());
        while let Some(next) = message.take() {
            if let Some(sent) = self.deliver(next).await? {
                message = self.follow(sent).await?;
            }
        }
        if !self.link.is_delivered() {
            self.find_message().await?;
        }
        Box::pin(self.attach()).await
    }

    /// `None` if the task exists, and has to be read to tell what became of this message.
    async fn deliver(&mut self, message: Message) -> Step<Option<Sent>> {
        let is_answer = !self.link.task_id().is_empty();
        let request = request::build(self.turn, self.link.address(message))?;
        let (started, mut has_failed) = (Instant::now(), false);
        let error = loop {
            let error = match self.try_send(request.clone()).await {
                Ok(sent) => return Ok(Some(sent)),
                Err(error) => error,
            };
            self.remote.note_failure(&error);
            let was_not_sent = matches!(error, CallError::Unreachable(_) | CallError::NoAgent(_));
            // A task that has begun is worth waiting for. A new one only gets a second look at the card.
            let is_worth_waiting = is_answer && started.elapsed() < PATIENCE;
            if !was_not_sent || (has_failed && !is_worth_waiting) {
                break error;
            }
            if std::mem::replace(&mut has_failed, true) {
                sleep(LONGEST_PAUSE).await;
            }
        };
        let cause = self.remote.describe(&error);
        match &error {
            CallError::Refused(_) if is_answer && error.had_no_effect() => {
                self.link.note_refusal(&cause).await;
                Ok(None)
            }
            _ if is_answer && !error.had_no_effect() => Ok(None),
            CallError::Refused(_) if error.had_no_effect() => {
                let words = format!("The remote agent refused the message: {cause}");
                Err(match error.code() {
                    Some(Code::InvalidArgument) => Ending::rejected(words),
                    _ => Ending::failed(words),
                })
            }
            _ if error.had_no_effect() => {
                let words = "The remote agent cannot be reached. The message was not sent.";
                Err(self.failure(Reason::Spawn, words, &error))
            }
            CallError::Broken(_) | CallError::Refused(_) if self.find_task().await? => Ok(None),
            _ => Err(self.failure(Reason::Crash, UNKNOWN_FATE, &error)),
        }
    }

    async fn try_send(&mut self, request: SendMessageRequest) -> a2a_client::Result<Sent> {
        let turn = self.turn;
        let mut attempt = std::pin::pin!(async {
            let client = for_turn(self.remote.client().await?, turn);
            let outcome = send::start(self.remote.clone(), client, request);
            let sent = self.sending.insert(outcome).await;
            self.sending = None;
            sent.unwrap_or_else(|_| Err(CallError::Broken("the call was dropped".into())))
        });
        if let Ok(sent) = timeout(HIDDEN_TIME, &mut attempt).await {
            return sent;
        }
        turn.show_task();
        attempt.await
    }

    /// Passes on what the message's own stream says. Gives the client's next message, if that comes while the stream is
    /// open, and `None` if the stream ends before the task is at rest.
    async fn follow(&mut self, sent: Sent) -> Step<Option<Message>> {
        let mut standing = self.link.take_first(sent.first).await?;
        if let Some(mut stream) = sent.rest {
            loop {
                let next = match &standing {
                    Standing::Active => stream.next().await,
                    Standing::AtRest(status) if status.state() == TaskState::AuthRequired => {
                        match timeout(CLOSING_TIME, stream.next()).await {
                            Ok(next) => next,
                            Err(_) => {
                                self.link.ask_in_turn(status).await;
                                tokio::select! {
                                    biased;
                                    Some(answer) = self.link.next_message() => return Ok(Some(answer)),
                                    next = stream.next() => next,
                                }
                            }
                        }
                    }
                    _ => break,
                };
                let Some(event) = self.event(next)? else {
                    break;
                };
                standing = self.link.take(event, true).await?;
            }
        }
        match standing {
            Standing::AtRest(status) => Err(self.link.end(status).await),
            Standing::Said(message) => {
                let task = self.read(Some(0)).await?;
                Err(self.link.end_with(message, task).await)
            }
            Standing::Active | Standing::Behind => Ok(None),
        }
    }

    /// `None` if the stream is over, for whatever reason that reading the task can get past.
    fn event(&self, next: a2a_client::Result<Option<StreamResponse>>) -> Step<Option<Payload>> {
        match next {
            Ok(response) => Ok(response.and_then(|response| response.payload)),
            Err(error @ (CallError::Nonsense(_) | CallError::TooLarge)) => Err(self.bad(&error)),
            Err(_) => Ok(None),
        }
    }

    /// Ends the turn unless the remote task shows that it has the latest message.
    async fn find_message(&mut self) -> Step<()> {
        let is_found = if self.link.task_id().is_empty() {
            self.find_task().await?
        } else {
            let task = self.read(None).await?;
            self.link.find_answer_in(&task).await
        };
        match is_found {
            true => Ok(()),
            false => Err(self.link.fault(Reason::Crash, UNKNOWN_FATE)),
        }
    }

    /// Looks for the task that the first message has made, if its id never arrived or was lost before it was stored.
    /// Returns whether there is one. A server need not list its tasks.
    async fn find_task(&mut self) -> Step<bool> {
        let (remote, turn) = (self.remote, self.turn);
        turn.show_task();
        let list = |client: Arc<Client>| async move {
            let request = ListTasksRequest {
                tenant: client.tenant.clone(),
                context_id: request::context_id(remote, turn),
                page_size: Some(SEARCH_DEPTH),
                history_length: Some(SEARCH_DEPTH),
                ..ListTasksRequest::default()
            };
            for_turn(client, turn)
                .call(Method::ListTasks, &request)
                .await
        };
        let page: ListTasksResponse = Box::pin(remote.call(list)).await.unwrap_or_default();
        let found = (page.tasks.into_iter()).find(|task| self.link.has_message_in(task));
        let Some(task) = found else {
            return Ok(false);
        };
        self.link.take_first(Payload::Task(task)).await?;
        Ok(true)
    }

    /// Follows the task by its id. Only a read ends the turn, so the result is right even if a stream has lost an update.
    async fn attach(&mut self) -> Step<Infallible> {
        let (mut pause, mut may_subscribe) = (FIRST_PAUSE, true);
        loop {
            let task = self.read(Some(0)).await?;
            match self.link.take(Payload::Task(task), false).await? {
                Standing::AtRest(status) => return Err(self.link.end(status).await),
                Standing::Active if may_subscribe => may_subscribe = self.subscribe().await?,
                _ => {}
            }
            sleep(pause).await;
            pause = pause.mul_f32(1.5).min(LONGEST_PAUSE);
        }
    }

    /// Passes updates on for as long as a subscription gives them. Returns whether another is worth trying.
    async fn subscribe(&mut self) -> Step<bool> {
        let (id, turn) = (self.link.task_id().to_owned(), self.turn);
        let open = |client: Arc<Client>| async move {
            let client = for_turn(client, turn);
            let tenant = client.tenant.clone();
            let request = SubscribeToTaskRequest { tenant, id };
            let mut stream: Stream = client.stream(Method::SubscribeToTask, &request).await?;
            Ok((stream.next().await?.and_then(|it| it.payload), stream))
        };
        let (mut event, mut stream) = match self.remote.call(open).await {
            Ok((first @ Some(Payload::Task(_)), stream)) => (first, stream),
            Err(CallError::Unreachable(_) | CallError::Broken(_)) => return Ok(true),
            // Without the task to begin with, nothing says which updates are new.
            _ => return Ok(false),
        };
        while let Some(next) = event {
            match next {
                Payload::Task(ref task) => self.overlap.begin(&task.artifacts),
                Payload::ArtifactUpdate(update) if self.overlap.may_repeat(&update) => {
                    return self.settle_by_reading(update).await.map(|()| true);
                }
                _ => {}
            }
            let Standing::Active = self.link.take(next, false).await? else {
                break;
            };
            event = self.event(stream.next().await)?;
        }
        // This subscription has ended in no doubt, so their count starts over.
        self.overlap = Overlap::default();
        Ok(true)
    }

    /// Leaves the content of an update that may be a repeat to the next read. No read tells that an artifact is
    /// closed, so a last chunk is passed on, empty, after a read of its own.
    async fn settle_by_reading(&mut self, mut update: TaskArtifactUpdateEvent) -> Step<()> {
        if update.last_chunk {
            let task = self.read(Some(0)).await?;
            self.link.take_artifacts(task.artifacts, false, false).await;
            update.artifact.iter_mut().for_each(|it| it.parts.clear());
            self.link
                .take(Payload::ArtifactUpdate(update), false)
                .await?;
        }
        Ok(())
    }

    /// Reads the remote task, and waits for its server if that is away.
    async fn read(&self, history_length: Option<i32>) -> Step<Task> {
        let (id, started, mut pause) = (self.link.task_id(), Instant::now(), FIRST_PAUSE);
        let turn = self.turn;
        let get = |client: Arc<Client>| async move {
            for_turn(client, turn).get_task(id, history_length).await
        };
        loop {
            match self.remote.call(get).await {
                Ok(task) => return Ok(task),
                Err(error @ (CallError::Nonsense(_) | CallError::TooLarge)) => {
                    return Err(self.bad(&error));
                }
                Err(error) if error.code() == Some(Code::NotFound) => {
                    self.link.release().await;
                    let words = "The remote server no longer has the task.";
                    return Err(self.failure(Reason::Crash, words, &error));
                }
                Err(error) if started.elapsed() > PATIENCE => {
                    let words = "The remote server has been out of reach for a minute.";
                    return Err(self.failure(Reason::Crash, words, &error));
                }
                Err(_) => sleep(pause).await,
            }
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    /// Cancels the remote task, unless the turn is only cut off. If that fails, the job that the ending leaves goes on trying.
    async fn stop(&mut self, reason: Reason) -> Ending {
        let is_unknown = self.link.task_id().is_empty();
        if let Some(outcome) = self.sending.take()
            && (is_unknown || reason.is_cut_off())
            && let Ok(Ok(sent)) = outcome.await
        {
            let _ = self.link.take_first(sent.first).await;
        }
        // A turn that has lost its lease cannot store an id, so no one else could cancel that task.
        let is_lost = is_unknown && reason == Reason::Restart;
        let id = self.link.task_id().to_owned();
        if id.is_empty() || (reason.is_cut_off() && !is_lost) {
            return Ending::canceled();
        }
        let aftermath = self.remote.cancel(&id).await;
        let words = match aftermath.as_ref().map(Aftermath::state) {
            Ok(Some(TaskState::Canceled)) => String::new(),
            Ok(Some(state)) => format!(
                "The remote task was not canceled, and is {}.",
                state.short_name()
            ),
            Ok(None) => "The remote server no longer has the task.".to_owned(),
            Err(_) => "The remote task may still run. Its cancel will be tried again.".to_owned(),
        };
        if aftermath.as_ref().is_ok_and(Aftermath::is_over) {
            self.link.release().await;
        }
        if let Ok(Aftermath::Task(task)) = aftermath {
            self.link.take_artifacts(task.artifacts, false, false).await;
        }
        Ending::canceled().with_message(self.link.signed(Some(words.into())))
    }

    fn bad(&self, error: &CallError) -> Ending {
        self.failure(
            Reason::Protocol,
            "The remote agent broke the protocol.",
            error,
        )
    }

    /// The cause may name the remote server's address, so only operators get it.
    fn failure(&self, reason: Reason, words: &str, error: &CallError) -> Ending {
        let ending = match error {
            CallError::TooLarge => self.link.fault(
                Reason::Limit,
                "The remote agent's response is too large (--max-task-bytes).",
            ),
            CallError::Nonsense(_) => self.link.fault(Reason::Protocol, words),
            _ => self.link.fault(reason, words),
        };
        ending.with_details(&self.remote.describe(error))
    }
}

/// The client, with the turn's trace context among its headers. Its responses count as the turn's output does.
fn for_turn(mut client: Arc<Client>, turn: &Turn) -> Arc<Client> {
    let own = Arc::make_mut(&mut client);
    own.budget = turn.outputs.sibling().into();
    let context = [
        ("traceparent", turn.traceparent()),
        ("tracestate", turn.tracestate()),
    ];
    for (name, value) in context {
        if let Some(Ok(value)) = value.map(TryInto::try_into) {
            own.headers.insert(name, value);
        }
    }
    client
}
