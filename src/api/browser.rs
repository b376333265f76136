//! Without authentication, a web page must not be able to drive the server through its visitor's browser.

use std::net::IpAddr;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::Request;
use http::header::ORIGIN;
use http::request::Parts;
use http::uri::{Authority, Uri};
use hyper::body::Incoming;

use super::reply::{Reply, Response};
use super::{Api, Peer, cors, headers};
use crate::error::{ErrorKind, Result, excerpt};

impl Api {
    /// Web pages can send gRPC-Web, so it passes their guard before it is answered as gRPC.
    pub(super) fn grpc_web<'a>(
        &'a self,
        peer: &'a Peer,
        request: Request<Incoming>,
    ) -> BoxFuture<'a, Response> {
        let (head, body) = request.into_parts();
        if let Err(error) = self.keep_out_web_pages(peer, &head) {
            return std::future::ready(Reply::to(&head.headers).error(error)).boxed();
        }
        cors::grpc_web(Request::from_parts(head, body), |request| {
            self.grpc(peer, request).boxed()
        })
    }

    pub(super) fn keep_out_web_pages(&self, peer: &Peer, head: &Parts) -> Result<()> {
        if self.dispatcher.auth.is_on() {
            return Ok(());
        }
        self.check_origin(peer, head)
    }

    /// Lets in other programs, the server's own pages, and those of `--cors-origin`.
    pub(super) fn check_origin(&self, peer: &Peer, head: &Parts) -> Result<()> {
        self.judge_origin(peer, head).inspect_err(|cause| {
            tracing::warn!(peer = peer.client.address, %cause, "refused a web page");
        })
    }

    fn judge_origin(&self, peer: &Peer, head: &Parts) -> Result<()> {
        let is_invited = self
            .cors
            .as_ref()
            .is_some_and(|cors| cors.allows(&head.headers));
        // A proxy may have put the server's own address in `Host`.
        let public_url = self.dispatcher.publisher.public_url.as_ref();
        let is_public = public_url.is_some_and(|url| {
            headers::text(&head.headers, ORIGIN) == Some(&url.origin().ascii_serialization())
        });
        if is_invited || is_public {
            return Ok(());
        }
        let asked = headers::authority(head);
        let is_from_page = head.headers.contains_key(ORIGIN);
        if is_from_page && (asked.is_none() || origin(head) != asked) {
            return Err(ErrorKind::Forbidden.error(
                "this call comes from a web page on another origin; name that in --cors-origin, or in --public-url if it is a proxy's",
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
        if host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok() {
            return true;
        }
        let host = host.to_ascii_lowercase();
        host == "localhost"
            || host.ends_with(".localhost")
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
