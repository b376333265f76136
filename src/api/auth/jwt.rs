//! JWTs, checked against a key set that may rotate.

use std::sync::Arc;
use std::time::Duration;

use base64::Engine as _;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use jsonwebtoken::errors::ErrorKind as JwtError;
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Header, Validation};
use parking_lot::Mutex;
use reqwest::Url;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::Instant;

use super::identity::{Credential, Identity, is_caller_name};
use super::key_set::{KeySet, KeySetError, KeySource};
use crate::clock::{Micros, SECOND};
use crate::error::{Error, ErrorKind, Result};

/// Keys older than this are read again, so that one which was withdrawn stops working.
const MAX_KEY_AGE: Duration = Duration::from_secs(300);
/// However many unknown keys callers name, the set is read no more often than this.
const RELOAD_PAUSE: Duration = Duration::from_secs(1);
const CLOCK_LEEWAY_SECONDS: u64 = 5;

/// The options `--jwks`, `--jwt-issuer` and `--jwt-audience`.
#[derive(Clone, PartialEq)]
pub struct JwtSettings {
    pub source: KeySource,
    pub issuer: String,
    pub audience: String,
}

/// Checks tokens, and reads the key set again when it is old or lacks a token's key.
pub struct Jwt {
    settings: JwtSettings,
    /// `None` until the set has been read once.
    keys: Mutex<Option<Arc<KeySet>>>,
    /// Held during a reload.
    last_reload: tokio::sync::Mutex<Option<Instant>>,
}

/// What is read beside the claims that the library checks. An absent one is null.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Claims {
    sub: Value,
    aud: Value,
    client_id: Value,
    exp: Value,
    scope: Value,
    /// What Microsoft Entra and Okta call `scope`.
    scp: Value,
    /// Where Entra puts a service's permissions.
    roles: Value,
    /// Binds the token to a key or a certificate (RFC 7800).
    cnf: Value,
}

impl Claims {
    /// The audience that makes the token one for this server.
    fn audience<'a>(&'a self, audience: &'a str, resources: &[String]) -> Result<&'a str> {
        // Amazon Cognito's access tokens name their audience in `client_id`.
        if self.aud.is_null() {
            return (self.client_id == audience)
                .then_some(audience)
                .ok_or_else(|| {
                    refusal("lacks the claim `aud`, and has no `client_id` that is the audience")
                });
        }
        let is_ours =
            |name: &&str| *name == audience || resources.iter().any(|url| is_same_url(url, name));
        texts(&self.aud).find(is_ours).ok_or_else(|| {
            refusal(if resources.is_empty() {
                "is for another audience"
            } else {
                "is for another audience; if it names this server's URL, the operator must set --public-url to that"
            })
        })
    }

    fn identity(self, token: &str, audience: &str, resources: &[String]) -> Result<Identity> {
        let audience = self.audience(audience, resources)?;
        if !self.cnf.is_null() {
            return Err(refusal(
                "is bound to a key or a certificate (`cnf`), which this server cannot check; get a plain bearer token",
            ));
        }
        let caller = self.sub.as_str().filter(|name| is_caller_name(name));
        let caller = caller.ok_or_else(|| refusal("has no usable `sub` claim"))?;
        // Each claim may be a list, or one text with spaces.
        let scopes = [&self.scope, &self.scp, &self.roles]
            .into_iter()
            .flat_map(texts)
            .flat_map(str::split_whitespace)
            .map(str::to_owned)
            .collect();
        Ok(Identity {
            caller: caller.into(),
            scopes,
            credential: Credential::Jwt {
                token: token.into(),
                audience: audience.into(),
                expires_at: ((self.exp.as_f64().unwrap_or_default() + CLOCK_LEEWAY_SECONDS as f64)
                    * SECOND as f64) as Micros,
            },
        })
    }
}

impl Jwt {
    /// A file is read now. A URL is read later, so the server starts while the issuer is down.
    pub fn new(settings: JwtSettings) -> Result<Self, KeySetError> {
        let keys = match &settings.source {
            KeySource::File(path) => Some(KeySet::parse(&crate::text_file::read_bytes(path)?)?),
            KeySource::Url(_) => None,
        };
        Ok(Self {
            settings,
            keys: Mutex::new(keys),
            last_reload: tokio::sync::Mutex::default(),
        })
    }

    /// Reads the key set, if that has not been done yet.
    pub async fn fetch_keys(&self) {
        if self.keys.lock().is_none() {
            let mut last_reload = self.last_reload.lock().await;
            self.reload(&mut last_reload).await;
            // The issuer may be starting too, so the first call may try again at once.
            *last_reload = None;
        }
    }

    pub async fn identify(&self, token: &str, resources: &[String]) -> Result<Identity> {
        let header = jsonwebtoken::decode_header(token).map_err(|_| unreadable(token))?;
        let is_stale = self
            .keys
            .lock()
            .as_ref()
            .is_some_and(|set| set.read_at.elapsed() > MAX_KEY_AGE);
        // One caller waits for the reload, and the others go on with the keys at hand.
        if is_stale && let Ok(mut last_reload) = self.last_reload.try_lock() {
            self.reload(&mut last_reload).await;
        }
        if let Some(verdict) = self.verify(token, &header, resources) {
            return verdict;
        }
        self.reload(&mut *self.last_reload.lock().await).await;
        self.verify(token, &header, resources)
            .unwrap_or_else(|| match *self.keys.lock() {
                Some(_) => Err(refusal("is not signed by a key in the server's key set")),
                None => {
                    Err(ErrorKind::Unavailable
                        .error("the server cannot read its key set; try again"))
                }
            })
    }

    /// `None` if no key at hand made the signature.
    fn verify(
        &self,
        token: &str,
        header: &Header,
        resources: &[String],
    ) -> Option<Result<Identity>> {
        let set = self.keys.lock().clone()?;
        let mut validation = Validation::new(header.alg);
        validation.set_issuer(&[&self.settings.issuer]);
        validation.validate_aud = false;
        validation.set_required_spec_claims(&["exp", "iss"]);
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
                        return Some(data.claims.identity(
                            token,
                            &self.settings.audience,
                            resources,
                        ));
                    }
                    Err(error) => match error.kind() {
                        JwtError::ExpiredSignature => "has expired; get a new one",
                        JwtError::ImmatureSignature => "is not valid yet",
                        JwtError::InvalidIssuer => "is from another issuer",
                        JwtError::MissingRequiredClaim(_) => {
                            "lacks one of the claims `exp` and `iss`"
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
        match self.settings.source.read().await {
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

/// The strings of a claim that is one string, or a list.
fn texts(claim: &Value) -> impl Iterator<Item = &str> {
    let items = claim
        .as_array()
        .map_or(std::slice::from_ref(claim), Vec::as_slice);
    items.iter().filter_map(Value::as_str)
}

/// Clients and issuers differ in the case of the host, and in whether they write the default port or a last slash.
fn is_same_url(one: &str, other: &str) -> bool {
    let parse = |url: &str| Url::parse(url.trim_end_matches('/')).ok();
    parse(one).is_some_and(|one| Some(one) == parse(other))
}

fn refusal(problem: &str) -> Error {
    ErrorKind::InvalidToken.error(format!("the bearer token {problem}"))
}

/// Why a token's header cannot be read.
fn unreadable(token: &str) -> Error {
    let header = token
        .split('.')
        .next()
        .and_then(|part| BASE64.decode(part).ok());
    let header: Value = serde_json::from_slice(&header.unwrap_or_default()).unwrap_or_default();
    match header["alg"].as_str() {
        Some(name @ ("ES512" | "ES256K" | "Ed448" | "Ed25519")) => refusal(&format!(
            "is signed with {name}, which this server cannot check; have the issuer use RS256, PS256, ES256, ES384 or EdDSA"
        )),
        _ => refusal("is neither a known token nor a signed JWT"),
    }
}
