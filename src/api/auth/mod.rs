//! Who is calling.

mod identity;
mod jwt;
mod key_set;
mod tokens;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderMap;

use tokio::sync::watch;

pub use self::identity::{Credential, Identity, is_caller_name};
pub use self::jwt::{Jwt, JwtSettings};
pub use self::key_set::{KeySetError, KeySource};
pub use self::tokens::Tokens;
use super::headers;
use super::peer::Peer;
use crate::clock;
use crate::digest::sha256;
use crate::error::{Error, ErrorKind, Result};
use crate::pb::security_scheme::Scheme;
use crate::pb::{
    AgentCard, HttpAuthSecurityScheme, MutualTlsSecurityScheme, SecurityRequirement, SecurityScheme,
};

/// How often an open stream's JWT is checked again, in case its key has left the set.
const JWT_RECHECK: Duration = Duration::from_secs(60);

/// A call needs a client certificate if those are on, and a bearer token if either kind is on.
#[derive(Clone, Default, PartialEq)]
pub struct AuthSettings {
    pub tokens: Option<TokenFile>,
    pub jwt: Option<JwtSettings>,
    pub client_certificates: bool,
}

/// The file that `--tokens` names, as it was at the start.
#[derive(Clone, Default, PartialEq)]
pub struct TokenFile {
    pub path: PathBuf,
    pub text: String,
    pub tokens: Tokens,
}

/// Finds out who is calling.
pub struct Auth {
    settings: AuthSettings,
    /// Replaced when the file changes.
    tokens: watch::Sender<Tokens>,
    jwt: Option<Jwt>,
}

impl Auth {
    pub fn new(settings: AuthSettings) -> Result<Self, KeySetError> {
        let jwt = settings.jwt.clone().map(Jwt::new).transpose()?;
        let tokens = settings.tokens.as_ref().map(|file| file.tokens.clone());
        let tokens = watch::Sender::new(tokens.unwrap_or_default());
        Ok(Self {
            settings,
            tokens,
            jwt,
        })
    }

    /// Takes the token file's new text. A bad line must not keep a token that was removed alive, so the others count.
    pub fn replace_tokens(&self, text: &str) {
        let (tokens, faults) = Tokens::parse(text);
        self.tokens.send_replace(tokens);
        if let Some((line, fault)) = faults.first() {
            let cause = format!("line {line}: {fault}");
            tracing::error!(
                option = "--tokens",
                cause,
                "the changed file has a fault; only its good lines count"
            );
        }
    }

    /// Fails if `caller`'s token has been taken out of the file.
    pub fn confirm(&self, caller: &Arc<str>, credential: &Credential) -> Result<()> {
        match credential {
            Credential::Token(token) if self.tokens.borrow().holder(token) != Some(caller) => {
                Err(ErrorKind::InvalidToken.error("the bearer token has been revoked"))
            }
            _ => Ok(()),
        }
    }

    /// Resolves when the credential has been revoked, or has expired.
    pub async fn lapse(self: Arc<Self>, caller: Arc<str>, credential: Credential) -> Error {
        let mut changes = self.tokens.subscribe();
        loop {
            let verdict = if let (
                Credential::Jwt {
                    token,
                    audience,
                    expires_at,
                },
                Some(jwt),
            ) = (&credential, &self.jwt)
            {
                let left = clock::until(*expires_at);
                tokio::time::sleep(left.clamp(Duration::from_secs(1), JWT_RECHECK)).await;
                jwt.identify(token, &[audience.to_string()]).await.map(drop)
            } else {
                let verdict = self.confirm(&caller, &credential);
                if verdict.is_ok() {
                    let _ = changes.changed().await;
                }
                verdict
            };
            if let Err(error) = verdict {
                return error;
            }
        }
    }

    /// Reads a key set's URL ahead of the first call, so that the log shows at once what is wrong with it.
    pub async fn fetch_keys(&self) {
        if let Some(jwt) = &self.jwt {
            jwt.fetch_keys().await;
        }
    }

    pub fn is_on(&self) -> bool {
        self.settings.is_on()
    }

    #[cfg(feature = "mcp")]
    pub fn issuer(&self) -> Option<&str> {
        self.settings.jwt.as_ref().map(|jwt| jwt.issuer.as_str())
    }

    /// The token's caller if there are tokens, or else the certificate's.
    /// A JWT's audience may be one of the URLs in `resources`, as well as `--jwt-audience`.
    pub async fn identify(
        &self,
        peer: &Peer,
        headers: &HeaderMap,
        resources: &[String],
    ) -> Result<Identity> {
        let refuse = |why: &str| Err(ErrorKind::Unauthenticated.error(why));
        if self.settings.client_certificates && peer.certificate_name.is_none() {
            return refuse(
                "this server needs a client certificate with a name; connect with one that its CA signed",
            );
        }
        if !self.settings.takes_bearer() {
            return Ok(peer.certificate_name.clone().unwrap_or_default().into());
        }
        let Some(token) = headers::bearer(headers) else {
            return refuse(
                "this server needs a credential; send the header `authorization: Bearer TOKEN`",
            );
        };

        let digest = sha256(token);
        if let Some(caller) = self.tokens.borrow().holder(&digest) {
            return Ok(Identity {
                credential: Credential::Token(digest),
                ..caller.clone().into()
            });
        }
        match &self.jwt {
            Some(jwt) => jwt.identify(token, resources).await,
            None => Err(ErrorKind::InvalidToken
                .error("the bearer token is not known here; ask the operator for one")),
        }
    }
}

impl AuthSettings {
    pub fn is_on(&self) -> bool {
        self.takes_bearer() || self.client_certificates
    }

    /// For the log.
    pub fn kinds(&self) -> String {
        let kinds = [
            (self.tokens.is_some(), "tokens"),
            (self.jwt.is_some(), "jwt"),
            (self.client_certificates, "mtls"),
            (!self.is_on(), "none"),
        ];
        let in_force: Vec<_> = kinds
            .into_iter()
            .filter_map(|(is_on, name)| is_on.then_some(name))
            .collect();
        in_force.join(",")
    }

    pub fn takes_bearer(&self) -> bool {
        self.tokens.is_some() || self.jwt.is_some()
    }

    /// Adds the schemes in force to a card.
    pub fn declare(&self, card: &mut AgentCard) {
        let bearer = Scheme::HttpAuthSecurityScheme(HttpAuthSecurityScheme {
            scheme: "Bearer".into(),
            bearer_format: if self.jwt.is_some() {
                "JWT".into()
            } else {
                String::new()
            },
            description: "A bearer token in the Authorization header.".into(),
        });
        let description = "A client certificate.".into();
        let mtls = Scheme::MtlsSecurityScheme(MutualTlsSecurityScheme { description });
        let mut requirement = SecurityRequirement::default();
        for (is_on, name, scheme) in [
            (self.takes_bearer(), "bearer", bearer),
            (self.client_certificates, "mtls", mtls),
        ] {
            if is_on {
                card.security_schemes.insert(
                    name.into(),
                    SecurityScheme {
                        scheme: Some(scheme),
                    },
                );
                requirement.schemes.insert(name.into(), Default::default());
            }
        }
        // A card file may say more, such as which OAuth flow gives the token.
        if self.is_on() && card.security_requirements.is_empty() {
            card.security_requirements.push(requirement);
        }
    }
}
