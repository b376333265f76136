//! JWTs, checked against a key set that may rotate.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use jsonwebtoken::errors::ErrorKind as JwtError;
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Header, Validation};
use parking_lot::Mutex;
use reqwest::Url;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::Instant;

use super::is_caller_name;
use crate::error::{Error, ErrorKind, Result, chain};
use crate::{json, outbound};

/// Keys older than this are read again, so that one which was withdrawn stops working.
const MAX_KEY_AGE: Duration = Duration::from_secs(300);
/// However many unknown keys callers name, the set is read no more often than this.
const RELOAD_PAUSE: Duration = Duration::from_secs(1);
const MAX_SET_BYTES: usize = 1 << 20;
const CLOCK_LEEWAY_SECONDS: u64 = 5;

/// The options `--jwks`, `--jwt-issuer` and `--jwt-audience`.
#[derive(Clone, PartialEq)]
pub struct JwtSettings {
    pub source: KeySource,
    pub issuer: String,
    pub audience: String,
}

/// Why a key set cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum KeySetError {
    #[error(transparent)]
    Read(#[from] std::io::Error),
    #[error("{}", chain(.0))]
    Fetch(reqwest::Error),
    #[error(transparent)]
    Malformed(#[from] Error),
    #[error(
        "it has no RSA, EC or Ed25519 signing key; a key set looks like {{\"keys\":[{{\"kty\":...}}]}}"
    )]
    NoKey,
}

#[derive(Clone, PartialEq)]
pub enum KeySource {
    File(PathBuf),
    Url(Url),
}

/// Checks tokens, and reads the key set again when it is old or lacks a token's key.
pub struct Jwt {
    settings: JwtSettings,
    /// `None` until the set has been read once.
    keys: Mutex<Option<Arc<KeySet>>>,
    /// Held during a reload.
    last_reload: tokio::sync::Mutex<Option<Instant>>,
}

struct KeySet {
    keys: Vec<(Jwk, DecodingKey)>,
    read_at: Instant,
}

#[derive(Deserialize)]
struct Claims {
    sub: Option<Value>,
}

impl Jwt {
    /// A file is read now. A URL is read on the first call, so the server starts while the issuer is down.
    pub fn new(settings: JwtSettings) -> Result<Self, KeySetError> {
        let keys = match &settings.source {
            KeySource::File(path) => Some(KeySet::parse(&std::fs::read(path)?)?),
            KeySource::Url(_) => None,
        };
        Ok(Self {
            settings,
            keys: Mutex::new(keys),
            last_reload: tokio::sync::Mutex::default(),
        })
    }

    pub async fn caller(&self, token: &str) -> Result<Arc<str>> {
        let header = jsonwebtoken::decode_header(token)
            .map_err(|_| refusal("is neither a known token nor a signed JWT"))?;
        let is_stale = self
            .keys
            .lock()
            .as_ref()
            .is_some_and(|set| set.read_at.elapsed() > MAX_KEY_AGE);
        // One caller waits for the reload, and the others go on with the keys at hand.
        if is_stale && let Ok(mut last_reload) = self.last_reload.try_lock() {
            self.reload(&mut last_reload).await;
        }
        if let Some(verdict) = self.verify(token, &header) {
            return verdict;
        }
        self.reload(&mut *self.last_reload.lock().await).await;
        self.verify(token, &header)
            .unwrap_or_else(|| match *self.keys.lock() {
                Some(_) => Err(refusal("is not signed by a key in the server's key set")),
                None => {
                    Err(ErrorKind::Unavailable
                        .error("the server cannot read its key set; try again"))
                }
            })
    }

    /// `None` if no key at hand made the signature.
    fn verify(&self, token: &str, header: &Header) -> Option<Result<Arc<str>>> {
        let set = self.keys.lock().clone()?;
        let mut validation = Validation::new(header.alg);
        validation.set_issuer(&[&self.settings.issuer]);
        validation.set_audience(&[&self.settings.audience]);
        validation.set_required_spec_claims(&["exp", "iss", "aud"]);
        (validation.validate_nbf, validation.leeway) = (true, CLOCK_LEEWAY_SECONDS);

        let fits = |jwk: &Jwk| {
            let same_id = header.kid.is_none()
                || jwk.common.key_id.is_none()
                || header.kid == jwk.common.key_id;
            same_id
                && jwk
                    .common
                    .key_algorithm
                    .is_none_or(|bound| serde_json::json!(bound) == serde_json::json!(header.alg))
        };
        set.keys
            .iter()
            .filter(|(jwk, _)| fits(jwk))
            .find_map(|(_, key)| {
                let problem = match jsonwebtoken::decode::<Claims>(token, key, &validation) {
                    Ok(data) => {
                        match data
                            .claims
                            .sub
                            .as_ref()
                            .and_then(Value::as_str)
                            .filter(|name| is_caller_name(name))
                        {
                            Some(caller) => return Some(Ok(caller.into())),
                            None => "has no usable `sub` claim",
                        }
                    }
                    Err(error) => match error.kind() {
                        JwtError::ExpiredSignature => "has expired; get a new one",
                        JwtError::ImmatureSignature => "is not valid yet",
                        JwtError::InvalidIssuer => "is from another issuer",
                        JwtError::InvalidAudience => "is for another audience",
                        JwtError::MissingRequiredClaim(_) => {
                            "lacks one of the claims `exp`, `iss` and `aud`"
                        }
                        JwtError::InvalidClaimFormat(_) => "has a standard claim of the wrong type",
                        _ => return None,
                    },
                };
                Some(Err(refusal(problem)))
            })
    }

    async fn reload(&self, last_reload: &mut Option<Instant>) {
        if last_reload.is_some_and(|time| time.elapsed() < RELOAD_PAUSE) {
            return;
        }
        // Set before as well, in case the caller leaves and this future is dropped.
        *last_reload = Some(Instant::now());
        match self
            .settings
            .source
            .read()
            .await
            .and_then(|text| KeySet::parse(&text))
        {
            Ok(set) => *self.keys.lock() = Some(set),
            Err(cause) => {
                tracing::warn!(%cause,
                    "cannot read the key set (--jwks); the last good one stays in use"
                )
            }
        }
        *last_reload = Some(Instant::now());
    }
}

fn refusal(problem: &str) -> Error {
    ErrorKind::Unauthenticated.error(format!("the bearer token {problem}"))
}

impl KeySource {
    async fn read(&self) -> Result<Vec<u8>, KeySetError> {
        let url = match self {
            Self::File(path) => return Ok(tokio::fs::read(path).await?),
            Self::Url(url) => url.clone(),
        };
        let fetch = async {
            let mut response = outbound::http_client()
                .build()?
                .get(url)
                .send()
                .await?
                .error_for_status()?;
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
}

impl KeySet {
    /// Skips keys that cannot check a signature, and shared secrets: whoever can read those could sign.
    fn parse(text: &[u8]) -> Result<Arc<Self>, KeySetError> {
        let set = json::parse(text)?;
        let usable = |json: &Value| {
            let jwk = Jwk::deserialize(json)
                .ok()
                .filter(|jwk| jwk.common.public_key_use != Some(PublicKeyUse::Encryption))?;
            let key = DecodingKey::from_jwk(&jwk)
                .ok()
                .filter(|key| key.family() != AlgorithmFamily::Hmac)?;
            Some((jwk, key))
        };
        let keys: Vec<_> = set["keys"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(usable)
            .collect();
        if keys.is_empty() {
            return Err(KeySetError::NoKey);
        }
        Ok(Arc::new(Self {
            keys,
            read_at: Instant::now(),
        }))
    }
}
