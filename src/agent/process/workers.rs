//! `jsonl` mode with a pool of long-lived processes that serve turn after turn.

mod assign;

use std::pin::pin;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit, mpsc};
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::Program;
use super::affinity::Affinity;
use super::child::{self, Child, PIPE_LINGER};
use super::conversation::{ConversationEnd, FromAgent, converse};
use super::lineage::Lineage;
use super::lines::Lines;
use super::os::{self, Reach, Spawned};
use super::pipes::OutputPipe;

use super::server_lines;
use super::worker::Worker;
use crate::agent::{Agent, Turn};
use crate::task::{Ending, Output, Reason};

const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const LONGEST_BACKOFF: Duration = Duration::from_secs(10);
const BROKEN_PIPE: &str =
    "The worker was killed: it closed its stdin or stdout, or wrote an endless line.";

/// The options `--workers`, `--worker-concurrency` and `--worker-idle`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PoolSize {
    pub workers: usize,
    pub concurrency: usize,
    pub idle: Duration,
}

/// Starts one worker's process.
type Spawner = Box<dyn Fn() -> std::io::Result<Spawned> + Send + Sync>;

/// Starts workers as turns need them, and stops them all when it is dropped.
pub struct Workers(Arc<Pool>);

struct Pool {
    program: Program,
    size: PoolSize,
    spawner: Spawner,
    state: Mutex<PoolState>,
    lineage: Arc<Lineage>,
    /// Bounds the turns that have given their slots back, to wait for one worker.
    without_slot: Semaphore,
    /// The server is gone, though its runtime may live on.
    closed: CancellationToken,
    /// A reload has given its new turns to another pool.
    replaced: CancellationToken,
}

#[derive(Default)]
struct PoolState {
    /// Those that take new turns.
    workers: Vec<Arc<Worker>>,
    affinity: Affinity,
    /// The last pause after a worker died. A turn that ends well sets it back to zero.
    backoff: Duration,
    /// How many pauses there have been.
    backoffs: u64,
    no_start_before: Option<Instant>,
}

/// A turn's place in a worker.
struct Assignment<'a> {
    pool: &'a Pool,
    worker: Arc<Worker>,
    task_id: &'a str,
    from_agent: FromAgent,
    _without_slot: Option<SemaphorePermit<'a>>,
}

impl Workers {
    pub fn new(
        program: Program,
        size: PoolSize,
        lineage: Arc<Lineage>,
        replaced: CancellationToken,
    ) -> Self {
        let to_start = program.clone();
        Self::with_spawner(
            program,
            size,
            lineage,
            replaced,
            Box::new(move || os::spawn(to_start.command())),
        )
    }

    pub(super) fn with_spawner(
        program: Program,
        size: PoolSize,
        lineage: Arc<Lineage>,
        replaced: CancellationToken,
        spawner: Spawner,
    ) -> Self {
        Self(Arc::new(Pool {
            program,
            size,
            spawner,
            state: Mutex::default(),
            lineage,
            without_slot: Semaphore::new(size.workers * size.concurrency),
            closed: CancellationToken::new(),
            replaced,
        }))
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.0.closed.cancel();
    }
}

impl Agent for Workers {
    async fn run(&self, turn: Turn) -> Ending {
        let pool = &self.0;
        let mut assignment = {
            let assign = pin!(pool.assign(&turn));
            tokio::select! {
                biased;
                () = turn.over() => return Ending::canceled(),
                assignment = assign => match assignment {
                    Ok(assignment) => assignment,
                    Err(error) => return child::spawn_failure(&error),
                },
            }
        };
        let worker = assignment.worker.clone();
        turn.show_stderr(worker.stderr_tail.clone());
        match converse(
            &pool.program,
            &turn,
            &worker.to_agent,
            &mut assignment.from_agent,
        )
        .await
        {
            ConversationEnd::Ended(ending) => {
                pool.state.lock().backoff = Duration::ZERO;
                ending
            }
            ConversationEnd::HungUp => worker.failure(),
            ConversationEnd::Expired => {
                assignment.condemn().await;
                Ending::canceled()
            }
            ConversationEnd::BadLine(ending) => {
                turn.end_early(ending.clone());
                let _ = worker.to_agent.send(server_lines::cancel_line(
                    assignment.task_id,
                    Reason::Protocol,
                ));
                if timeout(pool.program.cancel_grace, assignment.skip_to_the_end())
                    .await
                    .is_err()
                {
                    assignment.condemn().await;
                }
                ending
            }
        }
    }
}

impl Pool {
    fn start(self: &Arc<Self>, state: &mut PoolState, turn: &Turn) -> std::io::Result<Arc<Worker>> {
        let agent = &*self.program.agent;
        let secret_ids = self.program.confinement.secret_ids();
        let reloads = *self.lineage.reloads.borrow();
        let spawned = match (self.spawner)() {
            Ok(spawned) => spawned,
            Err(error) => {
                tracing::warn!(%agent, %error, "a worker could not be started");
                state.back_off();
                return Err(error);
            }
        };
        let (to_agent, lines_out) = mpsc::unbounded_channel();
        let speaker = Arc::new(OnceLock::<Weak<Worker>>::new());
        let (name, its_worker) = (self.program.agent.clone(), speaker.clone());
        let log = move |pid, line: &str| {
            let worker = its_worker.get().and_then(Weak::upgrade);
            let task = worker.and_then(|worker| worker.task_of_stderr(line));
            let task = task.map(tracing::field::display);
            tracing::info!(agent = %name, task, worker = pid, stderr = line);
        };
        let (mut child, stdin, stdout) = Child::new(spawned, self.program.with_sandbox_hint(log));
        // Its daemons may come from turns that ended well.
        child.reach = Reach::Group;
        let worker = Arc::new(Worker::new(&child, to_agent, secret_ids, reloads));
        speaker.get_or_init(|| Arc::downgrade(&worker));
        tracing::info!(%agent, worker = worker.pid, "worker started");
        state.workers.push(worker.clone());
        let life = self.clone().supervise(
            worker.clone(),
            state.backoffs,
            child,
            stdin.write_lines(lines_out),
            stdout,
            // Whose a line is shows only once it is read, so the workers count as one caller, whose name no other can have.
            Lines::new(
                self.program.max_task_bytes,
                turn.outputs.sibling(Some(&"\n".into())),
            ),
        );
        let member = self.lineage.join();
        tokio::spawn(async move {
            life.await;
            drop(member);
        });
        Ok(worker)
    }

    async fn supervise(
        self: Arc<Self>,
        worker: Arc<Worker>,
        backoffs_at_start: u64,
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
                () = self.no_longer_wanted(&worker) => false,
                () = self.closed.cancelled() => false,
            };
            if died {
                self.state.lock().note_death(backoffs_at_start);
            }
            self.dismiss(&worker);
            if worker.condemned.is_cancelled() {
                child.reach = Reach::Tree;
            }
            // Its stdin is closed now, which asks it to exit.
            let patience = match (died, worker.condemned.is_cancelled()) {
                (true, _) => PIPE_LINGER,
                (false, true) => Duration::ZERO,
                (false, false) => self.program.cancel_grace,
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
        tracing::info!(agent = %self.program.agent, worker = worker.pid, status, "worker stopped");
        worker.hang_up(match exit.code() {
            None if lived_on => exit.explain(Reason::Protocol, BROKEN_PIPE),
            _ => exit.failure(),
        });
    }

    /// Resolves when `worker` has no turn and will get none.
    async fn no_longer_wanted(&self, worker: &Arc<Worker>) {
        let mut reloads = self.lineage.reloads.subscribe();
        loop {
            let is_replaced =
                self.replaced.is_cancelled() || *reloads.borrow_and_update() != worker.reloads;
            let idle_until = {
                let mut state = self.state.lock();
                let idle_until = worker.idle_since().map(|since| since + self.size.idle);
                let is_dismissed = !state.workers.iter().any(|other| Arc::ptr_eq(other, worker));
                if idle_until
                    .is_some_and(|time| is_dismissed || is_replaced || time <= Instant::now())
                {
                    state.workers.retain(|other| !Arc::ptr_eq(other, worker));
                    return;
                }
                idle_until
            };
            tokio::select! {
                () = worker.vacated.notified() => {}
                _ = reloads.changed() => {}
                () = self.replaced.cancelled(), if !is_replaced => {}
                () = sleep_until(idle_until.unwrap_or_else(Instant::now)), if idle_until.is_some() => {}
            }
        }
    }

    /// Gives `worker` no more turns, and makes room for another.
    fn dismiss(&self, worker: &Arc<Worker>) {
        let mut state = self.state.lock();
        state.workers.retain(|other| !Arc::ptr_eq(other, worker));
        self.lineage.changed.notify_waiters();
    }
}

impl PoolState {
    /// Workers that die together count as one: only the death of one that started after the last pause makes the next longer.
    fn note_death(&mut self, backoffs_at_start: u64) {
        if backoffs_at_start == self.backoffs {
            self.back_off();
        }
    }

    fn back_off(&mut self) {
        self.backoffs += 1;
        self.backoff = (self.backoff * 2).clamp(FIRST_BACKOFF, LONGEST_BACKOFF);
        self.no_start_before = Some(Instant::now() + self.backoff);
    }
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

    /// If this was the worker's last turn, waits until it is dead.
    async fn condemn(self) {
        let worker = self.worker.clone();
        tracing::warn!(
            worker = worker.pid,
            task = self.task_id,
            "a worker did not answer a cancel, and is replaced"
        );
        self.pool.dismiss(&worker);
        worker.condemned.cancel();
        drop(self);
        if worker.load() == 0 {
            worker.killed.cancelled().await;
        }
    }
}

impl Drop for Assignment<'_> {
    fn drop(&mut self) {
        self.worker.leave(self.task_id);
        self.pool.lineage.changed.notify_waiters();
    }
}
