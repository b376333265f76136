//! Agents: the trait, and the kinds that are built on it. Agents never see the store.

pub mod acp;
mod additions;
mod channel;
mod demo;
mod kind;
pub mod labels;
mod pool;
pub mod process;
mod references;
pub mod remote;
mod settings;
mod stderr;
mod traced;
mod turn;
mod with_params;

use futures_util::future::BoxFuture;

pub use self::additions::{Additions, ProcessAdditions};
pub use self::channel::TurnChannel;
use self::demo::Demo;
pub use self::kind::AgentKind;
pub use self::pool::Lineage;
pub use self::settings::{Access, AgentSettings, Homes, Naming};
pub use self::stderr::{StderrTail, plain_text};
pub use self::traced::Traced;
pub use self::turn::{ContextInput, Delegation, Parenthood, Turn, TurnInput};
pub use self::with_params::WithParams;
use crate::budget::Permit;
use crate::task::Ending;

/// A program that works on tasks. The server owns the protocol and the lifecycle.
pub trait Agent: Send + Sync + 'static {
    /// Does the work on one client message.
    ///
    /// A panic fails the task. After a cancel the future has the grace period to return, and is then dropped.
    /// Put blocking work in [`spawn_blocking`](tokio::task::spawn_blocking): until this future yields, its output is
    /// not stored and no cancel reaches it.
    fn run(&self, turn: Turn) -> impl Future<Output = Ending> + Send;
}

/// An [`Agent`] of any type.
pub trait AnyAgent: Send + Sync {
    fn run(&self, turn: Turn) -> BoxFuture<'_, Ending>;

    /// Starts what should be ready before the next turn. `outputs` is of the budget for what agents write.
    fn warm_up(&self, _outputs: &Permit) {}
}

impl<A: Agent> AnyAgent for A {
    fn run(&self, turn: Turn) -> BoxFuture<'_, Ending> {
        Box::pin(Agent::run(self, turn))
    }
}
