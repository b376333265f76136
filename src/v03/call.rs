//! A client's side of 0.3: its requests go down from 1.0, and their results come up.

use prost::Message as _;
use serde_json::json;
use serde_json::value::RawValue;

use super::print::{self, Framing};
use super::request::{Object, raw, upgrade_part};
use crate::error::{Error, Result};
use crate::json::{self, Document};
use crate::pb::{SendMessageRequest, Timestamp};
use crate::wire::{self, tag};

/// Every request has its tenant under this number.
const TENANT: u32 = 1;

/// The parameters that stand for the encoded request called `name`.
pub fn params(name: &str, request: &[u8]) -> Result<Vec<u8>> {
    if wire::field(request, TENANT).is_some() {
        let problem = "does not exist in A2A 0.3; give the agent's own URL";
        return Err(Error::invalid("tenant", problem));
    }
    // The requests about one task are the same in both versions.
    if name != "SendMessageRequest" {
        return json::to_text(name, request);
    }
    let mut request: SendMessageRequest = json::decode(name, request)?;
    let message = request.message.take().unwrap_or_default().encode_to_vec();
    let config = request.configuration.take().unwrap_or_default();
    let mut rest = json::from_message(name, &request)?;
    rest["configuration"] = json!({
        "blocking": !config.return_immediately,
        "acceptedOutputModes": config.accepted_output_modes,
    });

    let mut params = Document::default();
    params.raw(r#"{"message":"#);
    let framing = Framing {
        is_final: false,
        has_envelope: false,
    };
    let message = wire::wrap(tag::RESPONSE_MESSAGE, &[&message]);
    print::response(&message, framing, &mut params)?;
    for (key, value) in rest.as_object().into_iter().flatten() {
        params.raw(&format!(r#","{key}":"#));
        params.value(value);
    }
    params.raw("}");
    params.into_vec()
}

/// Rewrites a call's result as the JSON of 1.0's message called `name`.
pub fn result(name: &str, text: &[u8]) -> Result<Vec<u8>> {
    let mut result = Object::read("result", text)?;
    let has = |key| result.0.contains_key(key);
    // The members tell the kind, which servers before 0.3 leave out.
    let key = match () {
        () if has("artifact") => "artifactUpdate",
        () if has("parts") => "message",
        () if has("id") => "task",
        () => "statusUpdate",
    };
    if key == "message" {
        upgrade_message(&mut result)?;
    }
    upgrade_member(&mut result, "status", upgrade_status)?;
    upgrade_member(&mut result, "artifact", upgrade_parts)?;
    upgrade_items(&mut result, "artifacts", upgrade_parts)?;
    upgrade_items(&mut result, "history", upgrade_message)?;
    if name == "Task" {
        return Ok(result.into_text());
    }
    let mut response = Object(Default::default());
    response.set(key, &result.0);
    Ok(response.into_text())
}

type Upgrade = fn(&mut Object) -> Result<()>;

fn upgrade_status(status: &mut Object) -> Result<()> {
    upgrade_name(status, "state", "TASK_STATE_");
    // Many servers leave the zone out, which 1.0's reader requires.
    if let Some(time) = status.take_text("timestamp") {
        let time = time.parse::<Timestamp>().ok();
        status.set("timestamp", &time.map(|time| time.to_string()));
    }
    upgrade_member(status, "message", upgrade_message)
}

fn upgrade_message(message: &mut Object) -> Result<()> {
    upgrade_name(message, "role", "ROLE_");
    upgrade_parts(message)
}

fn upgrade_parts(holder: &mut Object) -> Result<()> {
    upgrade_items(holder, "parts", |part| upgrade_part(part, "part"))
}

/// `input-required` becomes `TASK_STATE_INPUT_REQUIRED`.
fn upgrade_name(holder: &mut Object, key: &str, prefix: &str) {
    if let Some(name) = holder.take_text(key).filter(|name| name != "unknown") {
        let name = name.to_ascii_uppercase().replace('-', "_");
        holder.set(key, &format!("{prefix}{name}"));
    }
}

fn upgrade_member(holder: &mut Object, key: &str, upgrade: Upgrade) -> Result<()> {
    if let Some(mut member) = holder.take_object(key, key)? {
        upgrade(&mut member)?;
        holder.set(key, &member.0);
    }
    Ok(())
}

fn upgrade_items(holder: &mut Object, key: &str, upgrade: Upgrade) -> Result<()> {
    let Some(list) = holder.take(key) else {
        return Ok(());
    };
    let items: Vec<&RawValue> =
        serde_json::from_str(list.get()).map_err(|_| Error::invalid(key, "must be a list"))?;
    let mut upgraded = Vec::with_capacity(items.len());
    for item in items {
        let mut item = Object::read(key, item.get().as_bytes())?;
        upgrade(&mut item)?;
        upgraded.push(raw(&item.0));
    }
    holder.set(key, &upgraded);
    Ok(())
}
