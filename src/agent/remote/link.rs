//! What a turn knows of its remote task, and how that task's events become the turn's outputs.

use prost::Message as _;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use uuid::Uuid;

use super::mirror::Mirror;
use super::{PATIENCE, Remote, TASK_KEY, request, send};
use crate::agent::{Turn, labels};
use crate::pb::part::Content;
use crate::pb::stream_response::Payload;
use crate::pb::{Artifact, Message, Task, TaskState, TaskStatus};
use crate::storage::RemoteTask;
use crate::task::log::{EventKind, events};
use crate::task::{Ending, Output, Reason};

const MAX_ID_BYTES: usize = 1024;

/// An error is how the turn ends, for better or worse.
pub type Step<T> = Result<T, Ending>;

/// Where an event has left the remote task.
pub enum Standing {
    Active,
    /// It is active, and the event was a snapshot that is older than what has been passed on.
    Behind,
    /// It has ended, or it asks.
    AtRest(TaskStatus),
    /// The agent has answered with a message, although there is a task.
    Said(Message),
}

/// What a later turn needs to know. It is stored, so add fields and never rename one.
#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct Memo {
    task: String,
    context: String,
    /// Where the task is.
    url: String,
    /// How many of the task's messages the remote server is known to have had.
    delivered: usize,
    question: Option<Question>,
    /// The question that the latest message has answered.
    answered: Option<Question>,
}

/// Enough of a status that asks to know it again.
#[derive(Deserialize, PartialEq, Serialize)]
struct Question {
    state: i32,
    time: Option<String>,
    /// A digest.
    message: Option<Uuid>,
}

impl Question {
    fn of(status: &TaskStatus) -> Self {
        let digest = |message: &Message| {
            let words = format!("{} {}", message.message_id, message.text());
            Uuid::new_v5(&Uuid::nil(), words.as_bytes())
        };
        Self {
            state: status.state,
            time: status.timestamp.map(|time| time.to_string()),
            message: status.message.as_ref().map(digest),
        }
    }

    /// Once it has the answer, a server may move the question's message to the history.
    fn is(&self, status: &TaskStatus) -> bool {
        let mut other = Self::of(status);
        other.message = other.message.or(self.message);
        *self == other
    }
}

pub struct Link<'a> {
    remote: &'a Remote,
    turn: &'a Turn,
    memo: Memo,
    mirror: Mirror,
    /// How many messages the client has sent to the task.
    messages: usize,
    delivered_at: Instant,
    /// The last progress note that was passed on, unless a question has come since.
    note: Option<Message>,
    /// Why the remote server has refused the latest answer.
    refusal: Option<String>,
}

impl<'a> Link<'a> {
    pub fn new(remote: &'a Remote, turn: &'a Turn) -> Self {
        let memo = turn.memo_text().map(serde_json::from_slice::<Memo>);
        let memo = memo.and_then(Result::ok).unwrap_or_default();
        let mirror = match memo.task.is_empty() {
            true => Mirror::default(),
            false => Mirror::of(&turn.task().artifacts),
        };
        let log = turn.input.log.iter().flat_map(|segment| events(segment));
        Self {
            remote,
            turn,
            memo,
            mirror,
            messages: log.filter(|it| it.kind == EventKind::Message).count(),
            delivered_at: Instant::now(),
            note: None,
            refusal: None,
        }
    }

    /// Empty until the remote server has named it.
    pub fn task_id(&self) -> &str {
        &self.memo.task
    }

    /// Whether the agent has been given another URL since its remote task was made.
    pub fn is_left_behind(&self) -> bool {
        !self.memo.task.is_empty() && self.memo.url != self.remote.target().url.as_str()
    }

    pub fn is_delivered(&self) -> bool {
        self.memo.delivered >= self.messages && !self.memo.task.is_empty()
    }

    /// The client's latest message, with the ids that the remote server knows in place of ours.
    pub fn address(&self, message: Message) -> Message {
        Message {
            message_id: request::message_id(self.turn, self.messages),
            task_id: self.memo.task.clone(),
            context_id: match self.memo.task.is_empty() {
                true => request::context_id(self.remote, self.turn),
                false => self.memo.context.clone(),
            },
            ..message
        }
    }

    /// Whether `task` has the latest message in its history.
    pub fn has_message_in(&self, task: &Task) -> bool {
        let id = request::message_id(self.turn, self.messages);
        task.history.iter().any(|message| message.message_id == id)
    }

    /// Takes the first response to a message. A new task's id is stored before anything else.
    pub async fn take_first(&mut self, event: Payload) -> Step<Standing> {
        if !self.memo.task.is_empty() {
            self.note_delivery().await;
            return self.take(event, true).await;
        }
        let (task, context) = send::ids(&event);
        let is_reply = matches!(event, Payload::Message(_));
        if (task.is_empty() && !is_reply) || task.len().max(context.len()) > MAX_ID_BYTES {
            let words = "The remote agent's task has no id that can be used.";
            return Err(self.fault(Reason::Protocol, words));
        }
        let (task, context) = (task.to_owned(), context.to_owned());
        if !context.is_empty() && context != request::context_id(self.remote, self.turn) {
            self.turn.remember_context(&context.clone().into()).await;
        }
        if let Payload::Message(message) = event {
            return Err(Ending::reply(self.signed(Some(message))));
        }
        let record = RemoteTask {
            agent: self.remote.name.to_string(),
            id: task.clone(),
            url: self.remote.target().url.to_string(),
        };
        self.memo.url.clone_from(&record.url);
        (self.memo.task, self.memo.context) = (task, context);
        self.memo.delivered = self.messages;
        self.note = Some(Message::default());
        let outputs = [
            Output::Remote(Some(record.encode_to_vec().into())),
            self.stored_memo(),
            Output::Working(Some(self.signed(None))),
        ];
        self.turn.send_all(outputs).await;
        self.take(event, true).await
    }

    /// Passes an event on. `is_current` tells that a snapshot cannot be older than what has been passed on.
    pub async fn take(&mut self, event: Payload, is_current: bool) -> Step<Standing> {
        if ![&*self.memo.task, ""].contains(&send::ids(&event).0) {
            let words = "The remote agent answered about another task.";
            return Err(self.fault(Reason::Protocol, words));
        }
        match event {
            Payload::Message(message) => Ok(Standing::Said(message)),
            Payload::StatusUpdate(update) => self.take_status(update.status).await,
            Payload::ArtifactUpdate(update) => {
                if let Some(artifact) = update.artifact {
                    let (appends, last) = (update.append, update.last_chunk);
                    let output = self.mirror.update(artifact, appends, last);
                    self.turn.send(output).await;
                }
                Ok(Standing::Active)
            }
            Payload::Task(task) => {
                let state = task.status.as_ref().map(TaskStatus::state);
                let is_outdated = self.is_outdated(task.status.as_ref());
                let is_at_rest = state.is_some_and(|it| it.is_terminal() || it.is_interrupted());
                let is_current = is_current || (is_at_rest && !is_outdated);
                let is_complete = state == Some(TaskState::Completed);
                let is_behind =
                    (self.take_artifacts(task.artifacts, is_current, is_complete)).await;
                match is_behind {
                    true => Ok(Standing::Behind),
                    false if is_outdated => Ok(Standing::Active),
                    false => self.take_status(task.status).await,
                }
            }
        }
    }

    /// Returns whether the snapshot that they are from is older than what has been passed on.
    pub async fn take_artifacts(
        &mut self,
        artifacts: Vec<Artifact>,
        is_current: bool,
        is_complete: bool,
    ) -> bool {
        let difference = self.mirror.catch_up(artifacts, is_current, is_complete);
        if !difference.outputs.is_empty() {
            self.turn.send_all(difference.outputs).await;
        }
        difference.is_behind
    }

    async fn take_status(&mut self, status: Option<TaskStatus>) -> Step<Standing> {
        let status = status.unwrap_or_default();
        match status.state() {
            TaskState::Unspecified => {
                let words = "The remote agent's task has no state.";
                return Err(self.fault(Reason::Protocol, words));
            }
            TaskState::Submitted | TaskState::Working => self.memo.answered = None,
            _ => return Ok(Standing::AtRest(status)),
        }
        let note = status.message.unwrap_or_default();
        if self.note.as_ref() != Some(&note) {
            self.note = Some(note.clone());
            let note = self.signed(Some(note));
            self.turn.send(Output::Working(Some(note))).await;
        }
        Ok(Standing::Active)
    }

    /// Many servers go on showing a question after its answer, until their agent sets another status.
    fn is_outdated(&self, status: Option<&TaskStatus>) -> bool {
        let both = self.memo.answered.as_ref().zip(status);
        both.is_some_and(|(answered, status)| answered.is(status))
            && self.delivered_at.elapsed() < PATIENCE
    }

    async fn note_delivery(&mut self) {
        self.memo.answered = self.memo.question.take();
        (self.memo.delivered, self.delivered_at) = (self.messages, Instant::now());
        self.turn.send(self.stored_memo()).await;
    }

    /// The question stays open, and is asked again with the cause.
    pub async fn note_refusal(&mut self, cause: &str) {
        self.refusal = Some(format!("The remote agent refused the answer: {cause}"));
        self.memo.question = None;
        self.note_delivery().await;
    }

    /// Whether the task has the latest answer in its history, or has at least gone on from the question.
    pub async fn find_answer_in(&mut self, task: &Task) -> bool {
        let both = self.memo.question.as_ref().zip(task.status.as_ref());
        let is_there = self.has_message_in(task)
            || both.is_some_and(|(question, status)| !question.is(status));
        if is_there {
            self.note_delivery().await;
        }
        is_there
    }

    /// Asks the client, and keeps the turn open.
    pub async fn ask_in_turn(&mut self, status: &TaskStatus) {
        (self.memo.question, self.note) = (Some(Question::of(status)), None);
        let question = Some(self.words_of(status.clone()));
        self.turn.channel.clear_inbox();
        let asking = Output::Waiting(status.state(), question);
        self.turn.send_all([self.stored_memo(), asking]).await;
    }

    pub async fn next_message(&mut self) -> Option<Message> {
        let message = self.turn.next_message().await?;
        self.messages += 1;
        Some(message)
    }

    /// The ending that goes with the status of a remote task that is at rest.
    pub async fn end(&mut self, status: TaskStatus) -> Ending {
        let (state, question) = (status.state(), Question::of(&status));
        let mut message = self.words_of(status);
        if state.is_interrupted() {
            self.memo.question = Some(question);
            let refusal = self.refusal.take().map(Into::into);
            message.parts.splice(..0, refusal);
            let mut ending = Ending::chosen(state).with_message(message);
            ending.memos.push(self.stored_memo());
            return ending;
        }
        self.release().await;
        if state != TaskState::Canceled {
            return Ending::chosen(state).with_message(message);
        }
        // The first line is logged, so it must be the server's own.
        let explanation = Reason::Remote.explanation();
        message.parts.insert(0, explanation.into());
        Ending::fault(Reason::Remote, explanation).with_message(message)
    }

    /// The ending for a message that came in a task's stream. It is the agent's last word, whatever `task` shows.
    pub async fn end_with(&mut self, message: Message, task: Task) -> Ending {
        let status = task.status.unwrap_or_default();
        self.take_artifacts(task.artifacts, true, false).await;
        let mut ending = match status.state() {
            state if state.is_terminal() || state.is_interrupted() => self.end(status).await,
            _ => Ending::completed(),
        };
        if !ending.is_failure() {
            ending = ending.with_message(self.signed(Some(message)));
        }
        ending
    }

    /// Notes that the remote task is over, so that this task's ending leaves no job to cancel it.
    pub async fn release(&self) {
        self.turn.send(Output::Remote(None)).await;
    }

    pub fn fault(&self, reason: Reason, words: &str) -> Ending {
        Ending::fault(reason, words).with_message(self.signed(Some(words.into())))
    }

    /// The message of a status at rest. One that tells of a failure or asks for authorization may quote our credential.
    fn words_of(&self, status: TaskStatus) -> Message {
        let may_quote = !matches!(
            status.state(),
            TaskState::Completed | TaskState::InputRequired
        );
        let mut message = self.signed(status.message);
        for part in &mut message.parts {
            if may_quote && let Some(Content::Text(text)) = &mut part.content {
                *text = self.remote.without_credentials(std::mem::take(text));
            }
        }
        message
    }

    /// A status message that names the remote task, and no other of that server's. It needs a part, even if it is empty.
    pub fn signed(&self, message: Option<Message>) -> Message {
        let mut message = message.unwrap_or_default();
        message.reference_task_ids.clear();
        if message.parts.is_empty() {
            message.parts.push("".into());
        }
        // A bare message has no task, and its agent may have copied the key from the caller's own message.
        if let Some(metadata) = &mut message.metadata {
            metadata.fields.remove(TASK_KEY);
            metadata.fields.remove(labels::FAILED_CHILDREN_KEY);
        }
        if !self.memo.task.is_empty() {
            let fields = &mut message.metadata.get_or_insert_default().fields;
            fields.insert(TASK_KEY.into(), self.memo.task.as_str().into());
        }
        message
    }

    fn stored_memo(&self) -> Output {
        Output::Memo(serde_json::to_vec(&self.memo).expect("texts and numbers print"))
    }
}
