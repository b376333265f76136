//! What a credential proves.

use std::sync::Arc;

/// A caller, and the scopes that its credential grants. Only a JWT has any.
pub struct Identity {
    pub caller: Arc<str>,
    pub scopes: Vec<String>,
}

impl From<Arc<str>> for Identity {
    fn from(caller: Arc<str>) -> Self {
        Self {
            caller,
            scopes: Vec::new(),
        }
    }
}

/// A caller's name goes into variables, SQL and logs, and the empty one means no authentication.
pub fn is_caller_name(name: &str) -> bool {
    !name.is_empty() && crate::task::check::id("caller", name).is_ok()
}
