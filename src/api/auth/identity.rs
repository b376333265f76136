//! What a credential proves.

use std::sync::Arc;

use crate::clock::Micros;
use crate::digest::Digest;

/// What a call was let in with, as far as that can stop being good while the call goes on.
#[derive(Clone)]
pub enum Credential {
    /// None at all, or the connection's certificate.
    Lasting,
    Token(Digest),
    Jwt {
        token: Arc<str>,
        /// The `aud` that let it in.
        audience: Arc<str>,
        expires_at: Micros,
    },
}

/// A caller, and the scopes that its credential grants. Only a JWT has any.
pub struct Identity {
    pub caller: Arc<str>,
    pub scopes: Vec<String>,
    pub credential: Credential,
}

impl From<Arc<str>> for Identity {
    fn from(caller: Arc<str>) -> Self {
        Self {
            caller,
            scopes: Vec::new(),
            credential: Credential::Lasting,
        }
    }
}

/// A caller's name goes into variables, SQL and logs, and the empty one means no authentication.
pub fn is_caller_name(name: &str) -> bool {
    !name.is_empty() && crate::task::check::id("caller", name).is_ok()
}
