//! The memory store across owners. It takes the lock once for each owner, so other calls get in between.

use std::cmp::Reverse;
use std::sync::Arc;

use tonic::async_trait;

use super::tables::{Outline, Owners, Summary, Tables};
use super::title;
use crate::budget::Permit;
use crate::error::{Error, Result};
use crate::pb::TaskState;
use crate::store::REPLICA;
use crate::store::memory::Matches;
use crate::store::memory::MemoryStore;
use crate::store::memory::entry::{Entry, Source};
use crate::store::page::{Query, SortKey};
use crate::store::timeline::{Step, timeline};
use crate::task::{Owner, TaskKey};

impl MemoryStore {
    fn matching(&self, wanted: &Owners) -> Vec<Owner> {
        if let (Some(agents), Some(caller)) = (&wanted.agents, &wanted.caller) {
            let owner = |agent: &Arc<str>| Owner {
                agent: agent.clone(),
                caller: caller.clone(),
            };
            return agents.iter().map(owner).collect();
        }
        let mut owners = self.table.lock().owners();
        if let Some(agents) = &wanted.agents {
            owners.retain(|owner| agents.contains(&owner.agent));
        }
        if let Some(caller) = &wanted.caller {
            owners.retain(|owner| owner.caller == *caller);
        }
        owners
    }

    fn summary(&self, key: &TaskKey) -> Option<Summary> {
        let (state, status_at, context_id, source) = {
            let table = self.table.lock();
            let entry = table.entry(&key.owner, key.id)?;
            let (state, status_at, context_id) = status_of(entry)?;
            (state, status_at, context_id, entry.source()?)
        };
        let title = match source {
            Source::Archived(task) => title::in_task(&task),
            Source::Live(live) => title::in_log(&live.log.opening()?),
        };
        Some(Summary {
            owner: key.owner.clone(),
            sort_key: SortKey {
                status_at,
                id: key.id,
            },
            state,
            context_id,
            title,
            replica: (state != TaskState::Submitted).then(|| REPLICA.clone()),
            question: None,
        })
    }

    fn timeline(&self, key: &TaskKey) -> Option<(Vec<Step>, Option<String>)> {
        let table = self.table.lock();
        let entry = table.entry(&key.owner, key.id)?;
        if let Some(archived) = &entry.archived {
            let timeline = &archived.timeline;
            let steps = timeline.steps(key.id, archived.state, archived.status_at);
            return Some((steps, timeline.stderr()));
        }
        let live = entry.live.as_deref()?;
        let (log, log_len) = (live.log.clone(), live.head.log_len);
        drop(table);
        Some((timeline(&log.before(log_len).ok()?), None))
    }
}

/// The state, its time and the context, if the task is listed.
fn status_of(entry: &Entry) -> Option<(TaskState, i64, String)> {
    if let Some(archived) = &entry.archived {
        let context_id = String::from_utf8_lossy(archived.context_id()).into_owned();
        let state = Some(archived.state).filter(|state| *state != TaskState::Unspecified)?;
        return Some((state, archived.status_at, context_id));
    }
    let head = &entry.live.as_ref()?.head;
    Some((
        head.listed_state()?,
        head.status_at,
        head.context_id.clone(),
    ))
}

#[async_trait]
impl Tables for MemoryStore {
    async fn summaries(&self, owners: &Owners, query: &Query) -> Result<(Vec<Summary>, usize)> {
        let (mut newest, mut total) = (Vec::new(), 0);
        for owner in self.matching(owners) {
            let Matches {
                newest: matches,
                total: count,
            } = self.table.lock().list(&owner, query);
            total += count;
            for (sort_key, _) in matches {
                newest.push((sort_key, owner.key(sort_key.id)));
            }
            newest.sort_by_key(|(sort_key, _)| Reverse(*sort_key));
            newest.truncate(query.size + 1);
        }
        // A task may have changed since it was found, and the next page starts from where it was.
        let summary = |(sort_key, key)| {
            Some(Summary {
                sort_key,
                ..self.summary(&key)?
            })
        };
        Ok((newest.into_iter().filter_map(summary).collect(), total))
    }

    async fn outline(&self, key: &TaskKey, _: &mut Permit) -> Result<Outline> {
        let outline = self.summary(key).zip(self.timeline(key));
        let (summary, (timeline, stderr)) = outline.ok_or_else(|| Error::task_not_found(key.id))?;
        Ok(Outline {
            summary,
            timeline,
            stderr,
            children: Vec::new(),
        })
    }
}
