//! What the operations do for parents and children. `task/family.rs` has the rules.

use bytes::Bytes;

use crate::budget::Permit;
use crate::engine::parts::Engine;
use crate::engine::scope::{ParentTurn, Scope};
use crate::engine::stream::{Cursor, Until};
use crate::error::{ErrorKind, Result};
use crate::pb::{self, TaskState};
use crate::store::StoredTask;
use crate::task::page::{Page, Query, SortKey};
use crate::task::{PARENT_KEY, TaskKey};

impl Engine {
    /// A context shows its memo, its history and its folder to whoever joins it. So a child joins only one that is named
    /// for its parent's, is new, or has a sibling's as its latest task.
    pub(super) async fn check_context(
        &self,
        scope: &Scope<'_>,
        parent: &ParentTurn,
        context_id: &str,
    ) -> Result<()> {
        // `chat-10` is not named for `chat-1`.
        let suffix = context_id.strip_prefix(&parent.head.context_id);
        if context_id.is_empty()
            || suffix.is_some_and(|suffix| !suffix.starts_with(char::is_alphanumeric))
        {
            return Ok(());
        }
        let latest = self
            .latest_in_context(scope, context_id, TaskState::Unspecified)
            .await?;
        let parents_id = pb::Value::from(parent.key.id.to_string());
        if latest
            .tasks
            .iter()
            .all(|task| pb::entry(&task.metadata, PARENT_KEY) == parents_id.kind.as_ref())
        {
            return Ok(());
        }
        Err(ErrorKind::Forbidden.error(
            "that context has other tasks than this turn's children; use a new one, or one whose id is the turn's own with a suffix such as `-review`",
        ))
    }

    /// `None` for a child that has been purged.
    async fn find_child(&self, key: &TaskKey) -> Result<Option<StoredTask>> {
        match self.store.head(key).await {
            Err(error) if error.kind == ErrorKind::TaskNotFound => Ok(None),
            task => task.map(Some),
        }
    }

    /// Waits for these tasks, and for all that end with them. Stored jobs stop them, whether or not anyone waits.
    pub(super) async fn wait_for_tree(
        &self,
        scope: &Scope<'_>,
        mut keys: Vec<TaskKey>,
    ) -> Result<()> {
        while let Some(key) = keys.pop() {
            let Some(mut task) = self.find_child(&key).await? else {
                continue;
            };
            if !task.head.is_finished() {
                // Until it was stopped, it could get more children.
                let may_have_more = !task.head.is_ending();
                match Cursor::at_end(task.clone(), self.recipient(scope))
                    .skip(Until::TaskEnds)
                    .await
                {
                    Err(error) if error.kind != ErrorKind::TaskNotFound => return Err(error),
                    _ if may_have_more => task = self.find_child(&key).await?.unwrap_or(task),
                    _ => {}
                }
            }
            keys.extend(
                task.head
                    .bound_children()
                    .map(|child| child.key(&key.owner)),
            );
        }
        Ok(())
    }

    /// `ListTasks` for a turn.
    pub(super) async fn list_children(
        &self,
        scope: &Scope<'_>,
        parent: &ParentTurn,
        query: &Query,
        permit: &mut Permit,
    ) -> Result<Bytes> {
        let mut matches = Vec::new();
        for child in parent
            .head
            .children
            .iter()
            .filter(|child| *child.agent == *scope.owner.agent)
        {
            if let Some(StoredTask { id, head, .. }) =
                self.find_child(&child.key(&scope.owner)).await?
                && let Some(state) = head.listed_state()
                && query.state.is_none_or(|wanted| wanted == state)
                && query
                    .context_id
                    .as_ref()
                    .is_none_or(|wanted| *wanted == head.context_id)
                && query.since.is_none_or(|since| since <= head.status_at)
            {
                matches.push(SortKey {
                    status_at: head.status_at,
                    id,
                });
            }
        }
        let (total, mut page) = (matches.len(), Page::new(query));
        matches.retain(|sort_key| *sort_key < query.before);
        matches.sort_by(|first, second| second.cmp(first));
        for sort_key in &matches {
            if page.is_full() {
                break;
            }
            let task = self
                .store
                .task(&scope.owner.key(sort_key.id), permit)
                .await?;
            let len = task.len();
            page.push(*sort_key, task, |bytes| permit.charge(bytes))?;
            permit.refund(len);
        }
        Ok(page.finish(matches.len(), total))
    }
}
