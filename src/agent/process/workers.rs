//! `jsonl` mode with long-lived processes that serve turn after turn.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::process::ChildStdout;
use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::Program;
use super::child::{self, Child, PIPE_LINGER, Pipes, Tail, read_until_killed};
use super::conversation::{LINES_AHEAD, Outcome, ToAgent, converse, write_lines};
use super::lines::Lines;
use super::protocol::{self, Breach, Said};
use crate::agent::{Agent, Turn};
use crate::error::excerpt;
use crate::task::{Ending, Output, Reason};

const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const LONGEST_BACKOFF: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
pub struct PoolSize {
    pub workers: usize,
    pub concurrency: usize,
    pub idle: Duration,
}

pub struct Workers(Arc<Pool>);

struct Pool {
    program: Program,
    size: PoolSize,
    state: Mutex<PoolState>,
    /// A seat may have come free.
    changed: Notify,
}

#[derive(Default)]
struct PoolState {
    /// Those that take new turns.
    workers: Vec<Arc<Worker>>,
    backoff: Duration,
    no_start_before: Option<Instant>,
}

struct Worker {
    pid: i32,
    to_agent: ToAgent,
    turns: Mutex<Turns>,
    /// Its last turn has left.
    vacated: Notify,
    killed: CancellationToken,
    death: OnceLock<Ending>,
}

struct Turns {
    by_task: HashMap<String, mpsc::Sender<Said>>,
    idle_since: Instant,
    /// It failed to answer a cancel, and is killed once it has no turn.
    condemned: bool,
}

/// A turn's place in a worker.
struct Seat<'a> {
    pool: &'a Pool,
    worker: Arc<Worker>,
    task_id: &'a str,
    from_agent: mpsc::Receiver<Said>,
}

impl Workers {
    pub fn new(program: Program, size: PoolSize) -> Self {
        Self(Arc::new(Pool { program, size, state: Mutex::default(), changed: Notify::new() }))
    }
}

impl Agent for Workers {
    async fn run(&self, turn: Turn) -> Ending {
        let pool = &self.0;
        let mut seat = tokio::select! {
            biased;
            seat = pool.seat(&turn.message().task_id) => match seat {
                Ok(seat) => seat,
                Err(error) => return child::spawn_failure(&error),
            },
            _ = turn.stopped() => return Ending::canceled(),
            () = turn.expired() => return Ending::canceled(),
        };
        let worker = seat.worker.clone();
        match converse(&pool.program, &turn, &worker.to_agent, &mut seat.from_agent).await {
            Outcome::Ended(ending) => {
                pool.state.lock().backoff = Duration::ZERO;
                ending
            }
            Outcome::HungUp => {
                worker.death.get().cloned().unwrap_or_else(|| child::death(None, &Tail::default()))
            }
            Outcome::Expired => {
                seat.condemn().await;
                Ending::canceled()
            }
            Outcome::Breached(ending) => {
                turn.end_early(ending.clone());
                let _ = worker.to_agent.send(protocol::cancel_line(seat.task_id, Reason::Protocol));
                if timeout(pool.program.cancel_grace, seat.skip_to_the_end()).await.is_err() {
                    seat.condemn().await;
                }
                ending
            }
        }
    }
}

impl Pool {
    async fn seat<'a>(self: &'a Arc<Self>, task_id: &'a str) -> std::io::Result<Seat<'a>> {
        loop {
            let changed = self.changed.notified();
            let retry_at = {
                let mut state = self.state.lock();
                let load = |worker: &Arc<Worker>| worker.turns.lock().by_task.len();
                let calmest = state.workers.iter().min_by_key(|worker| load(worker));
                let calmest = calmest.filter(|worker| load(worker) < self.size.concurrency).cloned();
                let paused_until = state.no_start_before.filter(|time| *time > Instant::now());
                let may_start = state.workers.len() < self.size.workers && paused_until.is_none();
                // A busy worker may be stuck, so a new one is better.
                let chosen = match calmest {
                    Some(worker) if load(&worker) == 0 || !may_start => Some(worker),
                    _ if may_start => Some(self.start(&mut state)?),
                    _ => None,
                };
                if let Some(worker) = chosen {
                    let (sender, from_agent) = mpsc::channel(LINES_AHEAD);
                    worker.turns.lock().by_task.insert(task_id.to_owned(), sender);
                    return Ok(Seat { pool: self, worker, task_id, from_agent });
                }
                paused_until
            };
            match retry_at {
                Some(time) => drop(tokio::time::timeout_at(time, changed).await),
                None => changed.await,
            }
        }
    }

    fn start(self: &Arc<Self>, state: &mut PoolState) -> std::io::Result<Arc<Worker>> {
        let (child, pipes) = Child::spawn(self.program.command()).inspect_err(|_| state.back_off())?;
        let (to_agent, lines_out) = mpsc::unbounded_channel();
        let worker = Arc::new(Worker {
            pid: child.id(),
            to_agent,
            turns: Mutex::new(Turns {
                by_task: HashMap::new(),
                idle_since: Instant::now(),
                condemned: false,
            }),
            vacated: Notify::new(),
            killed: CancellationToken::new(),
            death: OnceLock::new(),
        });
        tracing::info!(worker = worker.pid, "worker started");
        state.workers.push(worker.clone());
        tokio::spawn(self.clone().supervise(worker.clone(), child, pipes, lines_out));
        Ok(worker)
    }

    async fn supervise(
        self: Arc<Self>,
        worker: Arc<Worker>,
        mut child: Child,
        Pipes { stdin, stdout, stderr }: Pipes,
        mut lines_out: mpsc::UnboundedReceiver<Vec<u8>>,
    ) {
        let drained = CancellationToken::new();
        let mut tail = Tail::default();
        let life = async {
            let write = async {
                write_lines(stdin, &mut lines_out).await;
                std::future::pending().await
            };
            let died = tokio::select! {
                _ = child.exited() => true,
                () = drained.cancelled() => true,
                () = self.no_longer_wanted(&worker) => false,
                never = write => never,
            };
            self.dismiss(&worker, died);
            // Its stdin is closed now, which asks it to exit.
            if !worker.turns.lock().condemned {
                let patience = if died { PIPE_LINGER } else { self.program.cancel_grace };
                let _ = timeout(patience, child.exited()).await;
            }
            let status = child.kill().await;
            worker.killed.cancel();
            tracing::info!(
                worker = worker.pid,
                status = status.map(|status| status.to_string()),
                "worker stopped"
            );
            status
        };
        let read = async {
            worker.route_lines(stdout, self.program.max_task_bytes).await;
            drained.cancel();
        };
        let errors = async {
            tokio::select! {
                biased;
                () = tail.collect(stderr, |line| tracing::info!(worker = worker.pid, stderr = line)) => {}
                () = async { worker.killed.cancelled().await; sleep(PIPE_LINGER).await } => {}
            }
        };
        let (status, (), ()) = tokio::join!(life, read, errors);
        let _ = worker.death.set(child::death(status, &tail));
        worker.turns.lock().by_task.clear();
    }

    /// Resolves when `worker` has no turn and will get none.
    async fn no_longer_wanted(&self, worker: &Arc<Worker>) {
        loop {
            let idle_until = {
                let mut state = self.state.lock();
                let turns = worker.turns.lock();
                let idle_until = turns.by_task.is_empty().then(|| turns.idle_since + self.size.idle);
                if idle_until.is_some_and(|time| turns.condemned || time <= Instant::now()) {
                    return state.workers.retain(|other| !Arc::ptr_eq(other, worker));
                }
                idle_until
            };
            tokio::select! {
                () = worker.vacated.notified() => {}
                () = sleep_until(idle_until.unwrap_or_else(Instant::now)), if idle_until.is_some() => {}
            }
        }
    }

    /// Gives `worker` no more turns, and makes room for another.
    fn dismiss(&self, worker: &Arc<Worker>, died: bool) {
        let mut state = self.state.lock();
        state.workers.retain(|other| !Arc::ptr_eq(other, worker));
        if died {
            state.back_off();
        }
        self.changed.notify_waiters();
    }
}

impl PoolState {
    fn back_off(&mut self) {
        self.backoff = (self.backoff * 2).clamp(FIRST_BACKOFF, LONGEST_BACKOFF);
        self.no_start_before = Some(Instant::now() + self.backoff);
    }
}

impl Worker {
    async fn route_lines(&self, mut stdout: ChildStdout, max_bytes: usize) {
        let mut lines = Lines::new(max_bytes);
        let mut open = true;
        while open && !(self.killed.is_cancelled() && self.turns.lock().by_task.is_empty()) {
            open = read_until_killed(&mut stdout, lines.buffer(), &self.killed).await;
            if !open {
                lines.end();
            }
            while let Some(line) = lines.next() {
                let mut said = protocol::parse(line);
                if said.task_id.is_none() && said.meaning.is_ok() {
                    said.meaning = Err(Breach::protocol("a worker's line needs `taskId`"));
                }
                match self.addressee(&said) {
                    Some(turn) => drop(turn.send(said).await),
                    // An endless line that no turn owns ends the worker.
                    None if said.meaning.as_ref().is_err_and(|breach| breach.reason == Reason::Limit) => {
                        return;
                    }
                    None => {
                        let line = excerpt(&String::from_utf8_lossy(&said.text));
                        tracing::warn!(
                            worker = self.pid,
                            line,
                            "ignored a line that belongs to no running turn"
                        );
                    }
                }
            }
        }
    }

    /// A line with no readable `taskId` belongs to the turn that it mentions, or to the only one there is.
    fn addressee(&self, said: &Said) -> Option<mpsc::Sender<Said>> {
        let turns = &self.turns.lock().by_task;
        match &said.task_id {
            Some(id) => turns.get(id).cloned(),
            None => {
                let text = String::from_utf8_lossy(&said.text);
                turns
                    .iter()
                    .find(|(id, _)| turns.len() == 1 || text.contains(*id))
                    .map(|(_, turn)| turn.clone())
            }
        }
    }
}

impl Seat<'_> {
    async fn skip_to_the_end(&mut self) {
        while let Some(said) = self.from_agent.recv().await {
            if said.meaning.is_ok_and(|outputs| matches!(outputs.last(), Some(Output::End(_)))) {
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
        worker.turns.lock().condemned = true;
        self.pool.dismiss(&worker, false);
        drop(self);
        if worker.turns.lock().by_task.is_empty() {
            worker.killed.cancelled().await;
        }
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        let mut turns = self.worker.turns.lock();
        turns.by_task.remove(self.task_id);
        if turns.by_task.is_empty() {
            turns.idle_since = Instant::now();
            self.worker.vacated.notify_one();
        }
        self.pool.changed.notify_waiters();
    }
}
