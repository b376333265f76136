//! Adaptations for clients that do not speak A2A 1.0 to the letter. Each wraps a plain call or stream.

pub mod answers;
pub mod v03;
pub mod whole;
