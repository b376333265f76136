//! Reading a task: its log from a position on, as whole tasks or as updates.

mod cursor;
mod disconnect;
mod recipient;
mod updates;

pub use self::cursor::{Cursor, Until};
pub use self::disconnect::DisconnectGuard;
pub use self::recipient::{Recipient, Rewrite};
pub use self::updates::{Events, TaskStream, Updates, follow};
