//! Who is calling.

mod jwt;
mod tokens;

use std::sync::Arc;

use http::HeaderMap;
use http::header::AUTHORIZATION;

pub use self::jwt::{Jwt, KeySource};
pub use self::tokens::Tokens;
use super::{Peer, header};
use crate::error::{ErrorKind, Result};
use crate::pb::security_scheme::Scheme;
use crate::pb::{
    AgentCard, HttpAuthSecurityScheme, MutualTlsSecurityScheme, SecurityRequirement, SecurityScheme,
};

/// A call needs a client certificate if those are on, and a bearer token if either kind is on.
pub struct Auth {
    pub tokens: Option<Tokens>,
    pub jwt: Option<Jwt>,
    pub client_certificates: bool,
}

/// A caller's name goes into variables, SQL and logs, and the empty one means no authentication.
pub fn is_caller_name(name: &str) -> bool {
    !name.is_empty() && crate::task::check::id("caller", name).is_ok()
}

impl Auth {
    pub fn is_on(&self) -> bool {
        self.takes_bearer() || self.client_certificates
    }

    fn takes_bearer(&self) -> bool {
        self.tokens.is_some() || self.jwt.is_some()
    }

    /// The token's caller if there are tokens, or else the certificate's.
    pub async fn caller(&self, peer: &Peer, headers: &HeaderMap) -> Result<Arc<str>> {
        let refuse = |why: &str| Err(ErrorKind::Unauthenticated.error(why));
        if self.client_certificates && peer.certificate_name.is_none() {
            return refuse(
                "this server needs a client certificate with a name; connect with one that its CA signed",
            );
        }
        if !self.takes_bearer() {
            return Ok(peer.certificate_name.clone().unwrap_or_default());
        }
        let credential = header(headers, AUTHORIZATION).and_then(|value| value.split_once(' '));
        let Some((_, token)) =
            credential.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        else {
            return refuse(
                "this server needs a credential; send the header `authorization: Bearer TOKEN`",
            );
        };
        match (
            self.tokens
                .as_ref()
                .and_then(|tokens| tokens.caller(token.trim())),
            &self.jwt,
        ) {
            (Some(caller), _) => Ok(caller),
            (None, Some(jwt)) => Box::pin(jwt.caller(token.trim())).await,
            (None, None) => refuse("the bearer token is not known here; ask the operator for one"),
        }
    }

    /// Adds the schemes in force.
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
