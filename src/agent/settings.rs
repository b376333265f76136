//! How one agent is hosted, as plain values that `config/` has checked.

use std::borrow::Cow;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::AgentKind;
use super::process::Original;
use crate::error::{ErrorKind, Result};
use crate::params::Params;
use crate::pb::AgentCard;
use crate::rates::Rate;
use crate::task::Micros;

/// Where an agent's name comes from. Its tasks are stored under that name.
#[derive(Clone, Debug, PartialEq)]
pub enum Naming {
    Given,
    /// From the command, so it changes when a script is renamed.
    Derived {
        /// The name of the command's first word, which a store may know the agent by.
        program_name: Arc<str>,
        /// The public and the extended card under that name.
        program_cards: Box<(AgentCard, Option<AgentCard>)>,
    },
}

/// How one agent is hosted. A field without a comment is the option of the same name.
#[derive(Clone, Debug, PartialEq)]
pub struct AgentSettings {
    /// What requests give as their `tenant`, and the first segment of the agent's own URL.
    pub name: Arc<str>,
    pub naming: Naming,
    pub kind: AgentKind,
    /// Without the interfaces and signatures, which depend on where it is asked for.
    pub card: AgentCard,
    pub extended_card: Option<AgentCard>,
    pub params: Params,
    pub access: Access,
    pub may_call: Vec<Arc<str>>,
    pub max_running: usize,
    pub max_running_per_caller: Option<usize>,
    pub rate: Option<Rate>,
    pub answer_by_context: bool,
    pub may_reply: bool,
    pub show_stderr: bool,
    pub cancel_grace: Duration,
    pub task_timeout: Option<Micros>,
    pub input_timeout: Option<Micros>,
    pub dedupe: Option<Micros>,
    pub retries: u32,
    pub serial_contexts: bool,
    pub context_history: usize,
    /// An absolute path.
    pub context_dir: Option<PathBuf>,
    pub homes: Option<Homes>,
}

/// Each caller has a HOME of its own.
#[derive(Clone, Debug, PartialEq)]
pub struct Homes {
    /// The value of `--home`.
    pub template: Option<Original>,
    /// The folders of the server's HOME whose entries it has links to, each after its place in the caller's.
    pub linked: Vec<(PathBuf, PathBuf)>,
}

impl AgentSettings {
    /// One of the agent's cards as clients get it. A remote agent's has what its server's card says.
    pub fn published<'a>(&self, card: &'a AgentCard) -> Cow<'a, AgentCard> {
        match &self.kind {
            AgentKind::Remote(remote) => remote.complete(card),
            _ => Cow::Borrowed(card),
        }
    }

    /// The media types that the cards name as input, as their default or for a skill.
    pub fn input_modes(&self) -> impl Iterator<Item = &str> + Clone {
        let cards = std::iter::once(&self.card).chain(&self.extended_card);
        let modes = cards.flat_map(|card| {
            let of_skills = card.skills.iter().flat_map(|skill| &skill.input_modes);
            card.default_input_modes.iter().chain(of_skills)
        });
        modes.map(String::as_str)
    }
}

/// An agent's `--allow-callers`, `--require-scope` and `--allow-agents`. A caller must pass the first two, and an
/// empty list asks nothing.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Access {
    pub callers: Vec<String>,
    pub scopes: Vec<String>,
    /// The turns of these may send, whoever their caller is.
    pub agents: Vec<Arc<str>>,
    /// `--approvers`. It has no say in who may send.
    pub approvers: Vec<String>,
}

impl Access {
    pub fn limits_callers(&self) -> bool {
        !self.callers.is_empty() || !self.scopes.is_empty()
    }

    pub fn is_only_for_agents(&self) -> bool {
        !self.agents.is_empty() && !self.limits_callers()
    }

    /// `scopes` are those that the caller's credential grants.
    pub fn check(&self, caller: &str, scopes: &[String]) -> Result<()> {
        if self.is_only_for_agents() {
            let agents = self.agents.join(", ");
            return Err(ErrorKind::Forbidden
                .error(format!("only other agents may send to this one: {agents}")));
        }
        if !self.callers.is_empty() && !self.callers.iter().any(|allowed| allowed == caller) {
            return Err(ErrorKind::Forbidden.error(format!(
                "{caller:?} may not use this agent; the operator can add the name to --allow-callers"
            )));
        }
        match self.scopes.iter().find(|scope| !scopes.contains(scope)) {
            Some(missing) => Err(ErrorKind::InsufficientScope
                .error(format!("this agent needs a JWT with the scope {missing:?}"))),
            None => Ok(()),
        }
    }
}
