//! Who is calling.

mod jwt;
mod tokens;

use std::sync::Arc;

use http::HeaderMap;
use http::header::AUTHORIZATION;

pub use self::jwt::{Jwt, JwtSettings, KeySetError, KeySource};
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
    pub tokens: Option<Tokens>,
    pub jwt: Option<JwtSettings>,
    pub client_certificates: bool,
}

/// Finds out who is calling.
pub struct Auth {
    settings: AuthSettings,
    jwt: Option<Jwt>,
}

/// A caller's name goes into variables, SQL and logs, and the empty one means no authentication.
pub fn is_caller_name(name: &str) -> bool {
    !name.is_empty() && crate::task::check::id("caller", name).is_ok()
}

impl Auth {
    pub fn new(settings: AuthSettings) -> Result<Self, KeySetError> {
        let jwt = settings.jwt.clone().map(Jwt::new).transpose()?;
        Ok(Self { settings, jwt })
    }

    pub fn is_on(&self) -> bool {
        self.settings.is_on()
    }

    /// The token's caller if there are tokens, or else the certificate's.
    pub async fn caller(&self, peer: &Peer, headers: &HeaderMap) -> Result<Arc<str>> {
        let refuse = |why: &str| Err(ErrorKind::Unauthenticated.error(why));
        if self.settings.client_certificates && peer.certificate_name.is_none() {
            return refuse(
                "this server needs a client certificate with a name; connect with one that its CA signed",
            );
        }
        if !self.settings.takes_bearer() {
            return Ok(peer.certificate_name.clone().unwrap_or_default());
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
        if let Some(tokens) = &self.settings.tokens
            && let Some(caller) = tokens.caller(token)
        {
            return Ok(caller);
        }
        match &self.jwt {
            Some(jwt) => Box::pin(jwt.caller(token)).await,
            None => refuse("the bearer token is not known here; ask the operator for one"),
        }
    }
}

impl AuthSettings {
    pub fn is_on(&self) -> bool {
        self.takes_bearer() || self.client_certificates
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
