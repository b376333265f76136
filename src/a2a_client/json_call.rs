//! The bindings that speak JSON over HTTP.

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE, LOCATION};
use http::{HeaderMap, StatusCode};
use reqwest::Url;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use tonic::Status;

use super::bounds::{ANY_SIZE, Bounds};
use super::error::{CallError, Result};
use super::events::{EventReader, read_whole};
use super::method::Method;
use super::target::Http;
use crate::error::excerpt;
use crate::json::{self, UnknownFields};
use crate::{offload, v03};

const JSON: &str = "application/json";
const EVENTS: &str = "text/event-stream";
const MAX_ERROR_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dialect {
    Rpc,
    Rest,
    Rpc03,
}

#[derive(Clone)]
pub struct JsonEndpoint {
    pub http: Http,
    pub url: Url,
    pub dialect: Dialect,
}

pub struct JsonResponses {
    body: Body,
    dialect: Dialect,
    /// The name of the message that each response is.
    name: &'static str,
    bounds: Bounds,
}

enum Body {
    /// `None` once it has been taken.
    Whole(Option<Vec<u8>>),
    Events(Box<reqwest::Response>, EventReader),
}

/// What is around a JSON-RPC result. REST's errors have the same member.
#[derive(Deserialize)]
struct Envelope<'a> {
    #[serde(borrow)]
    result: Option<&'a RawValue>,
    error: Option<Value>,
}

impl JsonEndpoint {
    /// `request` is encoded.
    pub async fn call(
        &self,
        method: Method,
        request: &[u8],
        headers: HeaderMap,
        mut bounds: Bounds,
    ) -> Result<JsonResponses> {
        let (verb, url, body) = match self.dialect {
            Dialect::Rest => rest_request(&self.url, method, request)?,
            _ => (
                http::Method::POST,
                self.url.clone(),
                self.rpc_request(method, request)?,
            ),
        };
        let mut request = self.http.request(verb, url)?;
        if !body.is_empty() {
            request = request.header(CONTENT_TYPE, JSON).body(body);
        }
        let request = request.header(ACCEPT, if method.streams() { EVENTS } else { JSON });
        let mut response = succeeded(request.headers(headers).send().await?).await?;
        let media_type = response.headers().get(CONTENT_TYPE);
        let body = match media_type {
            Some(name) if name.as_bytes().starts_with(EVENTS.as_bytes()) => {
                Body::Events(Box::new(response), EventReader::default())
            }
            _ => Body::Whole(Some(read_whole(&mut response, &mut bounds).await?)),
        };
        Ok(JsonResponses {
            body,
            dialect: self.dialect,
            name: method.spelling().response,
            bounds,
        })
    }

    fn rpc_request(&self, method: Method, request: &[u8]) -> Result<Vec<u8>> {
        let spelling = method.spelling();
        let (name, params) = match (self.dialect, spelling.in_0_3) {
            (Dialect::Rpc03, None) => {
                let problem = format!("the server speaks A2A 0.3, which has no method {method:?}");
                return Err(Status::unimplemented(problem).into());
            }
            (Dialect::Rpc03, Some(name)) => {
                let params = v03::call::params(spelling.request, request);
                let params = params.map_err(|error| CallError::Settings(error.message))?;
                (name.to_owned(), params)
            }
            _ => (
                format!("{method:?}"),
                json::to_text(spelling.request, request)?,
            ),
        };
        let start = format!(r#"{{"jsonrpc":"2.0","id":1,"method":"{name}","params":"#);
        Ok([start.as_bytes(), &params, b"}"].concat())
    }

    /// A plain request. `path` is from the server's root.
    pub async fn http(
        &self,
        verb: http::Method,
        path: &str,
        headers: HeaderMap,
        body: Bytes,
        max_bytes: usize,
    ) -> Result<(StatusCode, Bytes)> {
        let (path, query) = path.split_once('?').unwrap_or((path, ""));
        let mut url = self.url.clone();
        url.set_path(path);
        url.set_query(Some(query).filter(|query| !query.is_empty()));
        let request = self.http.request(verb, url)?.header(CONTENT_TYPE, JSON);
        let mut response = request.headers(headers).body(body).send().await?;
        let body = read_whole(&mut response, &mut Bounds::of_size(max_bytes)).await?;
        Ok((response.status(), body.into()))
    }
}

/// The verb, the URL and the body. The tenant and the task's id are in the path, and a GET has the rest in its query.
fn rest_request(
    base: &Url,
    method: Method,
    request: &[u8],
) -> Result<(http::Method, Url, Vec<u8>)> {
    let spelling = method.spelling();
    let mut fields = json::from_encoded(spelling.request, request)?;
    let mut take = |name| match v03::card::take(&mut fields, name) {
        Some(Value::String(text)) => text,
        _ => String::new(),
    };
    let (tenant, id) = (take("tenant"), take("id"));
    let mut url = base.clone();
    if let Ok(mut path) = url.path_segments_mut() {
        let route = spelling.route.split('/');
        path.pop_if_empty()
            .extend(Some(tenant).filter(|tenant| !tenant.is_empty()))
            .extend(route.map(|segment| segment.replace("{id}", &id)));
    }
    if spelling.verb != http::Method::GET {
        return Ok((spelling.verb, url, json::to_vec(&fields)));
    }
    for (name, value) in fields.as_object().into_iter().flatten() {
        let text = value.as_str().map_or_else(|| value.to_string(), Into::into);
        url.query_pairs_mut().append_pair(name, &text);
    }
    Ok((spelling.verb, url, Vec::new()))
}

/// Gives the response back, unless its status is an error.
pub async fn succeeded(mut response: reqwest::Response) -> Result<reqwest::Response> {
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    if let Some(place) = (response.headers().get(LOCATION)).filter(|_| status.is_redirection()) {
        let place = String::from_utf8_lossy(place.as_bytes());
        let place = excerpt(place.split('?').next().unwrap_or_default());
        return Err(CallError::Refused(Status::aborted(format!(
            "the server redirects to {place}; if you trust that address, name it instead"
        ))));
    }
    let body = read_whole(&mut response, &mut Bounds::of_size(MAX_ERROR_BYTES)).await;
    let body: Value = serde_json::from_slice(&body.unwrap_or_default()).unwrap_or_default();
    Err(CallError::of_json(status, &body["error"]))
}

impl JsonResponses {
    /// The next response, encoded.
    pub async fn next(&mut self) -> Result<Option<Bytes>> {
        let text = match &mut self.body {
            Body::Whole(text) => text.take(),
            Body::Events(response, reader) => reader.next(response, &mut self.bounds).await?,
        };
        let encoded = text.map(|text| offload::run(text.len(), || self.encode(&text)));
        encoded.transpose()
    }

    fn encode(&self, text: &[u8]) -> Result<Bytes> {
        if self.bounds.max_bytes != ANY_SIZE {
            json::check_size(text)?;
        }
        let text = json::mend(text);
        let Envelope { result, error } = json::parse_as(&text)?;
        if let Some(error) = error {
            return Err(CallError::of_json(StatusCode::OK, &error));
        }
        let upgraded;
        let message = match (self.dialect, result) {
            (Dialect::Rest, _) => &*text,
            (_, None) => {
                return Err(CallError::Nonsense(
                    "the JSON-RPC response has neither a result nor an error".into(),
                ));
            }
            (Dialect::Rpc, Some(result)) => result.get().as_bytes(),
            (Dialect::Rpc03, Some(result)) => {
                upgraded = v03::call::result(self.name, result.get().as_bytes())?;
                &upgraded
            }
        };
        let mut encoded = Vec::with_capacity(message.len());
        json::read_into(self.name, message, UnknownFields::Ignore, &mut encoded)?;
        Ok(encoded.into())
    }
}
