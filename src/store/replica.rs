//! What tells this server from the others that share its store.

use std::sync::{Arc, LazyLock};

/// This server's name among replicas: `HOST:PID`.
pub static REPLICA: LazyLock<Arc<str>> = LazyLock::new(|| {
    let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
    format!("{}:{}", host.trim(), std::process::id()).into()
});

/// A number for a lease or a replica. It comes from the system's entropy, so no two servers share a sequence.
pub fn random_id() -> u64 {
    uuid::Uuid::new_v4().as_u64_pair().1
}
