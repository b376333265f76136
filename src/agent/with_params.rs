//! Gives each turn of a task the values of its agent's parameters.

use prost::Message as _;

use super::{Agent, AnyAgent, Turn};
use crate::artifact_file::{PartView, repeated};
use crate::json::{self, UnknownFields};
use crate::params::{self, Params};
use crate::pb::Part;
use crate::pb::part::Content;
use crate::task::Ending;
use crate::task::log::{EventKind, events};
use crate::wire::tag;

/// Wraps an agent that has parameters.
pub struct WithParams {
    pub params: Params,
    /// The agent sees nothing but the message, so the defaults go there too.
    pub completes_message: bool,
    pub agent: Box<dyn AnyAgent>,
}

impl Agent for WithParams {
    async fn run(&self, mut turn: Turn) -> Ending {
        let first = messages(&turn).next().unwrap_or_default();
        let is_first_turn = messages(&turn).nth(1).is_none();
        // The send was checked, but a reload may have changed the parameters or the command since.
        let values = match self.params.values(&data_parts(first)) {
            Ok(values) => values,
            Err(error) => {
                return Ending::rejected(format!(
                    "The agent has changed since the message was sent, and its parameters no longer fit: {error}."
                ));
            }
        };
        if self.completes_message && is_first_turn {
            let object = values.clone().into();
            let data = json::to_message("google.protobuf.Value", object, UnknownFields::Refuse);
            let parts = &mut turn.input.message.parts;
            parts.retain(|part| !params::are_in(part));
            parts.extend(data.ok().map(|data| Content::Data(data).into()));
        }
        turn.input.params = values;
        self.agent.run(turn).await
    }
}

/// The client's messages to the task so far, encoded.
fn messages(turn: &Turn) -> impl Iterator<Item = &[u8]> {
    let log = turn.input.log.iter().flat_map(|segment| events(segment));
    log.filter(|event| event.kind == EventKind::Message)
        .map(|event| event.body)
}

/// The parts of an encoded message that may hold parameters. The others may be large, and are not decoded.
fn data_parts(message: &[u8]) -> Vec<Part> {
    let may_hold_them = |encoded: &&[u8]| {
        let part = PartView::of(encoded);
        !part.is_raw() && part.filename.is_empty()
    };
    let parts = repeated(message, tag::MESSAGE_PARTS).filter(may_hold_them);
    let parts = parts.filter_map(|encoded| Part::decode(encoded).ok());
    parts.filter(params::are_in).collect()
}
