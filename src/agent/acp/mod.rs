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
mod meanwhile;
mod mentions;
mod permission;
mod pool;
mod progress;
mod prompt;
mod session;
mod tool_call;

use std::borrow::Cow;
use std::io;
use std::time::Duration;

use serde_json::Value;
use tokio_util::sync::CancellationToken;

use self::content::Blocks;
pub use self::dialects::HOME_VARIABLES;
pub use self::permission::{Approve, is_choice};
use self::pool::Pool;
use self::prompt::Prompt;
use self::session::Session;
use super::process::Program;
use super::{Agent, Turn};
use crate::offload;
use crate::task::Ending;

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
    program: Program,
    settings: AcpSettings,
    pool: Pool,
}

impl Acp {
    pub fn new(program: Program, settings: AcpSettings, replaced: CancellationToken) -> Self {
        Self {
            pool: Pool::new(settings.workers, settings.idle, replaced),
            program,
            settings,
        }
    }

    async fn open_session(&self, turn: &Turn) -> Result<Session, Ending> {
        if let Some(session) = self.pool.take(turn, &self.program.confinement).await {
            session.connection.show_stderr(turn);
            return Ok(session);
        }
        let first_start = self.pool.first_start(turn);
        let may_start = async {
            (
                self.pool.wait_for_permit().await,
                first_start.acquire().await,
            )
        };
        let (permit, _alone) = tokio::select! {
            biased;
            () = turn.over() => return Err(Ending::canceled()),
            permits = may_start => permits,
        };
        let started = Session::start(&self.program, &self.settings, turn, permit).await;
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
        let mut session = match self.open_session(&turn).await {
            Ok(session) => session,
            Err(ending) => return ending,
        };
        session.begin_task(&turn).await;
        if let Some(news) = self.pool.take_news(&turn) {
            turn.progress(news).await;
        }
        let blocks = match self.blocks(&turn, &mut session).await {
            Ok(blocks) => blocks,
            Err(cause) => {
                self.pool.park(&turn, session);
                return Ending::failed(format!(
                    "A file of the message could not be saved: {cause}."
                ));
            }
        };
        // Half of the grace is for the agent to wind up, and the rest for its process to exit.
        let patience = self.program.cancel_grace / 2;
        let prompt = Prompt::new(&turn, &mut session, self.settings.approve);
        match prompt.run(blocks, patience).await {
            // An agent's word does not show that its tools have stopped, so its whole process tree ends.
            _ if turn.is_stopped() => {
                session.stop().await;
                Ending::canceled()
            }
            Ok(ending) => {
                self.pool.park(&turn, session);
                ending
            }
            Err(failure) => session.fail(failure).await,
        }
    }
}
