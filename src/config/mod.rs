//! From flags, variables and files to checked [`Settings`].

// Each module uses only those below it.
mod builder;
mod load;

mod agents;
mod card_claims;
mod server;
mod toml_file;

mod cards;
mod expand;
mod memory;
mod params;
mod program;
mod remote;
mod security;

mod acp;
mod calls;

mod approvers;
mod card_file;
mod environment;
mod interpreter;
mod naming;
mod network;
mod python;
mod sandbox;
mod scripts;

mod programs;

mod homes;

mod server_context;

mod secrets;

mod resolver;
pub mod sources;

pub mod options;

pub use self::builder::{Builder, StartError};
pub use self::environment::{holds_password, looks_like_credential};
pub use self::homes::is_usual_login;
pub use self::load::{Config, listen_address, load, reload, wants_json_logs};
pub use self::memory::container_limit;
pub use self::resolver::without_secrets;
pub use self::sandbox::usual_devices;
