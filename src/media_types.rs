//! Whether an agent takes the media types of a message's parts.

use std::collections::BTreeSet;

use crate::error::{ErrorKind, Result, excerpt};
use crate::pb::Part;
use crate::pb::part::Content;

/// Checks that each part has a media type that one of the `accepted` patterns matches.
/// A part with no media type counts as the usual one for its kind.
pub fn check<'a>(parts: &[Part], accepted: impl Iterator<Item = &'a str> + Clone) -> Result<()> {
    for (index, part) in parts.iter().enumerate() {
        let given = match (part.media_type.as_str(), &part.content) {
            ("", Some(Content::Text(_))) => "text/plain",
            ("", Some(Content::Data(_))) => "application/json",
            ("", Some(Content::Raw(_))) => "application/octet-stream",
            ("", _) => continue,
            (given, _) => given,
        };
        if !accepted
            .clone()
            .any(|pattern| media_type_matches(pattern, given))
        {
            let accepted = Vec::from_iter(BTreeSet::from_iter(accepted));
            let message = format!(
                "the agent does not take {:?}; it takes {}",
                excerpt(given),
                accepted.join(", ")
            );
            return Err(ErrorKind::ContentTypeNotSupported
                .error(message)
                .in_field(format!("message.parts[{index}].mediaType")));
        }
    }
    Ok(())
}

fn media_type_matches(pattern: &str, given: &str) -> bool {
    fn halves(media_type: &str) -> (&str, &str) {
        let essence = media_type.split(';').next().unwrap_or_default().trim();
        essence.split_once('/').unwrap_or((essence, "*"))
    }
    if pattern == given {
        return true;
    }
    let matches =
        |pattern: &str, given: &str| pattern == "*" || pattern.eq_ignore_ascii_case(given);
    let (pattern, given) = (halves(pattern), halves(given));
    matches(pattern.0, given.0) && matches(pattern.1, given.1)
}
