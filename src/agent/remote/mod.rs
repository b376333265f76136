//! `--remote`: the agent is another A2A server, and each task here drives one task there.

mod cancel;
mod drive;
mod link;
mod mirror;
mod overlap;
mod request;
mod send;

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

pub use self::cancel::Aftermath;
use self::drive::Drive;
use super::{Agent, Turn};
use crate::a2a_client::{CallError, Card, Client, Result, Target};
use crate::pb::{AgentCard, AgentSkill};
use crate::task::Ending;

/// What a remote agent's card says until the remote one has been read.
pub const DESCRIPTION: &str = "An agent on another server.";
/// The metadata key under which a status message names the remote task.
const TASK_KEY: &str = "a2ad.remoteTask";
/// How long a turn waits for a server that is away.
const PATIENCE: Duration = Duration::from_secs(60);
/// For a call that asks for no work.
const CALL_TIMEOUT: Duration = Duration::from_secs(30);

/// One agent on another server. Nothing is dialed until it is needed.
pub struct Remote {
    /// The name of the agent here.
    pub name: Arc<str>,
    target: Target,
    client: Mutex<Option<Arc<Client>>>,
    /// The last that was read. It stays while the server is away.
    card: Mutex<Option<Card>>,
    /// Held while the card is read. It has the last failure, for those who have waited meanwhile.
    discovery: tokio::sync::Mutex<Option<(Instant, CallError)>>,
}

impl Remote {
    pub fn new(name: &str, target: Target) -> Arc<Self> {
        Arc::new(Self {
            name: name.into(),
            target,
            client: Mutex::default(),
            card: Mutex::default(),
            discovery: tokio::sync::Mutex::default(),
        })
    }

    pub fn named(&self, name: &str) -> Arc<Self> {
        Self::new(name, self.target.clone())
    }

    pub fn target(&self) -> &Target {
        &self.target
    }

    async fn client(&self) -> Result<Arc<Client>> {
        let known = self.client.lock().clone();
        match known {
            Some(client) => Ok(client),
            None => self.discover().await,
        }
    }

    /// Reads the card, and chooses how to reach the agent. Callers who come at the same time share one attempt.
    pub async fn discover(&self) -> Result<Arc<Client>> {
        let (asked_at, before) = (Instant::now(), self.client.lock().clone());
        let mut last_failure = self.discovery.lock().await;
        let is_new = |now: &Arc<Client>| !before.as_ref().is_some_and(|old| Arc::ptr_eq(old, now));
        if let Some(client) = self.client.lock().clone().filter(is_new) {
            return Ok(client);
        }
        if let Some((_, error)) = last_failure.as_ref().filter(|(at, _)| *at > asked_at) {
            return Err(error.clone());
        }
        let found = Client::discover(&self.target).await;
        *last_failure = (found.as_ref().err()).map(|error| (Instant::now(), error.clone()));
        let (client, card) = found?;
        *self.card.lock() = Some(card);
        Ok(self.client.lock().insert(client.into()).clone())
    }

    /// Makes a call that asks for no work.
    async fn call<T, F>(&self, call: impl FnOnce(Arc<Client>) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let answer = tokio::time::timeout(CALL_TIMEOUT, call(self.client().await?)).await;
        let answer = answer.unwrap_or_else(|_| Err(CallError::Broken("no answer came".into())));
        answer.inspect_err(|error| self.note_failure(error))
    }

    /// A server that comes back may have other interfaces, so its card is read again.
    fn note_failure(&self, error: &CallError) {
        if matches!(error, CallError::Unreachable(_)) {
            *self.client.lock() = None;
        }
    }

    pub fn card(&self) -> Option<Card> {
        self.card.lock().clone()
    }

    /// The error in words, without the credentials.
    pub fn describe(&self, error: &CallError) -> String {
        self.without_credentials(error.to_string())
    }

    /// A server may quote the credential that it refuses: all of it, or one value of a list such as a cookie's.
    fn without_credentials(&self, mut text: String) -> String {
        for value in self.target.headers.values() {
            let value = String::from_utf8_lossy(value.as_bytes());
            let items = value.split([';', ',']);
            for word in items.filter_map(|item| item.split_whitespace().last()) {
                let after_name = word.split_once('=').map(|(_, rest)| rest.trim_matches('"'));
                for secret in [word].into_iter().chain(after_name) {
                    // Hiding a value as short as `1` would only garble the text.
                    if secret.len() > 3 {
                        text = text.replace(secret, "***");
                    }
                }
            }
        }
        text
    }

    /// Our card, with the remote one's description and skills where the operator has given none.
    pub fn complete<'a>(&self, own: &'a AgentCard) -> Cow<'a, AgentCard> {
        let Some(remote) = self.card() else {
            return Cow::Borrowed(own);
        };
        let mut card = own.clone();
        if own.description == DESCRIPTION && !remote.description.is_empty() {
            card.description = remote.description;
        }
        // A card without skills has been given one that only repeats it.
        if let [filler] = &own.skills[..]
            && (&filler.name, &filler.description) == (&own.name, &own.description)
        {
            let filler = AgentSkill {
                description: card.description.clone(),
                ..filler.clone()
            };
            let skills = remote.skills.into_iter();
            card.skills = skills.map(|skill| completed(skill, &filler)).collect();
            if card.skills.is_empty() {
                card.skills.push(filler);
            }
        }
        Cow::Owned(card)
    }
}

/// A remote skill with every field that clients require, and without the remote server's rules of access.
fn completed(skill: AgentSkill, filler: &AgentSkill) -> AgentSkill {
    fn or<T: Clone + Default + PartialEq>(given: T, default: &T) -> T {
        match given == T::default() {
            true => default.clone(),
            false => given,
        }
    }
    let id = or(skill.id, &filler.id);
    AgentSkill {
        name: or(skill.name, &id),
        description: or(skill.description, &filler.description),
        tags: or(skill.tags, &vec![id.clone()]),
        examples: skill.examples,
        input_modes: or(skill.input_modes, &filler.input_modes),
        output_modes: or(skill.output_modes, &filler.output_modes),
        security_requirements: Vec::new(),
        id,
    }
}

impl Agent for Arc<Remote> {
    async fn run(&self, turn: Turn) -> Ending {
        Drive::new(self, &turn).run().await
    }
}

impl PartialEq for Remote {
    fn eq(&self, other: &Self) -> bool {
        (&self.name, &self.target) == (&other.name, &other.target)
    }
}

impl fmt::Debug for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Remote({})", self.target.url)
    }
}
