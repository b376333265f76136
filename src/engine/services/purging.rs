//! Removes the finished tasks that are older than `--retain`.

use std::sync::Arc;

use tokio::time::sleep;

use crate::clock;
use crate::engine::writer::{RETRY_PAUSE, log_failure};
use crate::store::Store;
use crate::task::{Micros, SECOND};

/// The least time between two purges, so that tasks which expire close together go together.
const PAUSE: Micros = SECOND / 4;

pub async fn run(store: Arc<dyn Store>, retain: Micros) {
    let retain = retain.max(store.min_retention());
    loop {
        let now = clock::now();
        let purged = store.purge(now.saturating_sub(retain)).await;
        match purged.map(|oldest| oldest.unwrap_or(now).saturating_add(retain)) {
            // A store removes only so many tasks at a time, and more have expired.
            Ok(next_expiry) if next_expiry < now => tokio::task::yield_now().await,
            Ok(next_expiry) => sleep(clock::until(next_expiry.max(now + PAUSE))).await,
            Err(error) => {
                log_failure("purge finished tasks", &error);
                sleep(RETRY_PAUSE).await;
            }
        }
    }
}
