//! The proxy between an agent and the network, for `--secret` and `--allow-net`.
//!
//! Each process of such an agent gets a [`Session`]: a port on loopback, and a placeholder for each secret. The proxy
//! opens TLS only to the hosts of secrets, where it puts the real values into the headers. All else is tunnelled, if
//! the [`Rules`] allow it. The proxy cannot make a program use it. That is the keeper's work, which asks `direct`
//! about each connection that a program makes by itself.

mod dial;
mod direct;
mod dns;
mod forward;
mod mask;
mod model_calls;
mod refused;
mod rules;
mod secret;
mod session;
mod trust;

use std::net::SocketAddr;

pub use self::dial::{PROXY_VARIABLES, Upstream};
#[cfg(target_os = "linux")]
pub use self::direct::Question;
pub use self::mask::MIN_KEY_BYTES;
pub use self::refused::refusals;
pub use self::rules::{Rule, Rules, Target};
pub use self::secret::{Secret, Source};
pub use self::session::{PLACEHOLDER_PREFIX, Session};
pub use self::trust::{AUTHORITY_VARIABLES, Trust};

/// What one agent may reach, and with which keys.
#[derive(Clone, Debug, PartialEq)]
pub struct Network {
    /// These include the hosts of the secrets.
    pub rules: Rules,
    pub secrets: Vec<Secret>,
    pub upstream: Upstream,
    pub trust: Trust,
}

impl Network {
    /// Whether the keeper has to stop the connections that do not come through the proxy.
    pub fn is_restricted(&self) -> bool {
        !self.rules.allow_everything()
    }

    /// Adds one of the server's own ports to what may be reached.
    pub fn open(&mut self, address: SocketAddr) {
        self.rules.0.push(Target::from(address).into());
    }

    fn has_secret_for(&self, target: &Target) -> bool {
        self.secrets.iter().any(|one| one.targets.contains(target))
    }
}
