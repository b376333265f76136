//! Bare replies. An agent with `--may-reply` can answer with a message and no task. So its task is *hidden* from
//! clients until its first output, and for good if that output is the reply. Other code learns whether a task is hidden
//! from [`Head::listed_state`](super::Head::listed_state).

use prost::Message as _;

use super::log::EventKind;
use super::transition::Transition;
use super::{Activity, ClientMessage, Ending, EndingKind, Outcome, Output, Phase};

impl ClientMessage {
    /// How the turn begins, if it starts in the same write as this message. A task that had to queue is never hidden,
    /// because clients could already see it.
    pub(super) fn first_activity(&self) -> Activity {
        if self.creates_task && self.may_reply {
            Activity::Hidden
        } else {
            Activity::Working
        }
    }
}

impl Transition {
    /// Is called before each output. If the task is hidden, a bare reply finishes it, and most other outputs make it
    /// visible. Returns true for a bare reply, which needs no more handling.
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
