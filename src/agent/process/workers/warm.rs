//! Starts the workers of `--python` ahead of the first turn, since importing a framework takes seconds.

use super::Workers;
use crate::agent::pool::{Key, Partition};
use crate::agent::process::{WorkerScope, os};
use crate::budget::Permit;

impl Workers {
    /// A worker that serves one caller cannot start before that caller is known.
    pub(super) fn start_all(&self, outputs: &Permit) {
        let program = &self.pool.program;
        if !program.is_python || program.worker_scope != WorkerScope::Server {
            return;
        }
        let key = Key {
            partition: Partition::Server,
            preference: None,
        };
        self.pool.retire_outdated();
        for _ in 0..self.pool.size.workers {
            let Some(lease) = self.pool.try_acquire_new(&key) else {
                return;
            };
            // A turn may have taken a place in it meanwhile, and then starts it.
            let starting = lease.member.starting.try_lock();
            if starting.is_err() || lease.member.process.lock().is_some() {
                continue;
            }
            lease.note_start();
            match program.command_for_all().and_then(os::spawn_blocking) {
                Ok(spawned) => {
                    let worker = self.adopt(&lease.member, spawned, outputs);
                    *lease.member.process.lock() = Some(worker);
                }
                Err(error) => {
                    tracing::warn!(agent = %program.agent, %error, "a worker could not be started");
                    return;
                }
            }
        }
    }
}
