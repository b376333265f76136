//! When a parent fails after a child did, its ending says which child, and why.

use super::reader::TreeReader;
use crate::agent::labels::{self, FAILED_CHILDREN_KEY};
use crate::error::Result;
use crate::pb::{self, TaskState, Value};
use crate::task::{Ending, Reason, TaskKey};

/// The latest children that are looked at, and the most of them that are named.
const MAX_READ: usize = 100;
const MAX_NAMED: usize = 3;
const MAX_WORDS_CHARS: usize = 4000;

/// A child that did not do its job.
struct Failure {
    key: TaskKey,
    /// Completes "Its child …".
    verb: &'static str,
    /// Its status message. That is what its caller may read, so it has stderr only under the child's `--show-stderr`.
    words: String,
}

/// Adds the failed children of the task `parent` to its `ending`.
pub async fn explain(reader: &TreeReader, parent: &TaskKey, mut ending: Ending) -> Ending {
    if !ending.is_failure() {
        return ending;
    }
    // The ending must be stored even if the children cannot be read.
    let failures = latest_failures(reader, parent).await.unwrap_or_default();
    if failures.is_empty() {
        return ending;
    }
    let message = ending.message.get_or_insert_default();
    let mut named: Vec<Value> = Vec::new();
    for Failure { key, verb, words } in failures.into_iter().rev() {
        let (id, agent) = (key.id.to_string(), &*key.owner.agent);
        let line = match message.text().contains(&words) {
            true => format!("Its child {agent} (task {id}) {verb}."),
            false => format!("Its child {agent} (task {id}) {verb}: {words:.MAX_WORDS_CHARS$}"),
        };
        labels::add_line(message, &line);
        named.push(labels::object([("id", &*id), ("agent", agent)]));
    }
    labels::set(message, FAILED_CHILDREN_KEY, named);
    ending
}

/// The newest come first.
async fn latest_failures(reader: &TreeReader, parent: &TaskKey) -> Result<Vec<Failure>> {
    let head = reader.store.head(parent).await?.head;
    let mut failures = Vec::new();
    if head.is_ending() {
        return Ok(failures);
    }
    for child in head.children.iter().rev().take(MAX_READ) {
        let key = child.key(&parent.owner);
        let task = reader.store.find(&key).await?;
        let Some(task) = task.filter(|task| task.head.is_finished()) else {
            continue;
        };
        let status = reader.read(&task).await?.status.unwrap_or_default();
        let (state, message) = (status.state(), status.message.unwrap_or_default());
        let entry = |key| pb::entry(&message.metadata, key);
        // A parent may well cancel a child that it no longer needs.
        let was_called_off =
            entry("a2ad.reason") == Value::from(Reason::Client.name()).kind.as_ref();
        let verb = match state {
            TaskState::Failed => "failed",
            TaskState::Rejected => "was rejected",
            TaskState::Canceled if !was_called_off => "was canceled",
            TaskState::Completed if entry(pb::EXIT_CODE_KEY).is_some() => "ended with an error",
            _ => continue,
        };
        let words = message.text().trim().to_owned();
        failures.push(Failure { key, verb, words });
        if failures.len() == MAX_NAMED {
            break;
        }
    }
    Ok(failures)
}
