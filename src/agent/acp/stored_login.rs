//! For an agent that stores its key's placeholder in its HOME, as Codex does. The next process has another.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rustix::fs::{Mode, OFlags};
use serde_json::Value;
use tokio::sync::{Mutex as Lock, OwnedMutexGuard};

use super::dialects;
use crate::agent::process::Program;
use crate::proxy::PLACEHOLDER_PREFIX;

const MAX_LOGIN_BYTES: u64 = 64 * 1024;

/// The callers that have a login under way. There are no more of them than processes.
static LOGINS: Mutex<Vec<(String, Weak<Lock<()>>)>> = Mutex::new(Vec::new());

/// Whether the agent that answered `initialize` so has to log in though it does not ask to.
pub fn needs_renewal(program: &Program, agent: &Value) -> bool {
    let networks = program.confinement.network.iter();
    let mut secrets = networks.flat_map(|network| &network.secrets);
    secrets.any(|secret| dialects::stores_key(agent, &secret.name)) && !has_operators_login(program)
}

/// An agent with no HOME of its own may find the operator's login, which a new one would destroy.
fn has_operators_login(program: &Program) -> bool {
    let folder = |name| program.variables.get(OsStr::new(name)).map(PathBuf::from);
    let folder = folder("CODEX_HOME").or_else(|| Some(folder("HOME")?.join(".codex")));
    let login = folder.and_then(|folder| read(&folder.join("auth.json")).ok());
    login.is_some_and(|text| !text.is_empty() && !text.contains(PLACEHOLDER_PREFIX))
}

/// The agent may have put a pipe there, or a file with no end.
fn read(path: &Path) -> io::Result<String> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    io::read_to_string(file.take(MAX_LOGIN_BYTES))
}

/// A login writes the file and then reads it back. A caller's processes share that file, so they log in one at a time.
pub async fn wait_for_others(caller: &str) -> OwnedMutexGuard<()> {
    lock_of(caller).lock_owned().await
}

fn lock_of(caller: &str) -> Arc<Lock<()>> {
    let mut logins = LOGINS.lock();
    logins.retain(|(_, lock)| lock.strong_count() > 0);
    let known = logins.iter().find(|(whose, _)| whose == caller);
    let known = known.and_then(|(_, lock)| lock.upgrade());
    known.unwrap_or_else(|| {
        let lock = Arc::new(Lock::new(()));
        logins.push((caller.to_owned(), Arc::downgrade(&lock)));
        lock
    })
}
