//! How soon freed memory goes back to the system. The formula in `docs/limits.md` counts only what is in use.

use std::time::Duration;

use mimalloc::sys::{mi_option_allow_thp, mi_option_purge_delay};

use crate::config;

/// Huge pages make large artifacts a fifth cheaper. But one counts in full while any of it is in use, which adds some
/// 50 MiB. From this limit on, the defaults leave that much room beside the formula.
const HUGE_PAGES_FROM_BYTES: u64 = 1 << 30;

/// Sets up the allocators of a server, before it starts its threads.
pub fn configure() {
    // SQLite uses the C library's allocator, and not the binary's.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    crate::agent::process::os::unmap_large_blocks_when_freed();

    let Some(limit) = config::container_limit().filter(|&bytes| bytes < u64::MAX / 4) else {
        return;
    };
    // The allocator keeps freed memory for some seconds. That makes streams a sixth cheaper, but a limit counts it.
    mimalloc::option_set(mi_option_purge_delay, 0);
    if limit < HUGE_PAGES_FROM_BYTES {
        mimalloc::option_set(mi_option_allow_thp, 0);
        // Keepers turn them on again for agents.
        #[cfg(target_os = "linux")]
        let _ = rustix::thread::disable_transparent_huge_pages(true);
    }
}

/// How long a spare thread waits for work before it ends.
///
/// Each thread keeps about 1 MiB of freed memory for itself, and a burst of large work leaves dozens of them. So where
/// freed memory must go back at once, they end at once too.
pub fn idle_thread_life() -> Duration {
    match mimalloc::option_get(mi_option_purge_delay) {
        0 => Duration::from_millis(5),
        _ => Duration::from_secs(10),
    }
}
