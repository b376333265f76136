//! Everything that can happen to a task.

use bytes::Bytes;

use super::{Head, Micros, Output, Reason, Relative, RequestDetails, TaskId, TaskKey, WebhookBody};
use crate::error::Error;
use crate::pb::TaskPushNotificationConfig;

/// One change to one task. A store applies it atomically, with [`apply`](super::apply()).
#[derive(Clone, Debug)]
pub enum Command {
    /// Creates a task, or answers its question.
    Send(Box<ClientMessage>),
    /// Starts the turn of a task that is still queued.
    Start {
        lease: u64,
    },
    /// Stores what a running turn has produced.
    Report(Report),
    /// The cancel of a client or an operator. While the turn is locked, it is refused.
    Cancel(Reason),
    /// Stops the task for any other reason. While the turn is locked, this is put off until the unlock.
    Stop(Reason),
    /// Does whatever is due. That includes claiming the webhooks that lag behind the log.
    Tick {
        webhook_lease: u64,
        /// The server is too busy to deliver to the webhooks at once, so it claims them for longer.
        must_wait: bool,
    },
    /// Cancels a task that has been queued since before this time, for an agent that is no longer served.
    Expire(Micros),
    /// Stops the task because the newer task `by` replaces it. That one is woken when this one has ended.
    Supersede {
        by: TaskId,
    },
    /// Tells a blocked task whether those that it supersedes have ended. If so, it is queued.
    Unblock {
        all_ended: bool,
    },
    /// Lets a task of a serial context run, because those before it have had their turns.
    Advance {
        /// See [`ContextQueue::last_replica`](super::ContextQueue::last_replica).
        last_replica: Option<u64>,
    },
    /// Notes a child that the turn with this lease has sent. A store applies it together with the child's `Send`.
    Adopt {
        lease: u64,
        child: Box<Relative>,
    },
    /// Extends the task's offer to one server, which still wants the task but has no slot free yet.
    HoldOffer,
    /// Gives up the turn and the webhook deliveries of a server that is known to be gone.
    Orphan,
    AddWebhook(Box<NewWebhook>),
    RemoveWebhook {
        id: String,
    },
    /// Notes how a webhook's delivery went.
    Delivered {
        lease: u64,
        webhook_id: String,
        result: Delivery,
    },
}

impl Command {
    /// See [`Report::known_memo`].
    pub fn known_memo(&self) -> Option<&Bytes> {
        match self {
            Self::Report(report) => report.known_memo.as_ref(),
            _ => None,
        }
    }

    pub fn client_message(&self) -> Option<&ClientMessage> {
        match self {
            Self::Send(message) => Some(message),
            _ => None,
        }
    }

    /// The turn that must adopt the task which this command creates.
    pub fn parent(&self) -> Option<&Parent> {
        self.client_message()?.parent.as_deref()
    }

    /// The id of the serial context whose queue the task joins by this command. `head` is `None` for a new task.
    pub fn serial_context<'a>(&'a self, head: Option<&'a Head>) -> Option<&'a str> {
        match self {
            Self::Send(message) if message.is_serial => {
                Some(head.map_or(&message.context_id, |head| &head.context_id))
            }
            _ => None,
        }
    }
}

/// A client's message, for a new task or for one that has asked a question.
#[derive(Clone, Debug, Default)]
pub struct ClientMessage {
    pub creates_task: bool,
    /// The server has made up the context's id, so nothing is stored for it.
    pub creates_context: bool,
    /// May be empty in an answer.
    pub context_id: String,
    /// The encoded `Message`, without its task and context ids.
    pub message: Bytes,
    pub details: RequestDetails,
    /// The lease for the turn, if a slot is free. The turn then starts in the same write.
    pub lease: Option<u64>,
    /// Whether the agent may answer with a bare message.
    pub may_reply: bool,
    /// How long the task may take from now.
    pub timeout: Option<Micros>,
    /// The tasks that must end before this one starts.
    pub supersedes: Vec<TaskId>,
    /// Whether the turn waits in its context's [`ContextQueue`](super::ContextQueue).
    pub is_serial: bool,
    /// See [`Head::is_sticky`].
    pub is_sticky: bool,
    /// Whether the context gets a folder.
    pub has_folder: bool,
    /// How often the turn may run again after its server is lost.
    pub retries: u32,
    pub webhook: Option<NewWebhook>,
    /// Set for a new task that a turn has sent.
    pub parent: Option<Box<Parent>>,
    /// The time of the status that asked the question which this message answers. If it is set and the task has asked
    /// another question since, the message is refused.
    pub answers: Option<Micros>,
    /// Who has given an answer, for the log.
    pub answered_by: Option<String>,
    /// If set, the message gets this error and is not stored. The store raises it only after it has looked for an
    /// earlier copy of the message, so a repeat still gets the task that the first copy made.
    pub refusal: Option<Box<Error>>,
}

/// A batch of a running turn's outputs. Even an empty one renews the lease.
#[derive(Clone, Debug)]
pub struct Report {
    pub lease: u64,
    /// Counts the turn's reports, from 1.
    pub number: u64,
    pub outputs: Vec<Output>,
    /// How long a question among the outputs waits for its answer.
    pub input_timeout: Option<Micros>,
    /// The context's memo as this turn last read or wrote it. It is set if the outputs replace the memo, so that the
    /// store can tell whether another turn has changed it meanwhile.
    pub known_memo: Option<Bytes>,
}

/// A webhook as a client registers it.
#[derive(Clone, Debug)]
pub struct NewWebhook {
    pub config: TaskPushNotificationConfig,
    pub body: WebhookBody,
}

/// How a delivery stands.
#[derive(Clone, Copy, Debug)]
pub enum Delivery {
    /// Everything before this position has arrived.
    Reached(u64),
    Failed,
    /// The lease is needed for longer.
    UnderWay,
}

/// The running turn that sends a new task.
#[derive(Clone, Debug)]
pub struct Parent {
    pub key: TaskKey,
    pub lease: u64,
    /// A digest of the message's id, by which the parent knows a repeat.
    pub message_digest: Vec<u8>,
    /// Whether the child goes on running when the parent ends.
    pub outlives: bool,
}
