//! Serves any program as an A2A (Agent2Agent) agent over gRPC, JSON-RPC and REST.
//!
//! Most people run the `a2ad` binary. An agent written in Rust implements [`Agent`] instead, and is served by
//! [`Server::builder`]:
//!
//! ```no_run
#![doc = include_str!("../examples/shout.rs")]
//! ```
#![warn(missing_docs)]

// Each module uses only those below it.
#[cfg(fuzzing)]
pub mod fuzzing;

mod cli;

mod client;
mod config;

mod server;

mod api;

mod outcome;

mod overview;

mod console;
mod context_folders;
mod delegation;
mod downloads;
mod webhooks;

mod approvals;
mod chunks;
mod contexts;

mod engine;

mod agent;
mod store;

mod task;

mod proxy;

mod a2a_client;

mod budget;
mod rates;

mod addresses;
mod clock;
mod digest;
mod metrics;
mod outbound;
mod signals;
mod spans;
mod text_file;

mod artifact_file;
mod media_types;
mod params;
mod v03;

mod json;
mod offload;

mod error;
mod file_name;

#[allow(missing_docs, clippy::large_enum_variant)]
pub mod pb;
mod storage;
mod wire;

pub use agent::{Agent, Delegation, Turn};
#[doc(hidden)]
pub use cli::main;
pub use config::{Builder, StartError};
pub use server::Server;
pub use task::Ending;
