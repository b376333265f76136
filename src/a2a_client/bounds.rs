//! What bounds the responses of one call: a size for each, and a budget that many calls may share.

use crate::budget::Permit;

/// A response is in memory as it came, encoded and decoded.
const COPIES: usize = 3;
/// The commands take a response of any size, since it is their own user who has asked for it.
pub const ANY_SIZE: usize = usize::MAX;

pub struct Bounds {
    pub max_bytes: usize,
    permit: Permit,
}

impl Bounds {
    pub fn new(max_bytes: usize, permit: Permit) -> Self {
        Self { max_bytes, permit }
    }

    /// For a response that is small enough to count in no budget.
    pub fn of_size(max_bytes: usize) -> Self {
        Self::new(max_bytes, Permit::unlimited())
    }

    /// Counts `bytes` of a response in place of what was counted before, and waits until the budget has room for them.
    pub async fn hold(&mut self, bytes: usize) {
        let total = bytes.saturating_mul(COPIES);
        self.permit.shrink_to(total);
        self.permit.grow_to(total).await;
    }
}
