//! The folders of `--context-dir`: one for each context, which goes when the context's last task is purged.
//!
//! A turn and a removal may meet, also on two replicas. The removal holds a lock on the folder from its look at the
//! store until the folder is out of the way, and a turn waits for that lock before it takes the folder.

mod grouped;
pub mod homes;
mod removal;

use std::collections::BTreeSet;
use std::fs::{DirBuilder, File};
use std::io::{self, ErrorKind::NotFound};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use tokio::task::spawn_blocking;

pub use self::removal::Remover;
use crate::agent::process::os::{Sandbox, real_path};
use crate::agent::process::{Original, forbid_listing, remove_all};
use crate::agent::{Agent, AgentSettings, AnyAgent, Turn};
use crate::error::{ErrorKind, Result};
use crate::store::ContextKey;
use crate::task::{Ending, Owner, Reason};

/// Gives each turn of an agent its context's folder.
pub struct WithFolder {
    pub name: Arc<str>,
    pub root: PathBuf,
    /// What the folder starts as a copy of.
    pub original: Option<Arc<Original>>,
    /// Whether one process serves all of a caller's contexts, and no other caller's.
    pub groups_by_caller: bool,
    pub agent: Box<dyn AnyAgent>,
}

impl Agent for WithFolder {
    async fn run(&self, mut turn: Turn) -> Ending {
        let owner = Owner {
            agent: self.name.clone(),
            caller: turn.input.caller.clone(),
        };
        let context = ContextKey::new(&owner, &turn.message().context_id);
        let (path, original) = (self.root.join(context.to_string()), self.original.clone());
        let is_grouped = self.groups_by_caller && !owner.caller.is_empty();
        let group = is_grouped.then(|| grouped::of_caller(&self.root, &owner));
        let for_caller = &mut turn.input.additions.for_caller;
        for_caller.writable.extend(group.clone());
        let prepare = move || take(path, original.as_deref(), group.as_deref());
        let folder = match async { spawn_blocking(prepare).await? }.await {
            Ok(folder) => folder,
            Err(error) => return cannot_start(&error),
        };
        let additions = &mut turn.input.additions.for_context;
        additions.give_folder("A2A_CONTEXT_DIR", folder.clone());
        turn.input.context.folder = Some(folder);
        self.agent.run(turn).await
    }
}

fn cannot_start(error: &io::Error) -> Ending {
    let cause = format!("its folders could not be made: {error}");
    Ending::fault(Reason::Spawn, format!("The turn could not start: {cause}."))
}

/// Makes the folder unless it exists.
fn take(path: PathBuf, original: Option<&Original>, group: Option<&Path>) -> io::Result<PathBuf> {
    loop {
        grouped::restore(&path)?;
        match group {
            Some(group) => grouped::create(&path, group)?,
            None => create_as_copy(&path, original)?,
        }
        if let Some(folder) = lock(&path, File::lock_shared)? {
            // This is how a sweep knows that the folder is in use.
            folder.set_modified(SystemTime::now())?;
            return Ok(path);
        }
    }
}

/// Makes the folder unless it exists. With no `original` it is empty.
fn create_as_copy(path: &Path, original: Option<&Original>) -> io::Result<()> {
    let Some(original) = original.filter(|_| !path.exists()) else {
        return create(path);
    };
    // Another turn may be making it too, and must not find it half made.
    let draft = path.with_extension(format!("{:x}", fastrand::u64(..)));
    let made = create(&draft)
        .and_then(|()| original.copy_to(&draft))
        .and_then(|()| std::fs::rename(&draft, path));
    remove_all(&draft);
    if path.exists() { Ok(()) } else { made }
}

/// `None` if there is no folder at `path`, or it was moved away during the wait.
fn lock(path: &Path, wait: fn(&File) -> io::Result<()>) -> io::Result<Option<File>> {
    // With the dot only a folder can be opened. A FIFO would wait for a writer.
    let folder = match File::open(path.join(".")) {
        Err(error) if error.kind() == NotFound => return Ok(None),
        folder => folder?,
    };
    // Where locks do not work, a folder is still better than none.
    let _ = wait(&folder);
    let id = folder.metadata()?.ino();
    Ok(path
        .metadata()
        .is_ok_and(|now| now.ino() == id)
        .then_some(folder))
}

/// Every agent's `--context-dir`.
pub fn roots(agents: &[AgentSettings]) -> BTreeSet<PathBuf> {
    agents
        .iter()
        .filter_map(|agent| agent.context_dir.clone())
        .collect()
}

/// The same, each of which exists when this returns.
pub fn create_roots(agents: &[AgentSettings]) -> Result<BTreeSet<PathBuf>> {
    let roots = roots(agents);
    let programs = agents.iter().filter_map(|agent| agent.kind.program());
    let listable = programs.flat_map(|program| program.confinement.listable_folders());
    let listable: BTreeSet<_> = listable.collect();
    for root in &roots {
        create(root).map_err(|error| {
            let root = root.display();
            ErrorKind::Internal.error(format!(
                "cannot make {root}: {error}; choose another --context-dir"
            ))
        })?;
        // Where a sandbox has to let an agent list a folder above the root, the root's mode keeps the names in it private.
        if real_path(root)
            .ancestors()
            .any(|above| listable.contains(above))
            && let Err(error) = forbid_listing(root)
        {
            tracing::warn!(?root, %error, "agents can list the names of other contexts' files; move --context-dir out of the command's folder");
        }
    }
    Ok(roots)
}

/// Shuts all the `roots` to each sandboxed agent. A turn is let into its own context's folder as it starts.
pub fn hide_roots(agents: &mut [AgentSettings], roots: &Arc<BTreeSet<PathBuf>>) {
    for agent in agents {
        // Such a worker serves any context, and a sandbox cannot be widened later.
        let open = agent
            .context_dir
            .clone()
            .filter(|_| agent.kind.mixes_callers());
        let Some(program) = agent.kind.program_mut() else {
            continue;
        };
        let template = agent
            .homes
            .as_mut()
            .and_then(|homes| homes.template.as_mut());
        for original in program.original.iter_mut().chain(template) {
            original.hidden.extend(roots.iter().cloned());
        }
        if program.confinement.sandbox != Sandbox::Off {
            program.confinement.context_roots = roots.clone();
            program.confinement.writable.extend(open.clone());
            program.confinement.open_root = open;
        }
    }
}

/// Makes a folder, and any that lead to it, for this user alone.
fn create(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}
