//! Looks into a context, for the extras whose rules depend on what is in it.

use prost::Message as _;

use crate::engine::{Engine, Scope};
use crate::error::Result;
use crate::offload;
use crate::pb::{ListTasksRequest, ListTasksResponse, TaskState};
use crate::store::page::Query;

/// A page with only a context's latest task in `state`, without its history. `Unspecified` matches every state.
pub async fn latest_task(
    engine: &Engine,
    scope: &Scope<'_>,
    context_id: &str,
    state: TaskState,
) -> Result<ListTasksResponse> {
    let query = Query::new(ListTasksRequest {
        context_id: context_id.to_owned(),
        status: state.into(),
        page_size: Some(1),
        history_length: Some(0),
        ..Default::default()
    })?;
    let read = async |permit: &mut _| engine.store.list(&scope.owner, &query, permit).await;
    let (page, _permit) = engine.reader(scope).load(read).await?;
    Ok(offload::run(page.len(), || ListTasksResponse::decode(page)).unwrap_or_default())
}
