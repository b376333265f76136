//! What the state machine needs to know about a task. Durable stores keep it encoded, so the field numbers
//! here are part of the storage format.

use super::Micros;
use crate::pb::{TaskPushNotificationConfig, TaskState};

#[derive(Clone, PartialEq, prost::Message)]
pub struct Head {
    #[prost(string, tag = "1")]
    pub context_id: String,
    #[prost(enumeration = "TaskState", tag = "2")]
    pub state: i32,
    #[prost(int64, tag = "3")]
    pub status_at: Micros,
    /// The log's length in bytes. Positions in the log are byte offsets.
    #[prost(uint64, tag = "4")]
    pub log_len: u64,
    /// The agent may still answer with a bare message, or has done so. No client sees the task.
    #[prost(bool, tag = "5")]
    pub hidden: bool,
    /// Where in the log the newest client message starts.
    #[prost(uint64, tag = "6")]
    pub input_at: u64,
    /// Since when a turn has waited for a free slot.
    #[prost(int64, optional, tag = "7")]
    pub queued_at: Option<Micros>,
    #[prost(message, optional, tag = "8")]
    pub turn: Option<RunningTurn>,
    #[prost(int64, optional, tag = "9")]
    pub deadline: Option<Micros>,
    /// When an interrupted task counts as abandoned.
    #[prost(int64, optional, tag = "10")]
    pub abandon_at: Option<Micros>,
    #[prost(message, repeated, tag = "11")]
    pub artifacts: Vec<ArtifactProgress>,
    #[prost(message, optional, tag = "12")]
    pub supersedes: Option<Supersedes>,
    #[prost(message, repeated, tag = "13")]
    pub webhooks: Vec<Webhook>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct RunningTurn {
    /// Only reports that carry this number count.
    #[prost(fixed64, tag = "1")]
    pub lease: u64,
    /// Set where replicas share the store.
    #[prost(int64, optional, tag = "2")]
    pub lease_until: Option<Micros>,
    /// The last report applied, which makes a retry harmless.
    #[prost(uint64, tag = "3")]
    pub serial: u64,
    #[prost(bool, tag = "4")]
    pub locked: bool,
    /// How the task will end, whatever the agent says next.
    #[prost(message, optional, tag = "5")]
    pub stop: Option<Stop>,
    /// A reason to stop that is waiting for the unlock.
    #[prost(enumeration = "Reason", optional, tag = "6")]
    pub deferred: Option<i32>,
    /// One output was refused, so all later ones are: a result has no gaps.
    #[prost(bool, tag = "7")]
    pub muted: bool,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Stop {
    #[prost(enumeration = "Reason", tag = "1")]
    pub reason: i32,
    #[prost(string, tag = "2")]
    pub sentence: String,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct ArtifactProgress {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(bool, tag = "2")]
    pub finished: bool,
}

/// Older tasks that must end before this one starts.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Supersedes {
    #[prost(string, repeated, tag = "1")]
    pub ids: Vec<String>,
    #[prost(int64, tag = "2")]
    pub check_at: Micros,
}

/// A webhook, as a cursor on the task's log.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Webhook {
    #[prost(message, required, tag = "1")]
    pub config: TaskPushNotificationConfig,
    #[prost(uint64, tag = "2")]
    pub cursor: u64,
    /// Who is delivering now.
    #[prost(fixed64, optional, tag = "3")]
    pub courier: Option<u64>,
    /// No one else may deliver before this: the courier's lease, or the pause after a failure.
    #[prost(int64, tag = "4")]
    pub free_at: Micros,
    #[prost(uint32, tag = "5")]
    pub failures: u32,
}

/// Why a task had an ending that its agent did not choose.
#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub enum Reason {
    Client = 0,
    Deadline = 1,
    Abandoned = 2,
    Superseded = 3,
    Exit = 4,
    Crash = 5,
    Spawn = 6,
    Protocol = 7,
    Limit = 8,
    Shutdown = 9,
    Restart = 10,
}

impl Reason {
    #[rustfmt::skip]
    fn row(self) -> (&'static str, TaskState, &'static str) {
        use TaskState::{Canceled, Failed};
        match self {
            Self::Client =>     ("client",     Canceled, "The client canceled the task."),
            Self::Deadline =>   ("deadline",   Canceled, "The task ran past its deadline."),
            Self::Abandoned =>  ("abandoned",  Canceled, "No answer came within the input timeout."),
            Self::Superseded => ("superseded", Canceled, "A newer task took the place of this one."),
            Self::Exit =>       ("exit",       Failed,   "The agent exited with an error."),
            Self::Crash =>      ("crash",      Failed,   "The agent crashed."),
            Self::Spawn =>      ("spawn",      Failed,   "The agent could not be started."),
            Self::Protocol =>   ("protocol",   Failed,   "The agent broke the protocol."),
            Self::Limit =>      ("limit",      Failed,   "The task passed a limit."),
            Self::Shutdown =>   ("shutdown",   Failed,   "The server shut down before the task ended. Send it again."),
            Self::Restart =>    ("restart",    Failed,   "The server that ran the task was lost. Send it again."),
        }
    }

    pub fn name(self) -> &'static str {
        self.row().0
    }

    pub fn state(self) -> TaskState {
        self.row().1
    }

    pub fn sentence(self) -> &'static str {
        self.row().2
    }
}

impl Head {
    pub fn is_finished(&self) -> bool {
        self.state().is_terminal()
    }

    /// The running turn, if `lease` still holds it.
    pub fn turn_of(&self, lease: u64) -> Option<&RunningTurn> {
        self.turn.as_ref().filter(|turn| turn.lease == lease)
    }

    /// When the task next needs a [`Tick`](super::Command::Tick).
    pub fn due_at(&self) -> Option<Micros> {
        let lease = self.turn.as_ref().and_then(|turn| turn.lease_until);
        let supersedes = self.supersedes.as_ref().map(|older| older.check_at);
        let hooks = self
            .webhooks
            .iter()
            .filter(|hook| self.owes(hook))
            .map(|hook| hook.free_at);
        [self.deadline, self.abandon_at, lease, supersedes]
            .into_iter()
            .flatten()
            .chain(hooks)
            .min()
    }

    /// Whether `hook` has events still to get.
    pub fn owes(&self, hook: &Webhook) -> bool {
        !self.hidden && hook.cursor < self.log_len
    }
}
