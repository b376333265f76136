//! Conversations. One is an owner's tasks in one context, in the order of their creation.
//!
//! No store keeps a record of them, since each write would pay for it. A listing walks through the tasks by their last
//! change, for a bounded stretch, and looks up the contexts that it meets.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::Overview;
use super::tables::{Context, Run, Stretch, Summary};
use crate::engine::{Call, Scope};
use crate::error::{Error, Result};
use crate::pb::{ListTasksRequest, TaskState};
use crate::task::{Owner, TaskId};

/// The most tasks that one page of conversations is drawn from.
const MAX_TASKS_READ: usize = 2000;
const TASKS_AT_A_TIME: usize = 100;
/// The states of unfinished tasks, the most urgent first.
const ATTENTION: [TaskState; 4] = [
    TaskState::InputRequired,
    TaskState::AuthRequired,
    TaskState::Working,
    TaskState::Submitted,
];

pub struct Conversation {
    /// Its title is the conversation's.
    pub first: Summary,
    pub last: Summary,
    /// The task that has changed most recently.
    pub changed: Summary,
    /// The task that needs attention most, or else the last.
    pub current: Summary,
    pub size: usize,
}

/// One page of conversations.
#[derive(Default)]
pub struct Conversations {
    /// Each with the task by which it was found.
    pub found: Vec<(Conversation, Summary)>,
    /// Empty on the last page.
    pub next_page_token: String,
    /// How many tasks this page was drawn from, and how many there are for all pages.
    pub tasks_read: usize,
    pub total_tasks: usize,
}

/// Some tasks of a conversation, oldest first.
pub struct Excerpt {
    /// `None` if it has no task.
    pub conversation: Option<Conversation>,
    pub tasks: Vec<Summary>,
    /// More follow in the direction of the [`Stretch`].
    pub has_more: bool,
}

impl Overview {
    /// The conversations that have a task which matches `request` and has all the `words` in its title.
    /// Only such a search or a filter finds children, which otherwise belong to their root's conversation.
    pub async fn conversations(
        &self,
        call: &Call,
        caller: Option<Arc<str>>,
        request: ListTasksRequest,
        words: &str,
    ) -> Result<Conversations> {
        let owners = self.owners(call, caller, &request.tenant)?;
        let names_place = !request.tenant.is_empty() || !request.context_id.is_empty();
        let mut query = self.engine.query(request)?;
        let words = words.to_lowercase();
        let picks_tasks = query.state.is_some() || !words.is_empty();
        let is_listed = |task: &Summary| {
            let title = task.title.to_lowercase();
            (names_place || picks_tasks || task.parent.is_none())
                && words.split_whitespace().all(|word| title.contains(word))
        };
        let (start, size) = (query.before, query.size);
        query.size = TASKS_AT_A_TIME;

        let (mut page, mut met) = (Conversations::default(), HashSet::new());
        loop {
            let (tasks, total) = self.tables.summaries(&owners, &query).await?;
            page.total_tasks = total;
            let (count, mut read, mut matches) = (tasks.len(), 0, Vec::new());
            for task in tasks.into_iter().take(TASKS_AT_A_TIME) {
                let is_new = is_listed(&task) && met.insert(task.context());
                if is_new && page.found.len() + matches.len() == size {
                    met.remove(&task.context());
                    break;
                }
                (query.before, read) = (task.sort_key, read + 1);
                matches.extend(is_new.then_some(task));
            }
            page.tasks_read += read;

            let contexts: Vec<_> = matches.iter().map(Summary::context).collect();
            for (conversation, task) in self.describe(&contexts).await?.into_iter().zip(matches) {
                let is_on_earlier_page = |one: &Conversation| {
                    !picks_tasks && one.changed.sort_key >= start && is_listed(&one.changed)
                };
                if let Some(conversation) = conversation.filter(|one| !is_on_earlier_page(one)) {
                    page.found.push((conversation, task));
                }
            }
            // The rest of a long conversation need not be read, if no other is left.
            let covered: usize = page.found.iter().map(|(one, _)| one.size).sum();
            if read == count || (query.state.is_none() && covered == total) {
                return Ok(page);
            }
            if page.found.len() == size || page.tasks_read >= MAX_TASKS_READ {
                page.next_page_token = query.before.token();
                return Ok(page);
            }
        }
    }

    /// A page of the conversation that `request` names by its tenant and its context.
    pub async fn excerpt(
        &self,
        call: &Call,
        caller: Option<Arc<str>>,
        request: ListTasksRequest,
        stretch: Stretch,
    ) -> Result<Excerpt> {
        let agent = request.tenant.clone();
        for (name, value) in [("agent", &agent), ("contextId", &request.context_id)] {
            if value.is_empty() {
                return Err(Error::invalid(name, "is missing"));
            }
        }
        let owners = self.owners(call, caller, &agent)?;
        if owners.agents.is_some_and(|agents| agents.is_empty()) {
            // The error says whether the agent is gone or closed to this caller.
            Scope::new(call, self.engine.agents.find(&agent)?)?;
        }
        let query = self.engine.query(request)?;
        let context = Context {
            owner: Owner {
                agent: agent.into(),
                caller: owners.caller.unwrap_or_default(),
            },
            id: query.context_id.unwrap_or_default(),
        };
        let ids = self.tables.in_order(&context, stretch, query.size + 1);
        let ids = ids.await?;
        let keys = ids.iter().take(query.size).map(|id| context.owner.key(*id));
        let mut tasks = self.tables.summaries_of(&Vec::from_iter(keys)).await?;
        tasks.sort_by_key(|task| task.sort_key.id);
        Ok(Excerpt {
            conversation: self.describe(&[context]).await?.pop().flatten(),
            tasks,
            has_more: ids.len() > query.size,
        })
    }

    /// `None` for a context that has no task.
    async fn describe(&self, contexts: &[Context]) -> Result<Vec<Option<Conversation>>> {
        let runs = self.tables.runs(contexts).await?;
        let mut keys = Vec::new();
        for (context, runs) in contexts.iter().zip(&runs) {
            let ids: HashSet<_> = landmarks(runs).into_iter().flatten().collect();
            keys.extend(ids.into_iter().map(|id| context.owner.key(id)));
        }
        let tasks = self.tables.summaries_of(&keys).await?.into_iter();
        let tasks: HashMap<_, _> = tasks.map(|task| (task.sort_key.id, task)).collect();
        let conversation = |runs: &Vec<Run>| {
            let ids = landmarks(runs)?;
            // A task may have been purged in this moment, and then another stands in for it.
            let any = ids.iter().find_map(|id| tasks.get(id))?;
            let [first, last, changed, current] =
                ids.map(|id| tasks.get(&id).unwrap_or(any).clone());
            Some(Conversation {
                first,
                last,
                changed,
                current,
                size: runs.iter().map(|run| run.len).sum(),
            })
        };
        Ok(runs.iter().map(conversation).collect())
    }
}

/// The ids of a [`Conversation`]'s tasks, in the order of its fields.
fn landmarks(runs: &[Run]) -> Option<[TaskId; 4]> {
    let first = runs.iter().map(|run| run.first_id).min()?;
    let last = runs.iter().map(|run| run.last_id).max()?;
    let changed = runs.iter().map(|run| run.newest).max()?.id;
    let in_state = |state: &TaskState| runs.iter().find(|run| run.state == *state);
    let urgent = ATTENTION.iter().find_map(in_state);
    Some([
        first,
        last,
        changed,
        urgent.map_or(last, |run| run.newest.id),
    ])
}
