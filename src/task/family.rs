//! Parents and children: the tasks that a turn sends to other agents end with its own.
//!
//! A child is made and noted in its parent in one commit, which only a running turn can do. When the parent's end is
//! decided, that commit leaves a job for each child, to stop it.

use prost::Message as _;

use super::log::{Event, EventKind};
use super::transition::Transition;
use super::{Head, Owner, Parent, Relative, TaskId, TaskKey};
use crate::error::{ErrorKind, Result};
use crate::pb::{Struct, Value};

pub const PARENT_KEY: &str = "a2ad.parent";
pub const MAX_CHILDREN: usize = 1000;

impl Parent {
    /// The record by which a parent lists its child, or a child its parent. `key` is the task that is listed.
    pub fn relative(&self, key: &TaskKey) -> Relative {
        Relative {
            id: key.id.into_bytes().into(),
            agent: key.owner.agent.to_string(),
            message_digest: self.message_digest.clone(),
            outlives: self.outlives,
        }
    }
}

impl Relative {
    pub fn task_id(&self) -> TaskId {
        TaskId::from_slice(&self.id).unwrap_or_default()
    }

    /// The relative's key. It has the same caller as the task that lists it, whose owner is `of`.
    pub fn key(&self, of: &Owner) -> TaskKey {
        Owner {
            agent: self.agent.as_str().into(),
            caller: of.caller.clone(),
        }
        .key(self.task_id())
    }
}

impl Head {
    /// Whether it has ended, or will as soon as its agent has stopped. Its children need not wait for that.
    pub fn is_ending(&self) -> bool {
        let stop = self.turn().and_then(|turn| turn.stop.as_ref());
        self.is_finished() || stop.is_some_and(|stop| !stop.reason.is_cut_off())
    }

    /// Refuses a turn that has lost its lease or is being stopped, when it wants to make or change a child. If the turn
    /// is retried it may need its children as they are, and otherwise they end with the task anyway.
    pub fn require_running(&self, lease: u64) -> Result<()> {
        if self.turn_of(lease).is_none_or(|turn| turn.stop.is_some()) {
            return Err(ErrorKind::UnsupportedOperation
                .error("this token's turn is being stopped, and the server sees to its children"));
        }
        Ok(())
    }

    /// The latest child that was made by the same message id at the same agent, of which `child` would be a repeat.
    pub fn twin_of(&self, child: &Relative) -> Option<&Relative> {
        let is_twin = |one: &&Relative| {
            one.message_digest == child.message_digest && one.agent == child.agent
        };
        self.children.iter().rfind(is_twin)
    }

    /// The children that are stopped when this task ends.
    pub fn bound_children(&self) -> impl Iterator<Item = &Relative> {
        self.children.iter().filter(|child| !child.outlives)
    }

    /// The children to stop, when the task has gone from `before` to this.
    pub fn children_to_stop(&self, before: Option<&Head>) -> Vec<TaskId> {
        if self.children.is_empty() || !self.is_ending() || before.is_some_and(Head::is_ending) {
            return Vec::new();
        }
        self.bound_children().map(Relative::task_id).collect()
    }
}

impl Transition {
    pub fn adopt(&mut self, lease: u64, child: &Relative) -> Result<()> {
        self.head.require_running(lease)?;
        if self.head.children.len() >= MAX_CHILDREN {
            let problem = format!("a task may have {MAX_CHILDREN} children; give each more to do");
            return Err(ErrorKind::UnsupportedOperation.error(problem));
        }
        self.head.children.push(child.clone());
        self.record(EventKind::Child, &child.encode_to_vec());
        Ok(())
    }

    pub fn note_parent(&mut self, parent: &Parent) {
        let parent = Relative {
            message_digest: Vec::new(),
            ..parent.relative(&parent.key)
        };
        self.record(EventKind::Parent, &parent.encode_to_vec());
        self.head.parent = (!parent.outlives).then(|| parent.into());
    }
}

/// The encoded metadata of a task that has these events of the kinds `Parent` and `Child`.
pub(super) fn metadata(events: &[Event<'_>]) -> Vec<u8> {
    let (mut metadata, mut children) = (Struct::default(), Vec::<Value>::new());
    for event in events {
        let relative = Relative::decode(event.body).unwrap_or_default();
        let id = Value::from(relative.task_id().to_string());
        if event.kind == EventKind::Parent {
            metadata.fields.insert(PARENT_KEY.into(), id);
        } else {
            let fields = [
                ("id".to_owned(), id),
                ("agent".to_owned(), relative.agent.into()),
            ];
            children.push(std::collections::BTreeMap::from(fields).into());
        }
    }
    if !children.is_empty() {
        metadata
            .fields
            .insert("a2ad.children".into(), children.into());
    }
    metadata.encode_to_vec()
}
