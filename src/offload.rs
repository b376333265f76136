//! Keeps work on large data from holding up other calls.
//!
//! The thread that does such work first hands its other tasks to a new one. That lets the work borrow,
//! which a task on the blocking pool could not.

use std::future::poll_fn;

use futures_util::FutureExt;
use tokio::runtime::{Handle, RuntimeFlavor};

/// Less than this takes a few milliseconds at worst.
const HEAVY_BYTES: usize = 256 << 10;

/// Runs `work`, whose cost grows with `bytes`.
pub fn run<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    if bytes >= HEAVY_BYTES {
        blocking(work)
    } else {
        work()
    }
}

/// Runs `work`, which may take long.
pub fn blocking<T>(work: impl FnOnce() -> T) -> T {
    // A program that embeds the server may run it on a single thread.
    let has_threads = |runtime: Handle| runtime.runtime_flavor() == RuntimeFlavor::MultiThread;
    if Handle::try_current().is_ok_and(has_threads) {
        tokio::task::block_in_place(work)
    } else {
        work()
    }
}

/// Runs `future`, whose work before its first wait grows with `bytes`.
pub async fn start<F: Future + Unpin>(mut bytes: usize, mut future: F) -> F::Output {
    poll_fn(|context| run(std::mem::take(&mut bytes), || future.poll_unpin(context))).await
}
