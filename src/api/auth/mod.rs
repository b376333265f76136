//! Who is calling.

mod identity;
mod jwt;
mod key_set;
mod tokens;

use std::path::PathBuf;

use http::HeaderMap;
use http::header::AUTHORIZATION;
use parking_lot::RwLock;

pub use self::identity::{Identity, is_caller_name};
pub use self::jwt::{Jwt, JwtSettings};
pub use self::key_set::{KeySetError, KeySource};
pub use self::tokens::Tokens;
use super::headers;
use super::peer::Peer;
use crate::error::{ErrorKind, Result};
use crate::pb::security_scheme::Scheme;
use crate::pb::{
    AgentCard, HttpAuthSecurityScheme, MutualTlsSecurityScheme, SecurityRequirement, SecurityScheme,
};

/// A call needs a client certificate if those are on, and a bearer token if either kind is on.
#[derive(Clone, PartialEq)]
pub struct AuthSettings {
    pub tokens: Option<TokenFile>,
    pub jwt: Option<JwtSettings>,
    pub client_certificates: bool,
}

/// The file that `--tokens` names, as it was at the start.
#[derive(Clone, PartialEq)]
pub struct TokenFile {
    pub path: PathBuf,
    pub text: String,
    pub tokens: Tokens,
}

/// Finds out who is calling.
pub struct Auth {
    settings: AuthSettings,
    /// Replaced when the file changes.
    tokens: Option<RwLock<Tokens>>,
    jwt: Option<Jwt>,
}

impl Auth {
    pub fn new(settings: AuthSettings) -> Result<Self, KeySetError> {
        let jwt = settings.jwt.clone().map(Jwt::new).transpose()?;
        let tokens = settings
            .tokens
            .as_ref()
            .map(|file| RwLock::new(file.tokens.clone()));
        Ok(Self {
            settings,
            tokens,
            jwt,
        })
    }

    /// Takes the token file's new text, or says what is wrong with its first bad line.
    pub fn replace_tokens(&self, text: &str) -> Result<(), String> {
        let new = Tokens::parse(text)
            .map_err(|faults| format!("line {}: {}", faults[0].0, faults[0].1))?;
        if let Some(tokens) = &self.tokens {
            *tokens.write() = new;
        }
        Ok(())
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

    /// The token's caller if there are tokens, or else the certificate's.
    pub async fn identify(&self, peer: &Peer, headers: &HeaderMap) -> Result<Identity> {
        let refuse = |why: &str| Err(ErrorKind::Unauthenticated.error(why));
        if self.settings.client_certificates && peer.certificate_name.is_none() {
            return refuse(
                "this server needs a client certificate with a name; connect with one that its CA signed",
            );
        }
        if !self.settings.takes_bearer() {
            return Ok(peer.certificate_name.clone().unwrap_or_default().into());
        }
        let credential =
            headers::text(headers, AUTHORIZATION).and_then(|value| value.split_once(' '));
        let Some((_, token)) =
            credential.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        else {
            return refuse(
                "this server needs a credential; send the header `authorization: Bearer TOKEN`",
            );
        };
        let token = token.trim();
        if let Some(tokens) = &self.tokens
            && let Some(caller) = tokens.read().caller(token)
        {
            return Ok(caller.into());
        }
        match &self.jwt {
            Some(jwt) => Box::pin(jwt.identify(token)).await,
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
