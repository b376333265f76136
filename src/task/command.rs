//! Everything that can happen to a task.

use bytes::Bytes;

use super::{
    Delivery, Head, Micros, Output, Parent, Reason, Relative, RequestDetails, TaskId, WebhookBody,
};
use crate::error::Error;
use crate::pb::TaskPushNotificationConfig;

/// One change to one task. A store applies it atomically, with [`apply`](super::apply).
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
    /// Any other reason to stop. While the turn is locked, it waits for the unlock.
    Stop(Reason),
    /// Does whatever is due. That includes claiming the webhooks that lag behind the log.
    Tick {
        webhook_lease: u64,
        /// The server is too busy to deliver now, so it needs the lease for longer.
        must_wait: bool,
    },
    /// Cancels a task that has been queued since before this time, for an agent that is no longer served.
    Expire(Micros),
    /// Stops the task for a newer one, which it wakes as it ends.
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
    /// Keeps a task for the server that it is offered to, which has no slot free yet.
    HoldOffer,
    /// Gives up the turn and the webhook deliveries of a server that is known to be gone.
    Orphan,
    AddWebhook(Box<TaskPushNotificationConfig>, WebhookBody),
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

    /// The context whose queue this command may join. `head` is the task's, if it exists.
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
    /// Set if a slot is free, so that the turn starts in the same write.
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
    pub webhook: Option<(TaskPushNotificationConfig, WebhookBody)>,
    /// Set for a new task that a turn has sent.
    pub parent: Option<Box<Parent>>,
    /// For an answer that must reach one question and no later one: the time of the status that asked it.
    pub answers: Option<Micros>,
    /// Why the message may make no task. It is stored with the write, so that a repeat still finds its own.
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
    /// Set if the outputs replace the context's memo: the one that the turn last read or wrote.
    pub known_memo: Option<Bytes>,
}
