//! Reads the request headers that every binding shares.

use http::header::{ACCEPT, AsHeaderName, HOST};
use http::request::Parts;
use http::uri::Authority;
use http::{HeaderMap, HeaderName, HeaderValue};

/// The header's name in 1.0 and in 0.3.
pub const EXTENSIONS: [&str; 2] = ["a2a-extensions", "x-a2a-extensions"];
/// With the value `true`, an operator reaches every caller's tasks.
pub const ALL_CALLERS: &str = "a2ad-all";
const VERSION: &str = "a2a-version";

/// A header's first value, if it is plain text.
pub fn text(headers: &HeaderMap, name: impl AsHeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

/// Finds a header by one of these names. A request has few headers, so a scan is cheaper than parsing and hashing a name.
#[inline]
pub fn find<'a>(headers: &'a HeaderMap, names: &[&str]) -> Option<&'a HeaderName> {
    headers.keys().find(|key| names.contains(&key.as_str()))
}

/// The first value of a header that has no constant in `http`.
#[inline]
pub fn first<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a HeaderValue> {
    headers.get(find(headers, &[name])?)
}

#[inline]
pub fn first_text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    first(headers, name)?.to_str().ok()
}

/// Whether any `Accept` header names this type.
pub fn accepts(headers: &HeaderMap, media_type: &str) -> bool {
    let values = headers.get_all(ACCEPT).into_iter();
    let mut values = values.filter_map(|value| value.to_str().ok());
    values.any(|value| value.to_ascii_lowercase().contains(media_type))
}

/// The `host:port` that the client asked for.
pub fn authority(head: &Parts) -> Option<Authority> {
    match head.uri.authority() {
        Some(authority) => Some(authority.clone()),
        None => text(&head.headers, HOST)?.parse().ok(),
    }
}

/// Whether a proxy says that its client spoke TLS. Anyone can say so, and only harms their own calls by it.
pub fn is_behind_tls(headers: &HeaderMap) -> bool {
    headers.iter().any(|(name, value)| {
        let word = match name.as_str() {
            "x-forwarded-proto"
            | "x-forwarded-scheme"
            | "x-url-scheme"
            | "cloudfront-forwarded-proto" => "https",
            "x-forwarded-ssl" | "front-end-https" => "on",
            "forwarded" => "proto=https",
            _ => return false,
        };
        // Each proxy on the way may add an item.
        let mut items = value.to_str().unwrap_or_default().split([',', ';']);
        items.any(|item| item.trim().replace('"', "").eq_ignore_ascii_case(word))
    })
}

/// The version of A2A that the client names, in a header or else in the query (§3.6.1).
pub fn version(head: &Parts) -> Option<String> {
    let version = match first(&head.headers, VERSION) {
        Some(value) => String::from_utf8_lossy(value.as_bytes()),
        None => {
            let mut pairs = form_urlencoded::parse(head.uri.query()?.as_bytes());
            let (_, value) = pairs.find(|(name, _)| name.eq_ignore_ascii_case(VERSION))?;
            value
        }
    };
    (!version.is_empty()).then(|| version.into_owned())
}

/// Whether `asked` is this `MAJOR.MINOR`, with any patch number or none.
pub fn is_version(asked: &str, version: &str) -> bool {
    let is_number = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    asked
        .strip_prefix(version)
        .is_some_and(|rest| rest.is_empty() || rest.strip_prefix('.').is_some_and(is_number))
}

/// The URIs of the extensions that the client asks for.
pub fn extensions(headers: &HeaderMap) -> Vec<String> {
    let values = EXTENSIONS
        .into_iter()
        .flat_map(|name| headers.get_all(name))
        .filter_map(|value| value.to_str().ok());
    values
        .flat_map(|value| value.split(','))
        .map(str::trim)
        .filter(|uri| !uri.is_empty())
        .map(str::to_owned)
        .collect()
}

pub fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = text(headers, http::header::AUTHORIZATION)?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

/// A malformed one is ignored, as W3C Trace Context asks.
pub fn traceparent(headers: &HeaderMap) -> Option<&str> {
    let value = first_text(headers, "traceparent")?;
    let [version, trace_id, parent_id, flags] = value.split('-').collect::<Vec<_>>()[..] else {
        return None;
    };
    let is_hex = |field: &str, len| {
        field.len() == len
            && field
                .bytes()
                .all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
    };
    let is_id = |field: &str, len| is_hex(field, len) && field.bytes().any(|byte| byte != b'0');
    let is_valid = is_hex(version, 2)
        && version != "ff"
        && is_id(trace_id, 32)
        && is_id(parent_id, 16)
        && is_hex(flags, 2);
    is_valid.then_some(value)
}

/// All `tracestate` headers as one. W3C Trace Context lets a receiver drop a long one.
pub fn tracestate(headers: &HeaderMap) -> Option<String> {
    const MAX_BYTES: usize = 8 << 10;
    let values = headers.get_all("tracestate").into_iter();
    let values: Vec<_> = values
        .filter_map(|value| value.to_str().ok())
        .filter(|value| !value.is_empty())
        .collect();
    Some(values.join(",")).filter(|state| (1..=MAX_BYTES).contains(&state.len()))
}
