//! An agent that is the server's own child. Only its process group can be reached.

use std::io;
use std::process::ExitStatus;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group, test_kill_process_group};
use tokio::time::{Instant, sleep};

use super::command::Command;
use super::group::{Pipes, ProcessGroup, Reach, Spawned};

/// Init reaps the rest of a group, and may never do so. They run no more code either way.
const REAPING_TIME: Duration = Duration::from_millis(100);

/// With no `pre_exec` and a resolved path, std uses `posix_spawn`, whose cost does not grow with the task table.
pub fn spawn(command: &Command) -> io::Result<Spawned> {
    let (pipes, [stdin, stdout, stderr]) = Pipes::new()?;
    let mut process = tokio::process::Command::new(&command.path);
    process.args(&command.args).process_group(0);
    process.env_clear().envs(command.all_variables());
    process.stdin(stdin).stdout(stdout).stderr(stderr);
    if let Some(directory) = &command.directory {
        process.current_dir(directory);
    }
    let process = process.spawn()?;
    let id = process
        .id()
        .and_then(|id| Pid::from_raw(id.try_into().ok()?))
        .ok_or_else(|| io::Error::other("the process has no id"))?;
    Ok(pipes.lead_to(OwnChild { process, id }))
}

struct OwnChild {
    /// When this is dropped, tokio reaps the process in the background.
    process: tokio::process::Child,
    /// Of the first process, and so of the group.
    id: Pid,
}

#[tonic::async_trait]
impl ProcessGroup for OwnChild {
    fn id(&self) -> i32 {
        self.id.as_raw_pid()
    }

    async fn wait(&mut self) -> Option<ExitStatus> {
        self.process.wait().await.ok()
    }

    fn terminate(&mut self) {
        let _ = kill_process_group(self.id, Signal::TERM);
    }

    fn kill(&mut self, _: Reach) {
        let _ = kill_process_group(self.id, Signal::KILL);
        // The first process may have moved to another group. If it has exited, this does nothing.
        let _ = self.process.start_kill();
    }

    async fn gone(&mut self) {
        self.wait().await;
        let give_up = Instant::now() + REAPING_TIME;
        while test_kill_process_group(self.id).is_ok() && Instant::now() < give_up {
            sleep(Duration::from_millis(2)).await;
        }
    }
}
