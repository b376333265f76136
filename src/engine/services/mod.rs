//! The engine's background work. Each service has one job, and runs until its future is dropped.
//!
//! None keeps a list of its own. The store knows what is due, so a restart loses nothing and any replica can act.

mod jobs;
pub mod parents;
pub mod purging;
pub mod timers;
pub mod unblocking;

pub use self::jobs::work_off;
pub use self::timers::Ticker;
