//! A2A 0.3's JSON, as pure translations to and from 1.0. No rule about tasks lives here.

pub mod call;
pub mod card;
pub mod print;
pub mod request;

/// As the `A2A-Version` header and a card's interfaces name it.
pub const VERSION: &str = "0.3";

/// The key in a part's metadata that says its data is wrapped as `{"value": ...}`. The official SDKs
/// carry data that is no object this way.
const WRAPPED_DATA: &str = "data_part_compat";
