//! Lets turns call other agents (`--may-call`). `task/family.rs` has the rules by which those children end.
//!
//! The calls come in on a listener of their own, on loopback. So they need no certificate, reach the replica that
//! knows the token, and are still taken in a drain.

mod answers;
mod children;
mod drain;
mod failures;
mod reader;
mod relay;
mod tokens;
mod turn;
mod waits;

pub use self::answers::answer;
pub use self::children::{list_children, wait_for_descendants};
pub use self::tokens::{TOKEN_PREFIX, TurnTokens};
pub use self::turn::ParentTurn;
#[cfg(test)]
pub use self::{reader::TreeReader, relay::next_relay};
