//! The memory store across owners. It takes the lock once for each owner, so other calls get in between.

use std::cmp::Reverse;
use std::sync::Arc;

use tonic::async_trait;

use super::tables::{Context, Outline, Owners, Run, Stretch, Summary, Tables};
use super::title;
use crate::budget::Permit;
use crate::error::{Error, Result};
use crate::pb::TaskState;
use crate::store::REPLICA;
use crate::store::memory::Matches;
use crate::store::memory::MemoryStore;
use crate::store::memory::entry::{Entry, Source};
use crate::store::page::{LISTED_STATES, Query, SortKey};
use crate::store::timeline::{ArtifactPlace, Step, artifact_places, timeline};
use crate::task::{Owner, TaskId, TaskKey};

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
        let (state, status_at, context_id, parent, source) = {
            let table = self.table.lock();
            let entry = table.entry(&key.owner, key.id)?;
            let (state, status_at, context_id) = status_of(entry)?;
            let parent = match &entry.archived {
                Some(archived) => archived.timeline.parent(),
                None => entry.live.as_ref()?.head.parent.as_deref(),
            };
            (
                state,
                status_at,
                context_id,
                parent.cloned(),
                entry.source()?,
            )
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
            parent,
        })
    }

    /// A copy of each of the context's runs, so that the lock is not held while they are searched.
    fn runs_of(&self, context: &Context) -> Vec<(TaskState, Vec<SortKey>)> {
        let table = self.table.lock();
        let run = |state| {
            let run = table
                .index(&context.owner)?
                .run(context.id.as_bytes(), state)?;
            let (front, back) = run.as_slices();
            Some((state, [front, back].concat()))
        };
        LISTED_STATES.into_iter().filter_map(run).collect()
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

    async fn summaries_of(&self, keys: &[TaskKey]) -> Result<Vec<Summary>> {
        Ok(keys.iter().filter_map(|key| self.summary(key)).collect())
    }

    async fn runs(&self, contexts: &[Context]) -> Result<Vec<Vec<Run>>> {
        let run = |(state, tasks): (TaskState, Vec<SortKey>)| {
            let ids = tasks.iter().map(|task| task.id.as_u128());
            Some(Run {
                state,
                len: tasks.len(),
                newest: *tasks.last()?,
                first_id: TaskId::from_u128(ids.clone().min()?),
                last_id: TaskId::from_u128(ids.max()?),
            })
        };
        let runs = |context| self.runs_of(context).into_iter().filter_map(run).collect();
        Ok(contexts.iter().map(runs).collect())
    }

    async fn in_order(
        &self,
        context: &Context,
        stretch: Stretch,
        limit: usize,
    ) -> Result<Vec<TaskId>> {
        // How far a task is from the start of the stretch, if it is in it.
        let distance = |id: TaskId| match stretch {
            Stretch::From(start) => id.as_u128().checked_sub(start.as_u128()),
            Stretch::Before(end) => end.as_u128().checked_sub(id.as_u128())?.checked_sub(1),
        };
        let tasks = self.runs_of(context).into_iter().flat_map(|(_, run)| run);
        let mut nearest =
            Vec::from_iter(tasks.filter_map(|task| Some((distance(task.id)?, task.id))));
        if nearest.len() > limit {
            nearest.select_nth_unstable(limit);
            nearest.truncate(limit);
        }
        nearest.sort_unstable();
        Ok(nearest.into_iter().map(|(_, id)| id).collect())
    }

    async fn artifact_places(&self, key: &TaskKey, _: &mut Permit) -> Result<Vec<ArtifactPlace>> {
        let task = {
            let table = self.table.lock();
            let entry = table.entry(&key.owner, key.id);
            if let Some(archived) = entry.and_then(|entry| entry.archived.as_ref()) {
                return Ok(archived.timeline.artifact_places().to_vec());
            }
            entry.and_then(|entry| entry.live.as_deref().cloned())
        };
        let task = task.ok_or_else(|| Error::task_not_found(key.id))?;
        Ok(artifact_places(&task.log.before(task.head.log_len)?))
    }
}
