//! Bare replies. An agent with `--may-reply` can answer with a message and no task, so its task is *hidden* until its
//! first output, and for good if that is the reply. All the rules about hidden tasks are here. Everything else asks
//! [`Head::listed_state`] and [`Head::announced_len`].

use prost::Message as _;

use super::log::EventKind;
use super::transition::Transition;
use super::{Activity, ClientMessage, Ending, EndingKind, Head, Outcome, Output, Phase};
use crate::pb::TaskState;

impl Head {
    /// The state that clients find the task under. `None` if they cannot see it.
    pub fn listed_state(&self) -> Option<TaskState> {
        match &self.phase {
            Phase::Running(turn) if turn.activity == Activity::Hidden => None,
            Phase::Finished(Outcome::Replied) => None,
            phase => Some(phase.state()),
        }
    }

    /// How much of the log its webhooks may be told of.
    pub fn announced_len(&self) -> u64 {
        self.listed_state().map_or(0, |_| self.log_len)
    }
}

impl ClientMessage {
    /// How a turn begins that starts in the same write as this message. One that has had to wait always shows.
    pub(super) fn first_activity(&self) -> Activity {
        if self.creates_task && self.may_reply {
            Activity::Hidden
        } else {
            Activity::Working
        }
    }
}

impl Transition {
    /// Comes before each output. Returns whether that was a bare reply, which leaves nothing more to do.
    pub fn reply_or_reveal(&mut self, output: &Output) -> bool {
        let Some(turn) = self
            .head
            .turn()
            .filter(|turn| turn.activity == Activity::Hidden)
        else {
            return false;
        };
        match output {
            Output::End(Ending {
                kind: EndingKind::Reply,
                message: Some(message),
                ..
            }) if turn.stop.is_none() => {
                let mut message = self.as_agent_message((**message).clone());
                message.task_id.clear();
                self.record(EventKind::Reply, &message.encode_to_vec());
                self.head.phase = Phase::Finished(Outcome::Replied);
                self.head.deadline = None;
                self.head.webhooks.clear();
                return true;
            }
            // No client can see a memo, so it does not rule out a bare reply.
            Output::Memo(_) | Output::ContextMemo(_) => {}
            _ => self.set_activity(Activity::Working, None),
        }
        false
    }
}
