//! The HOME that each caller has at a sandboxed agent. Callers without names cannot be told apart, so there each
//! context has one. It lies under `--context-dir`, or else among the server's temporary folders.

mod links;
mod temporary;

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use base64::Engine as _;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use uuid::Uuid;

pub use self::temporary::TemporaryHomes;
use crate::agent::process::remove_all;
use crate::agent::{Agent, AgentSettings, AnyAgent, Homes, Turn};
use crate::digest::sha256;
use crate::offload;
use crate::store::ContextKey;
use crate::task::{Ending, EndingKind, Owner};

/// Lies in `--context-dir`, and holds the secret in the names of the homes there.
const SECRET_FILE: &str = "homes.key";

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
            let find_and_take = || {
                let path = if is_named {
                    of_caller(root, &owner)?
                } else {
                    of_context(&root.join(key.to_string()))
                };
                take(&path, &self.homes).map(|()| path)
            };
            match offload::blocking(find_and_take) {
                Ok(path) => additions.give_folder("HOME", path),
                Err(error) => return super::cannot_start(&error),
            }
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
        remove_all(&root.join(plain_name(&owner)));
        if let Ok(secret) = fs::read(root.join(SECRET_FILE)) {
            remove_all(&root.join(secret_name(&owner, &secret)));
        }
    }
}

/// No context has an empty id, so this digest is the caller's own.
fn key_of_caller(owner: &Owner) -> ContextKey {
    ContextKey::new(owner, "")
}

/// A caller's lasting home. Those that version 0.2 made have their plain names, and keep them.
fn of_caller(root: &Path, owner: &Owner) -> io::Result<PathBuf> {
    let plain = root.join(plain_name(owner));
    if plain.exists() {
        return Ok(plain);
    }
    Ok(root.join(secret_name(owner, &secret_of(root)?)))
}

fn plain_name(owner: &Owner) -> String {
    key_of_caller(owner).to_string().replace("context", "home")
}

/// An agent may be able to list any folder here whose name it knows, so it must not be able to work this one out.
fn secret_name(owner: &Owner, secret: &[u8]) -> String {
    let name = plain_name(owner);
    let digest = sha256([name.as_bytes(), secret].concat());
    format!("{name}-{}", BASE64_URL_SAFE_NO_PAD.encode(&digest[..9]))
}

/// Random bytes that are made once, and that every replica then reads. The sandbox keeps agents from reading them.
fn secret_of(root: &Path) -> io::Result<Vec<u8>> {
    let path = root.join(SECRET_FILE);
    if !path.exists() {
        let draft = path.with_extension(format!("{:x}", fastrand::u64(..)));
        let mut file = File::options()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(&draft)?;
        file.write_all(Uuid::new_v4().as_bytes())?;
        file.sync_all()?;
        // Unlike a rename, a link never replaces the file that another turn has just made.
        let linked = fs::hard_link(&draft, &path);
        fs::remove_file(&draft)?;
        if !path.exists() {
            linked?;
        }
    }
    fs::read(path)
}
