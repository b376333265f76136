//! The HOME that each caller of a coding agent has on a shared server.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use crate::agent::AgentSettings;
use crate::agent::process::remove_all;
use crate::store::ContextKey;
use crate::task::Owner;

/// Makes `owner`'s home, as a copy of `template`, unless it exists. `context` is the turn's folder under `root`.
pub fn take(
    root: &Path,
    context: &Path,
    owner: &Owner,
    template: Option<&Path>,
) -> io::Result<PathBuf> {
    // Callers without names cannot be told apart, so there each context has one. Its agent can replace it with a
    // link, so it does not lie in the context's folder.
    let home = if owner.caller.is_empty() {
        of_context(context)
    } else {
        of_caller(root, owner)
    };
    if home.exists() {
        return Ok(home);
    }
    // Another turn may be making it too, and must not find it half made.
    let draft = home.with_extension(format!("{:x}", fastrand::u64(..)));
    let made = match template {
        Some(template) => copy(template, &draft),
        None => super::create(&draft),
    };
    let made = made.and_then(|()| fs::rename(&draft, &home));
    remove_all(&draft);
    if home.exists() {
        Ok(home)
    } else {
        made.map(|()| home)
    }
}

/// `context` is its folder.
pub fn of_context(context: &Path) -> PathBuf {
    context.with_extension("home")
}

/// Removes the home that `caller` has at this agent, with the sessions in it.
pub fn erase(agent: &AgentSettings, caller: &str) {
    if let Some(root) = &agent.context_dir {
        remove_all(&of_caller(
            root,
            &Owner {
                agent: agent.name.clone(),
                caller: caller.into(),
            },
        ));
    }
}

/// No context has an empty id, so this digest is the caller's own.
fn of_caller(root: &Path, owner: &Owner) -> PathBuf {
    root.join(
        ContextKey::new(owner, "")
            .to_string()
            .replace("context", "home"),
    )
}

/// Links stay links, and sockets and the like are left out.
fn copy(from: &Path, to: &Path) -> io::Result<()> {
    super::create(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let (from, to, kind) = (entry.path(), to.join(entry.file_name()), entry.file_type()?);
        if kind.is_dir() {
            copy(&from, &to)?;
        } else if kind.is_symlink() {
            std::os::unix::fs::symlink(fs::read_link(from)?, to)?;
        } else if kind.is_file() {
            fs::copy(from, to)?;
        }
    }
    Ok(())
}
