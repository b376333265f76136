//! All that comes before a process's first prompt: the login, the session and its mode.

use std::iter::once;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::connection::{Connection, Failure, Incoming};
use super::tool_call::items;
use super::{AcpSettings, dialects};

const VERSION: u64 = 1;
const MAX_SESSION_ID_BYTES: usize = 1024;
/// An agent that replays a session after its response is taken to be done once it is silent for this long.
const REPLAY_SILENCE: Duration = Duration::from_secs(1);
/// Enough for the session's last process to let go of it.
const SECOND_TRY_PAUSE: Duration = Duration::from_secs(1);

/// A process that has been initialized.
pub struct Handshake<'a> {
    connection: &'a mut Connection,
    settings: &'a AcpSettings,
    /// The session's working folder.
    folder: &'a str,
    /// The response to `initialize`.
    pub agent: Value,
    has_authenticated: bool,
    /// What a session is given as its `mcpServers`.
    mcp_servers: Vec<Value>,
}

/// A session, with the response that opened it.
pub struct Opened {
    pub id: String,
    response: Value,
}

/// Whether the session's mode leaves the decisions to `--approve`.
#[derive(Clone, Copy, PartialEq)]
pub enum Asking {
    /// Or the operator has chosen the mode.
    Yes,
    NoModeAsks,
    HasNoModes,
}

impl<'a> Handshake<'a> {
    pub async fn begin(
        connection: &'a mut Connection,
        settings: &'a AcpSettings,
        folder: &'a str,
    ) -> Result<Self, Failure> {
        let mut this = Self {
            connection,
            settings,
            folder,
            agent: Value::Null,
            has_authenticated: false,
            mcp_servers: Vec::new(),
        };
        let params = json!({
            "protocolVersion": VERSION,
            "clientCapabilities": {
                "fs": {"readTextFile": false, "writeTextFile": false},
                "terminal": false,
                // Or Codex puts its warnings into the answer.
                "session": {"notices": {}},
            },
            "clientInfo": {"name": "a2ad", "version": env!("CARGO_PKG_VERSION")},
        });
        this.agent = this.call_once("initialize", params).await?;
        let version = &this.agent["protocolVersion"];
        if *version != VERSION {
            let cause = format!(
                "its `protocolVersion` is {:.20}, and the server speaks only {VERSION}",
                version.to_string()
            );
            return Err(Failure::Protocol(cause));
        }
        Ok(this)
    }

    /// Gives the session an MCP server on HTTP. False if the agent takes none.
    pub fn offer(&mut self, server: &Value) -> bool {
        let is_taken = self.agent["agentCapabilities"]["mcpCapabilities"]["http"] == true;
        self.mcp_servers.extend(is_taken.then(|| server.clone()));
        is_taken
    }

    pub async fn new_session(&mut self) -> Result<Opened, Failure> {
        let params = json!({"cwd": self.folder, "mcpServers": self.mcp_servers});
        let response = self.call("session/new", params).await?;
        match response["sessionId"].as_str() {
            Some(id) if id.len() <= MAX_SESSION_ID_BYTES => Ok(Opened {
                id: id.to_owned(),
                response,
            }),
            _ => Err(Failure::Protocol(format!(
                "its answer to `session/new` has no `sessionId` of up to {MAX_SESSION_ID_BYTES} bytes"
            ))),
        }
    }

    /// `None` if the agent will never have the session again. A refusal means that it may, later.
    pub async fn restore(&mut self, id: &str) -> Result<Option<Opened>, Failure> {
        match self.restore_once(id).await {
            Err(Failure::Refused(..)) => sleep(SECOND_TRY_PAUSE).await,
            outcome => return outcome,
        }
        self.restore_once(id).await
    }

    /// A resume comes first, because a load replays the history.
    async fn restore_once(&mut self, id: &str) -> Result<Option<Opened>, Failure> {
        let capabilities = &self.agent["agentCapabilities"];
        let can_resume = capabilities["sessionCapabilities"]["resume"].is_object();
        let can_load = capabilities["loadSession"] == true;
        let mut outcome = Ok(None);
        for (method, is_offered) in [("session/resume", can_resume), ("session/load", can_load)] {
            if !is_offered {
                continue;
            }
            let params =
                json!({"sessionId": id, "cwd": self.folder, "mcpServers": self.mcp_servers});
            match self.call(method, params).await {
                Ok(response) => {
                    if method == "session/load" {
                        let _ = timeout(self.settings.start_timeout, self.skip_replay()).await;
                    }
                    return Ok(Some(Opened {
                        id: id.to_owned(),
                        response,
                    }));
                }
                Err(Failure::Refused(_, error)) if error.is_for_good() => {
                    tracing::info!(method, %error, "a session was not restored");
                }
                Err(refusal @ Failure::Refused(..)) => outcome = Err(refusal),
                Err(failure) => return Err(failure),
            }
        }
        outcome
    }

    /// Nothing tells a replayed answer from a new one, so the prompt must wait. If the process fails, that finds out.
    async fn skip_replay(&mut self) {
        while let Ok(Ok(incoming)) = timeout(REPLAY_SILENCE, self.connection.next()).await {
            if let Incoming::Permission { id, .. } = incoming {
                let _ = self.connection.decide(&id, None);
            }
        }
    }

    /// Sets `--acp-mode`, or else the mode that asks most. An agent lists its modes as such, or as an option.
    pub async fn set_mode(&mut self, Opened { id, response }: &Opened) -> Result<Asking, Failure> {
        // An option need not have a category.
        let options = || items(&response["configOptions"]);
        let option = options()
            .find(|option| option["category"] == "mode")
            .or_else(|| options().find(|option| option["id"] == "mode"))
            .filter(|_| response["modes"]["availableModes"][0].is_null());
        let (listed, key, current) = match option {
            Some(option) => (&option["options"], "value", &option["currentValue"]),
            None => (
                &response["modes"]["availableModes"],
                "id",
                &response["modes"]["currentModeId"],
            ),
        };
        let modes: Vec<(&str, &str)> = items(listed)
            // An entry is a mode, or a group of them.
            .flat_map(|entry| once(entry).chain(items(&entry["options"])))
            .filter_map(|mode| {
                Some((
                    mode[key].as_str()?,
                    mode["description"].as_str().unwrap_or_default(),
                ))
            })
            .collect();
        let wanted = match self
            .settings
            .mode
            .as_deref()
            .or_else(|| dialects::asking_mode(&modes))
        {
            Some(wanted) => wanted,
            None if modes.is_empty() => return Ok(Asking::HasNoModes),
            None => return Ok(Asking::NoModeAsks),
        };
        if !modes.is_empty() && !modes.iter().any(|(id, _)| *id == wanted) {
            let ids: Vec<&str> = modes.iter().map(|(id, _)| *id).collect();
            return Err(Failure::NoSuchMode(ids.join(", ")));
        }
        if current != wanted {
            let (method, params) = match option {
                Some(option) => (
                    "session/set_config_option",
                    json!({"sessionId": id, "configId": option["id"], "value": wanted}),
                ),
                None => (
                    "session/set_mode",
                    json!({"sessionId": id, "modeId": wanted}),
                ),
            };
            self.call(method, params).await?;
        }
        Ok(Asking::Yes)
    }

    /// Logs in if the agent asks for that.
    async fn call(&mut self, method: &'static str, params: Value) -> Result<Value, Failure> {
        let refusal = match self.call_once(method, params.clone()).await {
            Err(Failure::NotLoggedIn(refusal, _)) if !self.has_authenticated => refusal,
            outcome => return outcome,
        };
        let chosen = self
            .login_method()
            .map_err(|ids| Failure::NotLoggedIn(refusal, ids))?;
        self.log_in(chosen).await?;
        self.call_once(method, params).await
    }

    /// Logs in though the agent has not asked to, if it is clear by which method.
    pub async fn renew_login(&mut self) -> Result<(), Failure> {
        match self.login_method() {
            Ok(chosen) => self.log_in(chosen).await,
            Err(_) => Ok(()),
        }
    }

    /// An error lists the methods that the operator can choose from.
    fn login_method(&self) -> Result<Value, String> {
        let methods = self.agent["authMethods"]
            .as_array()
            .map_or(&[][..], Vec::as_slice);
        let unattended: Vec<&Value> = methods
            .iter()
            .filter(|one| dialects::needs_no_person(one))
            .collect();
        match (&self.settings.auth_method, &unattended[..]) {
            (Some(given), _) => Ok(json!(given)),
            (None, [only]) => Ok(only["id"].clone()),
            _ => {
                let ids: Vec<&str> = methods
                    .iter()
                    .filter_map(|one| one["id"].as_str())
                    .collect();
                Err(ids.join(", "))
            }
        }
    }

    async fn log_in(&mut self, method: Value) -> Result<(), Failure> {
        self.has_authenticated = true;
        match self
            .call_once("authenticate", json!({"methodId": method}))
            .await
        {
            Err(Failure::Refused(_, error)) => Err(Failure::NotLoggedIn(error, String::new())),
            outcome => outcome.map(drop),
        }
    }

    async fn call_once(&mut self, method: &'static str, params: Value) -> Result<Value, Failure> {
        self.connection.request(method, params)?;
        let waited = self.settings.start_timeout;
        let Ok(response) = timeout(waited, self.connection.response()).await else {
            return Err(Failure::Silent { method, waited });
        };
        response?.map_err(|error| {
            if error.needs_login() {
                Failure::NotLoggedIn(error, String::new())
            } else {
                Failure::Refused(method, error)
            }
        })
    }
}
