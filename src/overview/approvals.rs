//! The tasks that wait for a caller as their approver, at every agent and whoever's they are.

use std::cmp::Reverse;

use prost::Message as _;

use super::tables::Owners;
use super::{Listing, Overview};
use crate::approvals::{self, awaits_approver, is_approver};
use crate::engine::{Call, Cursor, Scope, task_id};
use crate::error::{Error, Result};
use crate::pb::{ListTasksRequest, Task, TaskState};
use crate::task::TaskKey;
use crate::task::snapshot::View;

const MAX_QUESTION_CHARS: usize = 1000;

impl Overview {
    /// Whether the caller is an approver at any agent.
    pub fn is_approver(&self, call: &Call) -> bool {
        let agents = self.engine.agents.with_removed();
        agents.iter().any(|agent| is_approver(call, agent))
    }

    /// A page of them, newest first, each with its question. An empty tenant means every agent.
    pub async fn approvals(&self, call: &Call, request: ListTasksRequest) -> Result<Listing> {
        let agents = self.engine.agents.with_removed().into_iter();
        let names = agents
            .filter(|agent| is_approver(call, agent))
            .map(|agent| agent.settings.name.clone())
            .filter(|name| request.tenant.is_empty() || **name == *request.tenant);
        let owners = Owners {
            agents: Some(names.collect()),
            caller: None,
        };
        let mut query = self.engine.query(request)?;
        let (wanted, mut tasks, mut total) = (query.state, Vec::new(), 0);
        for state in [TaskState::InputRequired, TaskState::AuthRequired] {
            if wanted.is_none_or(|wanted| wanted == state) {
                query.state = Some(state);
                let (more, count) = self.tables.summaries(&owners, &query).await?;
                tasks.extend(more);
                total += count;
            }
        }
        tasks.sort_by_key(|task| Reverse(task.sort_key));
        let mut listing = Listing::page(tasks, total, query.size);
        for mut task in std::mem::take(&mut listing.tasks) {
            let key = task.owner.key(task.sort_key.id);
            task.question = self.question(call, &key, task.sort_key.status_at).await?;
            match task.question {
                Some(_) => listing.tasks.push(task),
                None => listing.total = listing.total.saturating_sub(1),
            }
        }
        Ok(listing)
    }

    /// The start of the question that the task asked at `asked_at`, if that still waits for an approver.
    async fn question(&self, call: &Call, key: &TaskKey, asked_at: i64) -> Result<Option<String>> {
        let task = self.engine.store.find(key).await?;
        let Some(task) =
            task.filter(|task| awaits_approver(&task.head) && task.head.status_at == asked_at)
        else {
            return Ok(None);
        };
        let view = View {
            history: Some(0),
            artifacts: false,
        };
        let mut cursor = Cursor::at_end(task, self.engine.recipient_for(&call.caller));
        let task = Task::decode(cursor.current_task(view).await?).unwrap_or_default();
        let question = task.status.and_then(|status| status.message);
        let question = question.unwrap_or_default();
        Ok(Some(format!("{:.MAX_QUESTION_CHARS$}", question.text())))
    }

    /// The scope of the task `id`, if it waits for the caller as its approver.
    pub(super) async fn approver_scope<'a>(&self, call: &'a Call, id: &str) -> Result<Scope<'a>> {
        if self.is_approver(call) {
            let task_id = task_id("id", id)?;
            let owner = self.engine.store.owner_of(task_id).await?;
            if let Ok(agent) = self.engine.agents.find(&owner.agent)
                && let Some(scope) =
                    approvals::scope(&self.engine, call, agent, task_id, false).await?
            {
                return Ok(scope);
            }
        }
        Err(Error::task_not_found(id))
    }
}
