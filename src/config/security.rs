//! The options for authentication, TLS and card signing.

use std::net::SocketAddr;
use std::sync::Arc;

use super::options::Key;
use super::resolver::{Resolver, without_secrets};
use crate::agent::Access;
use crate::api::auth::{
    AuthSettings, Jwt, JwtSettings, KeySource, TokenFile, Tokens, is_caller_name,
};
use crate::api::card::signer::Signer;
use crate::server::CardKey;
use crate::server::tls::{self, TlsSettings};

pub fn auth(resolver: &mut Resolver<'_>) -> AuthSettings {
    AuthSettings {
        tokens: tokens(resolver),
        jwt: jwt(resolver),
        client_certificates: resolver.is_given(Key::TlsClientCa),
    }
}

pub fn operators(resolver: &mut Resolver<'_>) -> Vec<Arc<str>> {
    let ways_in = [Key::Tokens, Key::Jwks, Key::TlsClientCa];
    if resolver.is_given(Key::Operators) && !ways_in.iter().any(|key| resolver.is_given(*key)) {
        let mend =
            "callers have no names without authentication; add --tokens, --jwks or --tls-client-ca";
        resolver.fault(Key::Operators, mend);
    }
    resolver.list(Key::Operators, |name| {
        if !crate::api::auth::is_caller_name(name) {
            return Err("use a caller's name, as its token or certificate gives it");
        }
        Ok(name.into())
    })
}

fn tokens(resolver: &mut Resolver<'_>) -> Option<TokenFile> {
    let (path, text) = resolver.file(Key::Tokens)?;
    let (tokens, faults) = Tokens::parse(&text);
    if faults.is_empty() {
        return Some(TokenFile { path, text, tokens });
    }
    for (line, problem) in faults {
        resolver.fault_at(format!("{}:{line}: {problem}", path.display()));
    }
    None
}

fn jwt(resolver: &mut Resolver<'_>) -> Option<JwtSettings> {
    for claim in [Key::JwtIssuer, Key::JwtAudience] {
        resolver.needs(Key::Jwks, claim);
        resolver.needs(claim, Key::Jwks);
    }
    let issuer = resolver.text(Key::JwtIssuer).unwrap_or_default();
    let audience = resolver.text(Key::JwtAudience).unwrap_or_default();
    let place = resolver.text(Key::Jwks)?;
    let source = match place.parse::<reqwest::Url>() {
        Ok(url) if matches!(url.scheme(), "http" | "https") => {
            resolver.show(Key::Jwks, without_secrets(&place));
            KeySource::Url(url)
        }
        _ => KeySource::File(resolver.path_in(Key::Jwks, &place)),
    };
    let settings = JwtSettings {
        source,
        issuer,
        audience,
    };
    if let Err(problem) = Jwt::new(settings.clone()) {
        resolver.fault(Key::Jwks, format!("cannot use the key set: {problem}"));
    }
    Some(settings)
}

/// Who may use one agent.
pub fn access(resolver: &mut Resolver<'_>) -> Access {
    resolver.needs(Key::RequireScope, Key::Jwks);
    let names_callers = [Key::Tokens, Key::Jwks, Key::TlsClientCa]
        .into_iter()
        .any(|key| resolver.is_given(key));
    for key in [Key::AllowCallers, Key::Approvers] {
        if resolver.is_given(key) && !names_callers {
            resolver.fault(
                key,
                "callers have no names without authentication; add --tokens, --jwks or --tls-client-ca",
            );
        }
    }
    let caller = |name: &str| {
        let name = is_caller_name(name).then(|| name.to_owned());
        name.ok_or(
            "use a caller's name, as the token file, the JWT's `sub` or the certificate has it",
        )
    };
    let scope = |name: &str| {
        let is_one_word = !name.is_empty() && !name.contains(char::is_whitespace);
        is_one_word
            .then(|| name.to_owned())
            .ok_or("separate scopes with commas")
    };
    let access = Access {
        callers: resolver.list(Key::AllowCallers, caller),
        scopes: resolver.list(Key::RequireScope, scope),
        agents: super::calls::names(resolver, Key::AllowAgents),
        approvers: resolver.list(Key::Approvers, caller),
    };
    // Whoever writes this may mean "no one", and must not get "anyone".
    for key in [Key::AllowCallers, Key::AllowAgents, Key::Approvers] {
        if resolver.is_given(key) && resolver.items(key).is_empty() {
            resolver.fault(
                key,
                "the list is empty; name a caller, or leave the option out to allow all",
            );
        }
    }
    access
}

/// A value of `--cors-origin`, as browsers spell it.
pub fn origin(text: &str) -> Result<http::HeaderValue, &'static str> {
    const MEND: &str = "use one page's scheme, host and port, such as https://app.example.com, with no path and no `*`";
    let url = reqwest::Url::parse(text).map_err(|_| MEND)?;
    let is_bare = url.has_host() && matches!(url.path(), "" | "/") && url.query().is_none();
    if !is_bare || text.contains(['*', '@', '#']) {
        return Err(MEND);
    }
    url.as_str().trim_end_matches('/').parse().map_err(|_| MEND)
}

pub fn tls(resolver: &mut Resolver<'_>) -> Option<TlsSettings> {
    resolver.needs(Key::TlsCert, Key::TlsKey);
    resolver.needs(Key::TlsKey, Key::TlsCert);
    resolver.needs(Key::TlsClientCa, Key::TlsCert);
    let chain = resolver.checked_file(Key::TlsCert, tls::read_chain);
    let key = resolver.checked_file(Key::TlsKey, tls::read_key);
    let client_ca = resolver.checked_file(Key::TlsClientCa, tls::read_chain);
    let paths = [Key::TlsCert, Key::TlsKey, Key::TlsClientCa]
        .into_iter()
        .filter_map(|key| {
            let name = resolver.text(key)?;
            Some(resolver.path_in(key, &name))
        });
    let settings = TlsSettings {
        paths: paths.collect(),
        chain: chain?,
        key: key?,
        client_ca,
    };
    resolver.or_fault(Key::TlsCert, tls::config(&settings))?;
    Some(settings)
}

pub fn card_key(resolver: &mut Resolver<'_>, listen: SocketAddr) -> Option<CardKey> {
    resolver.needs(Key::CardKeyId, Key::CardKey);
    if listen.ip().is_unspecified() {
        resolver.needs(Key::CardKey, Key::PublicUrl);
    }
    let id = resolver.text(Key::CardKeyId);
    let pem = resolver.checked_file(Key::CardKey, |pem| Signer::new(pem.as_bytes(), id.clone()))?;
    Some(CardKey { pem, id })
}
