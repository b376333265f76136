//! A2A 0.3's JSON, as pure translations to and from 1.0. No rule about tasks lives here.

pub mod print;
