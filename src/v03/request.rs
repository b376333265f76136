//! Rewrites 0.3's parameters as 1.0's, text to text. What is the same in both, such as a part's data,
//! is copied unread, and 1.0's reader checks it.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use super::WRAPPED_DATA;
use crate::error::{Error, Result};
use crate::file_name;
use crate::json::{self, UnknownFields};
use crate::pb::SendMessageConfiguration;

/// A JSON object whose members are still text.
pub(super) struct Object(pub BTreeMap<String, Box<RawValue>>);

impl Object {
    pub fn read(path: &str, text: &[u8]) -> Result<Self> {
        let members = serde_json::from_slice(text);
        members
            .map(Self)
            .map_err(|_| Error::invalid(path, "must be an object"))
    }

    /// Removes a member, and gives it unless it is null.
    pub fn take(&mut self, key: &str) -> Option<Box<RawValue>> {
        self.0.remove(key).filter(|value| value.get() != "null")
    }

    /// `path` is where in the request the member is.
    pub fn take_object(&mut self, key: &str, path: &str) -> Result<Option<Self>> {
        let member = self.take(key);
        member
            .map(|text| Self::read(path, text.get().as_bytes()))
            .transpose()
    }

    /// A member that is not text gives the empty text.
    pub fn take_text(&mut self, key: &str) -> Option<String> {
        let member = self.take(key)?;
        Some(serde_json::from_str(member.get()).unwrap_or_default())
    }

    pub fn set(&mut self, key: &str, value: &impl Serialize) {
        self.0.insert(key.to_owned(), raw(value));
    }

    fn rename(&mut self, from: &str, to: &str) {
        if let Some(value) = self.take(from) {
            self.0.insert(to.to_owned(), value);
        }
    }

    pub fn into_text(self) -> Vec<u8> {
        String::from(Box::<str>::from(raw(&self.0))).into_bytes()
    }
}

pub(super) fn raw(value: &impl Serialize) -> Box<RawValue> {
    to_raw_value(value).expect("JSON with text keys prints")
}

/// The parameters of `message/send` or `message/stream`, in 1.0's form.
pub struct Send {
    pub params: Vec<u8>,
    /// Whether the message or any of its parts had a `kind`, as 0.3 requires of all of them.
    pub is_tagged: bool,
}

pub fn send(params: &[u8]) -> Result<Send> {
    let mut params = Object::read("params", params)?;
    let mut is_tagged = false;
    if let Some(mut message) = params.take_object("message", "message")? {
        is_tagged = message.take("kind").is_some();
        if !matches!(
            message.take_text("role").as_deref(),
            Some("user" | "ROLE_USER")
        ) {
            return Err(Error::invalid("message.role", "must be \"user\""));
        }
        message.set("role", &"ROLE_USER");
        if let Some(parts) = message.take("parts") {
            let parts: Vec<&RawValue> = serde_json::from_str(parts.get())
                .map_err(|_| Error::invalid("message.parts", "must be a list"))?;
            let mut upgraded = Vec::with_capacity(parts.len());
            for (index, text) in parts.into_iter().enumerate() {
                let path = format!("message.parts[{index}]");
                let mut part = Object::read(&path, text.get().as_bytes())?;
                // Early versions called the tag `type`.
                if !part.0.contains_key("kind") {
                    part.rename("type", "kind");
                }
                is_tagged |= part.0.contains_key("kind");
                upgrade_part(&mut part, &path)?;
                upgraded.push(raw(&part.0));
            }
            message.set("parts", &upgraded);
        }
        params.set("message", &message.0);
    }
    Ok(Send {
        params: params.into_text(),
        is_tagged,
    })
}

pub(super) fn upgrade_part(part: &mut Object, path: &str) -> Result<()> {
    if let Some(kind) = part.take_text("kind")
        && !(matches!(&*kind, "text" | "file" | "data") && part.0.contains_key(&kind))
    {
        let problem = "must be text, file or data, with a member of that name beside it";
        return Err(Error::invalid(format!("{path}.kind"), problem));
    }
    if let Some(mut file) = part.take_object("file", &format!("{path}.file"))? {
        for (old, new) in [
            ("bytes", "raw"),
            ("uri", "url"),
            ("name", "filename"),
            ("mimeType", "mediaType"),
            ("mime_type", "mediaType"),
        ] {
            part.0
                .extend(file.take(old).map(|value| (new.to_owned(), value)));
        }
        // 1.0's reader knows the other keys that a name comes under.
        for key in file_name::KEYS {
            if let Some(name) = file.take(key) {
                part.0.entry((*key).to_owned()).or_insert(name);
            }
        }
        if part.0.contains_key("raw") == part.0.contains_key("url") {
            return Err(Error::invalid(
                format!("{path}.file"),
                "must have either bytes or uri",
            ));
        }
    }
    if let Some(data) = part.0.get("data")
        && let Some(metadata) = part.0.get("metadata")
        && let Ok(mut metadata) = Object::read(path, metadata.get().as_bytes())
        && metadata
            .take(WRAPPED_DATA)
            .is_some_and(|mark| mark.get() == "true")
        && let Ok(mut wrapper) = Object::read(path, data.get().as_bytes())
        && wrapper.0.len() == 1
        && let Some(value) = wrapper.0.remove("value")
    {
        part.set("data", &value);
        part.set(
            "metadata",
            &Some(metadata.0).filter(|rest| !rest.is_empty()),
        );
    }
    Ok(())
}

/// The parameters of `tasks/pushNotificationConfig/set`.
pub fn new_webhook(params: &[u8]) -> Result<Vec<u8>> {
    let mut params = Object::read("params", params)?;
    let key = "pushNotificationConfig";
    let config = params.take_object(key, key)?;
    let mut config =
        config.ok_or_else(|| Error::invalid(key, "is missing; give the webhook's url in it"))?;
    upgrade_authentication(&mut config, key)?;
    let task_id = params.take("taskId");
    // As in the official SDKs, a config with no id is the task's own, so setting it again replaces it.
    let id = config.take("id").or_else(|| task_id.clone());
    config.set("id", &id);
    config.set("taskId", &task_id);
    Ok(config.into_text())
}

/// The parameters of the other three methods on a task's webhooks.
pub fn webhook_ids(params: &[u8]) -> Result<Vec<u8>> {
    let mut params = Object::read("params", params)?;
    params.rename("id", "taskId");
    params.rename("pushNotificationConfigId", "id");
    Ok(params.into_text())
}

/// 0.3 lists the schemes that a receiver takes, and 1.0 names one. The first is used.
fn upgrade_authentication(config: &mut Object, path: &str) -> Result<()> {
    let path = format!("{path}.authentication");
    let Some(mut authentication) = config.take_object("authentication", &path)? else {
        return Ok(());
    };
    if let Some(schemes) = authentication.take("schemes") {
        let schemes: Vec<String> = serde_json::from_str(schemes.get())
            .map_err(|_| Error::invalid(format!("{path}.schemes"), "must be a list of names"))?;
        match schemes.first() {
            Some(scheme) => authentication.set("scheme", scheme),
            None if authentication.take("credentials").is_none() => return Ok(()),
            None => {}
        }
    }
    config.set("authentication", &authentication.0);
    Ok(())
}

/// Fills in what a send's `configuration` gave under 0.3's names, unless it also has 1.0's. Clients of
/// either version send these.
pub fn honour_configuration(config: &mut SendMessageConfiguration, given: &Value) -> Result<()> {
    let member = |names: &[&str]| {
        let mut values = names.iter().map(|name| &given[name]);
        values.find(|value| !value.is_null())
    };
    if member(&["returnImmediately", "return_immediately"]).is_none()
        && let Some(blocking) = member(&["blocking"])
    {
        let invalid = || Error::invalid("configuration.blocking", "must be true or false");
        config.return_immediately = !blocking.as_bool().ok_or_else(invalid)?;
    }
    if config.task_push_notification_config.is_none()
        && let Some(webhook) = member(&["pushNotificationConfig", "push_notification_config"])
    {
        let path = "configuration.pushNotificationConfig";
        let mut webhook = Object::read(path, &json::to_vec(webhook))?;
        upgrade_authentication(&mut webhook, path)?;
        let name = "TaskPushNotificationConfig";
        let webhook = json::read(name, &webhook.into_text(), UnknownFields::Ignore)?;
        config.task_push_notification_config = Some(webhook);
    }
    Ok(())
}
