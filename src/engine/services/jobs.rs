//! Does the work that the store keeps as [`Job`]s.

use futures_util::future::join_all;

use crate::engine::writer::{RETRY_PAUSE, log_failure};
use crate::error::{ErrorKind, Result};
use crate::store::{Job, JobKind, Signals, Store};

const JOBS_AT_ONCE: usize = 256;

/// Gives `handle` each job of this kind, for ever. If that fails, the job comes again.
pub async fn work_off<F: Future<Output = Result<()>>>(
    store: &dyn Store,
    signals: &Signals,
    kind: JobKind,
    handle: impl Fn(Job) -> F,
) {
    let mut stored = signals.jobs.subscribe();
    loop {
        stored.mark_unchanged();
        let round = async {
            let jobs = store.jobs(kind, JOBS_AT_ONCE).await?;
            let (mut done, mut outcome) = (Vec::new(), Ok(jobs.len()));
            // The jobs run side by side, so that a SQL store can put their writes in one commit.
            let results = join_all(jobs.iter().cloned().map(&handle)).await;
            for (job, result) in jobs.into_iter().zip(results) {
                match result {
                    Err(error) if error.kind != ErrorKind::TaskNotFound => outcome = Err(error),
                    _ => done.push(job),
                }
            }
            if !done.is_empty() {
                store.finish_jobs(&done).await?;
            }
            outcome
        };
        match round.await {
            Ok(JOBS_AT_ONCE) => tokio::task::yield_now().await,
            Ok(_) => _ = stored.changed().await,
            Err(error) => {
                log_failure("do a stored job", &error);
                tokio::time::sleep(RETRY_PAUSE).await;
            }
        }
    }
}
