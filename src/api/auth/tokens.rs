//! Bearer tokens from a file of `CALLER:TOKEN` lines.

use std::sync::Arc;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use aws_lc_rs::digest::{SHA256, digest};

use super::identity::is_caller_name;

/// Holds digests, whose equal lengths let every comparison take the same time.
#[derive(Clone, PartialEq)]
pub struct Tokens(Vec<(Arc<str>, Vec<u8>)>);

/// What is wrong with a line. No message quotes the line, which may hold a secret.
#[derive(Debug, thiserror::Error)]
pub enum BadLine {
    #[error("write CALLER:TOKEN")]
    Malformed,
    #[error("a caller has up to 256 bytes and no control characters")]
    Caller,
    #[error(
        "a token is printable ASCII with no spaces or quotes; put comments on lines of their own"
    )]
    Token,
    #[error("an earlier line has the same token; make a new one")]
    Repeated,
    #[error("there is no token, so no one could call; add a line CALLER:TOKEN")]
    EmptyFile,
}

impl Tokens {
    /// Each fault has its line's number.
    pub fn parse(text: &str) -> Result<Self, Vec<(usize, BadLine)>> {
        let mut tokens = Self(Vec::new());
        let mut faults = Vec::new();
        for (line, number) in text.lines().map(str::trim).zip(1..) {
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            if let Err(fault) = tokens.add(line) {
                faults.push((number, fault));
            }
        }
        if tokens.0.is_empty() && faults.is_empty() {
            faults.push((1, BadLine::EmptyFile));
        }
        if faults.is_empty() {
            Ok(tokens)
        } else {
            Err(faults)
        }
    }

    fn add(&mut self, line: &str) -> Result<(), BadLine> {
        let (caller, token) = line.split_once(':').ok_or(BadLine::Malformed)?;
        let (caller, token) = (caller.trim(), token.trim());
        if caller.is_empty() || token.is_empty() {
            return Err(BadLine::Malformed);
        }
        if !is_caller_name(caller) {
            return Err(BadLine::Caller);
        }
        if !token
            .bytes()
            .all(|byte| byte.is_ascii_graphic() && byte != b'"')
        {
            return Err(BadLine::Token);
        }
        if self.caller(token).is_some() {
            return Err(BadLine::Repeated);
        }
        let hash = digest(&SHA256, token.as_bytes());
        self.0.push((caller.into(), hash.as_ref().to_vec()));
        Ok(())
    }

    pub fn caller(&self, token: &str) -> Option<Arc<str>> {
        let given = digest(&SHA256, token.as_bytes());
        // No early exit, so the time does not tell which line matched.
        let mut found = None;
        for (caller, known) in &self.0 {
            if verify_slices_are_equal(known, given.as_ref()).is_ok() {
                found = Some(caller.clone());
            }
        }
        found
    }
}
