//! The keeper, which is the binary run again as the parent of an agent, and the sandbox that it puts the agent in.
//!
//! The server does not fork agents itself, because a `fork` takes longer the more tasks the server holds.

mod caller;
mod calls;
mod helper;
mod keeper;
mod kept;
mod messages;
mod pool;
mod rules;
mod sandbox;
mod shared_memory;
mod sockets;
mod sys;
mod tree;
mod watcher;
mod writes;

use std::process::ExitCode;

pub use self::helper::is_available as has_helpers;
pub use self::kept::spawn;
pub use self::rules::{landlock_gaps, network_gaps};
#[cfg(target_env = "gnu")]
pub use self::sys::unmap_large_blocks_when_freed;
pub use self::tree::kept_with;
pub use self::watcher::gaps as watcher_gaps;

/// A helper is told from the server by the name that it is started under.
pub fn run_helper() -> Option<ExitCode> {
    let mut arguments = std::env::args_os();
    match arguments.next()?.to_str() {
        Some(helper::KEEPER) => Some(keeper::main(arguments)),
        _ => {
            helper::make_available();
            None
        }
    }
}
