//! The parameters of a JSON call, which stay text until their type is known.

use bytes::Bytes;
use serde_json::{Map, Value};

use crate::error::Result;
use crate::json::{self, UnknownFields};

/// Up to three sets of members. A later one wins over an earlier one.
#[derive(Default)]
pub struct Params {
    /// From the URL's query.
    pub query: Map<String, Value>,
    /// The text of a JSON object, or nothing.
    pub text: Bytes,
    /// From the URL's path.
    pub path: Map<String, Value>,
}

impl Params {
    /// Names the agent, if the URL does.
    pub fn set_tenant(&mut self, tenant: &str) {
        if !tenant.is_empty() {
            self.path.insert("tenant".into(), tenant.into());
        }
    }

    pub fn read<M: prost::Message + prost::Name + Default>(&self) -> Result<Box<M>> {
        let text_of = |members: &Map<String, Value>| {
            if members.is_empty() {
                return Vec::new();
            }
            serde_json::to_vec(members).expect("JSON prints to memory")
        };
        // In encoded messages that are joined, the later field wins.
        let mut encoded = Vec::with_capacity(self.text.len() + 64);
        for text in [&text_of(&self.query)[..], &self.text, &text_of(&self.path)] {
            if !text.is_empty() {
                json::read_into(M::NAME, text, UnknownFields::Ignore, &mut encoded)?;
            }
        }
        json::decode(M::NAME, &encoded)
    }

    /// One member of the body or the query, as the client gave it.
    pub fn member(&self, name: &str) -> Option<Value> {
        let in_text =
            || json::parse_as(json::members(&self.text).ok()??.get(name)?.get().as_bytes()).ok();
        in_text().or_else(|| self.query.get(name).cloned())
    }
}
