//! Without authentication, a web page must not be able to drive the server through its visitor's browser.

use std::net::IpAddr;

use http::header::ORIGIN;
use http::request::Parts;

use super::{Api, Peer, authority};
use crate::error::{ErrorKind, Result, excerpt};

impl Api {
    pub(super) fn keep_out_web_pages(&self, peer: &Peer, head: &Parts) -> Result<()> {
        if self.auth.is_on() {
            return Ok(());
        }
        let (asked, origin) = (authority(head), head.headers.get(ORIGIN));
        if let Some(origin) = origin {
            let origin = origin
                .to_str()
                .ok()
                .and_then(|origin| origin.parse::<http::Uri>().ok());
            if asked.is_none()
                || origin
                    .filter(|uri| uri.scheme().is_some())
                    .and_then(|uri| uri.into_parts().authority)
                    != asked
            {
                return Err(ErrorKind::Forbidden
                    .error("calls from a web page on another origin need authentication"));
            }
        }
        // A page can point its own name at this server (DNS rebinding). Beyond loopback, other programs use names
        // that we cannot know, so there only browsers are held to this.
        let must_be_known = origin.is_some() || peer.local.ip().to_canonical().is_loopback();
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
                .publisher
                .public_url
                .as_ref()
                .is_some_and(|url| url.host_str() == Some(&host))
    }
}
