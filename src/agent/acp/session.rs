//! A process with one context's session in it.

use std::io;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::connection::{Connection, Failure};
use super::content::Accepts;
use super::handshake::{Asking, Handshake};
use super::{AcpSettings, Approve, stored_login};
use crate::agent::Turn;
use crate::agent::process::os;
use crate::agent::process::{Program, spawn_failure};
use crate::task::Ending;

/// After this many tasks in a row could not restore a session, the context gives it up.
const MAX_FAILED_RESTORES: u32 = 3;
const STARTED_ANEW: &str = "The agent could not restore this context's session, so it starts anew and does not know the earlier tasks.";
const MAY_NOT_ASK: &str = "This agent has no mode that asks before it acts, so its own settings decide which tools need approval.";
const HAS_NO_TOOLS: &str = "This agent takes no MCP server on HTTP, so it can call the agents in --may-call only with `a2ad send`.";

/// What is kept as the context's memo.
#[derive(Default, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
struct Memo {
    session_id: String,
    /// Shows whether a process has the whole conversation: another replica may have had a task since.
    last_task_id: String,
    #[serde(default)]
    failed_restores: u32,
}

impl Memo {
    fn of(turn: &Turn) -> Option<Self> {
        Self::deserialize(turn.context_memo()?).ok()
    }
}

/// An initialized process whose session is ready for a prompt.
pub struct Session {
    pub connection: Connection,
    memo: Memo,
    /// The `promptCapabilities` that it announced.
    capabilities: Value,
    /// `--approve` should decide, and no mode makes the agent ask.
    pub may_act_unasked: bool,
    /// What the next task's ending must say about the session.
    pub warning: Option<&'static str>,
    /// Where the files go that a prompt cannot hold.
    pub attachments: PathBuf,
    /// The working folder, as an absolute path.
    pub folder: PathBuf,
    /// The processes that the agent consisted of before its first prompt.
    own_processes: Vec<i32>,
    /// See [`mcp_server`].
    mcp_server: Option<Value>,
}

impl Session {
    /// Starts a process, and restores the context's session in it or makes a new one.
    pub async fn start(
        program: &Program,
        settings: &AcpSettings,
        turn: &Turn,
    ) -> Result<Self, Ending> {
        let mut session = Self::spawn(program, turn).map_err(|error| spawn_failure(&error))?;
        let opened = tokio::select! {
            biased;
            () = turn.over() => Err(Failure::Stopped),
            opened = session.open(program, settings, turn) => opened,
        };
        match opened {
            Ok(()) => Ok(session),
            Err(failure) => Err(session.fail(failure).await),
        }
    }

    fn spawn(program: &Program, turn: &Turn) -> io::Result<Self> {
        let mut command = program.command_for_context(turn);
        Ok(Self {
            attachments: match turn.context_dir() {
                Some(folder) => folder.to_owned(),
                None => command.add_folder("files")?,
            },
            folder: folder(program, turn),
            connection: Connection::open(program, command, turn)?,
            memo: Memo::default(),
            capabilities: Value::Null,
            may_act_unasked: false,
            warning: None,
            own_processes: Vec::new(),
            mcp_server: mcp_server(turn),
        })
    }

    async fn open(
        &mut self,
        program: &Program,
        settings: &AcpSettings,
        turn: &Turn,
    ) -> Result<(), Failure> {
        let folder = self.folder.to_string_lossy();
        let mut handshake = Handshake::begin(&mut self.connection, settings, &folder).await?;
        if let Some(server) = &self.mcp_server
            && !handshake.offer(server)
        {
            tracing::warn!(agent = %program.agent, "{HAS_NO_TOOLS}");
            turn.progress(HAS_NO_TOOLS).await;
        }
        if stored_login::needs_renewal(program, &handshake.agent) {
            let _alone = stored_login::wait_for_others(turn.caller()).await;
            handshake.renew_login().await?;
        }
        let mut restored = None;
        if let Some(mut memo) = Memo::of(turn) {
            memo.failed_restores += 1;
            match handshake.restore(&memo.session_id).await {
                Ok(Some(opened)) => restored = Some(opened),
                Err(Failure::Refused(_, error)) if memo.failed_restores < MAX_FAILED_RESTORES => {
                    turn.remember_context(&json!(memo)).await;
                    return Err(Failure::NotRestored(error));
                }
                Ok(None) | Err(Failure::Refused(..)) => {
                    self.warning = Some(STARTED_ANEW);
                    turn.progress(STARTED_ANEW).await;
                }
                Err(failure) => return Err(failure),
            }
        }
        let opened = match restored {
            Some(opened) => opened,
            None => handshake.new_session().await?,
        };
        let asking = handshake.set_mode(&opened).await?;
        self.may_act_unasked = asking != Asking::Yes && settings.approve != Approve::Allow;
        if self.may_act_unasked {
            tracing::warn!(agent = %program.agent, "{MAY_NOT_ASK} --approve holds only for those; --acp-mode names a mode.");
            // An agent without modes usually has just one way, and that asks.
            if asking == Asking::NoModeAsks {
                turn.progress(MAY_NOT_ASK).await;
            }
        }
        self.capabilities = handshake.agent["agentCapabilities"]["promptCapabilities"].clone();
        self.memo.session_id = opened.id;
        self.own_processes = os::processes_of(self.connection.pid())
            .into_iter()
            .map(|(pid, _)| pid)
            .collect();
        Ok(())
    }

    pub fn id(&self) -> &str {
        &self.memo.session_id
    }

    pub fn accepts(&self) -> Accepts {
        let offers = |name: &str| self.capabilities[name] == true;
        Accepts {
            images: offers("image"),
            audio: offers("audio"),
            text_files: offers("embeddedContext"),
        }
    }

    /// The command lines of what its prompts have left running.
    pub fn background_jobs(&self) -> impl Iterator<Item = String> {
        let all = os::processes_of(self.connection.pid()).into_iter();
        all.filter_map(|(pid, line)| (!self.own_processes.contains(&pid)).then_some(line))
    }

    /// Whether this process had the last task of the turn's context, and has the turn's token. A reload may change that.
    pub fn is_current(&self, turn: &Turn) -> bool {
        Memo::of(turn).is_some_and(|memo| memo == self.memo) && self.mcp_server == mcp_server(turn)
    }

    /// Records that this session has the turn's task.
    pub async fn begin_task(&mut self, turn: &Turn) {
        self.memo.last_task_id = turn.message().task_id.clone();
        turn.remember_context(&json!(self.memo)).await;
    }

    pub async fn stop(self) {
        self.connection.close().await;
    }

    pub async fn fail(self, failure: Failure) -> Ending {
        self.connection.fail(failure).await
    }
}

/// The agents that the turn may call, as an entry of `mcpServers`.
fn mcp_server(turn: &Turn) -> Option<Value> {
    let (url, token) = (
        &turn.input.parenthood.as_ref()?.mcp_url,
        &turn.delegation()?.token,
    );
    let header = json!({"name": "Authorization", "value": format!("Bearer {token}")});
    Some(json!({"type": "http", "name": "a2ad", "url": url, "headers": [header]}))
}

fn folder(program: &Program, turn: &Turn) -> PathBuf {
    let folder = turn.context_dir().or(program.directory.as_deref());
    let folder = folder.map_or(PathBuf::from("."), PathBuf::from);
    std::path::absolute(&folder).unwrap_or(folder)
}
