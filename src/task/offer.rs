//! The transitions that keep a serial context on the replica whose worker had its last turn.
//!
//! A turn that could start is first offered to that replica alone, which holds the offer for as long as it
//! waits for a slot. If it says nothing, the offer runs out and the task joins the queue.

use super::transition::Transition;
use super::{Micros, QueueEntry, SECOND};
use crate::storage::Offer;

pub const OFFER_TIME: Micros = SECOND;

impl Transition {
    /// Reserves the task for `last_replica` for a moment, if the task is ready to start and its agent has workers.
    pub fn offer_to(&mut self, last_replica: Option<u64>) {
        if self.head.is_sticky && self.head.queued_since().is_some() {
            let until = self.now + OFFER_TIME;
            self.head.offer = last_replica.map(|server| Offer { server, until });
        }
    }

    /// The task has become the first in its context's queue, so it may run.
    pub fn advance(&mut self, last_replica: Option<u64>) {
        if self.head.queue_entry == Some(QueueEntry::Behind) {
            self.head.queue_entry = Some(QueueEntry::First);
            self.offer_to(last_replica);
        }
    }

    pub fn hold_offer(&mut self) {
        if let Some(offer) = &mut self.head.offer {
            offer.until = self.now + OFFER_TIME;
        }
    }
}
