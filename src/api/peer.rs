//! The other end of a connection.

use std::net::SocketAddr;
use std::sync::Arc;

use crate::engine::Client;

/// What is known about a connection.
pub struct Peer {
    pub client: Arc<Client>,
    /// The address that the client connected to.
    pub local: SocketAddr,
    /// The name in a verified client certificate.
    pub certificate_name: Option<Arc<str>>,
    /// Plain text on a TLS port, which may only ask for health: probes cannot speak TLS.
    pub health_only: bool,
}
