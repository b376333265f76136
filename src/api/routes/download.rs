//! `GET /tasks/{id}/artifacts/{artifactId}`: an artifact's bytes, as an attachment.

use std::borrow::Cow;
use std::ops::Range;

use futures_util::stream;
use http::header::{
    ACCEPT_RANGES, CACHE_CONTROL, CONTENT_DISPOSITION, CONTENT_LENGTH, CONTENT_RANGE,
    CONTENT_SECURITY_POLICY, CONTENT_TYPE, IF_RANGE, RANGE, X_CONTENT_TYPE_OPTIONS,
};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use http_range_header::{RangeUnsatisfiableError, parse_range_header};
use percent_encoding::utf8_percent_encode;

use crate::api::dispatch::Binding;
use crate::api::reply::{self, Response};
use crate::api::{Api, Peer, headers};
use crate::artifact_file::{URL_RESERVED, downloaded_id};
use crate::downloads::{self, Excerpt};
use crate::engine::Scope;
use crate::error::{Error, Result};

const BINARY: &str = "application/octet-stream";

/// The ids of the task and the artifact, if `path` is this route. A proxy may have decoded an id's slashes.
pub fn route(path: &str) -> Option<(&str, &str)> {
    let (task, rest) = path.strip_prefix("/tasks/")?.split_once('/')?;
    Some((task, rest.strip_prefix("artifacts/")?))
}

impl Api {
    /// This is no A2A operation, so it needs neither a version nor an extension: any HTTP client can fetch it.
    pub async fn download(
        &self,
        peer: &Peer,
        head: &Parts,
        tenant: &str,
        (task, artifact): (&str, &str),
    ) -> Result<Response> {
        let request = self
            .dispatcher
            .authenticate(Binding::Rest, peer, head)
            .await?;
        let engine = &self.dispatcher.engine;
        let scope = if request.call.all_callers {
            self.dispatcher
                .overview
                .owner_scope(&request.call, "download", task)
                .await?
        } else {
            Scope::new(&request.call, engine.agents.find(tenant)?)?
        };
        let artifact = downloaded_id(artifact, head.uri.query().unwrap_or_default());
        let part = wanted_part(head)?;
        let Excerpt { file, len } = if head.method == Method::HEAD {
            downloads::read_range(engine, &scope, task, &artifact, part, |_| 0..0).await?
        } else if head.headers.contains_key(RANGE) {
            let choose = |len| wanted_range(&head.headers, len).1;
            downloads::read_range(engine, &scope, task, &artifact, part, choose).await?
        } else {
            let whole = downloads::read(engine, &scope, task, &artifact, part);
            Excerpt::of(whole.await?, |len| 0..len)
        };

        let (status, range) = wanted_range(&head.headers, len);
        let mut response = if head.method == Method::HEAD {
            reply::streamed(BINARY, stream::empty())
        } else {
            reply::streamed(BINARY, self.outgoing.send(file.content))
        };
        *response.status_mut() = status;
        let headers = response.headers_mut();
        headers.insert(CONTENT_LENGTH, range.len().into());
        let mut set = |name, value: &str| {
            // An agent's media type may be anything. One that no header can hold leaves the default.
            if let Ok(value) = HeaderValue::from_str(value) {
                headers.insert(name, value);
            }
        };
        match status {
            StatusCode::OK => {}
            StatusCode::PARTIAL_CONTENT => set(
                CONTENT_RANGE,
                &format!("bytes {}-{}/{len}", range.start, range.end - 1),
            ),
            _ => set(CONTENT_RANGE, &format!("bytes */{len}")),
        }
        set(CONTENT_TYPE, &file.media_type);
        set(ACCEPT_RANGES, "bytes");
        set(CACHE_CONTROL, "private, no-store");
        // An agent's HTML or SVG must never run on this server's origin.
        set(CONTENT_DISPOSITION, &attachment(&file.name));
        set(X_CONTENT_TYPE_OPTIONS, "nosniff");
        set(CONTENT_SECURITY_POLICY, "sandbox; default-src 'none'");
        Ok(response)
    }
}

fn in_query<'a>(head: &'a Parts, wanted: &str) -> Option<Cow<'a, str>> {
    let mut query = form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
    query.find_map(|(name, value)| (name == wanted).then_some(value))
}

fn wanted_part(head: &Parts) -> Result<Option<usize>> {
    let index = in_query(head, "part");
    index.map(|index| part_index(&index)).transpose()
}

/// The value of `?part=`.
pub fn part_index(text: &str) -> Result<usize> {
    text.parse()
        .map_err(|_| Error::invalid("part", "must be a part's index, from 0"))
}

/// One range is served. HTTP lets a server answer any other request for ranges with the whole.
fn wanted_range(headers: &HeaderMap, len: usize) -> (StatusCode, Range<usize>) {
    // Downloads have no validator, so the condition of an `If-Range` never holds.
    let asked = headers::text(headers, RANGE).filter(|_| !headers.contains_key(IF_RANGE));
    let ranges = asked.map(|asked| parse_range_header(asked)?.validate(len as u64));
    match ranges.as_ref().map(Result::as_deref) {
        Some(Ok([range])) => (
            StatusCode::PARTIAL_CONTENT,
            *range.start() as usize..*range.end() as usize + 1,
        ),
        Some(Err(RangeUnsatisfiableError::Unsatisfiable)) => {
            (StatusCode::RANGE_NOT_SATISFIABLE, 0..0)
        }
        _ => (StatusCode::OK, 0..len),
    }
}

/// The name twice, as RFC 6266 advises: plain for old clients, and then exactly.
fn attachment(name: &str) -> String {
    const MAX_NAME_BYTES: usize = 255;
    let name = name.rsplit(['/', '\\']).next().unwrap_or_default();
    let name = name[name.ceil_char_boundary(name.len().saturating_sub(MAX_NAME_BYTES))..]
        .replace(char::is_control, "_");
    let plain = name.replace(
        |c: char| !c.is_ascii_alphanumeric() && !" ._-".contains(c),
        "_",
    );
    let exact = utf8_percent_encode(&name, URL_RESERVED);
    format!("attachment; filename=\"{plain}\"; filename*=UTF-8''{exact}")
}
