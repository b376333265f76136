//! One long-lived process, and which turn each of its lines belongs to.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::child::Child;
use super::conversation::{FromAgent, LINES_AHEAD, ToAgent};
use super::lines::Lines;
use super::pipes::OutputPipe;
use super::protocol::{self, AgentLine, LineError};
use crate::agent::{StderrTail, Turn, TurnChannel};
use crate::budget::Permit;
use crate::error::excerpt;
use crate::task::{Ending, Reason};

/// What a worker's turns and its supervisor share.
pub struct Worker {
    pub pid: i32,
    pub to_agent: ToAgent,
    pub killed: CancellationToken,
    pub stderr_tail: StderrTail,
    /// It failed to answer a cancel, and is killed once it has no turn.
    pub condemned: CancellationToken,
    turns: Mutex<Turns>,
    /// How the worker's death ends the turns that it had.
    failure: OnceLock<Ending>,
}

type ToTurn = mpsc::Sender<(AgentLine, Permit)>;

#[derive(Default)]
struct Turns {
    by_task: HashMap<String, (ToTurn, Arc<TurnChannel>)>,
    /// The task of the turn that left last.
    last_task: String,
}

impl Worker {
    pub fn new(child: &Child, to_agent: ToAgent) -> Self {
        Self {
            pid: child.id(),
            to_agent,
            killed: child.killed(),
            stderr_tail: child.stderr_tail(),
            condemned: CancellationToken::new(),
            turns: Mutex::default(),
            failure: OnceLock::new(),
        }
    }

    /// How many of its turns only wait for an answer from their callers.
    pub fn waiting_turns(&self) -> usize {
        let turns = self.turns.lock();
        turns
            .by_task
            .values()
            .filter(|(_, channel)| channel.is_waiting())
            .count()
    }

    /// Gives the lines about this turn's task. If the worker has died meanwhile, they end at once.
    pub fn enter(&self, turn: &Turn) -> FromAgent {
        let (sender, lines) = mpsc::channel(LINES_AHEAD);
        let mut turns = self.turns.lock();
        if self.failure.get().is_none() {
            let id = turn.message().task_id.clone();
            turns.by_task.insert(id, (sender, turn.channel.clone()));
        }
        lines
    }

    pub fn leave(&self, task_id: &str) {
        let mut turns = self.turns.lock();
        turns.by_task.remove(task_id);
        task_id.clone_into(&mut turns.last_task);
    }

    /// Ends the lines of every turn that is left.
    pub fn hang_up(&self, failure: Ending) {
        let _ = self.failure.set(failure);
        self.turns.lock().by_task.clear();
    }

    /// The ending for a turn that was hung up on.
    pub fn failure(&self) -> Ending {
        self.failure
            .get()
            .cloned()
            .unwrap_or_else(|| Ending::fault(Reason::Crash, Reason::Crash.explanation()))
    }

    /// Returns when the worker has nothing more to say.
    pub async fn route_lines(&self, mut stdout: OutputPipe, mut lines: Lines) {
        while let Some((line, permit)) = lines.read(&mut stdout).await {
            let mut line = protocol::parse(line);
            if line.task_id.is_none() && line.outputs.is_ok() {
                line.outputs = Err(LineError::protocol("a worker's line needs `taskId`"));
            }
            match self.addressee(&line) {
                // Its turns are about to fail with the worker's exit, which says more.
                _ if line.outputs.is_err() && lines.may_be_torn() => return,
                Some(turn) => {
                    // The turn may have ended meanwhile.
                    let _ = turn.send((line, permit)).await;
                }
                // An endless line that no turn owns ends the worker.
                None if line
                    .outputs
                    .as_ref()
                    .is_err_and(|bad_line| bad_line.reason == Reason::Limit) =>
                {
                    return;
                }
                None => {
                    let line = excerpt(&String::from_utf8_lossy(&line.text));
                    tracing::warn!(
                        worker = self.pid,
                        line,
                        "ignored a line that belongs to no running turn"
                    );
                }
            }
        }
    }

    /// The task that a line of stderr is about: the only one, or the one that it mentions. A turn's last words may
    /// be read just after its ending, so an idle worker's lines go to its last task.
    pub fn task_of_stderr(&self, line: &str) -> Option<String> {
        let turns = self.turns.lock();
        let mut tasks = turns.by_task.keys();
        match tasks.len() {
            0 => Some(&turns.last_task).filter(|id| !id.is_empty()),
            1 => tasks.next(),
            _ => tasks.find(|id| line.contains(*id)),
        }
        .cloned()
    }

    /// A line with no readable `taskId` belongs to the turn that it mentions, or to the only one there is.
    fn addressee(&self, line: &AgentLine) -> Option<ToTurn> {
        let turns = &self.turns.lock().by_task;
        if let Some(id) = &line.task_id {
            return turns.get(id).map(|(turn, _)| turn.clone());
        }
        let text = String::from_utf8_lossy(&line.text);
        turns
            .iter()
            .find(|(id, _)| turns.len() == 1 || text.contains(*id))
            .map(|(_, (turn, _))| turn.clone())
    }
}
