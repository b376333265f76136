//! Without authentication, a web page must not be able to drive the server through its visitor's browser.

use std::net::IpAddr;

use http::header::ORIGIN;
use http::request::Parts;
use http::uri::{Authority, Uri};

use super::{Api, Peer, headers};
use crate::error::{ErrorKind, Result, excerpt};

impl Api {
    pub(super) fn keep_out_web_pages(&self, peer: &Peer, head: &Parts) -> Result<()> {
        let is_invited = self
            .cors
            .as_ref()
            .is_some_and(|cors| cors.allows(&head.headers));
        if is_invited || self.dispatcher.auth.is_on() {
            return Ok(());
        }
        let asked = headers::authority(head);
        let is_from_page = head.headers.contains_key(ORIGIN);
        if is_from_page && (asked.is_none() || origin(head) != asked) {
            return Err(ErrorKind::Forbidden.error(
                "calls from a web page on another origin need authentication, or --cors-origin",
            ));
        }
        // A page can point its own name at this server (DNS rebinding). Beyond loopback, other programs use names
        // that we cannot know, so there only browsers are held to this.
        let must_be_known = is_from_page || peer.local.ip().to_canonical().is_loopback();
        match asked {
            Some(asked) if must_be_known && !self.is_own_host(asked.host()) => {
                let host = excerpt(asked.host());
                Err(ErrorKind::Forbidden.error(format!(
                    "{host:?} is not a known name of this server; give it in --public-url"
                )))
            }
            _ => Ok(()),
        }
    }

    fn is_own_host(&self, host: &str) -> bool {
        let host = host.to_ascii_lowercase();
        host == "localhost"
            || host.ends_with(".localhost")
            || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || self
                .dispatcher
                .publisher
                .public_url
                .as_ref()
                .is_some_and(|url| url.host_str() == Some(&host))
    }
}

/// The host and port of the page that a request comes from.
fn origin(head: &Parts) -> Option<Authority> {
    let origin: Uri = headers::text(&head.headers, ORIGIN)?.parse().ok()?;
    origin.scheme()?;
    origin.into_parts().authority
}
