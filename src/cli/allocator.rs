//! How soon freed memory goes back to the system. The formula in `docs/limits.md` counts only what is in use.

use mimalloc::sys::{mi_option_allow_thp, mi_option_purge_delay};

use crate::config;

/// Sets up the allocators of a server, before it starts its threads.
pub fn configure() {
    // SQLite uses the C library's allocator, and not the binary's.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    crate::agent::process::os::unmap_large_blocks_when_freed();

    // The allocator keeps freed memory for some seconds. That makes streams a sixth cheaper, but a limit counts it.
    if config::container_limit().is_some_and(|bytes| bytes < u64::MAX / 4) {
        mimalloc::option_set(mi_option_purge_delay, 0);
        // A huge page counts in full while any of it is in use, which can double the heap. Keepers turn them on again for agents.
        mimalloc::option_set(mi_option_allow_thp, 0);
        #[cfg(target_os = "linux")]
        let _ = rustix::thread::disable_transparent_huge_pages(true);
    }
}
