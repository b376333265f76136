//! What the remote server is sent for a caller's message.
//!
//! It sees one client, whoever our caller is. So no id that a caller has chosen reaches it: each is replaced by one that
//! only this caller can have.

use percent_encoding::percent_decode_str;
use uuid::Uuid;

use super::{Remote, TASK_KEY};
use crate::agent::Turn;
use crate::digest::sha256;
use crate::pb::part::Content;
use crate::pb::value::Kind;
use crate::pb::{self, Message, Part, SendMessageConfiguration, SendMessageRequest, Task};
use crate::task::Ending;

/// In a request's metadata: how many remote agents it has come through.
const HOPS_KEY: &str = "a2ad.hops";
const MAX_HOPS: u32 = 16;

/// The id of a task's `number`th message. It is the same after a restart, so the remote task's history can be searched for it.
pub fn message_id(turn: &Turn, number: usize) -> String {
    Uuid::new_v5(&turn.input.id, number.to_string().as_bytes()).to_string()
}

/// The remote context of the turn's own: the one that the server has chosen, if it has, or else one made for this caller.
pub fn context_id(remote: &Remote, turn: &Turn) -> String {
    if let Some(serde_json::Value::String(chosen)) = turn.context_memo() {
        return chosen;
    }
    let owner = serde_json::json!([&*remote.name, turn.caller(), turn.message().context_id]);
    let digest = sha256(owner.to_string());
    let id = uuid::Builder::from_random_bytes(std::array::from_fn(|index| digest[index]));
    id.into_uuid().to_string()
}

/// `message` has its remote ids already. An error is the ending of a task whose message must not be sent.
pub fn build(turn: &Turn, mut message: Message) -> Result<SendMessageRequest, Ending> {
    if message.parts.iter().any(is_download) {
        return Err(Ending::rejected(
            "The message has a download link of another a2ad server, which is not passed on to a remote agent. Send the file itself.",
        ));
    }
    message.reference_task_ids = turn.references().iter().filter_map(remote_id).collect();
    if let Some(metadata) = &mut message.metadata {
        metadata.fields.retain(|key, _| !key.starts_with("a2ad."));
    }

    let mut metadata = turn.metadata().cloned();
    let hops = match pb::entry(&metadata, HOPS_KEY) {
        Some(Kind::NumberValue(hops)) => *hops as u32,
        _ => 0,
    };
    if hops >= MAX_HOPS {
        return Err(Ending::rejected(format!(
            "The message has passed {MAX_HOPS} remote agents. Check whether their --remote options name each other in a circle."
        )));
    }
    // This server has acted on its own keys. Some name tasks, such as `a2ad.supersede`.
    let fields = &mut metadata.get_or_insert_default().fields;
    fields.retain(|key, _| !key.starts_with("a2ad."));
    fields.insert(HOPS_KEY.into(), (hops + 1).into());
    Ok(SendMessageRequest {
        tenant: String::new(),
        message: Some(message),
        configuration: Some(SendMessageConfiguration {
            accepted_output_modes: turn.accepted_output_modes().to_vec(),
            ..SendMessageConfiguration::default()
        }),
        metadata,
    })
}

fn remote_id(task: &Task) -> Option<String> {
    match pb::entry(&task.status.as_ref()?.message.as_ref()?.metadata, TASK_KEY)? {
        Kind::StringValue(id) => Some(id.clone()),
        _ => None,
    }
}

/// An a2ad reads its own download links from its store, with the rights of its client, and that is this server. It may
/// know itself by any host's name, so only the path counts.
fn is_download(part: &Part) -> bool {
    let Some(Content::Url(url)) = &part.content else {
        return false;
    };
    let url = percent_decode_str(url).decode_utf8_lossy();
    url.split("/tasks/").skip(1).any(|rest| {
        let task = rest.split_once("/artifacts/").map(|(task, _)| task);
        task.is_some_and(|task| Uuid::try_parse(task).is_ok())
    })
}
