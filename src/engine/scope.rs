//! The checks that every operation starts with, and the one place that decides whose tasks a call can reach.

use std::sync::Arc;

use super::{Engine, RegisteredAgent};
use crate::error::{Error, ErrorKind, Result, excerpt};
use crate::task::{Owner, TaskId, TaskKey};

/// What a binding knows about a call, apart from its request.
#[derive(Clone, Default)]
pub struct Call {
    /// Empty without authentication.
    pub caller: Arc<str>,
    pub version: Option<String>,
    pub extensions: Vec<String>,
    pub traceparent: Option<String>,
}

pub(super) struct Scope<'a> {
    pub hosted: &'a Arc<RegisteredAgent>,
    pub owner: Owner,
}

impl Engine {
    /// An empty tenant means the first agent.
    pub fn hosted(&self, tenant: &str) -> Result<&Arc<RegisteredAgent>> {
        self.agents
            .iter()
            .find(|hosted| tenant.is_empty() || *hosted.name == *tenant)
            .ok_or_else(|| {
                let names = self
                    .agents
                    .iter()
                    .map(|hosted| &*hosted.name)
                    .collect::<Vec<_>>()
                    .join(", ");
                Error::invalid(
                    "tenant",
                    format_args!(
                        "{:?} is no agent here; use one of: {names}",
                        excerpt(tenant)
                    ),
                )
            })
    }

    pub(super) fn scope(&self, call: &Call, tenant: &str) -> Result<Scope<'_>> {
        self.check_version(call.version.as_deref())?;
        let hosted = self.hosted(tenant)?;
        let mut extensions = hosted
            .card
            .capabilities
            .iter()
            .flat_map(|capabilities| &capabilities.extensions);
        if let Some(missing) =
            extensions.find(|one| one.required && !call.extensions.contains(&one.uri))
        {
            let message = format!(
                "the agent requires the extension {}; name it in the a2a-extensions header",
                missing.uri
            );
            return Err(ErrorKind::ExtensionSupportRequired.error(message));
        }
        Ok(Scope {
            hosted,
            owner: Owner {
                agent: hosted.name.clone(),
                caller: call.caller.clone(),
            },
        })
    }

    fn check_version(&self, version: Option<&str>) -> Result<()> {
        let is_patch =
            |patch: &str| !patch.is_empty() && patch.bytes().all(|byte| byte.is_ascii_digit());
        let asked = match version {
            None if !self.policy.strict_version => return Ok(()),
            Some(version)
                if version == "1.0" || version.strip_prefix("1.0.").is_some_and(is_patch) =>
            {
                return Ok(());
            }
            None => "a call with no version counts as 0.3, which".to_owned(),
            Some(version) => format!("version {:?}", excerpt(version)),
        };
        Err(ErrorKind::VersionNotSupported.error(format!(
            "{asked} is not supported; send the header a2a-version: 1.0"
        )))
    }
}

impl Scope<'_> {
    /// `field` is where in the request `id` came from.
    pub fn key(&self, field: &str, id: &str) -> Result<TaskKey> {
        if id.is_empty() {
            return Err(Error::invalid(field, "is missing; set it to a task's id"));
        }
        // Only the spelling that the server gave out names the task.
        let is_canonical = id.len() == uuid::fmt::Hyphenated::LENGTH
            && !id.contains(|c: char| c.is_ascii_uppercase());
        let id = TaskId::try_parse(id)
            .ok()
            .filter(|_| is_canonical)
            .ok_or_else(|| Error::task_not_found(id))?;
        Ok(TaskKey {
            owner: self.owner.clone(),
            id,
        })
    }

    pub fn require_streaming(&self) -> Result<()> {
        match &self.hosted.card.capabilities {
            Some(capabilities) if capabilities.streaming() => Ok(()),
            _ => Err(ErrorKind::UnsupportedOperation
                .error("this agent's card turns streaming off; use SendMessage and GetTask")),
        }
    }

    pub fn require_push(&self) -> Result<()> {
        match &self.hosted.card.capabilities {
            Some(capabilities) if capabilities.push_notifications() => Ok(()),
            _ => Err(ErrorKind::PushNotSupported
                .error("this agent's card turns push off; use SubscribeToTask or GetTask")),
        }
    }
}
