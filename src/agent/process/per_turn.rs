//! `jsonl` mode with one process per turn.

use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::Program;
use super::child::{Child, spawn_failure};
use super::conversation::{ConversationEnd, LINES_AHEAD, converse};
use super::input::fill_arguments;
use super::lines::Lines;
use super::os::refusals::Refusals;
use super::os::{self, Reach};
use super::protocol::{self, AgentLine};
use crate::agent::{Agent, Turn};
use crate::task::{Ending, EndingKind};

/// How long an interruption or a cancel waits for its process to exit, so that clients rarely see one without the other.
const PROMPT_EXIT: Duration = Duration::from_millis(250);

/// Starts the program for each turn, and closes its stdin when the turn is over.
pub struct PerTurn(pub Program);

impl Agent for PerTurn {
    async fn run(&self, turn: Turn) -> Ending {
        let log = self.0.stderr_logger(&turn);
        let start = async {
            let mut command = self.0.command_for(&turn)?;
            // Only `text` mode has input files and an output folder.
            command.args = fill_arguments(&command.args, turn.params(), &[], Path::new(""));
            os::spawn(command).await
        };
        let (mut child, stdin, mut stdout) = match start.await {
            Ok(spawned) => Child::new(spawned, log),
            Err(error) => return spawn_failure(&error),
        };
        turn.show_stderr(child.stderr_tail());
        let (refusals, stderr) = (
            Refusals::of(&mut child, &self.0, &turn),
            child.stderr_tail(),
        );
        let (to_agent, lines_out) = mpsc::unbounded_channel();
        let (lines_in, mut from_agent) = mpsc::channel(LINES_AHEAD);
        let (killed, kill_now) = (child.killed(), CancellationToken::new());
        let has_chosen_ending = AtomicBool::new(false);

        let life = async {
            let halfway = async {
                turn.stopped().await;
                sleep(self.0.cancel_grace / 2).await;
            };
            let stops = async {
                tokio::select! {
                    () = child.exited() => { child.linger().await; }
                    () = halfway => child.terminate().await,
                }
            };
            let is_own_doing = tokio::select! {
                () = stops => !kill_now.is_cancelled(),
                () = turn.expired() => has_chosen_ending.load(Relaxed),
                () = kill_now.cancelled() => false,
            };
            if is_own_doing && !turn.is_stopped() {
                child.reach = Reach::Group;
            }
            child.kill().await
        };
        let talk = async {
            let outcome = match converse(&self.0, &turn, &to_agent, &mut from_agent).await {
                ConversationEnd::Ended(ending) => {
                    ConversationEnd::Ended(refusals.judge(ending, &stderr.text()))
                }
                other => other,
            };
            has_chosen_ending.store(matches!(outcome, ConversationEnd::Ended(_)), Relaxed);
            // This closes stdin, and lets the reader drop whatever else the process says.
            drop((to_agent, from_agent));
            match &outcome {
                ConversationEnd::BadLine(_) => kill_now.cancel(),
                // At once, or a cancel that comes later could still win.
                ConversationEnd::Ended(ending) if !ending.interrupts() && !turn.is_stopped() => {
                    turn.end_early(ending.clone())
                }
                ConversationEnd::Ended(ending)
                    if timeout(PROMPT_EXIT, killed.cancelled()).await.is_err() =>
                {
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
        let permit = turn.outputs.sibling();
        let read = async move {
            let (mut lines, mut torn) = (Lines::new(self.0.max_task_bytes, permit), None);
            while let Some((line, permit)) = lines.read(&mut stdout).await {
                let Ok(place) = lines_in.reserve().await else {
                    continue;
                };
                match protocol::parse(line) {
                    AgentLine {
                        outputs: Err(bad_line),
                        text,
                        ..
                    } if lines.may_be_torn() => torn = Some(bad_line.ending(&text)),
                    line => place.send((line, permit)),
                }
            }
            drop((stdout, lines_in));
            torn
        };

        let ending = match tokio::join!(life, talk, read, stdin.write_lines(lines_out)) {
            (_, ConversationEnd::Ended(ending), _, ()) => {
                // The ending stands, but the operator learns of what was refused after it.
                let _ = refusals.judge(Ending::completed(), "");
                return ending;
            }
            (_, ConversationEnd::BadLine(ending), _, ()) => ending,
            (exit, ConversationEnd::HungUp | ConversationEnd::Expired, torn, ()) => {
                // A failed exit explains a torn line, and its stderr says more.
                let ending = self.0.ending_for(&exit);
                torn.filter(|_| !matches!(ending.kind, EndingKind::Fault(_)))
                    .map_or(ending, |torn| exit.add_code(torn))
            }
        };
        refusals.judge(ending, &stderr.text())
    }
}
