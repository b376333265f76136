//! What each [`Reason`] means. `proto/storage.proto` lists them, because stores keep their numbers.

use super::Reason;
use crate::pb::TaskState;

impl Reason {
    #[rustfmt::skip]
    fn row(self) -> (&'static str, TaskState, &'static str) {
        use TaskState::{Canceled, Failed};
        match self {
            Self::Client =>     ("client",     Canceled, "The client canceled the task."),
            Self::Operator =>   ("client",     Canceled, "An operator canceled the task."),
            Self::Deadline =>   ("deadline",   Canceled, "The task ran past its deadline."),
            Self::Abandoned =>  ("abandoned",  Canceled, "No answer came within the input timeout."),
            Self::Superseded => ("superseded", Canceled, "A newer task took the place of this one."),
            Self::Parent =>     ("parent",     Canceled, "The task that sent this one has ended."),
            Self::Remote =>     ("remote",     Canceled, "The task was canceled on the remote server."),
            Self::Exit =>       ("exit",       Failed,   "The agent exited with an error."),
            Self::Crash =>      ("crash",      Failed,   "The agent crashed."),
            Self::Spawn =>      ("spawn",      Failed,   "The agent could not be started."),
            Self::Protocol =>   ("protocol",   Failed,   "The agent broke the protocol."),
            Self::Limit =>      ("limit",      Failed,   "The task passed a limit."),
            Self::Sandbox =>    ("sandbox",    Failed,   "The sandbox refused the agent a write, so its result cannot be trusted."),
            Self::Shutdown =>   ("shutdown",   Failed,   "The server shut down before the task ended. Send it again, with a new messageId."),
            Self::Restart =>    ("restart",    Failed,   "The server that ran the task was lost. Send it again, with a new messageId."),
            Self::Damaged =>    ("damaged",    Failed,   "The task's record in the store was damaged, so it cannot go on."),
            Self::Conflict =>   ("conflict",   Failed,   "Another turn changed the context's memo meanwhile, and this one would have overwritten that. Send it again, with a new messageId. With --serial-contexts, turns wait for each other."),
            Self::Unserved =>   ("abandoned",  Canceled, "The task's agent is no longer served."),
        }
    }

    /// Whether the server cut the turn off, through no doing of the agent or the client.
    pub fn is_cut_off(self) -> bool {
        matches!(self, Self::Shutdown | Self::Restart)
    }

    /// The value of `a2ad.reason`.
    pub fn name(self) -> &'static str {
        self.row().0
    }

    /// The terminal state that a task gets for this reason.
    pub fn state(self) -> TaskState {
        self.row().1
    }

    /// The text of the status message, unless something more is known.
    pub fn explanation(self) -> &'static str {
        self.row().2
    }
}
