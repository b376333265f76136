//! Tells a client which of the extensions that it asked for are active (§4.6.3).

use std::sync::{Arc, OnceLock};

use http::{HeaderMap, HeaderName, HeaderValue, Request};

use super::headers;
use crate::pb::AgentCard;

/// Travels with a request, because its agent may be known only once the body has been read.
#[derive(Clone)]
pub struct ActiveExtensions {
    /// The response uses the name that the request used.
    header: HeaderName,
    uris: Arc<OnceLock<HeaderValue>>,
}

impl ActiveExtensions {
    /// `None` if the request asks for no extension.
    pub fn attach<B>(request: &mut Request<B>) -> Option<Self> {
        let used = |name| headers::find(request.headers(), &[name]);
        let active = Self {
            header: headers::EXTENSIONS.into_iter().find_map(used)?.clone(),
            uris: Arc::default(),
        };
        request.extensions_mut().insert(active.clone());
        Some(active)
    }

    /// Activates those of `asked` that the agent's card declares.
    pub fn set(&self, asked: &[String], card: &AgentCard) {
        let declared = card.declared_extensions().iter().map(|one| &one.uri);
        let uris: Vec<&str> = declared
            .filter(|uri| asked.contains(uri))
            .map(String::as_str)
            .collect();
        if !uris.is_empty()
            && let Ok(value) = uris.join(",").try_into()
        {
            let _ = self.uris.set(value);
        }
    }

    pub fn echo(&self, response: &mut HeaderMap) {
        if let Some(uris) = self.uris.get() {
            response.insert(&self.header, uris.clone());
        }
    }
}
