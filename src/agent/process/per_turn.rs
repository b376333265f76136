//! `jsonl` mode with one process per turn.

use std::pin::pin;
use std::time::Duration;

use tokio::process::ChildStdout;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::Program;
use super::child::{Child, PIPE_LINGER, Pipes, Tail, read_until_killed, spawn_failure};
use super::conversation::{LINES_AHEAD, Outcome, converse, write_lines};
use super::lines::Lines;
use super::protocol::{self, Said};
use crate::agent::{Agent, Turn};
use crate::task::Ending;

/// How long a turn's ending waits for its process to exit, so that clients rarely see one without the other.
const PROMPT_EXIT: Duration = Duration::from_millis(250);

pub struct PerTurn(pub Program);

impl Agent for PerTurn {
    async fn run(&self, turn: Turn) -> Ending {
        let (mut child, Pipes { stdin, stdout, stderr }) = match Child::spawn(self.0.command_for(&turn)) {
            Ok(spawned) => spawned,
            Err(error) => return spawn_failure(&error),
        };
        let (to_agent, mut lines_out) = mpsc::unbounded_channel();
        let (lines_in, mut from_agent) = mpsc::channel(LINES_AHEAD);
        let [drained, killed, kill_now] = [(); 3].map(|()| CancellationToken::new());
        let mut tail = Tail::default();

        let life = async {
            let mut halfway = pin!(async {
                turn.stopped().await;
                sleep(self.0.cancel_grace / 2).await;
            });
            let mut terminated = false;
            loop {
                tokio::select! {
                    _ = child.exited() => break drop(timeout(PIPE_LINGER, drained.cancelled()).await),
                    () = turn.expired() => break,
                    () = kill_now.cancelled() => break,
                    () = &mut halfway, if !terminated => {
                        child.terminate();
                        terminated = true;
                    }
                }
            }
            let status = child.kill().await;
            killed.cancel();
            status
        };
        let talk = async {
            let outcome = converse(&self.0, &turn, &to_agent, &mut from_agent).await;
            // This closes stdin, and lets the reader drop whatever else the process says.
            drop((to_agent, from_agent));
            match &outcome {
                Outcome::Breached(_) => kill_now.cancel(),
                Outcome::Ended(ending) if timeout(PROMPT_EXIT, killed.cancelled()).await.is_err() => {
                    if turn.is_stopped() {
                        kill_now.cancel();
                    } else {
                        turn.end_early(ending.clone());
                    }
                }
                _ => {}
            }
            outcome
        };
        let read = async {
            read_lines(stdout, lines_in, self.0.max_task_bytes, &killed).await;
            drained.cancel();
        };
        let input_and_errors = async {
            let id = &turn.message().task_id;
            let errors = tail.collect(stderr, |line| tracing::info!(task = %id, stderr = line));
            tokio::select! {
                biased;
                _ = async { tokio::join!(write_lines(stdin, &mut lines_out), errors) } => {}
                () = async { killed.cancelled().await; sleep(PIPE_LINGER).await } => {}
            }
        };

        match tokio::join!(life, talk, read, input_and_errors) {
            (_, Outcome::Ended(ending) | Outcome::Breached(ending), (), ()) => ending,
            (status, Outcome::HungUp | Outcome::Expired, (), ()) => self.0.ending_for(status, &tail),
        }
    }
}

async fn read_lines(
    mut stdout: ChildStdout,
    to_turn: mpsc::Sender<Said>,
    max_bytes: usize,
    killed: &CancellationToken,
) {
    let mut lines = Lines::new(max_bytes);
    let mut open = true;
    // A process outside the group could write for ever.
    while open && !(to_turn.is_closed() && killed.is_cancelled()) {
        open = read_until_killed(&mut stdout, lines.buffer(), killed).await;
        if !open {
            lines.end();
        }
        while let Some(line) = lines.next() {
            if let Ok(place) = to_turn.reserve().await {
                place.send(protocol::parse(line));
            }
        }
    }
}
