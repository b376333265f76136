//! What a running turn produces.

use prost::Message as _;

use super::log::EventKind;
use super::{Asker, Reason};
use crate::pb::part::Content;
use crate::pb::{Artifact, Message, Part, TaskState};

/// One thing that an agent, or the server on its behalf, does to the task during a turn.
#[derive(Clone, Debug)]
pub enum Output {
    /// The state `WORKING`, perhaps with a progress note.
    Working(Option<Message>),
    /// An interrupted state, with the turn kept open.
    Waiting(TaskState, Option<Message>),
    /// A whole artifact, which replaces any with the same id.
    Artifact(Artifact),
    /// More parts for an artifact.
    Chunk {
        artifact: Artifact,
        last: bool,
    },
    /// A chunk whose first part, if it is text or bytes, becomes one part with those of the joined
    /// chunks next to it. An empty one leaves no part in the task.
    JoinedChunk {
        artifact: Artifact,
        last: bool,
        /// The artifact starts over with this chunk.
        replaces: bool,
    },
    /// JSON text for the task's later turns. Clients never see it.
    Memo(Vec<u8>),
    /// JSON text for the later turns of all the tasks in the context.
    ContextMemo(Vec<u8>),
    /// Sets or clears [`Head::remote`](super::Head::remote).
    Remote(Option<bytes::Bytes>),
    /// In a retry: the next chunk of each artifact replaces what earlier attempts wrote, instead of adding to it.
    StartOver,
    /// Begins a step that must not be interrupted.
    Lock,
    Unlock,
    /// The server wants the turn to stop.
    Stop(Reason),
    /// The task must fail with this explanation, and no later output is kept.
    Fault(Reason, String),
    Relay(Box<Relay>),
    End(Ending),
}

/// A change to which descendant's question a task shows.
#[derive(Clone, Debug)]
pub enum Relay {
    Open(Asker, TaskState, Message),
    /// With the answer for the history, if the question has had one.
    Close(Option<Message>),
}

/// An output that writes to an artifact, in the form that the log records.
#[derive(Clone, Copy)]
pub(super) struct ArtifactUpdate<'a> {
    pub artifact: &'a Artifact,
    pub kind: EventKind,
    /// Whether it adds to the artifact with the same id. Otherwise it replaces that one.
    pub appends: bool,
    pub is_last: bool,
}

impl<'a> ArtifactUpdate<'a> {
    pub fn whole(artifact: &'a Artifact) -> Self {
        Self {
            artifact,
            kind: EventKind::Artifact,
            appends: false,
            is_last: true,
        }
    }
}

impl Output {
    pub(super) fn artifact_update(&self) -> Option<ArtifactUpdate<'_>> {
        match self {
            Self::Artifact(artifact) => Some(ArtifactUpdate::whole(artifact)),
            Self::Chunk { artifact, last } => Some(ArtifactUpdate {
                artifact,
                kind: EventKind::Artifact,
                appends: true,
                is_last: *last,
            }),
            Self::JoinedChunk {
                artifact,
                last,
                replaces,
            } => Some(ArtifactUpdate {
                artifact,
                kind: EventKind::JoinedChunk,
                appends: !replaces,
                is_last: *last,
            }),
            _ => None,
        }
    }

    /// The fault that is stored in place of this output, if it breaks the protocol. A bad ending still ends the turn.
    pub fn to_fault(&self, explanation: String) -> Self {
        match self {
            Self::End(_) => Self::End(Ending::fault(Reason::Protocol, explanation)),
            _ => Self::Fault(Reason::Protocol, explanation),
        }
    }

    /// The context's memo that this stores.
    pub fn context_memo(&self) -> Option<&[u8]> {
        match self {
            Self::ContextMemo(json) => Some(json),
            Self::End(ending) => ending.memos.iter().find_map(Self::context_memo),
            _ => None,
        }
    }

    /// About how many bytes this adds to the task.
    pub fn size(&self) -> usize {
        match self {
            Self::Working(message) | Self::Waiting(_, message) => {
                message.as_ref().map_or(0, Message::encoded_len)
            }
            Self::End(Ending { message, memos, .. }) => {
                let memos: usize = memos.iter().map(Self::size).sum();
                memos + message.as_deref().map_or(0, Message::encoded_len)
            }
            Self::Artifact(artifact)
            | Self::Chunk { artifact, .. }
            | Self::JoinedChunk { artifact, .. } => artifact.encoded_len(),
            Self::Memo(json) | Self::ContextMemo(json) => json.len(),
            Self::Remote(_) => 0,
            Self::Relay(relay) => match &**relay {
                Relay::Open(.., message) | Relay::Close(Some(message)) => message.encoded_len(),
                Relay::Close(None) => 0,
            },
            Self::StartOver | Self::Lock | Self::Unlock | Self::Stop(_) | Self::Fault(..) => 0,
        }
    }
}

/// How an agent's turn ends.
#[derive(Clone, Debug)]
#[must_use]
pub struct Ending {
    pub(crate) kind: EndingKind,
    pub(crate) message: Option<Box<Message>>,
    /// The agent's process died of a SIGTERM that may not have been the server's.
    pub(crate) by_sigterm: bool,
    /// Memos that are stored if this ending is, and not otherwise.
    pub(crate) memos: Vec<Output>,
    /// What the agent wrote on its way here, such as the end of its stderr. It is kept for operators.
    pub(crate) details: String,
    /// The code that the agent's process exited with, if that is not 0.
    pub(crate) exit_code: Option<i32>,
}

/// Who ends a turn, and how.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EndingKind {
    /// The agent asks for this terminal or interrupted state.
    Chosen(TaskState),
    /// The agent answers with a bare message.
    Reply,
    /// The agent broke, and the server ends the turn for it.
    Fault(Reason),
}

impl Ending {
    /// The job was done. Whether its result is good is for the artifacts to say.
    pub fn completed() -> Self {
        Self::chosen(TaskState::Completed)
    }

    /// The job could not be done.
    pub fn failed(why: impl Into<Message>) -> Self {
        Self::chosen(TaskState::Failed).with_message(why)
    }

    /// The agent declines the job.
    pub fn rejected(why: impl Into<Message>) -> Self {
        Self::chosen(TaskState::Rejected).with_message(why)
    }

    /// The client's next message starts another turn.
    pub fn input_required(question: impl Into<Message>) -> Self {
        Self::chosen(TaskState::InputRequired).with_message(question)
    }

    /// Like [`input_required`](Self::input_required), when what is missing is authorization.
    pub fn auth_required(request: impl Into<Message>) -> Self {
        Self::chosen(TaskState::AuthRequired).with_message(request)
    }

    /// The answer to [`Turn::canceled`](crate::Turn::canceled).
    pub fn canceled() -> Self {
        Self::chosen(TaskState::Canceled)
    }

    /// A bare message and no task. That needs the `may-reply` option and no output before it; if clients can
    /// already see the task, it completes with this message instead.
    pub fn reply(message: impl Into<Message>) -> Self {
        Self::new(EndingKind::Reply).with_message(message)
    }

    /// Sets the status message.
    pub fn with_message(self, message: impl Into<Message>) -> Self {
        Self {
            message: Some(Box::new(message.into())),
            ..self
        }
    }

    /// Whether the task goes on to wait for its client.
    pub(crate) fn interrupts(&self) -> bool {
        matches!(self.kind, EndingKind::Chosen(state) if state.is_interrupted())
    }

    pub(crate) fn is_failure(&self) -> bool {
        matches!(
            self.kind,
            EndingKind::Fault(_) | EndingKind::Chosen(TaskState::Failed)
        )
    }

    fn new(kind: EndingKind) -> Self {
        Self {
            kind,
            message: None,
            by_sigterm: false,
            memos: Vec::new(),
            details: String::new(),
            exit_code: None,
        }
    }

    pub(crate) fn chosen(state: TaskState) -> Self {
        Self::new(EndingKind::Chosen(state))
    }

    pub(crate) fn fault(reason: Reason, explanation: impl Into<String>) -> Self {
        Self::new(EndingKind::Fault(reason)).with_message(explanation.into())
    }

    /// Adds `details` in front of the details that the ending already has.
    pub(crate) fn with_details(mut self, details: &str) -> Self {
        self.details = format!("{details}\n{}", self.details).trim_end().to_owned();
        self
    }

    /// Adds the details to the explanation, for `--show-stderr`.
    pub(crate) fn disclose(&mut self) {
        let explanation = self
            .message
            .as_mut()
            .and_then(|message| message.parts.first_mut());
        if let Some(Part {
            content: Some(Content::Text(text)),
            ..
        }) = explanation
            && !self.details.is_empty()
        {
            text.extend(["\n", &self.details]);
        }
    }
}
