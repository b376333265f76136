//! The keepers that have no agent. Starting one costs more than starting a small agent, so they are used again.

use std::io;
use std::os::fd::OwnedFd;
use std::process::Stdio;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::net::UnixStream;
use tokio::time::{Instant, sleep_until};

use super::helper::{self, Filter};

const IDLE_TIME: Duration = Duration::from_secs(5);
/// Only a keeper that someone has stopped takes this long.
pub const ANSWER_TIME: Duration = Duration::from_secs(10);

/// Helpers belong to the process, like the binary that they come from, so all agents share them.
static POOL: Mutex<Pool> = Mutex::new(Pool {
    idle: Vec::new(),
    is_trimmed: false,
});

struct Pool {
    /// The oldest is first.
    idle: Vec<Idle>,
    /// Whether [`trim`] runs.
    is_trimmed: bool,
}

struct Idle {
    keeper: UnixStream,
    filter: Filter,
    since: Instant,
}

pub fn take(filter: Filter) -> Option<UnixStream> {
    let idle = &mut POOL.lock().idle;
    let newest = idle.iter().rposition(|one| one.filter == filter)?;
    Some(idle.remove(newest).keeper)
}

pub fn put_back(keeper: UnixStream, filter: Filter) {
    let mut pool = POOL.lock();
    pool.idle.push(Idle {
        keeper,
        filter,
        since: Instant::now(),
    });
    if !pool.is_trimmed {
        pool.is_trimmed = true;
        tokio::spawn(trim());
    }
}

/// Hangs up on keepers that have been idle for long, which ends them.
async fn trim() {
    loop {
        let oldest = {
            let mut pool = POOL.lock();
            pool.idle.retain(|one| one.since.elapsed() < IDLE_TIME);
            pool.is_trimmed = !pool.idle.is_empty();
            pool.idle.first().map(|one| one.since)
        };
        let Some(since) = oldest else { return };
        sleep_until(since + IDLE_TIME).await;
    }
}

pub fn start_keeper(filter: Filter) -> io::Result<UnixStream> {
    let (ours, theirs) = UnixStream::pair()?;
    let mut command = tokio::process::Command::new(helper::OWN_BINARY);
    command.arg0(helper::KEEPER);
    command.args(helper::first_file_limit().map(|limit| limit.to_string()));
    command.args(filter.argument());
    // Root's agents can read their keeper's environment, so that has only what the binary may need to load.
    let libraries =
        std::env::vars_os().filter(|(name, _)| name == "LD_LIBRARY_PATH" || name == "LD_PRELOAD");
    command.env_clear().envs(libraries);
    if helper::started_with_huge_pages() {
        command.env(helper::HUGE_PAGES_VARIABLE, "0");
    }
    command.stdin(OwnedFd::from(theirs.into_std()?));
    command.stdout(Stdio::null()).stderr(Stdio::null());
    // Tokio reaps a child whose handle has been dropped.
    command.spawn()?;
    Ok(ours)
}
