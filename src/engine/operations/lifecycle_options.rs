//! The lifecycle extension: what a client can ask for in a request's metadata.

use crate::clock;
use crate::error::{Error, Result};
use crate::pb::value::Kind;
use crate::pb::{Struct, Timestamp};
use crate::task::{Micros, SECOND};

#[derive(Default)]
pub struct LifecycleOptions {
    /// How long the task may take from now.
    pub timeout: Option<Micros>,
    pub cancel_on_disconnect: bool,
    /// The referenced tasks are canceled, and this one starts when they have ended.
    pub supersede: bool,
    /// A repeat of the message gives the same task, for as long as that is kept.
    pub dedupe: bool,
    /// A child runs on when its parent ends.
    pub outlive_parent: bool,
    /// How many calls of `a2ad send` have led to this one.
    pub calls_before: u32,
    /// The message may answer only the question that was asked at this time.
    pub answers: Option<Micros>,
}

/// A status's timestamp, as the head has it.
pub fn status_time(time: Timestamp) -> Micros {
    time.seconds
        .saturating_mul(SECOND)
        .saturating_add(Micros::from(time.nanos / 1000))
}

impl LifecycleOptions {
    pub fn read(metadata: &Option<Struct>) -> Result<Self> {
        let mut options = Self::default();
        for (key, value) in metadata.iter().flat_map(|metadata| &metadata.fields) {
            let invalid = |problem| Error::invalid(format!("metadata.{key}"), problem);
            let switch = || match value.kind {
                Some(Kind::BoolValue(on)) => Ok(on),
                _ => Err(invalid("must be true or false")),
            };
            match (key.as_str(), &value.kind) {
                (_, Some(Kind::NullValue(_))) => {}
                ("a2ad.timeout", Some(Kind::StringValue(text)))
                    if let Some(time) = clock::parse_duration(text) =>
                {
                    options.timeout = Some(clock::micros(time));
                }
                ("a2ad.timeout", _) => {
                    return Err(invalid("must be a string with a unit, such as \"30s\""));
                }
                ("a2ad.cancelOnDisconnect", _) => options.cancel_on_disconnect = switch()?,
                ("a2ad.supersede", _) => options.supersede = switch()?,
                ("a2ad.dedupe", _) => options.dedupe = switch()?,
                ("a2ad.answerTo", Some(Kind::StringValue(text))) if let Ok(time) = text.parse() => {
                    options.answers = Some(status_time(time))
                }
                ("a2ad.answerTo", _) => {
                    return Err(invalid("must be the timestamp of the status that asked"));
                }
                ("a2ad.outliveParent", _) => options.outlive_parent = switch()?,
                ("a2ad.depth", Some(Kind::NumberValue(depth))) => {
                    options.calls_before = (*depth as u32).saturating_sub(1)
                }
                _ => {}
            }
        }
        Ok(options)
    }
}
