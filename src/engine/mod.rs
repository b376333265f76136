//! The A2A operations and all their rules, for every binding and every store. Responses leave it encoded.
//!
//! [`Engine`] answers the operations. The work that outlives a call belongs to the scheduler, the turns and the
//! timers. They change tasks only through one writer, and hear of changes only through the store's signals.

// Each module uses only those below it.
mod operations;

mod parts;

mod scheduler;
mod timers;

mod jobs;
mod scope;
mod turn;

mod agents;

mod queue;
mod rates;
mod stream;

mod writer;

#[cfg(test)]
mod tests;

pub use self::agents::{Access, AgentSettings, Homes, Naming, RegisteredAgent};
pub use self::jobs::work_off;
pub use self::operations::{Method, Operation};
pub use self::parts::{Engine, NewAgent, Policy};
pub use self::rates::Rate;
pub use self::scheduler::AwaitedTasks;
pub use self::scope::{Call, Callee, Client, ParentTurn, Scope, task_id};
pub(crate) use self::stream::with_room;
pub use self::stream::{Events, Recipient, Rewrite, TaskStream, Until, Updates};
pub use self::timers::Ticker;
pub use self::turn::read_message;
pub use self::writer::{log_failure, retry_while_unavailable};
