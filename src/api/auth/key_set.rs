//! The keys that sign JWTs, from a file or a URL.

use std::path::PathBuf;
use std::sync::Arc;

use base64::Engine as _;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{AlgorithmFamily, DecodingKey};
use reqwest::Url;
use reqwest::redirect::Policy;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::Instant;

use crate::error::chain;
use crate::outbound;

const MAX_SET_BYTES: usize = 1 << 20;
const MAX_REDIRECTS: usize = 5;

/// Why a key set cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum KeySetError {
    #[error(transparent)]
    Read(#[from] std::io::Error),
    #[error("{}", chain(.0))]
    Fetch(reqwest::Error),
    #[error("it is not JSON: {0}")]
    Malformed(#[from] serde_json::Error),
    #[error(
        "it is a discovery document whose `jwks_uri` cannot be followed; give the key set's own URL"
    )]
    Discovery,
    #[error(
        "it has no RSA, P-256, P-384 or Ed25519 signing key; a key set looks like {{\"keys\":[{{\"kty\":...}}]}}"
    )]
    NoKey,
}

/// The value of `--jwks`.
#[derive(Clone, PartialEq)]
pub enum KeySource {
    File(PathBuf),
    /// Of a key set, or of an OpenID Connect discovery document that names one.
    Url(Url),
}

/// The keys that can check a signature.
pub struct KeySet {
    pub keys: Vec<(Jwk, DecodingKey)>,
    pub read_at: Instant,
}

impl KeySource {
    pub async fn read(&self) -> Result<Arc<KeySet>, KeySetError> {
        let url = match self {
            Self::File(path) => {
                let path = path.clone();
                let read = tokio::task::spawn_blocking(move || crate::text_file::read_bytes(&path));
                return KeySet::parse(&read.await.map_err(std::io::Error::from)??);
            }
            Self::Url(url) => url,
        };
        let text = fetch(url).await?;
        let document: Value = serde_json::from_slice(without_bom(&text))?;
        match document["jwks_uri"].as_str() {
            Some(named) => {
                let named = url.join(named).map_err(|_| KeySetError::Discovery)?;
                if url.scheme() == "https" && named.scheme() != "https" {
                    return Err(KeySetError::Discovery);
                }
                KeySet::parse(&fetch(&named).await?)
            }
            None => KeySet::parse(&text),
        }
    }
}

/// Follows redirects, but never from https to http.
async fn fetch(url: &Url) -> Result<Vec<u8>, KeySetError> {
    let fetch = async {
        let client = outbound::http_client()
            .redirect(Policy::limited(MAX_REDIRECTS))
            .referer(false)
            .https_only(url.scheme() == "https")
            .build()?;
        let mut response = client.get(url.clone()).send().await?.error_for_status()?;
        let mut text = Vec::new();
        while text.len() <= MAX_SET_BYTES
            && let Some(chunk) = response.chunk().await?
        {
            text.extend(chunk);
        }
        Ok(text)
    };
    fetch
        .await
        .map_err(|error: reqwest::Error| KeySetError::Fetch(error.without_url()))
}

fn without_bom(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}

impl KeySet {
    /// Skips keys that cannot check a signature, and shared secrets: whoever can read those could sign.
    pub fn parse(text: &[u8]) -> Result<Arc<Self>, KeySetError> {
        let mut set: Value = serde_json::from_slice(without_bom(text))?;
        let usable = |json: &mut Value| {
            tidy(json);
            let jwk = Jwk::deserialize(&*json)
                .ok()
                .filter(|jwk| jwk.common.public_key_use != Some(PublicKeyUse::Encryption))?;
            let key = DecodingKey::from_jwk(&jwk)
                .ok()
                .filter(|key| key.family() != AlgorithmFamily::Hmac && json["crv"] != "P-521")?;
            Some((jwk, key))
        };
        let listed = set.get_mut("keys").and_then(Value::as_array_mut);
        let keys: Vec<_> = listed.into_iter().flatten().filter_map(usable).collect();
        if keys.is_empty() {
            return Err(KeySetError::NoKey);
        }
        Ok(Arc::new(Self {
            keys,
            read_at: Instant::now(),
        }))
    }
}

/// Some issuers publish plain or padded base64, or put a zero byte before an RSA number.
fn tidy(key: &mut Value) {
    for name in ["n", "e", "x", "y"] {
        let Some(Value::String(text)) = key.get_mut(name) else {
            continue;
        };
        *text = text
            .trim_end_matches('=')
            .replace('+', "-")
            .replace('/', "_");
        if matches!(name, "n" | "e")
            && let Ok(bytes) = BASE64.decode(&*text)
        {
            let zeros = bytes.iter().take_while(|byte| **byte == 0).count();
            *text = BASE64.encode(&bytes[zeros..]);
        }
    }
}
