//! `acp` mode: the command speaks the Agent Client Protocol, version 1, and the server is its client.
//!
//! A context is a session in a process of its own, and a task is a prompt. No process serves two contexts, so
//! callers never share one, and ending one harms no other conversation.

mod answer;
mod commands;
mod connection;
mod content;
mod dialects;
mod handshake;
mod idle;
mod meanwhile;
mod mentions;
mod permission;
mod progress;
mod prompt;
mod session;
mod stored_login;
mod tool_call;

use std::borrow::Cow;
use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use self::content::Blocks;
pub use self::dialects::{ASKING_VARIABLES, HOME_VARIABLES, is_asking_mode};
use self::idle::{Idle, News};
pub use self::permission::{Approve, is_choice};
use self::prompt::Prompt;
use self::session::Session;
use super::pool::{Key, Lease, Lineage, Partition, Pool, PoolSize, Role};
use super::process::Program;
use super::{Agent, Turn};
use crate::offload;
use crate::task::Ending;

/// How many homes are known to be set up.
const MAX_KNOWN_HOMES: usize = 256;
const ESCAPED: &str = "The message points to a file that may be outside the working folder. The agent gets that as plain text, and needs a tool to read the file.";

/// The options of `acp` mode.
#[derive(Clone, Debug, PartialEq)]
pub struct AcpSettings {
    /// The most processes at once, busy or idle.
    pub workers: usize,
    pub idle: Duration,
    /// How long the agent gets for each request that comes before a prompt.
    pub start_timeout: Duration,
    pub approve: Approve,
    pub auth_method: Option<String>,
    pub mode: Option<String>,
    /// The slash commands that callers may use. `None` allows all.
    pub commands: Option<Vec<String>>,
    /// Whether a message's mentions and links must stay in the working folder.
    pub confines_mentions: bool,
}

/// Serves an ACP agent. The engine must give it one turn at a time in each context.
pub struct Acp {
    settings: AcpSettings,
    /// A running turn owns its [`Session`], and the pool has the idle ones.
    pool: Arc<Pool<Idle>>,
    news: News,
    /// By HOME. See [`first_start`](Self::first_start).
    first_starts: Mutex<HashMap<Option<OsString>, Arc<Semaphore>>>,
}

impl Drop for Acp {
    fn drop(&mut self) {
        self.pool.close();
    }
}

impl Acp {
    pub fn new(
        program: Program,
        settings: AcpSettings,
        lineage: Arc<Lineage>,
        replaced: CancellationToken,
    ) -> Self {
        let size = PoolSize {
            workers: settings.workers,
            concurrency: 1,
            idle: settings.idle,
        };
        Self {
            settings,
            pool: Pool::new(program, size, Role::Session, lineage, replaced),
            news: News::default(),
            first_starts: Mutex::default(),
        }
    }

    /// Waits for the process of the turn's context, or for room to start one.
    async fn lease(&self, turn: &Turn) -> Option<Lease<'_, Idle>> {
        let key = Key {
            partition: Partition::Context {
                caller: turn.input.caller.clone(),
                id: turn.message().context_id.clone(),
            },
            preference: None,
        };
        self.pool.retire_outdated();
        tokio::select! {
            biased;
            () = turn.over() => None,
            lease = self.pool.acquire(&key, turn) => Some(lease),
        }
    }

    /// Keeps the session for its context's next task.
    fn park(&self, lease: &Lease<Idle>, session: Session) {
        let idle = Idle::watch(
            session,
            self.pool.clone(),
            lease.member.clone(),
            self.news.clone(),
        );
        *lease.member.process.lock() = Some(idle);
    }

    /// An agent may set up its HOME at its first start, and fail if another does so at once: OpenCode finds its
    /// database locked. So the first process takes this one permit. Afterwards it is closed, and holds up no one.
    fn first_start(&self, turn: &Turn) -> Arc<Semaphore> {
        let mut by_home = self.first_starts.lock();
        if by_home.len() >= MAX_KNOWN_HOMES {
            by_home.retain(|_, one| Arc::strong_count(one) > 1);
        }
        let home = turn
            .input
            .additions
            .for_caller
            .variables
            .get(OsStr::new("HOME"));
        by_home
            .entry(home.cloned())
            .or_insert_with(|| Semaphore::new(1).into())
            .clone()
    }

    /// The context's idle session if that is alive and has the whole conversation, and otherwise a new one.
    async fn open_session(&self, lease: &Lease<'_, Idle>, turn: &Turn) -> Result<Session, Ending> {
        let idle = lease.member.process.lock().take();
        if let Some(idle) = idle
            && let Some(session) = idle.wake().await
        {
            if session.is_current(turn) {
                session.connection.show_stderr(turn);
                return Ok(session);
            }
            session.stop().await;
        }
        let first_start = self.first_start(turn);
        let _alone = tokio::select! {
            biased;
            () = turn.over() => return Err(Ending::canceled()),
            permit = first_start.acquire() => permit,
        };
        lease.note_start();
        let started = Session::start(&self.pool.program, &self.settings, turn).await;
        if !turn.is_stopped() {
            first_start.close();
        }
        started
    }

    /// The prompt: the turn's message, and then the artifacts of the tasks that it references.
    async fn blocks(&self, turn: &Turn, session: &mut Session) -> io::Result<Vec<Value>> {
        let mut blocks = Blocks {
            accepts: session.accepts(),
            attachments: &session.attachments,
            confined_to: self.settings.confines_mentions.then_some(&session.folder),
            list: Vec::new(),
            has_escaped: false,
        };
        let own = turn.message().parts.iter().map(Cow::Borrowed);
        let mut parts = own.chain(
            turn.referenced_files()
                .map(|file| Cow::Owned(content::attachment(&file))),
        );
        offload::blocking(|| parts.try_for_each(|part| blocks.add(&part)))?;
        if blocks.has_escaped {
            turn.progress(ESCAPED).await;
        }
        Ok(blocks.list)
    }
}

impl Agent for Acp {
    async fn run(&self, turn: Turn) -> Ending {
        if let Some(allowed) = &self.settings.commands
            && let Some(refusal) = commands::refusal(turn.message(), allowed)
        {
            return Ending::rejected(refusal);
        }
        let Some(lease) = self.lease(&turn).await else {
            return Ending::canceled();
        };
        let mut session = match self.open_session(&lease, &turn).await {
            Ok(session) => session,
            Err(ending) => return ending,
        };
        session.begin_task(&turn).await;
        if let Some(news) = self.news.take(&lease.member.partition) {
            turn.progress(news).await;
        }
        let blocks = match self.blocks(&turn, &mut session).await {
            Ok(blocks) => blocks,
            Err(cause) => {
                self.park(&lease, session);
                return Ending::failed(format!(
                    "A file of the message could not be saved: {cause}."
                ));
            }
        };
        // Half of the grace is for the agent to wind up, and the rest for its process to exit.
        let patience = self.pool.program.cancel_grace / 2;
        let prompt = Prompt::new(&turn, &mut session, self.settings.approve);
        match prompt.run(blocks, patience).await {
            // An agent's word does not show that its tools have stopped, so its whole process tree ends.
            _ if turn.is_stopped() => {
                session.stop().await;
                Ending::canceled()
            }
            Ok(ending) => {
                self.park(&lease, session);
                ending
            }
            Err(failure) => session.fail(failure).await,
        }
    }
}
