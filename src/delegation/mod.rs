//! Lets turns call other agents (`--may-call`). `task/family.rs` has the rules by which those children end.
//!
//! The calls come in on a listener of their own, on loopback. So they need no certificate, reach the replica that
//! knows the token, and are still taken in a drain.

mod children;
mod drain;
mod tokens;
mod turn;

pub use self::children::{list_children, wait_for_descendants};
pub use self::tokens::{TOKEN_PREFIX, TurnTokens};
pub use self::turn::ParentTurn;
