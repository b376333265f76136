//! `/@a2ad/conversations`, `/@a2ad/conversation` and `/@a2ad/tasks/{id}/order`, which the console reads.

use http::request::Parts;
use serde_json::{Value, json};

use super::{ListQuery, row};
use crate::api::Api;
use crate::engine::{Call, task_id};
use crate::error::{Error, Result};
use crate::overview::{Conversation, Stretch};
use crate::task::TaskId;

impl Api {
    pub(super) async fn conversations(&self, call: &Call, head: &Parts) -> Result<Value> {
        let query = ListQuery::of(head);
        let (caller, request) = query.request()?;
        let words = query.text("words").unwrap_or_default();
        let overview = &self.dispatcher.overview;
        let page = overview
            .conversations(call, caller, request, &words)
            .await?;
        let found = page.found.iter().map(|(conversation, task)| {
            let mut found = describe(call, conversation);
            found["match"] = row(call, task);
            found
        });
        Ok(json!({
            "conversations": Vec::from_iter(found),
            "nextPageToken": page.next_page_token,
            "tasksRead": page.tasks_read,
            "totalTasks": page.total_tasks,
        }))
    }

    pub(super) async fn conversation(&self, call: &Call, head: &Parts) -> Result<Value> {
        let query = ListQuery::of(head);
        let (caller, request) = query.request()?;
        let stretch = match (query.text("from"), query.text("before")) {
            (None, None) => Stretch::From(TaskId::nil()),
            (Some(id), None) => Stretch::From(task_id("from", &id)?),
            (None, Some(id)) => Stretch::Before(task_id("before", &id)?),
            _ => return Err(Error::invalid("before", "cannot go with `from`; give one")),
        };
        let overview = &self.dispatcher.overview;
        let excerpt = overview.excerpt(call, caller, request, stretch).await?;
        Ok(json!({
            "conversation": excerpt.conversation.map(|one| describe(call, &one)),
            "tasks": Vec::from_iter(excerpt.tasks.iter().map(|task| row(call, task))),
            "hasMore": excerpt.has_more,
        }))
    }

    pub(super) async fn order(&self, call: &Call, id: &str) -> Result<Value> {
        let places = self.dispatcher.overview.artifact_places(call, id).await?;
        let artifacts = places.iter().map(
            |place| json!({"artifactId": place.artifact_id, "messagesBefore": place.messages_before}),
        );
        Ok(json!({"artifacts": Vec::from_iter(artifacts)}))
    }
}

fn describe(call: &Call, conversation: &Conversation) -> Value {
    json!({
        "first": row(call, &conversation.first),
        "last": row(call, &conversation.last),
        "changed": row(call, &conversation.changed),
        "current": row(call, &conversation.current),
        "size": conversation.size,
    })
}
