//! A running turn's report that has to wait: behind other large writes, or for room on the disk.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, timeout};

use super::backend::{Backend, unavailable};
use super::compaction;
use super::lanes::Request;
use super::writer::{self, lacked_space};
use crate::error::Result;
use crate::store::{Committed, Write, limits};
use crate::task::Report;

/// How long output waits for a purge to make room. A call that waits for the task so ends within 30 s.
const SPACE_PATIENCE: Duration = Duration::from_secs(20);
const SPACE_PAUSE: Duration = Duration::from_millis(250);
const NO_SPACE: &str = "The store's disk had no room for the task's output; the rest was cut.";
/// A report that starts just before a renewal is due still has most of the lease for its own write.
const REPORT_RENEWALS_PER_LEASE: u32 = 8;

/// Puts a write in its lane, and waits for its result.
pub async fn submit(lanes: &mpsc::Sender<Request>, write: &Arc<Write>) -> Result<Committed> {
    let (answer, answered) = oneshot::channel();
    let sent = lanes.send((write.clone(), answer)).await;
    sent.map_err(|_| unavailable())?;
    answered.await.map_err(|_| unavailable())?
}

/// Like [`submit`], for a write that is `report`. The turn keeps its lease for as long as that takes.
pub async fn submit_report(
    backend: &Backend,
    lanes: &mpsc::Sender<Request>,
    write: &Arc<Write>,
    report: &Report,
) -> Result<Committed> {
    let with_outputs =
        |outputs| Write::new(write.key.clone(), limits::with_outputs(report, outputs));
    let give_up = Instant::now() + SPACE_PATIENCE;
    loop {
        let is_large = writer::is_large(write);
        let mut stored = pin!(async {
            if is_large {
                compaction::finished(backend, write.key.id).await;
            }
            submit(lanes, write).await
        });
        let result = match backend.lease().filter(|_| is_large) {
            None => stored.await,
            Some(lease) => loop {
                let pause = Duration::from_micros(lease.unsigned_abs()) / REPORT_RENEWALS_PER_LEASE;
                if let Ok(result) = timeout(pause, &mut stored).await {
                    break result;
                }
                // The report is already in its lane, and its own result tells of any failure.
                let _ = submit(lanes, &with_outputs(Vec::new())).await;
            },
        };
        if !result.as_ref().is_err_and(lacked_space) {
            return result;
        }
        // Whoever stops a turn is waiting for its end.
        let head = submit(lanes, &with_outputs(Vec::new())).await?.task.head;
        let goes_on = head
            .turn_of(report.lease)
            .is_some_and(|turn| turn.stop.is_none());
        if !goes_on || Instant::now() >= give_up {
            let cut = limits::without_content(report, NO_SPACE.into());
            return submit(lanes, &with_outputs(cut)).await;
        }
        sleep(SPACE_PAUSE).await;
    }
}
