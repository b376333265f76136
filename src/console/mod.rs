//! The console: one page and its files, built into the binary.
//!
//! They are served as they are written, and hold no data. The page is an ordinary client of the REST
//! binding and of `api/routes/overview.rs`.

pub mod markdown;

use http::header::{
    ACCEPT, CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, VARY,
    X_CONTENT_TYPE_OPTIONS,
};
use http::request::Parts;
use http::{Method, Response};
use http_body_util::Full;
use tonic::body::Body;

/// No agent's name has an `@`.
const PREFIX: &str = "/@console/";
/// Trusted types make the browser refuse any string as markup, should the page ever try one.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! files {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("page/", $name)))),*]
    };
}

const PAGE: &str = include_str!("page/index.html");
const FILES: &[(&str, &str)] = files![
    "agents.js",
    "answers.js",
    "api.js",
    "approvals.js",
    "base.css",
    "composer.js",
    "content.js",
    "conversation.js",
    "dom.js",
    "downloads.js",
    "drafts.js",
    "erase.js",
    "facts.js",
    "fields.js",
    "focus.js",
    "follow.js",
    "format.js",
    "icon.svg",
    "layout.css",
    "list.js",
    "main.js",
    "markdown.js",
    "parts.js",
    "place.js",
    "question.js",
    "scroller.js",
    "search.js",
    "started.js",
    "task.css",
    "text.js",
    "thread.js",
    "tree.js",
    "turn.js",
    "window.js",
];

/// `None` if the request is not for the console.
pub fn respond(head: &Parts) -> Option<Response<Body>> {
    if head.method != Method::GET && head.method != Method::HEAD {
        return None;
    }
    let (media_type, text) = match head.uri.path() {
        "/" if head
            .headers
            .get(ACCEPT)?
            .to_str()
            .ok()?
            .contains("text/html") =>
        {
            ("text/html", PAGE)
        }
        path => {
            let wanted = path.strip_prefix(PREFIX)?;
            let (name, text) = FILES.iter().find(|(name, _)| *name == wanted)?;
            (mime_guess::from_path(name).first_raw()?, *text)
        }
    };
    let response = Response::builder()
        .header(CONTENT_TYPE, format!("{media_type}; charset=utf-8"))
        .header(CONTENT_SECURITY_POLICY, POLICY)
        .header(X_CONTENT_TYPE_OPTIONS, "nosniff")
        .header(REFERRER_POLICY, "same-origin")
        // The files of two versions must not be mixed.
        .header(CACHE_CONTROL, "no-cache")
        .header(VARY, "accept");
    response
        .body(Body::new(Full::new(bytes::Bytes::from(text))))
        .ok()
}
