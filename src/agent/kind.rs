//! The kinds of agent that a server can host.

use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::acp::{self, Acp, AcpSettings};
use super::process::{
    Original, PerTurn, PoolSize, Program, Text, WorkDir, WorkerScope, Workers, python,
};
use super::remote::Remote;
use super::{Agent, AnyAgent, Demo, Lineage, Turn};
use crate::pb::Message;
use crate::task::Ending;

/// How long after its grace a process agent has to reap its process and hand over its files.
const PROCESS_CLEANUP: Duration = Duration::from_secs(1);
const DEFAULT_MAX_RUNNING: usize = 64;

/// What an agent is, as a plain value. Nothing runs until it is [built](Self::build).
#[derive(Clone, Debug, PartialEq)]
pub enum AgentKind {
    Demo,
    /// An implementation of [`Agent`](super::Agent) that a program gave to the builder.
    Rust,
    /// A process for each task, with the message on stdin and the result on stdout.
    Text(Program),
    /// A process for each turn, which speaks JSON lines.
    PerTurn(Program),
    /// Long-lived processes, which speak JSON lines.
    Workers(Program, PoolSize),
    /// A process for each context, which speaks the Agent Client Protocol.
    Acp(Program, AcpSettings),
    /// Another A2A server.
    Remote(Arc<Remote>),
}

impl AgentKind {
    /// An agent of the kind `Rust` is the next of `rust_agents`. Once it is `replaced`, it keeps no idle process.
    pub fn build(
        &self,
        rust_agents: &mut impl Iterator<Item = Box<dyn AnyAgent>>,
        lineage: &Arc<Lineage>,
        replaced: CancellationToken,
    ) -> Box<dyn AnyAgent> {
        match self {
            Self::Demo => Box::new(Demo),
            Self::Remote(remote) => Box::new(TasksApart(remote.clone())),
            Self::Rust => rust_agents
                .next()
                .expect("the builder has each Rust agent that it names"),
            Self::Text(program) => Box::new(Text(program.clone())),
            Self::PerTurn(program) => Box::new(PerTurn(program.clone())),
            Self::Workers(program, size) => Box::new(Workers::new(
                program.clone(),
                *size,
                lineage.clone(),
                replaced,
            )),
            Self::Acp(program, settings) => Box::new(Acp::new(
                program.clone(),
                settings.clone(),
                lineage.clone(),
                replaced,
            )),
        }
    }

    /// The default of `--max-running`. `None` leaves only the bound on tasks.
    pub fn default_max_running(&self) -> Option<usize> {
        match self {
            Self::Demo | Self::Rust => None,
            Self::Text(_) | Self::PerTurn(_) | Self::Remote(_) => Some(DEFAULT_MAX_RUNNING),
            Self::Workers(_, size) => Some(size.workers * size.concurrency),
            Self::Acp(_, settings) => Some(settings.workers),
        }
    }

    /// Whether its processes outlive a turn, so that a context should come back to them.
    pub fn has_workers(&self) -> bool {
        matches!(self, Self::Workers(..) | Self::Acp(..))
    }

    /// Whether a turn may keep its thread for long, so that it must not begin on that of its connection.
    pub fn may_block(&self) -> bool {
        !matches!(self, Self::Demo | Self::Workers(..) | Self::Remote(_))
    }

    pub fn program(&self) -> Option<&Program> {
        match self {
            Self::Demo | Self::Rust | Self::Remote(_) => None,
            Self::Text(program)
            | Self::PerTurn(program)
            | Self::Workers(program, _)
            | Self::Acp(program, _) => Some(program),
        }
    }

    pub fn program_mut(&mut self) -> Option<&mut Program> {
        match self {
            Self::Demo | Self::Rust | Self::Remote(_) => None,
            Self::Text(program)
            | Self::PerTurn(program)
            | Self::Workers(program, _)
            | Self::Acp(program, _) => Some(program),
        }
    }

    /// Whether one of its processes may serve several callers.
    pub fn mixes_callers(&self) -> bool {
        matches!(self, Self::Workers(program, _) if program.worker_scope == WorkerScope::Server)
    }

    /// What a context's folder starts as a copy of, if that is where the agent works.
    pub fn original_of_contexts(&self) -> Option<&Original> {
        let program = self.program()?;
        let works_there = program.work_dir == WorkDir::Context || matches!(self, Self::Acp(..));
        program.original.as_ref().filter(|_| works_there)
    }

    /// How many processes the agent has at most.
    pub fn max_processes(&self, max_running: usize) -> usize {
        match self {
            Self::Demo | Self::Rust | Self::Remote(_) => 0,
            Self::Text(_) | Self::PerTurn(_) => max_running,
            Self::Workers(_, size) => size.workers,
            Self::Acp(_, settings) => settings.workers,
        }
    }

    /// Whether a message that names no task may be the answer to `question`.
    pub fn takes_as_answer(&self, question: &Message, message: &Message) -> bool {
        match self {
            Self::Acp(..) => acp::is_choice(question, message),
            _ => !self.is_python() || python::is_answer(question, message),
        }
    }

    pub fn is_python(&self) -> bool {
        self.program().is_some_and(|program| program.is_python)
    }

    /// Whether its turns can see the tasks that their messages reference. Otherwise those are not loaded.
    pub fn reads_references(&self) -> bool {
        !matches!(self, Self::Demo)
    }

    /// Whether it gets those tasks' artifacts as files. Most such programs never look at them, so where
    /// they are too large together the older ones are left out, and the turn does not fail.
    pub fn gets_references_as_files(&self) -> bool {
        matches!(self, Self::Text(_) | Self::Acp(..))
    }

    /// How long after the grace period the agent's future is dropped.
    pub fn cleanup_time(&self) -> Duration {
        match self {
            Self::Demo | Self::Rust | Self::Remote(_) => Duration::ZERO,
            Self::Text(_) | Self::PerTurn(_) | Self::Workers(..) | Self::Acp(..) => PROCESS_CLEANUP,
        }
    }
}

/// A remote server may take a new message in a context for the answer to the question there. So where only approvers
/// may answer, each task is a conversation of its own.
struct TasksApart(Arc<Remote>);

impl Agent for TasksApart {
    async fn run(&self, mut turn: Turn) -> Ending {
        let input = &mut turn.input;
        if input.has_approvers {
            input.message.context_id = input.id.to_string();
            // The memo names the context that the remote server has chosen.
            input.context.memo.clear();
        }
        Agent::run(&self.0, turn).await
    }
}
