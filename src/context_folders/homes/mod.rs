//! The HOME that each caller has at a sandboxed agent. Callers without names cannot be told apart, so there each
//! context has one. It lies under `--context-dir`, or else among the server's temporary folders.

mod links;
mod temporary;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use self::temporary::TemporaryHomes;
use crate::agent::process::remove_all;
use crate::agent::{Agent, AgentSettings, AnyAgent, Homes, Turn};
use crate::offload;
use crate::store::ContextKey;
use crate::task::{Ending, EndingKind, Owner};

/// Gives each turn of an agent its caller's home.
pub struct WithHome {
    pub name: Arc<str>,
    pub homes: Arc<Homes>,
    /// The agent's `--context-dir`.
    pub root: Option<PathBuf>,
    pub temporary: Arc<TemporaryHomes>,
    pub agent: Box<dyn AnyAgent>,
}

impl Agent for WithHome {
    async fn run(&self, mut turn: Turn) -> Ending {
        let owner = Owner {
            agent: self.name.clone(),
            caller: turn.input.caller.clone(),
        };
        let is_named = !owner.caller.is_empty();
        let key = if is_named {
            key_of_caller(&owner)
        } else {
            ContextKey::new(&owner, &turn.message().context_id)
        };
        let additions = &mut turn.input.additions.for_caller;
        if let Some(root) = &self.root {
            let path = if is_named {
                of_caller(root, &owner)
            } else {
                of_context(&root.join(key.to_string()))
            };
            if let Err(error) = offload::blocking(|| take(&path, &self.homes)) {
                return super::cannot_start(&error);
            }
            additions.give_folder("HOME", path);
            return self.agent.run(turn).await;
        }
        match self.temporary.take(&self.name, key, &self.homes) {
            Ok(folder) => {
                additions.give_folder("HOME", folder.path().join(temporary::NAME));
                additions.borrowed.push(folder);
            }
            Err(error) => return super::cannot_start(&error),
        }
        let ending = self.agent.run(turn).await;
        // After a fault, such as the death of a keeper, a process may be left that can still write there.
        if !is_named && !matches!(ending.kind, EndingKind::Fault(_)) {
            self.temporary.spare_if_untouched(&self.name, key);
        }
        ending
    }
}

/// Makes a lasting home unless it exists, and links what has been installed since its last turn.
fn take(home: &Path, homes: &Homes) -> io::Result<()> {
    super::create_as_copy(home, homes.template.as_ref())?;
    links::add_missing(home, &homes.linked)
}

/// `context` is its folder. Its agent can replace what is in there with a link, so the home lies beside it.
pub fn of_context(context: &Path) -> PathBuf {
    context.with_extension("home")
}

/// Removes the home that `caller` has at this agent, with all that is in it.
pub fn erase(agent: &AgentSettings, caller: &str, temporary: &TemporaryHomes) {
    let owner = Owner {
        agent: agent.name.clone(),
        caller: caller.into(),
    };
    temporary.remove(key_of_caller(&owner));
    if let Some(root) = &agent.context_dir {
        remove_all(&of_caller(root, &owner));
    }
}

/// No context has an empty id, so this digest is the caller's own.
fn key_of_caller(owner: &Owner) -> ContextKey {
    ContextKey::new(owner, "")
}

fn of_caller(root: &Path, owner: &Owner) -> PathBuf {
    root.join(key_of_caller(owner).to_string().replace("context", "home"))
}
