//! How the binary runs itself again.

use std::sync::OnceLock;

use rustix::process::{Resource, getrlimit};
use rustix::thread::transparent_huge_pages_are_disabled;

/// This stays the running version, even when an upgrade has replaced the file.
pub const OWN_BINARY: &str = "/proc/self/exe";
/// This name leaves out "a2ad", so that killing the server by name spares those who clean up after it.
pub const KEEPER: &str = "agent-keeper";
/// Set to 0, this keeps the allocator from using huge pages, which would triple a keeper's memory.
pub const HUGE_PAGES_VARIABLE: &str = "MIMALLOC_ALLOW_THP";

/// The seccomp filter of a keeper. That stays for life, so a keeper serves only the agents that need its kind.
#[derive(Clone, Copy, PartialEq)]
pub enum Filter {
    None,
    Sandbox,
    /// The sandbox's, and that of `--allow-net`.
    Network,
}

impl Filter {
    /// How a keeper is told of it.
    pub fn argument(self) -> Option<&'static str> {
        match self {
            Self::None => None,
            Self::Sandbox => Some("sandboxed"),
            Self::Network => Some("proxied"),
        }
    }

    pub fn of_argument(argument: Option<&str>) -> Self {
        let mut kinds = [Self::Sandbox, Self::Network].into_iter();
        kinds
            .find(|kind| kind.argument() == argument)
            .unwrap_or(Self::None)
    }
}

/// Set if helpers can be run, to the soft limit on open files that the binary started with.
static FIRST_FILE_LIMIT: OnceLock<u64> = OnceLock::new();
/// The server may turn them off for itself later, which must not reach its agents.
static STARTED_WITH_HUGE_PAGES: OnceLock<bool> = OnceLock::new();

/// Notes that this process is the `a2ad` binary.
pub fn make_available() {
    STARTED_WITH_HUGE_PAGES.get_or_init(|| transparent_huge_pages_are_disabled() == Ok(false));
    // The /proc of another PID namespace would make a keeper signal the wrong processes.
    let own_id = std::process::id().to_string();
    if std::fs::read_link("/proc/self").is_ok_and(|id| id.as_os_str() == own_id.as_str()) {
        FIRST_FILE_LIMIT.get_or_init(|| getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX));
    }
}

pub fn is_available() -> bool {
    FIRST_FILE_LIMIT.get().is_some()
}

pub fn started_with_huge_pages() -> bool {
    STARTED_WITH_HUGE_PAGES.get() == Some(&true)
}

/// Agents get this limit back: `select` breaks on a high descriptor, and some programs close every possible one.
pub fn first_file_limit() -> Option<u64> {
    FIRST_FILE_LIMIT.get().copied()
}
