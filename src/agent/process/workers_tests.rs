//! The worker pool on paused time, with fake processes.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, DuplexStream, duplex};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::os::{ProcessGroup, Reach, ReadEnd, Spawned};
use super::{PoolSize, Program, Workers};
use crate::agent::{AnyAgent, Turn, TurnChannel, TurnInput};
use crate::pb::{Message, TaskState};
use crate::task::{EndingKind, Reason, TaskId};

const IDLE: Duration = Duration::from_secs(600);
const GRACE: Duration = Duration::from_secs(5);
const COMPLETED: EndingKind = EndingKind::Chosen(TaskState::Completed);

/// Is cancelled when the fake process has exited.
struct FakeGroup(CancellationToken);

#[tonic::async_trait]
impl ProcessGroup for FakeGroup {
    fn id(&self) -> i32 {
        1
    }

    async fn wait(&mut self) -> Option<ExitStatus> {
        self.0.cancelled().await;
        Some(ExitStatus::from_raw(1 << 8))
    }

    fn terminate(&mut self) {
        self.0.cancel();
    }

    fn kill(&mut self, _: Reach) {
        self.0.cancel();
    }
}

impl ReadEnd for DuplexStream {
    fn unread_bytes(&self) -> u64 {
        0
    }
}

/// Completes each turn, unless its text is `die` or `hang`. Exits when its stdin closes.
async fn fake_worker(stdin: DuplexStream, mut stdout: DuplexStream) {
    let mut lines = BufReader::new(stdin).lines();
    while let Ok(Some(line)) = lines.next_line().await {
        let line: Value = serde_json::from_str(&line).unwrap();
        match line["text"].as_str() {
            Some("die") => return,
            Some("hang") => std::future::pending().await,
            _ => {}
        }
        let answer = json!({"type": "status", "state": "completed", "taskId": line["taskId"]});
        stdout
            .write_all(format!("{answer}\n").as_bytes())
            .await
            .unwrap();
    }
}

struct FakePool {
    workers: Workers,
    /// For each process, the millisecond in which it started, and whether it has exited.
    processes: Arc<Mutex<Vec<(u128, CancellationToken)>>>,
}

impl FakePool {
    fn new() -> Self {
        Self::of(1)
    }

    fn of(workers: usize) -> Self {
        Self::with_start(workers, || {})
    }

    /// `before_start` is called as part of each start.
    fn with_start(workers: usize, before_start: impl Fn() + Send + Sync + 'static) -> Self {
        let (processes, started) = (Arc::new(Mutex::new(Vec::new())), Instant::now());
        let journal = processes.clone();
        let spawn = move |_: &Turn| {
            before_start();
            let ((stdin, its_stdin), (stdout, its_stdout)) = (duplex(1 << 16), duplex(1 << 16));
            let exited = CancellationToken::new();
            journal
                .lock()
                .push((started.elapsed().as_millis(), exited.clone()));
            let group = Box::new(FakeGroup(exited.clone()));
            tokio::spawn(async move {
                exited
                    .run_until_cancelled(fake_worker(its_stdin, its_stdout))
                    .await;
                exited.cancel();
            });
            Ok(Spawned {
                folder: None,
                proxy: None,
                group,
                stdin: Box::new(stdin),
                stdout: Box::new(stdout),
                stderr: Box::new(duplex(1).0),
            })
        };
        let program = Program {
            cancel_grace: GRACE,
            max_task_bytes: 1 << 20,
            ..Program::default()
        };
        let size = PoolSize {
            workers,
            concurrency: 1,
            idle: IDLE,
        };
        Self {
            workers: Workers::with_spawner(
                program,
                size,
                Default::default(),
                Default::default(),
                Box::new(spawn),
            ),
            processes,
        }
    }

    async fn run(&self, text: &str, channel: Arc<TurnChannel>) -> EndingKind {
        let id = TaskId::now_v7();
        let message = Message {
            task_id: id.to_string(),
            ..text.into()
        };
        let input = TurnInput {
            id,
            message,
            ..TurnInput::default()
        };
        self.workers
            .run(Turn::new(
                input.into(),
                channel,
                crate::budget::Permit::unlimited(),
            ))
            .await
            .kind
    }

    fn exits(&self) -> Vec<bool> {
        self.processes
            .lock()
            .iter()
            .map(|(_, exited)| exited.is_cancelled())
            .collect()
    }
}

#[tokio::test(start_paused = true)]
async fn a_worker_serves_turn_after_turn_and_stops_when_it_has_been_idle() {
    let pool = FakePool::new();
    for _ in 0..3 {
        assert_eq!(pool.run("work", Arc::default()).await, COMPLETED);
        sleep(IDLE - Duration::from_secs(1)).await;
    }
    assert_eq!(pool.exits(), [false]);
    sleep(Duration::from_secs(2)).await;
    assert_eq!(pool.exits(), [true]);
    assert_eq!(pool.run("work", Arc::default()).await, COMPLETED);
    assert_eq!(pool.exits(), [true, false]);
}

#[tokio::test(start_paused = true)]
async fn workers_that_keep_dying_are_started_ever_more_slowly() {
    let pool = FakePool::new();
    for _ in 0..10 {
        assert_eq!(
            pool.run("die", Arc::default()).await,
            EndingKind::Fault(Reason::Exit)
        );
    }
    let processes = pool.processes.lock();
    let pauses: Vec<_> = processes
        .windows(2)
        .map(|pair| pair[1].0 - pair[0].0)
        .collect();
    assert_eq!(
        pauses,
        [100, 200, 400, 800, 1600, 3200, 6400, 10_000, 10_000]
    );
}

#[tokio::test(start_paused = true)]
async fn a_worker_that_ignores_a_cancel_is_killed_when_the_grace_is_over() {
    let (pool, channel, started) = (
        FakePool::new(),
        Arc::<TurnChannel>::default(),
        Instant::now(),
    );
    let cancel = async {
        sleep(Duration::from_secs(1)).await;
        channel.stop(Reason::Client, Instant::now() + GRACE);
    };
    let (ending, ()) = tokio::join!(pool.run("hang", channel.clone()), cancel);
    assert_eq!(ending, EndingKind::Chosen(TaskState::Canceled));
    assert_eq!((started.elapsed().as_secs(), pool.exits()), (6, vec![true]));
    assert_eq!(pool.run("work", Arc::default()).await, COMPLETED);
}

#[tokio::test(start_paused = true)]
async fn workers_that_die_together_cost_one_step_of_the_backoff() {
    let pool = FakePool::of(8);
    futures_util::future::join_all((0..8).map(|_| pool.run("die", Arc::default()))).await;
    assert_eq!(pool.run("work", Arc::default()).await, COMPLETED);
    let starts: Vec<_> = pool.processes.lock().iter().map(|(at, _)| *at).collect();
    assert_eq!(starts, [0, 0, 0, 0, 0, 0, 0, 0, 100]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_slow_start_of_one_worker_holds_up_no_turn_for_another() {
    let (begun, has_begun) = tokio::sync::oneshot::channel();
    let (finish, may_finish) = std::sync::mpsc::channel::<()>();
    let first_start = Mutex::new(Some((begun, may_finish)));
    let pool = Arc::new(FakePool::with_start(2, move || {
        let first_start = first_start.lock().take();
        if let Some((begun, may_finish)) = first_start {
            begun.send(()).unwrap();
            crate::offload::blocking(|| may_finish.recv_timeout(Duration::from_secs(30))).unwrap();
        }
    }));
    let its_pool = pool.clone();
    let slow = tokio::spawn(async move { its_pool.run("work", Arc::default()).await });
    has_begun.await.unwrap();
    // The first of these starts the other worker, and the second finds it running.
    for _ in 0..2 {
        assert_eq!(pool.run("work", Arc::default()).await, COMPLETED);
    }
    assert_eq!((slow.is_finished(), pool.exits()), (false, vec![false]));
    finish.send(()).unwrap();
    assert_eq!(slow.await.unwrap(), COMPLETED);
    assert_eq!(pool.exits(), [false, false]);
}
