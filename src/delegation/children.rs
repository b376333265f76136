//! Reads a task's children: to list them for its turn, and to wait for them after a cancel.

use bytes::Bytes;

use super::turn::ParentTurn;
use crate::budget::Permit;
use crate::engine::{Cursor, Engine, Scope, Until};
use crate::error::{ErrorKind, Result};
use crate::pb::ListTasksRequest;
use crate::store::StoredTask;
use crate::store::page::{Page, Query, SortKey};
use crate::task::Head;

/// Waits for all the tasks that end with `parent`. Stored jobs stop them, whether or not anyone waits.
pub async fn wait_for_descendants(engine: &Engine, scope: &Scope<'_>, parent: &Head) -> Result<()> {
    let children = parent.bound_children();
    let mut keys: Vec<_> = children.map(|child| child.key(&scope.owner)).collect();
    while let Some(key) = keys.pop() {
        let Some(mut task) = engine.store.find(&key).await? else {
            continue;
        };
        if !task.head.is_finished() {
            // Until it was stopped, it could get more children.
            let may_have_more = !task.head.is_ending();
            match Cursor::at_end(task.clone(), engine.recipient(scope))
                .skip(Until::TaskEnds)
                .await
            {
                Err(error) if error.kind != ErrorKind::TaskNotFound => return Err(error),
                _ if may_have_more => task = engine.store.find(&key).await?.unwrap_or(task),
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
pub async fn list_children(
    engine: &Engine,
    scope: &Scope<'_>,
    parent: &ParentTurn,
    request: ListTasksRequest,
) -> Result<Bytes> {
    let query = Query::new(request)?;
    let reader = engine.reader(scope);
    let read = async |permit: &mut _| read_page(engine, scope, parent, &query, permit).await;
    let (page, permit) = reader.load(read).await?;
    Ok(reader.page(page, permit))
}

async fn read_page(
    engine: &Engine,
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
            engine.store.find(&child.key(&scope.owner)).await?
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
        let task = engine
            .store
            .task(&scope.owner.key(sort_key.id), permit)
            .await?;
        let len = task.len();
        page.push(*sort_key, task, |bytes| permit.charge(bytes))?;
        permit.refund(len);
    }
    Ok(page.finish(matches.len(), total))
}
