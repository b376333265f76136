//! Shows a child's question at the task whose turn waits for it. `task/relay.rs` has the transitions.
//!
//! Each turn looks only at its own children, so a question climbs to the root one level at a time, across replicas too.
//! It all runs in the turn, and what it has shown goes with the turn if its server is lost.

use std::convert::Infallible;
use std::time::Duration;

use futures_util::future::OptionFuture;
use prost::Message as _;

use super::reader::TreeReader;
use super::turn::Grant;
use crate::agent::TurnChannel;
use crate::agent::labels::{self, ASKED_BY_KEY};
use crate::error::Result;
use crate::pb::{Message, Role, Value};
use crate::store::StoredTask;
use crate::task::{Asker, Head, Output, Owner, Relay, TaskId, TaskKey};

/// How long the relay waits after the store has failed it.
const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// A larger answer is not copied into the root's history.
const MAX_COPIED_BYTES: usize = 64 << 10;

/// Runs for as long as the turn does.
pub async fn run(grant: &Grant, channel: &TurnChannel) -> Infallible {
    let (waits, reader) = (&grant.waits, &grant.waits.reader);
    waits.changed.notified().await;
    loop {
        let asking = waits.asking();
        let step = async {
            let parent = reader.store.head(&grant.key).await?;
            if let Some(relay) = next_relay(reader, &grant.key, &parent.head, &asking).await? {
                channel.push(Output::Relay(relay.into()));
            }
            // The parent's next status is that of this step, or may end a question of its own that stood in the way.
            let is_idle = asking.is_empty() && parent.head.relayed().is_none();
            let is_over = parent.head.turn_of(grant.lease).is_none();
            let status = (!is_idle && !is_over).then(|| reader.next_status(parent, |_| true));
            tokio::select! {
                () = waits.changed.notified() => Ok(()),
                Some(result) = OptionFuture::from(status) => result,
            }
        };
        if step.await.is_err() {
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }
}

/// What the task `key` must show next, if its turn waits for the children in `asking`.
pub async fn next_relay(
    reader: &TreeReader,
    key: &TaskKey,
    head: &Head,
    asking: &[TaskKey],
) -> Result<Option<Relay>> {
    let shown = head.relayed();
    if shown.is_none() && (head.phase.question().is_some() || head.is_ending()) {
        return Ok(None);
    }
    for child in asking {
        let Some(task) = reader.store.find(child).await? else {
            continue;
        };
        let is_own = |asker: &Asker| {
            asker_key(asker, &key.owner) == *child && asker.asked_at == task.head.status_at
        };
        match shown {
            Some(asker) if is_own(asker) || task.head.relayed() == shown => return Ok(None),
            None if let Some(open) = open(reader, child, &task).await? => return Ok(Some(open)),
            _ => {}
        }
    }
    let Some(asker) = shown else { return Ok(None) };
    let answer = answer_to(reader, &key.owner, asker).await?;
    Ok(Some(Relay::Close(answer.map(|answer| Message {
        task_id: key.id.to_string(),
        context_id: head.context_id.clone(),
        ..answer
    }))))
}

/// The key of the task that has asked. It has the same caller as the task that relays for it, whose owner is `of`.
pub fn asker_key(asker: &Asker, of: &Owner) -> TaskKey {
    let owner = Owner {
        agent: asker.agent.as_str().into(),
        caller: of.caller.clone(),
    };
    owner.key(TaskId::from_slice(&asker.id).unwrap_or_default())
}

fn asked_by(key: &TaskKey) -> Value {
    labels::object([("id", &*key.id.to_string()), ("agent", &*key.owner.agent)])
}

/// Passes on the question that `task` has open, be that its own or a descendant's.
async fn open(reader: &TreeReader, key: &TaskKey, task: &StoredTask) -> Result<Option<Relay>> {
    let relayed = task.head.relayed();
    let asker_key = relayed.map_or_else(|| key.clone(), |asker| asker_key(asker, &key.owner));
    let Some(asking) = reader.store.find(&asker_key).await? else {
        return Ok(None);
    };
    let asked_at = asking.head.status_at;
    let is_current = relayed.map_or(task.head.status_at, |asker| asker.asked_at) == asked_at;
    let Some(question) = asking.head.phase.question().filter(|_| is_current) else {
        return Ok(None);
    };
    let read = reader.read(&asking).await?;
    let asker = Asker {
        id: asker_key.id.into_bytes().into(),
        agent: asker_key.owner.agent.to_string(),
        asked_at,
        history_len: read.history.len() as u32,
    };
    let message = read.status.and_then(|status| status.message);
    let wordless = || format!("The agent {} waits for an answer.", asker.agent).into();
    let mut message = message.unwrap_or_else(wordless);
    labels::set(&mut message, ASKED_BY_KEY, asked_by(&asker_key));
    Ok(Some(Relay::Open(asker, question.state, message)))
}

/// The answer that `asker`'s question has had, wherever it was given.
async fn answer_to(reader: &TreeReader, of: &Owner, asker: &Asker) -> Result<Option<Message>> {
    let key = asker_key(asker, of);
    let Some(task) = reader.store.find(&key).await? else {
        return Ok(None);
    };
    let mut history = reader.read(&task).await?.history.into_iter();
    let next = history.nth(asker.history_len as usize);
    // A question may also be taken back, and what follows it then is no answer.
    let is_answer = |one: &Message| one.role() == Role::User && labels::asking_agent(one).is_none();
    let Some(mut answer) = next.filter(is_answer) else {
        return Ok(None);
    };
    if answer.encoded_len() > MAX_COPIED_BYTES {
        answer.parts = vec![format!("The answer is long, and is in task {}.", key.id).into()];
        let metadata = answer.metadata.get_or_insert_default();
        (metadata.fields).retain(|key, _| key == labels::ANSWERED_BY_KEY);
    }
    labels::set(&mut answer, ASKED_BY_KEY, asked_by(&key));
    Ok(Some(answer))
}
