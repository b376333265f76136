//! Who may use an agent.

use crate::error::{ErrorKind, Result};

/// An agent's `--allow-callers` and `--require-scope`. A caller must pass both, and an empty list asks nothing.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Access {
    pub callers: Vec<String>,
    pub scopes: Vec<String>,
}

impl Access {
    /// `scopes` are those that the caller's credential grants.
    pub fn check(&self, caller: &str, scopes: &[String]) -> Result<()> {
        if !self.callers.is_empty() && !self.callers.iter().any(|allowed| allowed == caller) {
            return Err(ErrorKind::Forbidden.error(format!(
                "{caller:?} may not use this agent; the operator can add the name to --allow-callers"
            )));
        }
        match self.scopes.iter().find(|scope| !scopes.contains(scope)) {
            Some(missing) => Err(ErrorKind::InsufficientScope
                .error(format!("this agent needs a JWT with the scope {missing:?}"))),
            None => Ok(()),
        }
    }
}
