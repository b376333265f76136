//! The transitions that keep a serial context on the replica whose worker had its last turn: its home.
//!
//! A turn that could start is first offered to the home alone, which holds the offer for as long as it
//! waits for a slot. If the home says nothing, the offer runs out and the task joins the queue.

use super::transition::Transition;
use super::{Micros, SECOND};
use crate::storage::Offer;

pub const OFFER_TIME: Micros = SECOND;

impl Transition {
    /// Does nothing unless the task is ready to start, and its agent has workers.
    pub fn offer_to(&mut self, home: Option<u64>) {
        if self.head.prefers_home && self.head.queued_since().is_some() {
            let until = self.now + OFFER_TIME;
            self.head.offer = home.map(|server| Offer { server, until });
        }
    }

    pub fn hold_offer(&mut self) {
        if let Some(offer) = &mut self.head.offer {
            offer.until = self.now + OFFER_TIME;
        }
    }
}
