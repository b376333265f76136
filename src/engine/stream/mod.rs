//! Reading a task: its log from a position on, as whole tasks or as updates.

mod updates;

mod cursor;
mod disconnect;
mod recipient;

pub use self::cursor::{Cursor, Until};
pub use self::disconnect::DisconnectGuard;
pub use self::recipient::{Recipient, Rewrite};
pub use self::updates::{Events, TaskStream, Updates, follow};
