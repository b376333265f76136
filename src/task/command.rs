//! Everything that can happen to a task.

use bytes::Bytes;

use super::{Delivery, Micros, Reason};
use crate::pb::{Artifact, Message, Struct, TaskPushNotificationConfig, TaskState};

#[derive(Clone, Debug)]
pub enum Command {
    /// Changes nothing.
    Look,
    Send(Box<Send>),
    /// Takes the queued turn, if there still is one.
    Start {
        lease: u64,
    },
    Report(Report),
    /// The client's cancel, which a lock refuses.
    Cancel,
    /// Any other reason to stop, which waits for the unlock.
    Stop(Reason),
    /// Does whatever is due. With a `courier`, that includes claiming webhooks that have events to get.
    Tick {
        courier: Option<u64>,
    },
    /// The superseded tasks have ended.
    Unblock,
    /// The server that held this task's turn or webhooks is known to be gone.
    Orphan,
    AddWebhook(Box<TaskPushNotificationConfig>),
    RemoveWebhook {
        id: String,
    },
    Delivery {
        courier: u64,
        hook_id: String,
        result: Delivery,
    },
}

/// A client's message, for a new task or an interrupted one.
#[derive(Clone, Debug, Default)]
pub struct Send {
    pub creates: bool,
    /// May be empty in a follow-up.
    pub context_id: String,
    /// The encoded `Message`, without its task and context ids.
    pub message: Bytes,
    pub input: Input,
    /// Set if a slot is free, so that the turn starts at once.
    pub lease: Option<u64>,
    pub may_reply: bool,
    pub timeout: Option<Micros>,
    pub supersedes: Vec<String>,
    pub hook: Option<TaskPushNotificationConfig>,
}

/// What comes with a message for the agent alone. Part of the storage format.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Input {
    #[prost(message, optional, tag = "1")]
    pub metadata: Option<Struct>,
    #[prost(string, optional, tag = "2")]
    pub traceparent: Option<String>,
}

/// A batch of a running turn's outputs. Even an empty one renews the lease.
#[derive(Clone, Debug)]
pub struct Report {
    pub lease: u64,
    pub serial: u64,
    pub outputs: Vec<Output>,
    pub input_timeout: Option<Micros>,
}

#[derive(Clone, Debug)]
pub enum Output {
    Working(Option<Message>),
    /// `AUTH_REQUIRED`, with the turn kept open.
    Waiting(Option<Message>),
    Artifact(Artifact),
    Chunk {
        artifact: Artifact,
        last: bool,
    },
    /// JSON text.
    Memo(Vec<u8>),
    Lock,
    Unlock,
    Stop(Reason),
    /// The task must fail, and nothing after this is kept.
    Fault(Reason, String),
    End(Ending),
}

/// How an agent's turn ends.
#[derive(Clone, Debug)]
#[must_use]
pub struct Ending {
    pub(crate) kind: EndingKind,
    pub(crate) message: Option<Message>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EndingKind {
    Chosen(TaskState),
    Reply,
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
        Self {
            kind: EndingKind::Reply,
            message: Some(message.into()),
        }
    }

    /// Sets the status message.
    pub fn with_message(self, message: impl Into<Message>) -> Self {
        Self {
            message: Some(message.into()),
            ..self
        }
    }

    pub(crate) fn interrupts(&self) -> bool {
        matches!(self.kind, EndingKind::Chosen(state) if state.is_interrupted())
    }

    pub(crate) fn chosen(state: TaskState) -> Self {
        Self {
            kind: EndingKind::Chosen(state),
            message: None,
        }
    }

    pub(crate) fn fault(reason: Reason, sentence: impl Into<String>) -> Self {
        Self {
            kind: EndingKind::Fault(reason),
            message: Some(sentence.into().into()),
        }
    }
}

impl Output {
    /// What stands in for an output that breaks the protocol.
    pub fn into_fault(self, sentence: String) -> Self {
        match self {
            Self::End(_) => Self::End(Ending::fault(Reason::Protocol, sentence)),
            _ => Self::Fault(Reason::Protocol, sentence),
        }
    }

    /// About how many bytes this adds to the task.
    pub fn size(&self) -> usize {
        use prost::Message as _;
        match self {
            Self::Working(message) | Self::Waiting(message) | Self::End(Ending { message, .. }) => {
                message.as_ref().map_or(0, Message::encoded_len)
            }
            Self::Artifact(artifact) | Self::Chunk { artifact, .. } => artifact.encoded_len(),
            Self::Memo(json) => json.len(),
            Self::Lock | Self::Unlock | Self::Stop(_) | Self::Fault(..) => 0,
        }
    }
}
