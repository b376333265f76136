//! `jsonl` mode with a pool of long-lived processes that serve turn after turn.

mod assign;
mod warm;

use std::io;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::sync::{Semaphore, mpsc};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::child::{self, Child, PIPE_LINGER};
use super::conversation::{ConversationEnd, FromAgent, converse};
use super::lines::Lines;
use super::os::{self, Reach, Spawned};
use super::pipes::OutputPipe;
use super::worker::Worker;
use super::{Program, WorkerScope, server_lines};
use crate::agent::pool::{Key, Lease, Lineage, Member, Partition, Pool, PoolSize, Role};
use crate::agent::{AnyAgent, Turn};
use crate::budget::Permit;
use crate::task::{Ending, Output, Reason};

const BROKEN_PIPE: &str =
    "The worker was killed: it closed its stdin or stdout, or wrote an endless line.";

/// Starts one worker's process, for the first turn that needs it.
type Spawner = Box<dyn Fn(&Turn) -> io::Result<Spawned> + Send + Sync>;

/// Starts workers as turns need them, and stops them all when it is dropped.
pub struct Workers {
    pool: Arc<Pool<Arc<Worker>>>,
    spawner: Spawner,
    /// Bounds the turns that have given their slots back, to wait for one worker.
    without_slot: Semaphore,
}

/// A turn in a worker.
struct Assignment<'a> {
    lease: Lease<'a, Arc<Worker>>,
    worker: Arc<Worker>,
    task_id: &'a str,
    from_agent: FromAgent,
}

impl Workers {
    pub fn new(
        program: Program,
        size: PoolSize,
        lineage: Arc<Lineage>,
        replaced: CancellationToken,
    ) -> Self {
        let to_start = program.clone();
        let spawner =
            Box::new(move |turn: &Turn| os::spawn_blocking(to_start.command_for_worker(turn)?));
        Self::with_spawner(program, size, lineage, replaced, spawner)
    }

    pub(super) fn with_spawner(
        program: Program,
        size: PoolSize,
        lineage: Arc<Lineage>,
        replaced: CancellationToken,
        spawner: Spawner,
    ) -> Self {
        Self {
            pool: Pool::new(program, size, Role::Worker, lineage, replaced),
            spawner,
            without_slot: Semaphore::new(size.workers * size.concurrency),
        }
    }

    /// Puts the turn in the worker of `lease`. If that cannot be started, one that runs and has room will do.
    async fn enter<'a>(
        &'a self,
        mut lease: Lease<'a, Arc<Worker>>,
        key: &Key<'_>,
        turn: &'a Turn,
    ) -> io::Result<Assignment<'a>> {
        let worker = loop {
            match self.worker_of(&lease, turn).await {
                Ok(worker) => break worker,
                Err(error) => {
                    tracing::warn!(agent = %self.pool.program.agent, %error, "a worker could not be started");
                    self.pool.note_failure(&lease.member);
                    lease = self.pool.try_acquire_running(key).ok_or(error)?;
                }
            }
        };
        Ok(Assignment {
            lease,
            from_agent: worker.enter(turn),
            worker,
            task_id: &turn.message().task_id,
        })
    }

    /// Starts the worker, unless another turn has done so.
    async fn worker_of(
        &self,
        lease: &Lease<'_, Arc<Worker>>,
        turn: &Turn,
    ) -> io::Result<Arc<Worker>> {
        let _starting = lease.member.starting.lock().await;
        if let Some(worker) = lease.member.process.lock().clone() {
            return Ok(worker);
        }
        // A turn may begin in its connection's task. A start blocks, so it must not hold up that connection's other calls.
        tokio::task::yield_now().await;
        lease.note_start();
        let worker = self.adopt(&lease.member, (self.spawner)(turn)?, &turn.outputs);
        *lease.member.process.lock() = Some(worker.clone());
        Ok(worker)
    }

    /// Looks after a new process. What it writes counts toward the budget of `outputs`.
    fn adopt(
        &self,
        member: &Arc<Member<Arc<Worker>>>,
        spawned: Spawned,
        outputs: &Permit,
    ) -> Arc<Worker> {
        let program = &self.pool.program;
        let (to_agent, lines_out) = mpsc::unbounded_channel();
        let speaker = Arc::new(OnceLock::<Weak<Worker>>::new());
        let (name, its_worker) = (program.agent.clone(), speaker.clone());
        let log = move |pid, line: &str| {
            let worker = its_worker.get().and_then(Weak::upgrade);
            let task = worker.and_then(|worker| worker.task_of_stderr(line));
            let task = task.map(tracing::field::display);
            tracing::info!(agent = %name, task, worker = pid, stderr = line);
        };
        let (mut child, stdin, stdout) = Child::new(spawned, log);
        program.log_refusals(&mut child);
        // Daemons that it leaves may come from turns that ended well, so they are spared.
        child.reach = Reach::Group;
        let worker = Arc::new(Worker::new(&child, to_agent));
        speaker.get_or_init(|| Arc::downgrade(&worker));
        tracing::info!(agent = %program.agent, worker = worker.pid, "worker started");
        tokio::spawn(supervise(
            self.pool.clone(),
            member.clone(),
            worker.clone(),
            child,
            stdin.write_lines(lines_out),
            stdout,
            Lines::new(program.max_task_bytes, outputs.sibling_for_workers()),
        ));
        worker
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.pool.close();
    }
}

impl AnyAgent for Workers {
    fn run(&self, turn: Turn) -> BoxFuture<'_, Ending> {
        Box::pin(self.run_turn(turn))
    }

    fn warm_up(&self, outputs: &Permit) {
        self.start_all(outputs);
    }
}

impl Workers {
    async fn run_turn(&self, turn: Turn) -> Ending {
        let program = &self.pool.program;
        let key = Key {
            partition: partition(program.worker_scope, &turn),
            preference: Some((turn.caller(), &turn.message().context_id)),
        };
        let assign = async {
            let (lease, without_slot) = self.assign(&key, &turn).await;
            io::Result::Ok((self.enter(lease, &key, &turn).await?, without_slot))
        };
        let (mut assignment, _without_slot) = tokio::select! {
            biased;
            () = turn.over() => return Ending::canceled(),
            assigned = assign => match assigned {
                Ok(assigned) => assigned,
                Err(error) => return child::spawn_failure(&error),
            },
        };
        let worker = assignment.worker.clone();
        turn.show_stderr(worker.stderr_tail.clone());
        match converse(program, &turn, &worker.to_agent, &mut assignment.from_agent).await {
            ConversationEnd::Ended(ending) => {
                self.pool.note_success();
                ending
            }
            ConversationEnd::HungUp => worker.failure(),
            ConversationEnd::Expired => {
                assignment.condemn(&self.pool).await;
                Ending::canceled()
            }
            ConversationEnd::BadLine(ending) => {
                turn.end_early(ending.clone());
                let cancel = server_lines::cancel_line(assignment.task_id, Reason::Protocol);
                let _ = worker.to_agent.send(cancel);
                if timeout(program.cancel_grace, assignment.skip_to_the_end())
                    .await
                    .is_err()
                {
                    assignment.condemn(&self.pool).await;
                }
                ending
            }
        }
    }
}

fn partition(scope: WorkerScope, turn: &Turn) -> Partition {
    let caller = turn.input.caller.clone();
    match scope {
        WorkerScope::Server => Partition::Server,
        WorkerScope::Caller if caller.is_empty() => Partition::Context {
            caller,
            id: turn.message().context_id.clone(),
        },
        WorkerScope::Caller => {
            let folders = &turn.input.additions.for_caller.writable;
            let folders = folders.iter().map(|path| os::file_id(path)).collect();
            Partition::Caller { caller, folders }
        }
    }
}

/// Carries a worker's lines both ways, and ends its process when that fails or is no longer wanted.
async fn supervise(
    pool: Arc<Pool<Arc<Worker>>>,
    member: Arc<Member<Arc<Worker>>>,
    worker: Arc<Worker>,
    mut child: Child,
    write: impl Future<Output = ()>,
    stdout: OutputPipe,
    lines: Lines,
) {
    let silent = CancellationToken::new();
    let life = async {
        // A worker that has closed a pipe is as good as dead: its turns would wait for ever.
        let died = tokio::select! {
            () = child.exited() => true,
            () = silent.cancelled() => true,
            () = write => true,
            () = pool.unwanted(&member) => false,
        };
        if died {
            pool.note_failure(&member);
        }
        if worker.condemned.is_cancelled() {
            child.reach = Reach::Tree;
        }
        // Its stdin is closed now, which asks it to exit.
        let patience = match (died, worker.condemned.is_cancelled()) {
            (true, _) => PIPE_LINGER,
            (false, true) => Duration::ZERO,
            (false, false) => pool.program.cancel_grace,
        };
        let lives_on = timeout(patience, child.exited()).await.is_err();
        (child.kill().await, lives_on)
    };
    let read = async {
        worker.route_lines(stdout, lines).await;
        silent.cancel();
    };
    let ((exit, lived_on), ()) = tokio::join!(life, read);
    let status = exit.status.map(|status| status.to_string());
    tracing::info!(agent = %pool.program.agent, worker = worker.pid, status, "worker stopped");
    worker.hang_up(match exit.code() {
        None if lived_on => exit.explain(Reason::Protocol, BROKEN_PIPE),
        _ => exit.failure(),
    });
}

impl Assignment<'_> {
    async fn skip_to_the_end(&mut self) {
        while let Some((line, _)) = self.from_agent.recv().await {
            if line
                .outputs
                .is_ok_and(|outputs| matches!(outputs.last(), Some(Output::End(_))))
            {
                return;
            }
        }
    }

    /// Has the worker killed once it has no turn. If this was its last, waits until it is dead.
    async fn condemn(self, pool: &Pool<Arc<Worker>>) {
        let (worker, member) = (self.worker.clone(), self.lease.member.clone());
        tracing::warn!(
            worker = worker.pid,
            task = self.task_id,
            "a worker did not answer a cancel, and is replaced"
        );
        pool.retire(&member);
        worker.condemned.cancel();
        drop(self);
        if member.load() == 0 {
            worker.killed.cancelled().await;
        }
    }
}

impl Drop for Assignment<'_> {
    fn drop(&mut self) {
        self.worker.leave(self.task_id);
    }
}
