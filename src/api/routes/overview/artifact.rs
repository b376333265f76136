//! `GET /@a2ad/tasks/{id}/artifact?id=ARTIFACT`: the console's downloads.
//!
//! Browsers and proxies rewrite a path that has an id such as `./output` in it, so here the id is in the query. An
//! approver may use this route too.

use http::HeaderValue;
use http::header::{CACHE_CONTROL, CONTENT_DISPOSITION, CONTENT_LENGTH, X_CONTENT_TYPE_OPTIONS};
use http::request::Parts;

use super::ListQuery;
use crate::api::Api;
use crate::api::outgoing::Payload;
use crate::api::reply::{self, Response};
use crate::downloads;
use crate::engine::Call;
use crate::error::{Error, Result};

impl Api {
    pub(super) async fn artifact(&self, call: &Call, head: &Parts, task: &str) -> Result<Response> {
        let (engine, overview) = (&self.dispatcher.engine, &self.dispatcher.overview);
        let query = ListQuery::of(head);
        let artifact = query
            .text("id")
            .ok_or_else(|| Error::invalid("id", "is missing"))?;
        let part = query.text("part").map(|index| index.parse()).transpose();
        let part = part.map_err(|_| Error::invalid("part", "must be a part's index, from 0"))?;
        let scope = overview.reading_scope(call, "download", task).await?;
        let file = downloads::read(engine, &scope, task, &artifact, part).await?;
        if scope.rewrite.is_some() {
            // An approver must not get what was written after an answer that came meanwhile.
            overview.reading_scope(call, "download", task).await?;
        }

        let len = file.content.size();
        let body = self.outgoing.send(file.content);
        let mut response = reply::streamed("application/octet-stream", body);
        let headers = response.headers_mut();
        headers.insert(CONTENT_LENGTH, len.into());
        for (name, value) in [
            (CACHE_CONTROL, "private, no-store"),
            (CONTENT_DISPOSITION, "attachment"),
            (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        ] {
            headers.insert(name, HeaderValue::from_static(value));
        }
        Ok(response)
    }
}
