//! The transitions of `a2ad.supersede`: a new task is blocked until the older ones that it stops have ended.

use super::transition::Transition;
use super::{Micros, Phase, Reason, SECOND, TaskId};

/// How soon a blocked task is due again after a tick, in case the server that ticked it never does the check.
pub(super) const CLAIM_TIME: Micros = 2 * SECOND;
/// How often a blocked task looks at the older ones, in case none of them wakes it.
const FALLBACK_CHECK: Micros = 60 * SECOND;
const MAX_AWAITED_BY: usize = 100;

impl Transition {
    pub fn supersede(&mut self, newer: TaskId) {
        self.stop(Reason::Superseded);
        let awaited_by = &mut self.head.awaited_by;
        let has_ended = matches!(self.head.phase, Phase::Finished(_));
        if !has_ended && !awaited_by.contains(&newer) && awaited_by.len() < MAX_AWAITED_BY {
            awaited_by.push(newer);
        }
    }

    pub fn unblock(&mut self, all_ended: bool) {
        match &mut self.head.phase {
            Phase::Blocked { .. } if all_ended => {
                self.head.phase = Phase::Queued {
                    since: self.now,
                    resumed: false,
                }
            }
            Phase::Blocked { check_at, .. } => *check_at = self.now + FALLBACK_CHECK,
            _ => {}
        }
    }
}
