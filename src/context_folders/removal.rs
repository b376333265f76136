//! Removes the folders of the contexts that the store no longer has.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::task::spawn_blocking;

use crate::agent::process::{open_unlisted, remove_all};
use crate::engine::{Engine, retry_while_unavailable, work_off};
use crate::store::{ContextKey, Job, JobKind};

const SWEEP_PAUSE: Duration = Duration::from_secs(3600);

/// A folder gets this in front of its name while it is being removed.
const DOOMED: &str = "removed-";

/// Each durable store that uses a root leaves an empty file there, with this in front of its digest.
const MARK: &str = "store-";

pub struct Remover {
    pub engine: Arc<Engine>,
    pub roots: Arc<BTreeSet<PathBuf>>,
    /// `None` for the memory store.
    pub store_digest: Option<String>,
}

impl Remover {
    /// Does the jobs that purges leave. Now and then it also sweeps up the folders that no job names, such as a
    /// memory store's after a restart.
    pub async fn run(self) {
        let clear = |job: Job| {
            let this = &self;
            async move {
                for root in this.roots.iter() {
                    report(root, this.remove_if_unused(root, job.context()).await);
                }
                Ok(())
            }
        };
        let sweep = async {
            let mut sweeps = tokio::time::interval(SWEEP_PAUSE);
            loop {
                sweeps.tick().await;
                for root in self.roots.iter() {
                    report(root, self.sweep(root).await);
                }
            }
        };
        let (store, signals) = (&*self.engine.store, &self.engine.signals);
        tokio::join!(
            work_off(store, signals, JobKind::ClearContext, clear),
            sweep
        );
    }

    async fn sweep(&self, root: &Path) -> io::Result<()> {
        let retain = Duration::from_micros(self.engine.policy.retain.unsigned_abs());
        let (path, digest) = (root.to_owned(), self.store_digest.clone());
        // That this store does not know a folder says nothing if another may, as after a start with `--store` left out.
        if let Some(mark) = spawn_blocking(move || mark_and_find_other(&path, digest)).await?? {
            tracing::warn!(
                ?mark,
                "another store has used this --context-dir, so no unknown folder is removed; give each store its own, or delete this file if that store is gone"
            );
            return Ok(());
        }
        let path = root.to_owned();
        for context in spawn_blocking(move || untouched_for(&path, retain)).await?? {
            report(root, self.remove_if_unused(root, context).await);
        }
        Ok(())
    }

    async fn remove_if_unused(&self, root: &Path, context: ContextKey) -> io::Result<()> {
        // Removing takes long, so the folder first gets a name that no turn asks for. If that is cut short, the same
        // job comes again and finds the rest there.
        let doomed = root.join(format!("{DOOMED}{context}"));
        let path = root.join(context.to_string());
        let (to_lock, left_over) = (path.clone(), doomed.clone());
        let prepare = move || {
            remove_all(&left_over);
            super::grouped::restore(&to_lock)?;
            super::lock(&to_lock, File::lock)
        };
        let Some(lock) = spawn_blocking(prepare).await?? else {
            return Ok(());
        };
        let stored = retry_while_unavailable(|| self.engine.store.context_memo(context)).await;
        if stored.map_err(io::Error::other)?.is_some() {
            return Ok(());
        }
        let remove = move || {
            remove_all(&super::homes::of_context(&path));
            super::grouped::move_away(&path, &doomed)?;
            drop(lock);
            remove_all(&doomed);
            Ok(())
        };
        spawn_blocking(remove).await?
    }
}

/// A folder that cannot be removed does not keep the others.
fn report(root: &Path, result: io::Result<()>) {
    if let Err(error) = result {
        tracing::warn!(root = %root.display(), %error, "could not remove a context's folder");
    }
}

/// Leaves this store's mark in `root`, and gives that of another store, if there is one.
fn mark_and_find_other(root: &Path, digest: Option<String>) -> io::Result<Option<PathBuf>> {
    let own = digest.map(|digest| root.join(format!("{MARK}{digest}")));
    // A worker may have put a link in its place, which this does not follow.
    if let Some(Err(error)) = own.as_ref().map(File::create_new)
        && error.kind() != io::ErrorKind::AlreadyExists
    {
        return Err(error);
    }
    for entry in open_unlisted(root, || fs::read_dir(root))? {
        let entry = entry?;
        if entry.file_name().to_string_lossy().starts_with(MARK) && Some(entry.path()) != own {
            return Ok(Some(entry.path()));
        }
    }
    Ok(None)
}

/// The contexts whose folders have had no turn for this long. Whatever else is in `root` is not ours.
fn untouched_for(root: &Path, time: Duration) -> io::Result<Vec<ContextKey>> {
    let mut contexts = Vec::new();
    for entry in open_unlisted(root, || fs::read_dir(root))? {
        let entry = entry?;
        if let Ok(context) = entry
            .file_name()
            .to_string_lossy()
            .trim_start_matches(DOOMED)
            .parse()
            && let Ok(modified) = entry.metadata().and_then(|found| found.modified())
            && modified.elapsed().is_ok_and(|age| age > time)
        {
            contexts.push(context);
        }
    }
    Ok(contexts)
}
