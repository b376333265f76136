//! A2A 0.3's JSON, as pure translations to and from 1.0. No rule about tasks lives here.

pub mod card;
pub mod print;

/// As the `A2A-Version` header and a card's interfaces name it.
pub const VERSION: &str = "0.3";
