//! The A2A operations and all their rules, for every binding and every store. Responses leave it encoded.
//!
//! [`Engine`] answers the operations. The work that outlives a call belongs to the scheduler, the turns and the
//! services. They change tasks only through one writer, and hear of changes only through the store's signals.

// Each module uses only those below it.
mod operations;

mod parts;

mod scheduler;
mod services;

mod scope;
mod turn;

mod agents;
mod stream;

mod queue;
mod writer;

#[cfg(test)]
mod tests;

pub use self::agents::RegisteredAgent;
pub use self::operations::{Accepted, CheckedSend, Method, Operation, status_time};
pub use self::parts::{Engine, NewAgent, Policy};
pub use self::scheduler::AwaitedTasks;
pub use self::scope::{Call, Client, Restriction, Scope, task_id};
pub use self::services::{Ticker, work_off};
pub use self::stream::{Cursor, Events, Recipient, Rewrite, TaskStream, Until, Updates};
pub use self::turn::read_message;
pub use self::writer::{log_failure, retry_while_unavailable};
