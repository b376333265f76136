//! One turn, from its slot to its stored ending.

mod runner;

mod pump;

mod input;
mod slot;

pub use self::input::read_message;
pub use self::runner::TurnRunner;
pub use self::slot::Slot;
