//! A running turn shows the question of a descendant that it waits for. `delegation/relay.rs` decides which one.

use prost::Message as _;

use super::log::EventKind;
use super::transition::Transition;
use super::{Activity, Question, Relay};

impl Transition {
    /// Only a root is interrupted. A task in between shows the question as a note, so that its parent goes on waiting.
    pub fn relay(&mut self, relay: &Relay) {
        let is_root = self.head.parent.is_none();
        let is_at_work = self.head.phase.question().is_none() && self.head.relayed().is_none();
        match relay {
            Relay::Open(asker, state, message) if is_at_work => {
                // The question times out where it was asked.
                let (state, abandon_at) = (*state, None);
                let waiting = is_root.then_some(Activity::Waiting(Question { state, abandon_at }));
                self.set_activity(waiting.unwrap_or(Activity::Working), Some(message.clone()));
                if let Some(turn) = self.head.turn_mut() {
                    turn.relayed = Some(asker.clone().into());
                }
            }
            Relay::Close(answer) if self.head.relayed().is_some() => {
                if let Some(answer) = answer.as_ref().filter(|_| is_root) {
                    self.record(EventKind::Message, &answer.encode_to_vec());
                }
                self.set_activity(Activity::Working, None);
            }
            _ => {}
        }
    }
}
