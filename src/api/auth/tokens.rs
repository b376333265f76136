//! Bearer tokens from a file of `CALLER:TOKEN` lines.

use std::sync::Arc;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use aws_lc_rs::digest::{Digest, SHA256, digest};

use super::is_caller_name;

/// Holds digests, whose equal lengths let every comparison take the same time.
pub struct Tokens(Vec<(Arc<str>, Digest)>);

impl Tokens {
    /// Each fault has its line's number. None quotes the line, which may hold a secret.
    pub fn parse(text: &str) -> Result<Self, Vec<(usize, &'static str)>> {
        let (mut tokens, mut faults) = (Self(Vec::new()), Vec::new());
        for (line, number) in text.lines().map(str::trim).zip(1..) {
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            let fault = match line
                .split_once(':')
                .map(|(caller, token)| (caller.trim(), token.trim()))
            {
                None | Some(("", _) | (_, "")) => "write CALLER:TOKEN",
                Some((caller, _)) if !is_caller_name(caller) => {
                    "a caller has up to 256 bytes and no control characters"
                }
                Some((_, token))
                    if !token
                        .bytes()
                        .all(|byte| byte.is_ascii_graphic() && byte != b'"') =>
                {
                    "a token is printable ASCII with no spaces or quotes; put comments on lines of their own"
                }
                Some((_, token)) if tokens.caller(token).is_some() => {
                    "an earlier line has the same token; make a new one"
                }
                Some((caller, token)) => {
                    tokens
                        .0
                        .push((caller.into(), digest(&SHA256, token.as_bytes())));
                    continue;
                }
            };
            faults.push((number, fault));
        }
        if tokens.0.is_empty() && faults.is_empty() {
            faults.push((
                1,
                "there is no token, so no one could call; add a line CALLER:TOKEN",
            ));
        }
        if faults.is_empty() {
            Ok(tokens)
        } else {
            Err(faults)
        }
    }

    pub fn caller(&self, token: &str) -> Option<Arc<str>> {
        let given = digest(&SHA256, token.as_bytes());
        // No early exit, so the time does not tell which line matched.
        let keep_match = |found, (caller, known): &(Arc<str>, Digest)| {
            verify_slices_are_equal(known.as_ref(), given.as_ref())
                .map_or(found, |()| Some(caller.clone()))
        };
        self.0.iter().fold(None, keep_match)
    }
}
