//! Decides which thread does a piece of work. Small work stays where it is, because a move costs more than it does.
//!
//! Work on large data must not hold up other calls. The thread that does such work first hands its other tasks to a new one. That lets the work borrow,
//! which a task on the blocking pool could not.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Waker};

use bytes::Bytes;
use futures_util::FutureExt;
use tokio::runtime::{Handle, RuntimeFlavor};

/// Less than this takes a few milliseconds at worst.
pub const HEAVY_BYTES: usize = 256 << 10;
/// Copying or freeing less than this takes about a millisecond at worst.
pub const BULK_BYTES: usize = 1 << 20;

/// Runs `work`, whose cost grows with `bytes`.
pub fn run<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    if bytes >= HEAVY_BYTES {
        blocking(work)
    } else {
        work()
    }
}

/// Runs `work`, which only copies `bytes`, and so gets through more of them in the same time.
pub fn copy<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    if bytes >= BULK_BYTES {
        blocking(work)
    } else {
        work()
    }
}

/// Drops `value`, which holds `bytes`. Giving much memory back to the system takes long, so another thread does that.
/// This never waits, and may be called under a lock.
pub fn discard(bytes: usize, value: impl Send + 'static) {
    if bytes >= BULK_BYTES
        && let Ok(runtime) = Handle::try_current()
    {
        runtime.spawn_blocking(move || drop(value));
    }
}

/// The same bytes, which are [discarded](discard) when the last slice of them is dropped.
pub fn freed_apart(bytes: Bytes) -> Bytes {
    if bytes.len() < BULK_BYTES {
        return bytes;
    }
    on_drop(bytes, |bytes| discard(bytes.len(), bytes))
}

/// The same bytes, which are handed to `last` when the last slice of them is dropped.
pub fn on_drop(bytes: Bytes, last: impl FnOnce(Bytes) + Send + 'static) -> Bytes {
    struct Owner<F: FnOnce(Bytes)>(Bytes, Option<F>);

    impl<F: FnOnce(Bytes)> AsRef<[u8]> for Owner<F> {
        fn as_ref(&self) -> &[u8] {
            &self.0
        }
    }

    impl<F: FnOnce(Bytes)> Drop for Owner<F> {
        fn drop(&mut self) {
            if let Some(last) = self.1.take() {
                last(std::mem::take(&mut self.0));
            }
        }
    }

    Bytes::from_owner(Owner(bytes, Some(last)))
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

/// Runs `future` here until it first waits. If it is not done by then, gives it back, to be spawned.
pub fn until_it_waits<F: Future<Output = ()>>(future: F) -> Option<Pin<Box<F>>> {
    let mut future = Box::pin(future);
    // The task that takes it over polls it again, which replaces this waker.
    let mut context = Context::from_waker(Waker::noop());
    let is_done = future.as_mut().poll(&mut context).is_ready();
    (!is_done).then_some(future)
}
