//! What the layers around an agent add to the process that works on a turn.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use super::process::Folder;

/// A process gets the additions that hold for as long as it lives. So one that serves a single turn gets all sets, an
/// ACP agent gets those for its caller and its context, and a `jsonl` worker that serves all callers gets none.
#[derive(Default)]
pub struct ProcessAdditions {
    /// These are the same for every turn of the caller. With no authentication, each context counts as a caller.
    pub for_caller: Additions,
    /// These are the same for every turn of the context.
    pub for_context: Additions,
    /// These hold only while this turn runs.
    pub for_turn: Additions,
}

/// Variables and sandbox rules, on top of those that the agent's options give.
#[derive(Default)]
pub struct Additions {
    pub variables: BTreeMap<OsString, OsString>,
    pub writable: Vec<PathBuf>,
    /// Temporary folders that must last as long as the process.
    pub borrowed: Vec<Arc<Folder>>,
}

impl Additions {
    pub fn set(&mut self, name: &str, value: impl Into<OsString>) {
        self.variables.insert(name.into(), value.into());
    }

    /// Lets the process write in `folder`, and gives it the path in the variable `name`.
    pub fn give_folder(&mut self, name: &str, folder: PathBuf) {
        self.set(name, &folder);
        self.writable.push(folder);
    }
}
